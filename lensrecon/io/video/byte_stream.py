"""Reads a pipe's bytes as they arrive, with look-ahead, and measures how long the pipe is idle."""

import contextlib
import os
import select
import stat
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import BinaryIO

_PIPE_BUFFER_BYTES = 1 << 20
"""The largest buffer that Linux gives an unprivileged process by default."""
_POLL_TIMEOUT_SECONDS = 0.1
_CAN_POLL = sys.platform != "win32"


class ByteStream:
    """Bypasses Python's buffer, which blocks until it is full, and whose lock would stall the exit."""

    def __init__(self, file: BinaryIO, stop_event: threading.Event) -> None:
        """Once `stop_event` is set, a read that would block returns nothing."""
        self._file, self._stop_event = file, stop_event
        self._unread_chunks = deque[bytes]()
        self._descriptor: int | None = None
        self._is_regular_file = self._has_ended = False
        self._received_bytes = 0
        self._idle_seconds = 0.0
        with contextlib.suppress(OSError):
            self._descriptor = file.fileno()
            self._is_regular_file = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
            if sys.platform == "linux":
                import fcntl

                fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BUFFER_BYTES)

    def read(self, max_bytes: int, /) -> bytes:
        """Returns at least one byte, or none at the end of the stream."""
        if not self._unread_chunks:
            return self._receive_bytes(min(max_bytes, _PIPE_BUFFER_BYTES))
        chunk = self._unread_chunks.popleft()
        self.unread_chunks([chunk[max_bytes:]])
        return chunk[:max_bytes]

    def read_exactly(self, byte_count: int) -> bytes:
        """Returns fewer bytes only at the end of the stream."""
        chunks = []
        while byte_count and (chunk := self.read(byte_count)):
            chunks.append(chunk)
            byte_count -= len(chunk)
        return b"".join(chunks)

    def unread_chunks(self, chunks: Sequence[bytes]) -> None:
        """Puts bytes back at the front of the stream."""
        self._unread_chunks.extendleft(chunk for chunk in reversed(chunks) if chunk)

    def get_final_size(self) -> int | None:
        """Returns the length in bytes, or None while the end has not been reached."""
        return self._received_bytes if self._has_ended else None

    def pop_idle_seconds(self) -> float:
        """Returns the longest wait for data since the last call."""
        idle_seconds, self._idle_seconds = self._idle_seconds, 0.0
        return idle_seconds

    def reopen_as_file(self) -> BinaryIO | None:
        """Returns a seekable file, which MP4 needs, if the stream is redirected from one."""
        if not self._is_regular_file or self._descriptor is None:
            return None
        os.lseek(self._descriptor, -sum(map(len, self._unread_chunks)), os.SEEK_CUR)
        return open(self._descriptor, "rb", buffering=0, closefd=False)

    def _receive_bytes(self, max_bytes: int) -> bytes:
        if self._descriptor is None:
            chunk = self._file.read(max_bytes)
        elif self._is_regular_file or (_CAN_POLL and self._poll(timeout_seconds=0)):
            chunk = os.read(self._descriptor, max_bytes)
        else:  # Only this case is timed: any read can be slow while another thread holds the GIL.
            start = time.monotonic()
            while _CAN_POLL and not self._poll(_POLL_TIMEOUT_SECONDS):
                if self._stop_event.is_set():
                    return b""
            chunk = os.read(self._descriptor, max_bytes)
            self._idle_seconds = max(self._idle_seconds, time.monotonic() - start)
        self._received_bytes += len(chunk)
        self._has_ended = not chunk
        return chunk

    def _poll(self, timeout_seconds: float) -> bool:
        """Returns whether a read would not block."""
        return bool(select.select([self._file], [], [], timeout_seconds)[0])
