"""Prints what autofocus finds, gains and costs. SHARED holds data/ and tools/score.py."""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.ndimage
from measuring import LENSRECON_COMMAND, print_table, run_command
from real_cameras import RealCamera, list_real_cameras

import lensrecon
from lensrecon.reconstruction.pipeline import ReconstructionPipeline
from lensrecon.runtime.progress import SILENT
from lensrecon.simulation.masks import MASK_GENERATORS

APPLIED_SCALES = (1, 0.65, 0.85, 0.95, 1.05, 1.15)
TIMED_CAPTURE_COUNT = 24


def magnify_reference(psf: np.ndarray, scale: float) -> np.ndarray:
    """Magnifies a (height, width) PSF with a cubic spline, which is not the method that autofocus uses."""
    if scale == 1:
        return psf
    centre = np.array(psf.shape) // 2
    return scipy.ndimage.affine_transform(psf, np.eye(2) / scale, centre - centre / scale).clip(0)


def estimate_scales(psf: Path | np.ndarray, raws: list[Path]) -> np.ndarray:
    pipeline = ReconstructionPipeline(psf, "wiener", {"device": "cpu"}, SILENT)
    return np.array([pipeline.read_capture(raw).prepared_psf.focus for raw in raws])


def print_recovered_quality(shared: Path, model: str, scratch: Path) -> None:
    """Scores DLMD's validation pairs with a PSF of the wrong size, with and without autofocus."""
    true_psf, pairs = np.load(shared / "data/dlmd/psf.npy"), shared / "data/dlmd/val"

    def score_results(psf: np.ndarray, focus: str | float) -> str:
        lensrecon.reconstruct_files(pairs / "raw", psf, model, focus=focus, output=scratch, format="npy")
        line = run_command(
            sys.executable, shared / "tools/score.py", scratch, pairs / "truth", "--fit-display"
        )
        return f"{json.loads(line)['psnr_screen']:.2f}"

    rows = []
    for scale in APPLIED_SCALES:
        psf = magnify_reference(true_psf, scale)
        net_scales = estimate_scales(psf, sorted((pairs / "raw").iterdir())) * scale
        median = np.median(net_scales)
        consistent_fraction = np.mean(abs(net_scales / median - 1) <= 0.01)
        scores = [score_results(psf, focus) for focus in (1, "auto")]
        rows.append([str(scale), *scores, f"{median:.3f}", f"{consistent_fraction:.0%}"])
    print_table(
        ["PSF scaled by", "`--focus 1` (dB)", "`auto` (dB)", "Median net scale", "Within 1% of it"], rows
    )


def print_changed_scales(shared: Path, scratch: Path) -> None:
    """Lists the captures that autofocus changes when they have their own PSF."""
    cameras = [camera for camera in list_real_cameras(shared) if camera.psf.is_file()]
    for seed, mask in enumerate(MASK_GENERATORS):
        for mismatch in (0, 1):
            pairs = lensrecon.simulate(scratch / f"{mask}{mismatch}", mask=mask, mismatch=mismatch, seed=seed)
            raws = sorted((pairs / "raw").iterdir())
            cameras.append(RealCamera(f"{mask}, mismatch {mismatch}", pairs / "psf.npy", raws))
    rows = []
    for name, psf, raws in cameras:
        changed_scales = [f"{scale:.3f}" for scale in estimate_scales(psf, raws) if scale != 1]
        rows.append([name, str(len(raws)), ", ".join(changed_scales) or "none"])
    print_table(["Camera", "Captures", "Scales other than 1"], rows)


def print_frame_times(shared: Path) -> None:
    true_psf = np.load(shared / "data/dlmd/psf.npy")
    raws = sorted(shared.glob("data/dlmd/train/raw/*"))[:TIMED_CAPTURE_COUNT]

    def measure_milliseconds(psf: np.ndarray, model: str, focus: str | float) -> float:
        start_time = time.process_time()
        lensrecon.Reconstructor(psf, model, device="cpu", focus=focus).batch(raws)
        return (time.process_time() - start_time) * 1000 / len(raws)

    rows = []
    for name, scale in (("in focus", 1), ("10% out of focus", 1.1)):
        psf = magnify_reference(true_psf, scale)
        for model in ("wiener", "mmcn"):
            runs = [
                [measure_milliseconds(psf, model, focus) for focus in (1 / scale, "auto")] for _ in range(3)
            ]
            rows.append([f"`{model}`, {name}", *(f"{median:.0f}" for median in np.median(runs, axis=0))])
    print_table([f"A frame of {len(raws)} (CPU ms)", "`--focus SCALE`", "`auto`"], rows)


def measure_cpu_seconds(command: tuple[object, ...]) -> float:
    start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run_command(*command)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds


def print_command_times(shared: Path, scratch: Path) -> None:
    psf, raw = shared / "data/dlmd/psf.npy", min(shared.glob("data/dlmd/train/raw/*"))
    np.save(scratch / "magnified.npy", magnify_reference(np.load(psf), 1.1))
    np.save(scratch / "mirrored.npy", np.load(psf)[:, ::-1])
    wiener = (*LENSRECON_COMMAND, "wiener", raw, "-o", scratch / "preview.png", "--psf")
    no_tests = ("--focus", 1, "--psf-origin", "centre", "--psf-flip", "none", "--encoding", "linear")
    commands = {
        "`import torch`": (sys.executable, "-c", "import torch"),
        "`wiener`, with focus and reading given": (*wiener, psf, *no_tests),
        "`wiener`": (*wiener, psf),
        "`wiener`, mirrored PSF": (*wiener, scratch / "mirrored.npy"),
        "`wiener`, 10% out of focus": (*wiener, scratch / "magnified.npy"),
    }
    seconds = np.median([list(map(measure_cpu_seconds, commands.values())) for _ in range(7)], axis=0)
    rows = [
        [name, f"{duration:.2f}", f"{duration / seconds[0]:.2f}"]
        for name, duration in zip(commands, seconds, strict=True)
    ]
    print_table(["Command", "CPU seconds", "Fraction of importing torch"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--model", default="mmcn")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_recovered_quality(arguments.shared, arguments.model, Path(scratch) / "results")
        print_changed_scales(arguments.shared, Path(scratch))
        print_command_times(arguments.shared, Path(scratch))
    print_frame_times(arguments.shared)
