"""Helpers that the benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from lensrecon.cli.process import configure_process
from lensrecon.physics.images import resize_image
from lensrecon.sensor.pictures import read_picture

LENSRECON_COMMAND = (sys.executable, "-m", "lensrecon")
FRAME_SIZES = ((128, 128), (270, 480), (379, 509), (1200, 1600), (3040, 4056))
"""Height and width in pixels. The last is the full frame of the Raspberry Pi HQ camera."""
CHILD_ENVIRONMENT = dict(os.environ)
"""Copied before `configure_process`, because the peer must not inherit our allocator settings."""
_USAGE_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "usage = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)"
)
"""An intermediate parent. The peak memory of a direct child would include this process's arrays."""

configure_process()  # Before torch allocates anything.


class CommandUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    output_lines: list[str]


def run_command(*command: object) -> str:
    """Returns the command's standard output."""
    arguments = [str(argument) for argument in command]
    return subprocess.run(
        arguments, check=True, stdout=subprocess.PIPE, text=True, env=CHILD_ENVIRONMENT
    ).stdout


def measure_lensrecon_command(*arguments: object) -> CommandUsage:
    """Runs `lensrecon` in a new process. Needs Linux, where `ru_maxrss` is in kibibytes."""
    start_time = time.perf_counter()
    output = run_command(sys.executable, "-c", _USAGE_SCRIPT, *LENSRECON_COMMAND, *arguments)
    seconds = time.perf_counter() - start_time
    *output_lines, usage_line = output.splitlines()
    cpu_seconds, peak_kibibytes = usage_line.split()
    return CommandUsage(seconds, float(cpu_seconds), int(peak_kibibytes) * 1024, output_lines)


def measure_median_seconds(action: Callable[[], object], repeat_count: int = 7) -> float:
    """Times `repeat_count` calls, after one call to warm up."""
    action()
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        action()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """Prints a Markdown table."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def load_resampled_camera(shared: Path, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns DLMD's PSF, (1, *size), and one of its captures, (3, *size)."""
    paths = (shared / "data/dlmd/psf.npy", min((shared / "data/dlmd/val/raw").iterdir()))
    psf, capture = (resize_image(torch.from_numpy(read_picture(path, "")), size).numpy() for path in paths)
    return psf, capture
