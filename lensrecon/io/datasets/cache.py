"""Resolves the PAIRS argument to a directory of pairs, extracting a Parquet data set into a cache."""

import hashlib
import importlib.util
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from lensrecon.io.datasets.layout import AMBIENT_SUBDIRECTORY, PARQUET_PATTERNS, is_hub_url
from lensrecon.io.pairs import find_pair_subdirectories
from lensrecon.io.sources import PathLike
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import Progress

_DIGEST_LENGTH = 16
"""Hexadecimal digits in the name of a cache directory. A design choice."""


class Dataset(NamedTuple):
    directory: Path
    """Contains raw/, truth/ and any psf.*."""
    ambient_directory: Path | None = None
    """One frame of ambient light for each capture, with the same stem."""


def open_dataset(source: PathLike, for_testing: bool, progress: Progress) -> Dataset:
    """Returns a directory of pairs as it is, or the cached images of one split of a Parquet data set.

    Args:
        source: A directory of pairs, a Parquet file, a directory of them, or hf://datasets/OWNER/NAME.
        for_testing: Selects the test split instead of the training split.
        progress: Receives the location of the cache.
    """
    if not _is_parquet_source(Path(source)):
        return Dataset(Path(source))
    if not all(map(importlib.util.find_spec, ("huggingface_hub", "pyarrow"))):
        remedy = 'Install the hub extra: pip install ".[hub]" in a clone of lensrecon.'
        raise LensreconError("reading this data set needs huggingface_hub and pyarrow.", remedy, source)
    import filelock
    import huggingface_hub

    from lensrecon.io.datasets.extraction import extract_split
    from lensrecon.io.datasets.splits import locate_split, translate_read_errors

    with translate_read_errors(source):
        split = locate_split(source, for_testing, progress)
        cache_directory = huggingface_hub.cached_assets_path(
            "lensrecon", "datasets", _compute_digest(split.parquet_paths)
        )
        version_directory = cache_directory / _compute_digest(split.version)
        directory = version_directory / split.dataset_name
        # Under torchrun, one process extracts while the others wait.
        with filelock.FileLock(f"{cache_directory}.lock"):
            if not directory.is_dir():
                progress.note(f"{os.fspath(source)}: extracting its images to {directory}.")
                if cache_directory.exists():  # It may hold an older version, or an interrupted extraction.
                    shutil.rmtree(cache_directory)
                extract_split(split, cache_directory / "partial", progress)
                version_directory.mkdir()
                (cache_directory / "partial").rename(directory)
    ambient_directory = directory / AMBIENT_SUBDIRECTORY
    return Dataset(directory, ambient_directory if ambient_directory.is_dir() else None)


def _is_parquet_source(path: Path) -> bool:
    if is_hub_url(path) or (path.suffix.lower() == ".parquet" and not path.is_dir()):
        return True
    has_parquet_files = (any(path.glob(pattern)) for pattern in PARQUET_PATTERNS)
    return find_pair_subdirectories(path) is None and any(has_parquet_files)


def _compute_digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:_DIGEST_LENGTH]
