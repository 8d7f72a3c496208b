"""Prints the accuracy, time and memory of `lensrecon depth` on SHARED/data/cameras/depth-stack.

With --peer PYTHON, of an environment that has LenslessPiCam, it times that package's FISTA too.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import scipy.signal
import tifffile
from measuring import measure_lensrecon_command, print_table, run_command
from PIL import Image, ImageDraw

import lensrecon

STROKE_WIDTHS_PIXELS = (3, 5, 7)
NOISE_FRACTIONS = (0.005, 0.01, 0.02)
"""The shot noise's standard deviation over the capture's mean."""
LETTER_PLANES = (8, 22, 36)
MAX_PLANE_ERROR = 2
_PEER_SCRIPT = """
import sys, time, numpy, torch, lensless
psfs, capture = (torch.from_numpy(numpy.load(name))[..., None] for name in sys.argv[1:])
solver = lensless.FISTA(psfs / psfs.norm())
solver.set_data(capture[None] / capture.max())
started = time.process_time()
with torch.no_grad():
    solver.apply(n_iter=10, disp_iter=None, plot=False)
print(time.process_time() - started)
"""


def draw_letter_layers(rng: np.random.Generator, shape: tuple[int, int], stroke_width: int) -> np.ndarray:
    """Returns (3, height, width) layers of two letters each, from 0 to 1."""
    height, width = shape
    font_size = 18 + 6 * stroke_width
    outline_width = (stroke_width - font_size / 12) / 2  # The font's own strokes are a twelfth of its size.
    layers = []
    for row_fraction in (0.27, 0.5, 0.73):
        picture = Image.new("L", (width, height))
        text = "".join(rng.choice(list("ABEHKMORSTXZ"), 2))
        centre = (width * rng.uniform(0.4, 0.6), height * row_fraction)
        ImageDraw.Draw(picture).text(
            centre, text, 255, anchor="mm", font_size=font_size, stroke_width=outline_width
        )
        layers.append(np.array(picture) / 255)
    return np.stack(layers)


def print_accuracy(psfs: np.ndarray) -> None:
    """Simulates captures through (planes, height, width) PSFs of unit sum, and scores their results."""
    rng = np.random.default_rng(0)
    _, height, width = psfs.shape
    rows = []
    for stroke_width in STROKE_WIDTHS_PIXELS:
        layers = draw_letter_layers(rng, (height, width), stroke_width)
        planes = rng.permutation(LETTER_PLANES)
        convolution = sum(map(scipy.signal.fftconvolve, layers, psfs[planes], strict=True))
        capture = convolution[height // 2 :, width // 2 :][:height, :width].clip(0)
        truth, true_depth = layers.sum(axis=0), planes[layers.argmax(axis=0)]
        row = [str(stroke_width)]
        for noise_fraction in NOISE_FRACTIONS:
            photons_per_unit = 1 / noise_fraction**2 / capture.mean()
            noisy_capture = rng.poisson(capture * photons_per_unit) / photons_per_unit
            result = lensrecon.depth(noisy_capture.astype(np.float32), psfs)
            is_correct = abs(result.depth - true_depth)[truth > 0.5] <= MAX_PLANE_ERROR
            gain = (result.focused * truth).sum() / (result.focused**2).sum()
            psnr = -10 * np.log10(np.mean((gain * result.focused - truth) ** 2))
            row.append(f"{is_correct.mean():.1%}, {psnr:.1f} dB")
        rows.append(row)
    print_table(["Strokes (pixels)", *(f"Noise of {noise:.1%}" for noise in NOISE_FRACTIONS)], rows)


def print_cost(directory: Path, psfs: np.ndarray, peer_python: Path | None, output_directory: Path) -> None:
    """Runs the command on the real chart. The measured stack runs last, so its results remain."""
    command = ("depth", directory / "chart.png", "-o", output_directory, "--json")
    stack_options = {
        "132 planes, by `--scales`": ("--psf", directory / "psf/psf22.tiff", "--scales", "0.92:1.08:132"),
        "the 44 measured planes": ("--psf", directory / "psf"),
    }
    rows = []
    for name, options in stack_options.items():
        usage = measure_lensrecon_command(*command, *options, "--device", "cpu")
        solver_seconds = json.loads(usage.output_lines[0])["seconds"]
        rows.append(
            [name, f"{solver_seconds:.1f}", f"{usage.cpu_seconds:.1f}", f"{usage.peak_bytes / 1e9:.2f}"]
        )
    if peer_python:
        psf_path, capture_path = output_directory / "psfs.npy", output_directory / "raw.npy"
        np.save(psf_path, psfs)
        np.save(capture_path, np.array(Image.open(directory / "chart.png"), np.float32))
        cpu_seconds = float(run_command(peer_python, "-c", _PEER_SCRIPT, psf_path, capture_path).split()[-1])
        rows.append(["10 iterations of the peer's FISTA", f"{cpu_seconds:.1f}", "", ""])
    print_table(["The chart", "Solver (s)", "Whole command (CPU s)", "Peak memory (GB)"], rows)


def print_chart_depths(output_directory: Path) -> None:
    bar_depths = tifffile.imread(output_directory / "chart.depth.tiff")[90:195]
    left, right = np.nanmedian(bar_depths[:, 130:142]), np.nanmedian(bar_depths[:, 184:196])
    plane_sums = tifffile.imread(output_directory / "chart.volume.tiff").sum(axis=(1, 2))
    first, *_, last = plane_sums / plane_sums.sum()
    print(f"Its bars run from plane {right:.1f} to {left:.1f}.", end=" ")
    print(f"The end planes hold {first:.1%} and {last:.1%} of the light.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--peer", type=Path)
    arguments = parser.parse_args()
    directory = arguments.shared / "data/cameras/depth-stack"
    psfs = np.stack([tifffile.imread(path) for path in sorted((directory / "psf").iterdir())])
    psfs /= psfs.sum(axis=(1, 2), keepdims=True)
    print_accuracy(psfs)
    with tempfile.TemporaryDirectory() as output_directory:
        print_cost(directory, psfs, arguments.peer, Path(output_directory))
        print_chart_depths(Path(output_directory))


if __name__ == "__main__":
    main()
