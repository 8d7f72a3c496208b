"""Imitates a camera that pipes raw frames at a fixed rate, and times each picture that comes back."""

import re
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import numpy as np
from measuring import CHILD_ENVIRONMENT

LIVE_SIZE = (990, 1332)
"""A binned mode of the Raspberry Pi HQ camera."""
WARMUP_FRAME_COUNT = 10
_RECONSTRUCT_SCRIPT = f"""
import sys, lensrecon
from lensrecon.cli.process import configure_process

class IndexPrinter(lensrecon.Progress):
    def result(self, outcome):
        print(outcome.frame, file=sys.stderr)

configure_process()
lensrecon.reconstruct_files(
    "-", *sys.argv[1:], output="-", live="yes", device="cpu", progress=IndexPrinter(),
    pixel_format="SBGGR10_CSI2P", frame_size={LIVE_SIZE[::-1]},
)
"""
"""The command's `--json` would give the frames' indices too, but it adds work to each frame."""


def pack_bggr10(image: np.ndarray, rng: np.random.Generator) -> bytes:
    """Takes (1 or 3, height, width) intensities, and returns a noisy SBGGR10_CSI2P frame with black at 64."""
    rows, columns = np.indices(image.shape[1:])
    mosaic = np.broadcast_to(image, (3, *rows.shape))[2 - rows % 2 - columns % 2, rows, columns]
    signal = (mosaic * (850 / mosaic.max())).clip(0)
    counts = (64 + signal + 0.3 * np.sqrt(signal + 4) * rng.standard_normal(signal.shape)).round()
    groups = counts.clip(0, 1023).astype(np.uint16).reshape(len(counts), -1, 4)
    low_bits = ((groups & 3) << np.arange(0, 8, 2)).sum(axis=-1, keepdims=True)
    return np.concatenate([groups >> 2, low_bits], axis=-1).astype(np.uint8).tobytes()


def measure_live_pipe(
    model: str, psf_path: Path, frames: Sequence[bytes], frame_count: int, frame_rate: float
) -> tuple[list[float], float]:
    """Sends `frames` in a loop, after the first picture has arrived.

    Returns:
        The seconds from each frame's last byte to its picture, without dropped frames; and the pictures a
        second.
    """
    command = [sys.executable, "-c", _RECONSTRUCT_SCRIPT, psf_path, model]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        subprocess.Popen(command, env=CHILD_ENVIRONMENT, **pipes) as process,
        ThreadPoolExecutor() as threads,
    ):
        indices = threads.submit(lambda: [int(line) for line in process.stderr if line.strip().isdigit()])
        process.stdin.write(frames[0])
        process.stdin.flush()
        width, height = re.search(rb"W(\d+) H(\d+)", process.stdout.readline()).groups()
        picture_byte_count = len(b"FRAME\n") + 3 * int(width) * int(height)
        arrivals = threads.submit(_record_arrivals, process.stdout, picture_byte_count)
        sent_times, start_time = {}, time.perf_counter()
        for index in range(1, WARMUP_FRAME_COUNT + frame_count + 1):
            time.sleep(max(0, start_time + index / frame_rate - time.perf_counter()))
            process.stdin.write(frames[index % len(frames)])
            process.stdin.flush()
            sent_times[index] = time.perf_counter()
        process.stdin.close()
        picture_times = dict(zip(indices.result(), arrivals.result(), strict=True))
    timed = {index: seconds for index, seconds in picture_times.items() if index > WARMUP_FRAME_COUNT}
    picture_rate = (len(timed) - 1) / (max(timed.values()) - min(timed.values()))
    return [seconds - sent_times[index] for index, seconds in timed.items()], picture_rate


def _record_arrivals(stream: IO[bytes], picture_byte_count: int) -> list[float]:
    """Returns the time at which each picture of a Y4M stream was complete."""
    return [time.perf_counter() for _ in iter(lambda: stream.read(picture_byte_count), b"")]
