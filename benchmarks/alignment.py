"""Checks that `align` ranks degraded copies of real PSFs below the originals, and measures its frame rate."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.ndimage

import lensrecon
from lensrecon.sensor.frames import read_frame

FRAME_SIZE, FRAME_COUNT = (1332, 990), 30


def measure_resolution(psf: np.ndarray) -> float:
    """Measures a (height, width) PSF whose white is 1, as a 16-bit frame."""
    return lensrecon.align((psf.clip(0, 1) * 65535).round().astype(np.uint16)).measurements[0].resolution


def compare_degraded_copies(paths: list[Path]) -> None:
    print("| PSF | Original | Blur 1, 2, 4 | Noise 1, 3, 10% | Photons 1000, 100 | Gain 2, 4 | In order |")
    print("|---" * 7 + "|")
    rng = np.random.default_rng(0)
    for path in paths:
        psf = read_frame(path, "PSF", {}).image.mean(axis=0).clip(0)
        psf *= 0.7 / psf.max()
        series = [
            [scipy.ndimage.gaussian_filter(psf, sigma) for sigma in (1, 2, 4)],
            [psf + 0.1 + 0.7 * level * rng.standard_normal(psf.shape) for level in (0.01, 0.03, 0.1)],
            [rng.poisson(psf / 0.7 * photons) * 0.7 / photons for photons in (1000, 100)],
            [psf / 0.7 * gain for gain in (2, 4)],
        ]
        original, rows = measure_resolution(psf), [[*map(measure_resolution, copies)] for copies in series]
        is_ordered = all((np.diff([original, *row]) < 0).all() for row in rows)
        cells = " | ".join(", ".join(f"{value:.0f}" for value in row) for row in rows)
        print(f"| {path.parent.name} | {original:.0f} | {cells} | {is_ordered} |", flush=True)


def measure_frame_rate() -> None:
    rng = np.random.default_rng(0)
    pattern = scipy.ndimage.gaussian_filter(rng.random(FRAME_SIZE[::-1]) ** 40, 2)
    high_bits = (16 + 190 * pattern / pattern.max()).astype(np.uint8).reshape(FRAME_SIZE[1], -1, 4)
    with tempfile.TemporaryDirectory() as name, (path := Path(name, "frames.raw")).open("wb") as file:
        for _ in range(FRAME_COUNT):
            low_bits = rng.integers(256, size=(*high_bits.shape[:2], 1), dtype=np.uint8)
            file.write(np.concatenate([high_bits, low_bits], axis=-1).tobytes())
        file.flush()
        for pixel_format in ("SRGGB10_CSI2P", "R10_CSI2P"):
            start, cpu_start = time.perf_counter(), time.process_time()
            lensrecon.align(path, pixel_format=pixel_format, frame_size=FRAME_SIZE)
            rate = FRAME_COUNT / (time.perf_counter() - start)
            cpu_rate = FRAME_COUNT / (time.process_time() - cpu_start)
            print(f"{pixel_format}: {rate:.1f} frames a second, {cpu_rate:.1f} a second of CPU time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "psfs", type=Path, nargs="*", help="real PSFs; without any, the frame rate is measured"
    )
    if psfs := parser.parse_args().psfs:
        compare_degraded_copies(psfs)
    else:
        measure_frame_rate()
