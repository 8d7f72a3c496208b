"""Locates one split's Parquet files and the PSF, on the local disk or on the Hub. Needs the `hub` extra."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import huggingface_hub
import pyarrow
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from lensrecon.io.datasets.layout import PARQUET_PATTERNS, PSF_FILE_NAMES, is_hub_url
from lensrecon.io.sources import PathLike
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import Progress

_SPLIT_BY_KEYWORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
"""The words by which the Hub assigns a file or directory to a split."""
_HUB_ROOT_PART_COUNT = 3
"""The components of datasets/OWNER/NAME."""


class Split(NamedTuple):
    """The files of one split of a data set. Paths are those of `filesystem`."""

    dataset_name: str
    filesystem: AbstractFileSystem
    parquet_paths: list[str]
    psf_path: str | None
    version: object
    """Changes whenever one of the files does."""


@contextlib.contextmanager
def translate_read_errors(source: PathLike) -> Iterator[None]:
    """Converts the errors of the file system, the Hub and the Parquet reader to `LensreconError`."""
    try:
        yield
    except (OSError, ValueError, pyarrow.ArrowException, huggingface_hub.errors.HTTPError) as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        if is_hub_url(source):
            remedy = "Check the name and the connection. For a private data set, run `hf auth login`."
        else:
            remedy = "Check the path, and that the files were downloaded completely."
        raise LensreconError(f"cannot be read ({reason}).", remedy, source) from error


def locate_split(source: PathLike, for_testing: bool, progress: Progress) -> Split:
    """Returns the test or training split of a data set. A single Parquet file is used whatever its split."""
    filesystem, path = _open_filesystem(source)
    if filesystem.info(path.as_posix())["type"] == "file":
        parquet_paths, directory = [path], path.parent
    else:
        relative_paths = _list_parquet_files(filesystem, path)
        selected_paths = _select_split(source, relative_paths, for_testing, progress)
        parquet_paths = [path / relative_path for relative_path in selected_paths]
        directory = path

    root = directory
    while root.name == "data" or root.name in _SPLIT_BY_KEYWORD:
        root = root.parent
    psf_candidates = [(parent / name).as_posix() for parent in (directory, root) for name in PSF_FILE_NAMES]
    psf_path = next(filter(filesystem.isfile, psf_candidates), None)

    paths = [parquet_path.as_posix() for parquet_path in parquet_paths]
    entries = map(filesystem.info, filter(None, [*paths, psf_path]))
    version = [(entry["name"], entry["size"], entry.get("mtime"), entry.get("blob_id")) for entry in entries]
    dataset_name = root.name.partition("@")[0] or "dataset"  # A Hub revision follows the @.
    return Split(dataset_name, filesystem, paths, psf_path, version)


def _open_filesystem(source: PathLike) -> tuple[AbstractFileSystem, PurePosixPath]:
    if not is_hub_url(source):
        return LocalFileSystem(), PurePosixPath(Path(os.path.abspath(source)).as_posix())  # noqa: PTH100
    parts = Path(source).parts[1:]
    if parts[:1] != ("datasets",) or len(parts) < _HUB_ROOT_PART_COUNT:
        raise LensreconError("is not the URL of a data set.", "Use hf://datasets/OWNER/NAME.", source)
    return huggingface_hub.HfFileSystem(skip_instance_cache=True), PurePosixPath(*parts)


def _list_parquet_files(filesystem: AbstractFileSystem, directory: PurePosixPath) -> list[PurePosixPath]:
    """Returns paths relative to `directory`, in natural order and without hidden files."""
    found_paths = filesystem.find(directory.as_posix(), maxdepth=len(PARQUET_PATTERNS))
    paths = [PurePosixPath(*PurePosixPath(path).parts[len(directory.parts) :]) for path in found_paths]
    paths = [path for path in paths if path.suffix == ".parquet" and "/." not in f"/{path}"]
    return sorted(paths, key=lambda path: (len(path.name), path))


def _select_split(
    source: PathLike, paths: list[PurePosixPath], for_testing: bool, progress: Progress
) -> list[PurePosixPath]:
    if not paths:
        raise LensreconError("contains no Parquet files.", "Give one of LenslessPiCam's data sets.", source)
    paths_by_split: dict[str | None, list[PurePosixPath]] = {}
    for path in paths:
        words = reversed(re.findall("[a-z]+", str(path).lower()))
        split_name = next(filter(None, map(_SPLIT_BY_KEYWORD.get, words)), None)
        paths_by_split.setdefault(split_name, []).append(path)

    preferred_splits = ("test", "validation", None, "train") if for_testing else ("train", None)
    available_splits = [name for name in preferred_splits if name in paths_by_split]
    if not available_splits:
        remedy = "To train on another split, give the path of its Parquet file."
        raise LensreconError("has no train split.", remedy, source)
    if for_testing and available_splits[0] == "train":
        progress.note(f"{os.fspath(source)}: has no test split, so its train split is scored.")
    selected_paths = paths_by_split[available_splits[0]]
    directories = sorted({path.parent for path in selected_paths})
    if len(directories) > 1:
        problem = f"contains several data sets, such as {directories[0]} and {directories[1]}."
        raise LensreconError(problem, "Give the path of one.", source)
    return selected_paths
