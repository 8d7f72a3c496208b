"""Polls directories, and yields each capture once it has been completely written."""

import dataclasses
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Generator, Hashable, Sequence
from pathlib import Path

from lensrecon.io.captures import is_capture
from lensrecon.io.listing import sort_naturally
from lensrecon.runtime.errors import LensreconError

_MIN_POLL_INTERVAL_SECONDS = 0.05
_POLL_INTERVAL_PER_SCAN_TIME = 4
"""Limits the scanning of a large directory to a fifth of the time."""
_SETTLE_SECONDS, _FALLBACK_SETTLE_SECONDS = 0.1, 1.0
"""How long a file must be unchanged, with and without a result from `is_open_for_writing`. Empirical."""
_INCOMPLETE_FILE_TIMEOUT_SECONDS = 5.0


@dataclasses.dataclass
class _PendingFile:
    version: Hashable
    first_seen_seconds: float
    """When this version was first seen, by `time.monotonic`."""
    has_failed_decoding: bool = False


def watch_directories(
    directories: Sequence[Path], other_inputs: Collection[Path], is_complete: Callable[[Path], bool]
) -> Generator[Path]:
    """Yields the existing captures, and then each new or changed one, without end.

    Args:
        directories: They are not searched recursively.
        other_inputs: Files that are not captures.
        is_complete: Returns whether a file decodes. One that does not is yielded after a timeout, so that
            its error is reported.
    """
    handled: dict[Path, Hashable] = {}
    pending: dict[Path, _PendingFile] = {}
    while True:
        scan_start = time.monotonic()
        versions = _scan_versions(directories)
        scan_seconds = time.monotonic() - scan_start
        handled = {path: version for path, version in handled.items() if versions.get(path) == version}
        pending = {path: file for path, file in pending.items() if versions.get(path) == file.version}
        for path in versions.keys() - handled.keys() - pending.keys():
            pending[path] = _PendingFile(versions[path], scan_start)

        for path in sort_naturally(sorted(pending)):
            file = pending[path]
            if not _has_settled(path, file, scan_start):
                continue
            if not is_capture(path, other_inputs):
                handled[path] = pending.pop(path).version
            elif file.has_failed_decoding or is_complete(path):
                handled[path] = pending.pop(path).version
                yield path
            else:
                file.has_failed_decoding = True
        time.sleep(max(_MIN_POLL_INTERVAL_SECONDS, _POLL_INTERVAL_PER_SCAN_TIME * scan_seconds))


def is_open_for_writing(path: Path) -> bool | None:
    """Returns None if that cannot be determined. Linux refuses a read lease on a file that has a writer."""
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        with path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # A broken lease's default signal is fatal.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False


def _has_settled(path: Path, file: _PendingFile, now_seconds: float) -> bool:
    is_open = is_open_for_writing(path)
    if file.has_failed_decoding:
        min_age = _INCOMPLETE_FILE_TIMEOUT_SECONDS
    else:
        min_age = _FALLBACK_SETTLE_SECONDS if is_open is None else _SETTLE_SECONDS
    is_old_enough = now_seconds - file.first_seen_seconds >= min_age
    return not is_open and is_old_enough and _get_version(path) == file.version


def _scan_versions(directories: Sequence[Path]) -> dict[Path, Hashable]:
    versions: dict[Path, Hashable] = {}
    for directory in directories:
        try:
            with os.scandir(directory) as entries:
                paths = [Path(entry) for entry in entries if entry.is_file() and entry.name[0] != "."]
        except OSError as error:
            problem = f"cannot be watched ({error.strerror})."
            raise LensreconError(problem, "Give a directory.", directory) from error
        versions |= {path: version for path in paths if (version := _get_version(path))}
    return versions


def _get_version(path: Path) -> Hashable:
    """Returns a key that changes with the file's content, or None if the file has been removed."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino
