"""Process-wide settings. The command line changes them, and the library never does."""

import atexit
import contextlib
import ctypes
import gc
import logging
import os
import platform
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
"""The parameter numbers of `mallopt`, from glibc's malloc.h."""
_RETAINED_BYTES = 1 << 30
"""Freed blocks up to this size stay in the process, and are reused without page faults."""
_MIN_GLIBC_VERSION = (2, 35)
"""In earlier versions, these thresholds slow the allocator."""
_GC_THRESHOLD_ALLOCATIONS = 200_000
"""At Python's default, garbage collection takes a quarter of the time that importing torch needs."""


def configure_process() -> None:
    """Tunes garbage collection, logging and memory allocation. Call it before importing NumPy or torch."""
    gc.set_threshold(_GC_THRESHOLD_ALLOCATIONS)
    atexit.register(_skip_final_collection)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # Stops NumPy's idle threads from busy-waiting.
    logging.getLogger().addHandler(logging.NullHandler())  # Our errors replace the decoders' log messages.

    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Makes torch use huge pages.
    library, version = platform.libc_ver()
    if library == "glibc" and tuple(map(int, version.split(".")[:2])) >= _MIN_GLIBC_VERSION:
        for parameter in (_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, _RETAINED_BYTES)


@contextlib.contextmanager
def handle_sigterm_as_interrupt() -> Iterator[None]:
    """Makes SIGTERM raise KeyboardInterrupt, so that a movie file is closed properly."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # Triton reports uncollected objects as leaks.
        gc.freeze()
