"""Directories of pairs: `raw/` and `truth/`, matched by file stem, with an optional `psf.*`."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lensrecon.io.filesystem import normalise_stem
from lensrecon.io.listing import list_images
from lensrecon.runtime.errors import LensreconError

DLMD_SUBDIRECTORIES = ("diffuser_images", "ground_truth_lensed")
PAIR_SUBDIRECTORIES = [("raw", "truth"), ("lensless", "lensed"), ("diffuser", "lensed"), DLMD_SUBDIRECTORIES]
"""The accepted names of the subdirectories of captures and truths, in order of preference."""
_LAST_DLMD_TEST_INDEX = 1000
"""DLMD's official test split is the files up to im1000."""


class Pair(NamedTuple):
    raw: Path
    truth: Path


def find_pair_subdirectories(directory: Path) -> tuple[Path, Path] | None:
    """Returns the subdirectories of captures and truths, whose names may be in any case."""
    subdirectories = {path.name.lower(): path for path in sorted(directory.glob("*/"))}
    for raw_name, truth_name in PAIR_SUBDIRECTORIES:
        if raw_name in subdirectories and truth_name in subdirectories:
            return subdirectories[raw_name], subdirectories[truth_name]
    return None


def find_pairs(directory: Path, for_testing: bool = False) -> list[Pair]:
    """Returns all pairs, sorted by stem. In the published DLMD layout, `for_testing` selects the split."""
    subdirectories = find_pair_subdirectories(directory)
    if subdirectories is None:
        problem = "needs the subdirectories raw/ and truth/." if directory.is_dir() else "no such directory."
        raise LensreconError(problem, "A pair is raw/NAME.png with truth/NAME.png.", directory)
    raw_directory, truth_directory = subdirectories
    raws = _index_images(raw_directory, normalise_stem)
    truths = _index_images(truth_directory, normalise_stem)
    if unmatched_stems := sorted(raws.keys() ^ truths.keys()):
        stem = unmatched_stems[0]
        other_directory = truth_directory if stem in raws else raw_directory
        raise LensreconError(
            f"has no matching file in {other_directory} ({len(unmatched_stems)} unmatched in all).",
            "Add a file with the same stem there, or remove this one.",
            (raws | truths)[stem],
        )
    if not raws:
        raise LensreconError("contains no pairs.", "Put images in raw/ and truth/.", directory)
    stems = sorted(raws)
    if (raw_directory.name, truth_directory.name) == DLMD_SUBDIRECTORIES:
        stems = _select_dlmd_split(directory, stems, for_testing)
    return [Pair(raws[stem], truths[stem]) for stem in stems]


def find_capture(truth: Path) -> Path | None:
    """Returns the capture that has the same file name as `truth`, suffix included."""
    truth_directory = truth.absolute().parent
    subdirectories = find_pair_subdirectories(truth_directory.parent)
    if subdirectories is None or subdirectories[1] != truth_directory:
        return None
    capture = subdirectories[0] / truth.name
    return capture if capture.is_file() else None


def find_psf(directory: Path) -> Path | None:
    candidates = [path for path in list_images(directory) if path.stem.lower() == "psf"]
    if len(candidates) > 1:
        problem = f"contains both {candidates[0].name} and {candidates[1].name}."
        raise LensreconError(problem, "Choose one with --psf.", directory)
    return candidates[0] if candidates else None


def find_results(directory: Path, pairs: Sequence[Pair]) -> dict[Path, Path]:
    """Maps the path of each pair's capture to the image in `directory` that has the same stem.

    A stem that consists of digits also matches the same number with other leading zeros.
    """
    images = _index_images(directory, normalise_stem)
    stems = [normalise_stem(pair.raw) for pair in pairs]
    unpadded_stems = [_strip_leading_zeros(pair.raw) for pair in pairs]
    if not images.keys() >= set(stems) and len(set(unpadded_stems)) == len(pairs):
        images, stems = _index_images(directory, _strip_leading_zeros), unpadded_stems
    if missing := [pair.raw for pair, stem in zip(pairs, stems, strict=True) if stem not in images]:
        raise LensreconError(
            f"has no result for {missing[0].name} ({len(missing)} of {len(pairs)} are missing).",
            f"Name each result after its capture, like {missing[0].stem}.npy or {missing[0].stem}.png.",
            directory,
        )
    return {pair.raw: images[stem] for pair, stem in zip(pairs, stems, strict=True)}


def _select_dlmd_split(directory: Path, stems: list[str], for_testing: bool) -> list[str]:
    """Returns the stems of the official test split, or all the others."""
    selected_stems = [stem for stem in stems if _is_dlmd_test_stem(stem) == for_testing]
    if not selected_stems:
        last_stem = f"im{_LAST_DLMD_TEST_INDEX}"
        expected = f"test pairs, {last_stem} or lower" if for_testing else f"pairs above {last_stem}"
        raise LensreconError(f"contains no {expected}.", "Download the whole data set.", directory)
    return selected_stems


def _is_dlmd_test_stem(stem: str) -> bool:
    match = re.fullmatch(r"im([0-9]+)", stem)
    return match is not None and int(match[1]) <= _LAST_DLMD_TEST_INDEX


def _index_images(directory: Path, get_key: Callable[[Path], str]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for path in list_images(directory):
        first_path = paths.setdefault(get_key(path), path)
        if first_path != path:
            raise LensreconError(f"has the same stem as {first_path.name}.", "Keep one of them.", path)
    return paths


def _strip_leading_zeros(path: Path) -> str:
    return re.sub(r"^0+(?=[0-9]+$)", "", normalise_stem(path))
