"""Lists and sorts the image files of a directory."""

import re
from pathlib import Path

from lensrecon.io.formats.decoders import IMAGE_SUFFIXES, find_decoder
from lensrecon.runtime.errors import LensreconError

_TEMPORARY_SUFFIXES = ("~", ".bak", ".old", ".orig", ".part", ".partial", ".crdownload", ".tmp")
"""Of backups and incomplete downloads, which a directory listing skips."""


def list_images(directory: Path, include_videos: bool = False) -> list[Path]:
    """Returns a directory's image files in lexicographic order, without hidden files."""
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        raise LensreconError(f"cannot be listed ({error.strerror}).", "Check the path.", directory) from error
    return [path for path in paths if not path.name.startswith(".") and is_image(path, include_videos)]


def list_images_naturally(directory: Path) -> list[Path]:
    """Returns a directory's image files in the order of `sort_naturally`."""
    return sort_naturally(list_images(directory))


def sort_naturally(paths: list[Path]) -> list[Path]:
    """Sorts by stem, comparing numbers by value: 2 before 10, and 1.25 before 1.5.

    A hyphen is a minus sign if that leaves fewer distinct name templates, as with z-5, z0 and z5.
    """

    def split_stems(sign_pattern: str) -> dict[Path, list[str]]:
        """Text has the even indices, and numbers have the odd indices."""
        return {
            path: re.split(rf"({sign_pattern}[0-9]+(?:\.[0-9]+)?)", path.stem.casefold()) for path in paths
        }

    def count_templates(tokens_by_path: dict[Path, list[str]]) -> int:
        return len({tuple(tokens[::2]) for tokens in tokens_by_path.values()})

    tokens_by_path = min(split_stems(""), split_stems("[-+]?"), key=count_templates)

    def make_sort_key(path: Path) -> list[float | str]:
        return [float(token) if index % 2 else token for index, token in enumerate(tokens_by_path[path])]

    return sorted(paths, key=make_sort_key)


def is_image(path: Path, include_videos: bool = False) -> bool:
    """Decides by the suffix, or by the content where the suffix is unknown."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return not path.is_dir()
    try:
        is_candidate = path.is_file() and not path.name.lower().endswith(_TEMPORARY_SUFFIXES)
        decoder = find_decoder(path) if is_candidate else None
    except OSError:
        return False
    if decoder is None or decoder.name in ("NPZ", "MAT"):  # Many other formats are ZIP or HDF5 files.
        return False
    return include_videos or decoder.name != "video"
