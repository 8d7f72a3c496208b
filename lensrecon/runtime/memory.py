"""Queries of physical memory, and hints to the C allocator. Nothing here calls `mallopt`."""

import ctypes
import math
import os
import platform
import sys

_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_MAX_MMAP_THRESHOLD_BYTES = (32 << 20) - (1 << 14)
"""Just under DEFAULT_MMAP_THRESHOLD_MAX, which is 32 MiB in 64-bit glibc. The margin covers chunk headers."""


def get_physical_memory_bytes() -> float:
    """Returns infinity on Windows, where an oversized allocation fails instead of killing the process."""
    return math.inf if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def is_out_of_memory(error: Exception) -> bool:
    """Recognises torch's CPU allocation failure by its message, because it is a plain RuntimeError."""
    is_cuda_error = isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ()))
    has_message = any(text in str(error) for text in ("DefaultCPUAllocator", "MPS backend out of memory"))
    return is_cuda_error or isinstance(error, MemoryError) or has_message


def raise_mmap_threshold() -> None:
    """Allocates and frees one large block, which raises glibc's dynamic mmap threshold to that size.

    Smaller arrays are then reused from the heap, instead of being mapped and page-faulted at each allocation.
    """
    bytes(_MAX_MMAP_THRESHOLD_BYTES)


def release_freed_memory() -> None:
    """Returns free heap pages to the operating system, which lowers the peak memory of large frames."""
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
