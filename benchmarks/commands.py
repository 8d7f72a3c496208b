"""Times each command and its Python function at five frame sizes. Use a quiet Linux machine.

SHARED holds data/dlmd. Its PSF and one capture are resampled, given noise, and saved as 16-bit RGB TIFF.
"""

import argparse
import functools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tifffile
from measuring import (
    FRAME_SIZES,
    LENSRECON_COMMAND,
    load_resampled_camera,
    measure_lensrecon_command,
    measure_median_seconds,
    print_table,
    run_command,
)

import lensrecon
from lensrecon.runtime.memory import release_freed_memory

TABLES = ("defaults", "reconstruction", "jobs")
DIRECTORY_FRAME_COUNT = 100
PAIR_COUNT = 6
MODEL_COMMANDS = {"wiener": ["wiener"], "admm": ["reconstruct", "--model", "admm"], "mmcn": ["reconstruct"]}
TIME_HEADERS = ("Command (s)", "Function (s)")
MEMORY_HEADER = "Memory (GB)"

type Size = tuple[int, int]


def format_size(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def write_camera_files(shared: Path, size: Size, directory: Path) -> tuple[Path, Path]:
    """Returns the paths of the capture and of the PSF."""
    rng = np.random.default_rng(0)
    for name, image in zip(("psf", "raw"), load_resampled_camera(shared, size), strict=True):
        counts = np.broadcast_to(image * (50_000 / image.max()), (3, *size)).transpose(1, 2, 0).clip(0)
        counts = counts + 2 * np.sqrt(counts) * rng.standard_normal(counts.shape, np.float32)
        tifffile.imwrite(directory / f"{name}.tiff", counts.clip(0).astype(np.uint16, order="C"))
    return directory / "raw.tiff", directory / "psf.tiff"


def measure_call_seconds(function: Callable[..., object], *arguments: object, **options: object) -> float:
    start_time = time.perf_counter()
    function(*arguments, **options)
    seconds = time.perf_counter() - start_time
    release_freed_memory()
    return seconds


def measure_one_frame(raw: Path, psf: Path, model: str, output: Path) -> list[str]:
    options = ("--psf", psf, "--downsample", 1, "-o", output, "--overwrite")
    usage = measure_lensrecon_command(*MODEL_COMMANDS[model], raw, *options)
    call_seconds = measure_call_seconds(lensrecon.reconstruct, raw, psf, model, downsample=1, device="cpu")
    return [f"{value:.2f}" for value in (usage.seconds, call_seconds, usage.peak_bytes / 1e9)]


def measure_directory(directory: Path, psf: Path, model: str, output: Path) -> list[str]:
    options = ("--psf", psf, "-o", output, "--overwrite", "--json")
    usage = measure_lensrecon_command(*MODEL_COMMANDS[model], directory, *options)
    call_seconds = measure_call_seconds(
        lensrecon.reconstruct_files, directory, psf, model, output=output, overwrite=True, device="cpu"
    )
    solver_seconds = sum(json.loads(line)["seconds"] for line in usage.output_lines)
    return [f"{value:.1f}" for value in (usage.seconds, call_seconds, solver_seconds)]


def print_reconstruction_tables(shared: Path, scratch: Path, sizes: Sequence[Size]) -> None:
    frame_rows, directory_rows, output = [], [], scratch / "out"
    for size in sizes:
        raw, psf = write_camera_files(shared, size, scratch)
        label = format_size(size)
        directory = scratch / label
        directory.mkdir()
        for index in range(DIRECTORY_FRAME_COUNT):
            os.link(raw, directory / f"{index}.tiff")
        for model in MODEL_COMMANDS:
            frame_rows.append([label, f"`{model}`", *measure_one_frame(raw, psf, model, output)])
            directory_rows.append([label, f"`{model}`", *measure_directory(directory, psf, model, output)])

    counts = tifffile.imread(raw)
    counts[:60, :60] = counts[-60:, -60:] = np.iinfo(counts.dtype).max
    saturated = scratch / "saturated.tiff"
    tifffile.imwrite(saturated, counts)
    frame_rows.append(
        [label, "`mmcn`, saturated corners", *measure_one_frame(saturated, psf, "mmcn", output)]
    )
    print_table(["One frame", "Model", *TIME_HEADERS, MEMORY_HEADER], frame_rows)
    print_table(
        [f"{DIRECTORY_FRAME_COUNT} frames", "Model", *TIME_HEADERS, "In the solver (s)"], directory_rows
    )


def print_job_table(scratch: Path, size: Size) -> None:
    label = format_size(size)
    pairs = scratch / f"pairs-{label}"
    psf, raws = pairs / "psf.npy", pairs / "raw"
    jobs = {
        ("simulate", "--size", label, "--count", PAIR_COUNT, "-o", pairs): lambda: lensrecon.simulate(
            scratch / f"python-pairs-{label}", size=size, count=PAIR_COUNT
        ),
        ("check", raws, "--psf", psf): lambda: lensrecon.check(psf, raws),
        ("evaluate", pairs): lambda: lensrecon.evaluate(pairs),
        ("calibrate", pairs, "-o", pairs / "calibrated.npy"): lambda: lensrecon.calibrate(pairs),
        ("train", pairs, "--epochs", 1, "-o", pairs / "a.safetensors"): lambda: lensrecon.train(
            pairs, epochs=1, output=pairs / "b.safetensors"
        ),
    }
    rows = []
    for command, function in jobs.items():
        usage = measure_lensrecon_command(*command)
        values = (usage.seconds, measure_call_seconds(function), usage.peak_bytes / 1e9)
        rows.append([label, f"`{command[0]}`", *(f"{value:.1f}" for value in values)])
    print_table([f"{PAIR_COUNT} pairs", "Job", *TIME_HEADERS, MEMORY_HEADER], rows)


def print_defaults_table(shared: Path, scratch: Path) -> None:
    output = ("-o", scratch / "out", "--overwrite")
    small = (min((shared / "data/dlmd/val/raw").iterdir()), "--psf", shared / "data/dlmd/psf.npy")
    large_raw, large_psf = write_camera_files(shared, FRAME_SIZES[-1], scratch)
    large = (large_raw, "--psf", large_psf)
    commands = {
        '`python -c "import torch"`': (sys.executable, "-c", "import torch"),
        '`python -c "import click"`': (sys.executable, "-c", "import click"),
        "`lensrecon --help`": (*LENSRECON_COMMAND, "--help"),
        "`wiener`, 270x480": (*LENSRECON_COMMAND, "wiener", *small, *output),
        "`wiener`, 12 megapixels": (*LENSRECON_COMMAND, "wiener", *large, *output),
        "`check`, 12 megapixels": (*LENSRECON_COMMAND, "check", *large),
        "`reconstruct`, 270x480": (*LENSRECON_COMMAND, "reconstruct", *small, *output),
        "`reconstruct`, 12 megapixels": (*LENSRECON_COMMAND, "reconstruct", *large, *output),
    }
    durations = [
        measure_median_seconds(functools.partial(run_command, *command), 3) for command in commands.values()
    ]
    rows = [
        [name, f"{seconds:.3f}", f"{seconds / durations[0]:.2f}"]
        for name, seconds in zip(commands, durations, strict=True)
    ]
    print_table(["Whole process, with default options", "Seconds", "Relative to importing torch"], rows)


def main() -> None:
    sizes_by_label = {format_size(size): size for size in FRAME_SIZES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"))
    parser.add_argument("--sizes", nargs="+", choices=sizes_by_label, default=sizes_by_label)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    arguments = parser.parse_args()
    sizes = [sizes_by_label[label] for label in arguments.sizes]
    with tempfile.TemporaryDirectory() as scratch:
        if "defaults" in arguments.tables:
            print_defaults_table(arguments.shared, Path(scratch))
        if "reconstruction" in arguments.tables:
            print_reconstruction_tables(arguments.shared, Path(scratch), sizes)
        if "jobs" in arguments.tables:
            for size in sizes:
                print_job_table(Path(scratch), size)


if __name__ == "__main__":
    main()
