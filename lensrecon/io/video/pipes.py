"""Reads a movie from standard input or a named pipe: a streamable video, or raw buffers back to back."""

import contextlib
import functools
import itertools
import math
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Generator
from fractions import Fraction
from pathlib import Path
from typing import Self

import numpy as np

from lensrecon.io.formats.raw_buffers import RAW_BUFFER_REMEDY, decode_rows
from lensrecon.io.formats.strides import (
    check_stride,
    find_recording_layout,
    find_stride,
    rate_stride_evidence,
)
from lensrecon.io.formats.video import VIDEO_SIGNATURE, VideoReader
from lensrecon.io.image_data import DecodedImage, DecodeOptions
from lensrecon.io.limits import check_image_size
from lensrecon.io.pixel_formats import PixelFormat
from lensrecon.io.sources import MovieFrame, PathLike
from lensrecon.io.video.byte_stream import ByteStream
from lensrecon.io.video.frame_queue import FrameQueue
from lensrecon.io.video.movies import Movie
from lensrecon.runtime.errors import LensreconError

_SIGNATURE_BYTES = 16
_MAX_HELD_BYTES = 256 << 20
"""Dark frames are held until a lit one shows the stride: 5 seconds of 1332x990 at 10 bits and 30 frames/s."""
_MAX_AMBIGUOUS_FRAME_COUNT = 4
"""After this many lit frames in which two strides fit about equally well, the better is taken. Empirical."""


def is_pipe(name: PathLike) -> bool:
    return os.fspath(name) in ("-", "/dev/stdin") or Path(name).is_fifo()


class PipeReader:
    """Starts to read at once, so that a camera is not blocked while a model loads."""

    def __init__(self, name: PathLike, options: DecodeOptions, live: str, max_latency_seconds: float) -> None:
        """`name` is a path or "-". `live` and `max_latency_seconds` are as for `FrameQueue`."""
        self._path = None if os.fspath(name) == "-" else Path(name)
        self.name = os.fspath(name) if self._path else "standard input"
        if self._path is None and sys.stdin.isatty():
            raise LensreconError("is a terminal.", "Pipe a movie in, or give a file.", self.name)
        self._options = options
        self._has_final_options = threading.Event()
        self._stop_event = threading.Event()
        self._frame_rate: Fraction | None = None
        self._stream: ByteStream
        self.queue = FrameQueue(
            self._read_frames(), lambda: self._stream.pop_idle_seconds(), live, max_latency_seconds
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._has_final_options.set()
        self.queue.close()

    def open_movie(self, options: DecodeOptions) -> Movie:
        """Waits for the first frame. Takes `options` again, because weights may supply the pixel format."""
        self._options = options
        self._has_final_options.set()
        self.queue.wait_for_frame()
        return Movie(self.queue.__iter__, frame_rate=self._frame_rate, is_live=True, queue=self.queue)

    def _read_frames(self) -> Generator[MovieFrame]:
        with self._path.open("rb") if self._path else contextlib.nullcontext(sys.stdin.buffer) as file:
            self._stream = ByteStream(file, self._stop_event)
            signature = self._stream.read_exactly(_SIGNATURE_BYTES)
            if not signature:
                raise LensreconError("is empty.", "Check the program that should write to it.", self.name)
            self._stream.unread_chunks([signature])
            is_container = re.match(VIDEO_SIGNATURE, signature, re.DOTALL)
            if not (is_container or self._options.frame_size):
                self._has_final_options.wait()
            pixel_format, size = self._options.pixel_format, self._options.frame_size
            if pixel_format and size and not is_container:
                yield from self._read_raw_buffers(pixel_format, size)
            else:
                yield from self._open_video()

    def _open_video(self) -> VideoReader:
        import av

        try:
            if file := self._stream.reopen_as_file():
                video = VideoReader(file, self.name)
            else:
                video = VideoReader(self._stream, self.name, self._stream.get_final_size)
        except av.FFmpegError as error:
            remedy = f"Pipe NUT, Matroska or Y4M. For raw buffers, {RAW_BUFFER_REMEDY}."
            raise LensreconError("is not a known video stream.", remedy, self.name) from error
        self._frame_rate = video.frame_rate
        return video

    def _read_raw_buffers(self, pixel_format: PixelFormat, size: tuple[int, int]) -> Generator[MovieFrame]:
        """`size` is the width and height in pixels."""
        check_image_size(size)
        width, height = size
        check_stride(self._options.stride, pixel_format, width)
        stride, discarded_bytes = self._options.stride, 0
        if stride is None:
            stride, discarded_bytes = _detect_stride(self._stream, pixel_format, size)
        frame_bytes = stride * height
        first_index = math.ceil(discarded_bytes / frame_bytes)
        if first_index:
            self._stream.read_exactly(first_index * frame_bytes - discarded_bytes)
            problem = f"frames 0 to {first_index - 1} were too dark to show the row length, and are skipped."
            yield MovieFrame.from_error(self.name, 0, LensreconError(problem, f"Give --stride {stride}."))

        def decode_frame(content: bytes) -> DecodedImage:
            rows = np.frombuffer(content, np.uint8).reshape(height, stride)
            return decode_rows(rows, pixel_format, width)._replace(is_unpacked=True)

        for index in itertools.count(first_index):
            content = self._stream.read_exactly(frame_bytes)
            if len(content) < frame_bytes:
                break
            yield MovieFrame(self.name, index, functools.partial(decode_frame, content), None, frame_bytes)
        if content and not self._stop_event.is_set():
            yield MovieFrame.from_damage(self.name, index, f"the stream ends {len(content)} bytes into it")


def _detect_stride(stream: ByteStream, pixel_format: PixelFormat, size: tuple[int, int]) -> tuple[int, int]:
    """Looks ahead in `stream` until the data shows the length of a row, which a dark frame does not.

    Returns:
        The stride in bytes, and how many bytes at the start exceeded `_MAX_HELD_BYTES` and are lost.
    """
    width, height = size
    window_bytes = pixel_format.count_row_bytes(width) * height
    windows = deque[bytes]()
    discarded_bytes = ambiguous_count = 0
    while True:
        windows.append(stream.read_exactly(window_bytes))
        data = np.frombuffer(windows[-1], np.uint8)
        stride = find_stride(data, pixel_format, width)
        evidence = rate_stride_evidence(data, pixel_format, width, stride)
        ambiguous_count += evidence == "ambiguous"
        if evidence == "clear" or ambiguous_count >= _MAX_AMBIGUOUS_FRAME_COUNT:
            break
        if len(data) < window_bytes:  # The stream has ended, so its length is evidence too.
            with contextlib.suppress(LensreconError):
                _, stride = find_recording_layout(
                    np.frombuffer(b"".join(windows), np.uint8), pixel_format, size
                )
            break
        if len(windows) * window_bytes > _MAX_HELD_BYTES:
            discarded_bytes += len(windows.popleft())
    stream.unread_chunks(windows)
    return stride, discarded_bytes
