"""Prevents two long jobs from writing the same files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from lensrecon.io.filesystem import make_write_error
from lensrecon.io.output.guard import WriteGuard
from lensrecon.runtime.errors import LensreconError


@contextlib.contextmanager
def lock_output(output: Path) -> Iterator[None]:
    """Refuses an output that another job has locked. The system releases the lock of a killed job."""
    WriteGuard(overwrite=True).prepare([output])
    lock_path = output.with_name(f".{output.stem}.lock")
    lock = filelock.FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        remedy = "Wait for that run to end, or choose another -o."
        raise LensreconError("another run is writing it.", remedy, output) from error
    except OSError as error:
        raise make_write_error(output, error) from error
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # Windows cannot remove an open file.
            lock_path.unlink()
        lock.release()
