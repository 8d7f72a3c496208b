"""Measures `lensrecon pair`: its accuracy on recordings made of real captures, and its time and memory."""

import argparse
import shutil
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from measuring import measure_lensrecon_command
from PIL import Image

import lensrecon
from lensrecon.io.pairs import Pair, find_pairs
from lensrecon.sensor.binning import bin_image
from lensrecon.sensor.pictures import read_picture
from lensrecon.simulation.filming import draw_slide_order, film_slides
from lensrecon.simulation.options import USUAL_RECORDING_FAULTS

SLIDE_COUNT = 40
FRAME_SIZE = (1332, 990)
"""(width, height) of the Raspberry Pi HQ camera's fastest mode."""
WHITE_COUNT = 30000
"""The 16-bit count of a capture's white, which leaves headroom for the faults."""


def score_recording(
    pairs: Sequence[Pair], seed: int, frames_per_slide: float, faults: Collection[str], binning: int
) -> str:
    """Films the real captures of `pairs`, extracts pairs again, and returns table cells."""
    rng = np.random.default_rng(seed)
    captures = np.stack([bin_image(read_picture(pair.raw, "capture"), binning) for pair in pairs])
    order = draw_slide_order(rng, len(pairs), faults)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "slides").mkdir()
        for index, pair in enumerate(pairs):
            shutil.copy(pair.truth, directory / "slides" / f"{index}{pair.truth.suffix}")
        frames = np.stack([*film_slides(rng, captures.__getitem__, order, frames_per_slide, faults, 0.01)])
        counts = (frames.transpose(0, 2, 3, 1) * WHITE_COUNT).clip(0, 65535).astype(np.uint16)
        np.save(directory / "recording.npy", counts)
        try:
            result = lensrecon.extract_pairs(
                directory / "recording.npy", directory / "slides", directory / "pairs"
            )
        except lensrecon.LensreconError as error:
            return f"{len(set(order))} | refused: {error.problem} | 0"
        details, wrong_count = compute_details(captures), 0
        for stem in result.paired:
            capture = read_picture(directory / "pairs" / "raw" / f"{stem}.png", "capture")
            wrong_count += int(np.argmax(details @ compute_details(capture[None])[0])) != int(stem)
    return f"{len(set(order))} | {len(result.paired)} | {wrong_count}"


def compute_details(images: np.ndarray) -> np.ndarray:
    """Returns the unit-length horizontal differences of (count, channels, height, width) images, as rows."""
    differences = np.diff(bin_image(images.reshape(-1, *images.shape[2:]), 2)).reshape(len(images), -1)
    return differences / np.linalg.norm(differences, axis=1, keepdims=True)


def measure_accuracy(pairs_directory: Path, seed_count: int, binning: int) -> None:
    print("| Frames a slide | Added fault | Shown | Paired | Wrong |\n|---|---|---|---|---|")
    pairs = find_pairs(pairs_directory)
    cases = [(frames_per_slide, "") for frames_per_slide in (3.2, 8) for _ in range(seed_count)]
    cases += [(4, "movement"), (4, "auto-exposure")]
    for seed, (frames_per_slide, fault) in enumerate(cases):
        start = seed * SLIDE_COUNT // 2 % max(1, len(pairs) - SLIDE_COUNT + 1)
        faults = {*USUAL_RECORDING_FAULTS, fault}
        cells = score_recording(pairs[start : start + SLIDE_COUNT], seed, frames_per_slide, faults, binning)
        print(f"| {frames_per_slide} | {fault} | {cells} |", flush=True)


def measure_speed(picture_count: int, frames_per_slide: int) -> None:
    """Times the command on packed 10-bit raw buffers. The defaults make 3,600 frames, which take 6 GB."""
    with tempfile.TemporaryDirectory() as name:
        directory, rng = Path(name), np.random.default_rng(0)
        slides = lensrecon.make_slides(directory / "slides.mp4", count=picture_count)
        options = {"size": (99, 133), "frames_per_slide": 1, "recording_faults": ["none"], "noise": 0}
        camera = lensrecon.simulate(directory / "camera", slides=slides, count=1, mismatch=1, **options)
        paths = sorted((camera / "recording").iterdir())
        low_bits = rng.integers(256, size=(7, FRAME_SIZE[1], FRAME_SIZE[0] // 4, 1), dtype=np.uint8)
        with (directory / "recording.raw").open("wb") as file:
            for path in paths:
                planes = [
                    np.asarray(Image.fromarray(plane).resize(FRAME_SIZE)) for plane in read_picture(path, "")
                ]
                mosaic = planes[1].copy()
                mosaic[::2, ::2], mosaic[1::2, 1::2] = planes[0][::2, ::2], planes[2][1::2, 1::2]
                high_bits = (16 + 230 * mosaic).clip(0, 255).astype(np.uint8).reshape(FRAME_SIZE[1], -1, 4)
                for index in range(frames_per_slide):
                    file.write(
                        np.concatenate([high_bits, low_bits[index % len(low_bits)]], axis=-1).tobytes()
                    )
        usage = measure_lensrecon_command(
            *("pair", directory / "recording.raw", "--slides", slides, "-o", directory / "pairs"),
            *("--pixel-format", "SRGGB10_CSI2P", "--frame-size", "x".join(map(str, FRAME_SIZE))),
        )
    print(
        f"{len(paths) * frames_per_slide} frames: {usage.seconds:.0f} s, {usage.cpu_seconds:.0f} s of CPU, "
        f"{usage.peak_bytes / 1e9:.2f} GB. {usage.output_lines[-1].split(': ')[-1]}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, nargs="?", help="real pairs; without them, time is measured")
    parser.add_argument("--seeds", type=int, default=5, help="recordings at each frame rate")
    parser.add_argument("--binning", type=int, default=1, help="of the real captures")
    parser.add_argument("--pictures", type=int, default=61)
    parser.add_argument("--frames-per-slide", type=int, default=50)
    arguments = parser.parse_args()
    if arguments.pairs:
        measure_accuracy(arguments.pairs, arguments.seeds, arguments.binning)
    else:
        measure_speed(arguments.pictures, arguments.frames_per_slide)
