"""File-system primitives: file identity, and atomic, durable writes."""

import contextlib
import os
import stat
import unicodedata
from collections.abc import Hashable
from pathlib import Path
from typing import IO, Any

from lensrecon.runtime.errors import LensreconError


def require_file(path: Path) -> None:
    """Raises a `LensreconError` unless `path` is an existing regular file."""
    if not path.is_file():
        problem = "is a directory, and a file is needed" if path.is_dir() else "no such file"
        raise LensreconError(f"{problem}.", "Check the path.", path)


def require_picture_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise LensreconError("this output is a picture.", "End the name in .png or .jpg.", path)


def get_file_identity(path: Path) -> Hashable:
    """Returns a key that is equal for all paths to one file or directory, including links."""
    status = path.stat()
    if status.st_ino:
        return status.st_dev, status.st_ino
    return os.path.normcase(path.resolve())  # Some Windows drives report no inode numbers.


def get_stream_identity(stream: IO[Any]) -> Hashable:
    """Returns `get_file_identity` of the regular file that `stream` is redirected to, or None."""
    try:
        status = os.fstat(stream.fileno())
    except OSError, ValueError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def normalise_stem(path: Path) -> str:
    """Returns the stem in Unicode form NFC, because macOS stores accented letters decomposed."""
    return unicodedata.normalize("NFC", path.stem)


def write_atomically(path: Path, content: bytes) -> None:
    """Leaves either the old file or the complete new one, even after a power failure.

    It replaces whatever is at `path`. A `WriteGuard` decides first whether that is allowed.
    """
    temporary_path = make_temporary_path(path)
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise make_write_error(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()


def sync_directory(directory: Path) -> None:
    """Flushes the renames in `directory` to disk. Windows and some file systems do not support that."""
    with contextlib.suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_temporary_path(path: Path) -> Path:
    """Returns a random hidden name in the directory of `path`, so that a rename to `path` is atomic."""
    return path.with_name(f".lensrecon-{os.urandom(6).hex()}.partial")


def make_write_error(path: Path, error: OSError) -> LensreconError:
    return LensreconError(f"cannot be written ({error.strerror}).", "Choose another path with -o.", path)


def has_files(path: Path) -> bool:
    """Returns whether `path` is a file, or a directory with a file at any depth."""
    path = path.resolve()  # Otherwise `new/../pairs` exists only once `new` has been created.
    return path.is_file() or any(entry.is_file() for entry in path.rglob("*"))
