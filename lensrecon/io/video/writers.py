"""Writes a movie frame by frame: to a file, to standard output, or as a numbered series.

Every frame that was written stays readable, however the process ends. If the movie's name is taken, frames go
to `STEM.unfinished.EXT`, and only a complete movie is then renamed over the earlier one.
"""

import abc
import contextlib
import errno
import itertools
import os
import sys
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, Protocol, Self

import numpy as np

from lensrecon.io.filesystem import make_write_error, sync_directory
from lensrecon.io.metadata import ImageMetadata
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.hyperstack import HyperstackEncoder
from lensrecon.io.output.images import to_interleaved
from lensrecon.io.output.naming import (
    STDOUT,
    OutputTarget,
    get_movie_format,
    list_frame_paths,
    make_frame_path,
    make_unfinished_path,
)
from lensrecon.io.output.provenance import UNSOURCED, Provenance, append_provenance, read_provenance
from lensrecon.io.video.encoder import VideoEncoder


class MovieWriter(abc.ABC):
    """Creates nothing before the first frame. As a context manager, it is complete if nothing is raised."""

    def __init__(
        self,
        guard: WriteGuard,
        target: OutputTarget,
        provenance: Provenance | None,
        frame_rate: Fraction,
        is_srgb: bool,
        metadata: ImageMetadata | None,
    ) -> None:
        self.shape: tuple[int, ...] = ()
        """That of the first frame."""
        self._guard, self._target, self._provenance = guard, target, provenance
        self._frame_rate, self._is_srgb, self._metadata = frame_rate, is_srgb, metadata
        self._next_index = 0
        self.path = target.output
        """Where the frames are so far."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.close(is_complete=error_type is None)

    def write(self, image: np.ndarray, index: int | None = None, seconds: float | None = None) -> Path:
        """Appends a frame.

        Args:
            image: (channels, height, width). It is uint8 with 1 or 3 channels for videos and pictures. A TIFF
                file also takes a volume, (planes, channels, height, width).
            index: The frame's number; by default the next. In NPY and TIFF files, which have no timestamps,
                skipped numbers become black frames.
            seconds: The frame's timestamp in a video; by default `index` over the frame rate.

        Returns:
            The path that will hold the frame once the movie is complete.
        """
        index = self._next_index if index is None else index
        with self._translate_errors():
            if not self.shape:
                self._open_output(image)
                self.shape = image.shape
            path = self._write_frame(
                image, index, float(index / self._frame_rate) if seconds is None else seconds
            )
        self._next_index = index + 1
        return path

    def close(self, is_complete: bool) -> Path:
        """Returns where the movie is: at the target's `output`, or under an unfinished name.

        `is_complete` means that the source ended by itself, and that none of its frames failed.
        """
        if self.shape:
            self.shape = ()
            with self._translate_errors():
                self._close_output(is_complete)
                if is_complete and self.path != self._target.output and not self._may_be_shorter_stream():
                    self._replace_earlier_movie()
                    self.path = self._target.output
                    sync_directory(self.path.parent)
        return self.path

    def _generate_candidate_paths(self) -> Iterator[Path]:
        yield self._target.output
        for attempt in itertools.count(1):
            yield make_unfinished_path(self._target.output, attempt)

    def _may_be_shorter_stream(self) -> bool:
        """A pipe whose writer died between two frames ends like a complete one, but with fewer frames.

        An earlier result that records no frame count, as in version 0.5.0, may be the longer one.
        """
        if not self._target.is_pipe or self._guard.overwrite:
            return False
        earlier = read_provenance(self._target.output)
        return earlier is not None and not 0 < earlier.frame_count <= self._next_index

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if self._target.output != STDOUT:
                raise make_write_error(self.path, error) from error
            if error.errno == errno.EINVAL:  # This is how Windows reports a closed pipe.
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
            raise

    @abc.abstractmethod
    def _open_output(self, first_image: np.ndarray) -> None:
        """Sets `path` to the first unused candidate. Images have the shapes that `write` takes."""

    @abc.abstractmethod
    def _write_frame(self, image: np.ndarray, index: int, seconds: float) -> Path: ...

    @abc.abstractmethod
    def _close_output(self, is_complete: bool) -> None: ...

    @abc.abstractmethod
    def _replace_earlier_movie(self) -> None: ...


def open_target_writer(
    guard: WriteGuard,
    target: OutputTarget,
    provenance: Provenance,
    frame_rate: Fraction,
    is_srgb: bool,
    metadata: ImageMetadata | None = None,
) -> MovieWriter:
    """Returns a writer for the reconstruction of a movie. `frame_rate` is in frames per second."""
    writer_type = _SeriesWriter if target.is_numbered else _FileWriter
    return writer_type(guard, target, provenance, frame_rate, is_srgb, metadata)


def open_movie_writer(
    guard: WriteGuard,
    path: Path,
    frame_rate: Fraction,
    is_srgb: bool = False,
    provenance: Provenance | None = UNSOURCED,
    metadata: ImageMetadata | None = None,
) -> MovieWriter:
    """Returns a writer for one movie file. The arguments are those of `WriteGuard.write_image`."""
    target = OutputTarget([], path, get_movie_format(path), is_movie=True, is_named=True)
    return _FileWriter(guard, target, provenance, frame_rate, is_srgb, metadata)


class _Encoder(Protocol):
    def write(self, image: np.ndarray, seconds: float, /) -> None: ...

    def close(self) -> None: ...


class _FileWriter(MovieWriter):
    _file: BinaryIO
    _encoder: _Encoder

    def _open_output(self, first_image: np.ndarray) -> None:
        self._file = _open_standard_output() if self._target.output == STDOUT else self._create_file()
        match self._target.format:
            case "npy":
                self._encoder = _NpyEncoder(self._file)
            case "tiff":
                self._encoder = HyperstackEncoder(self._file, self._metadata, self._frame_rate)
            case format:
                self._encoder = VideoEncoder(
                    self._file, format, first_image.shape, self._frame_rate, self._is_srgb
                )

    def _create_file(self) -> BinaryIO:
        candidates = self._generate_candidate_paths()
        while True:
            self.path = next(candidates)
            with contextlib.suppress(FileExistsError):
                return self.path.open("xb+")

    def _write_frame(self, image: np.ndarray, index: int, seconds: float) -> Path:
        if self._target.is_float:
            for _ in range(self._next_index, index):
                self._encoder.write(np.zeros_like(image), seconds)
        self._encoder.write(image, seconds)
        return self._target.output

    def _close_output(self, is_complete: bool) -> None:
        with contextlib.nullcontext() if self._file is sys.stdout.buffer else self._file:
            self._encoder.close()
            if self._target.output == STDOUT:
                return
            if provenance := self._provenance:
                fingerprint = provenance.fingerprint if is_complete else ""
                provenance = provenance._replace(fingerprint=fingerprint, frame_count=self._next_index)
                append_provenance(self._file, provenance)
            self._file.flush()
            os.fsync(self._file.fileno())

    def _replace_earlier_movie(self) -> None:
        self._guard.check(self._target.output, self._target.required_capture)
        self.path.replace(self._target.output)


class _SeriesWriter(MovieWriter):
    def _open_output(self, first_image: np.ndarray) -> None:
        candidates = self._generate_candidate_paths()
        self.path = next(path for path in candidates if not list_frame_paths(path))

    def _write_frame(self, image: np.ndarray, index: int, seconds: float) -> Path:
        self._guard.write_image(
            make_frame_path(self.path, index),
            to_interleaved(image),
            self._is_srgb,
            self._provenance,
            self._metadata,
            self._target.required_capture,
        )
        return make_frame_path(self._target.output, index)

    def _close_output(self, is_complete: bool) -> None:
        """Each frame was already written atomically."""

    def _replace_earlier_movie(self) -> None:
        """Deletes the earlier frames first, so that a kill never leaves two takes in one series."""
        series = self._target.output
        earlier_paths = list_frame_paths(series)
        for path in earlier_paths:
            self._guard.check(path, self._target.required_capture)
        for path in earlier_paths:
            if read_provenance(path):  # With `overwrite`, a file of the user's may match the pattern too.
                path.unlink()
        for path in list_frame_paths(self.path):
            frame_index = int(path.stem.rpartition(".")[2])
            path.replace(make_frame_path(series, frame_index))


class _NpyEncoder:
    """NumPy pads the header to fit any frame count, so it can be updated in place after each frame."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._frame_count = 0

    def write(self, image: np.ndarray, _: float, /) -> None:
        """Appends a (channels, height, width) image as (height, width) or (height, width, channels)."""
        samples = np.ascontiguousarray(to_interleaved(image))
        if not self._frame_count:
            self._write_header(samples)
        self._file.write(samples.data)
        self._frame_count += 1
        self._write_header(samples)

    def close(self) -> None:
        """The header is already up to date."""

    def _write_header(self, samples: np.ndarray) -> None:
        """Takes one frame, (height, width) or (height, width, channels)."""
        header = np.lib.format.header_data_from_array_1_0(samples)
        header["shape"] = (self._frame_count, *samples.shape)
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, header)
        self._file.seek(0, os.SEEK_END)


def _open_standard_output() -> BinaryIO:
    """Uses a buffer of its own: at exit, Python would flush that of `sys.stdout` to a closed pipe again."""
    try:
        return open(sys.stdout.fileno(), "wb", closefd=False)
    except OSError:
        return sys.stdout.buffer
