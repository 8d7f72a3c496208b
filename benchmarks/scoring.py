"""Compares the time to score saved results with the time to reconstruct them.

The data set repeats DLMD's validation pairs, through symbolic links, up to the requested count.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from measuring import measure_lensrecon_command, print_table

from lensrecon.io.pairs import find_pairs

DLMD_SCREEN_CROP = "60,62,210,380"


def link_pairs(source_directory: Path, directory: Path, pair_count: int) -> None:
    pairs = itertools.islice(itertools.cycle(find_pairs(source_directory)), pair_count)
    for index, pair in enumerate(pairs):
        for subdirectory, target in pair._asdict().items():
            link = directory / subdirectory / f"{index:06}{target.suffix}"
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(target.absolute())


def compare_times(shared: Path, directory: Path, pair_count: int, models: list[str]) -> None:
    link_pairs(shared / "data/dlmd/val", directory, pair_count)
    reconstruct = ("reconstruct", directory / "raw", "--psf", shared / "data/dlmd/psf.npy", "--format", "npy")
    commands = {
        f"reconstruct --model {model}": (*reconstruct, "--model", model, "-o", directory / model)
        for model in models
    }
    evaluate = ("evaluate", directory, "--results", directory / models[0], "--crop", DLMD_SCREEN_CROP)
    for option in ("--fit-gain", "--fit-display"):
        commands[f"evaluate --results {option}"] = (*evaluate, option)
    rows = []
    for label, command in commands.items():
        usage = measure_lensrecon_command(*command)
        values = (usage.seconds, usage.cpu_seconds, usage.peak_bytes / 1e9)
        rows.append([f"`{label}`", *(f"{value:.1f}" for value in values)])
    print_table([f"{pair_count} pairs", "Seconds", "CPU seconds", "Peak memory (GB)"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"))
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--models", nargs="+", default=["wiener", "mmcn"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        compare_times(arguments.shared, Path(temporary_directory), arguments.count, arguments.models)
