"""Matches each capture to the file of the same stem in a `--dark` directory."""

import functools
from pathlib import Path

from lensrecon.io.filesystem import normalise_stem
from lensrecon.io.listing import list_images
from lensrecon.io.sources import MovieFrame, Source, get_path, get_source_name
from lensrecon.runtime.errors import LensreconError


def find_matching_dark_file(directory: Path, capture: Source) -> Path:
    """Returns the dark frame of a capture. A movie's frames share the dark frame of the movie's stem."""
    name = get_source_name(capture, "capture")
    path = get_path(capture.movie_name if isinstance(capture, MovieFrame) else capture)
    if path is None:
        problem = f"is an array, so it has no stem to look up in the --dark directory {directory}."
        raise LensreconError(problem, "Give its dark frame as a file or an array.", name)
    stem = normalise_stem(path)
    matches = _index_directory(directory, directory.stat().st_mtime_ns).get(stem)
    if matches is None:  # A file system's timestamps may be too coarse to show a new file.
        matches = _index_directory.__wrapped__(directory, 0).get(stem, [])
    if not matches:
        problem = f"has no dark frame with the stem {stem} in {directory}."
        raise LensreconError(problem, "Add one, or give --dark one file for all captures.", name)
    if len(matches) > 1:
        problem = f"matches both {matches[0].name} and {matches[1].name} in {directory}."
        raise LensreconError(problem, "Keep one of them.", name)
    return matches[0]


@functools.lru_cache(4)
def _index_directory(directory: Path, _modification_time_ns: int) -> dict[str, list[Path]]:
    paths_by_stem: dict[str, list[Path]] = {}
    for path in list_images(directory, include_videos=True):
        paths_by_stem.setdefault(normalise_stem(path), []).append(path)
    return paths_by_stem
