"""Finds the movie in a file or an array: a video, TIFF pages, an array of frames, or raw buffers."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from lensrecon.io.formats.decoders import find_decoder, translate_decoder_errors
from lensrecon.io.formats.tiff import open_tiff_frames
from lensrecon.io.formats.video import VideoReader
from lensrecon.io.image_data import DecodedImage, DecodeOptions, FrameSequence
from lensrecon.io.metadata import NO_METADATA, ImageMetadata
from lensrecon.io.reading import to_array
from lensrecon.io.sources import MovieFrame, Source, get_path, get_source_name
from lensrecon.io.video import array_frames
from lensrecon.io.video.array_frames import Shape
from lensrecon.io.video.frame_queue import FrameQueue
from lensrecon.runtime.errors import LensreconError

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
"""The fractional parts of its multiples are spread evenly, and never repeat."""
_MAX_SAMPLED_BYTES = 500_000_000
"""The memory that the result of `sample_frames` may hold. A design choice."""
_MAX_RATE_DENOMINATOR = 1001
"""That of the NTSC rates, such as 30000/1001."""

type _FrameOpener = Callable[[], AbstractContextManager[FrameSequence | None]]


class Movie(NamedTuple):
    read_frames: Callable[[], Generator[Source]]
    """Reads from the start. Each frame must be loaded before the next is requested."""
    frame_count: int | None = None
    """For a video, this is an estimate."""
    frame_rate: Fraction | None = None
    """In frames per second."""
    is_live: bool = False
    """Whether it can be read only once, and may block for any time before a frame."""
    metadata: ImageMetadata = NO_METADATA
    queue: FrameQueue | None = None
    """For a pipe: where its frames wait."""


def find_movie(source: Source, options: DecodeOptions, psf_size: Shape = ()) -> Movie | None:
    """Returns None for a still, and for an unreadable file, whose error the still reader then reports.

    `psf_size` is the PSF's (height, width), which helps to identify an array's time axis.
    """
    if isinstance(source, MovieFrame):
        return None
    name, path = get_source_name(source, "movie"), get_path(source)
    try:
        decoder = path and find_decoder(path)
        format_name = decoder.name if decoder else "raw"
        if path and format_name == "video":
            with contextlib.closing(VideoReader(path, name)) as video:
                read_frames = functools.partial(_read_video_frames, path, name)
                return Movie(read_frames, video.frame_count, video.frame_rate)
        open_frames = functools.partial(_open_frames, source, format_name, options, psf_size)
        with open_frames() as frames:
            if frames is None:
                return None
            read_frames = functools.partial(_read_indexed_frames, open_frames, name, format_name)
            frame_rate = to_frame_rate(frames.frame_rate) if frames.frame_rate else None
            return Movie(read_frames, frames.frame_count, frame_rate, metadata=frames.metadata)
    except Exception:  # Each decoder has its own exception types.
        return None


def to_frame_rate(frames_per_second: float) -> Fraction:
    """Returns a simple fraction near a positive rate. A time lapse's period is rounded, not its rate."""
    if frames_per_second < 1:
        return 1 / Fraction(1 / frames_per_second).limit_denominator(_MAX_RATE_DENOMINATOR)
    return Fraction(frames_per_second).limit_denominator(_MAX_RATE_DENOMINATOR)


def concatenate_movies(parts: Sequence[tuple[Source, Movie | None]], keep_timestamps: bool = True) -> Movie:
    """Joins sources, each with its movie or with None for a still. Only a single movie keeps timestamps."""
    if keep_timestamps and len(parts) == 1 and parts[0][1]:
        return parts[0][1]

    def read_frames() -> Generator[Source]:
        for source, movie in parts:
            for frame in movie.read_frames() if movie else [source]:
                if isinstance(frame, MovieFrame):
                    frame = dataclasses.replace(frame, timestamp_seconds=None)
                yield frame

    movies = [movie for _, movie in parts if movie]
    frame_count = len(parts) - len(movies) + sum(movie.frame_count or 1 for movie in movies)
    frame_rate = next((movie.frame_rate for movie in movies if movie.frame_rate), None)
    return Movie(read_frames, frame_count, frame_rate, metadata=movies[0].metadata if movies else NO_METADATA)


def sample_frames(movie: Movie, max_count: int) -> list[Source]:
    """Returns up to `max_count` frames, loaded, and then the first that is marked as damaged.

    There is one from each of equal blocks. Their offsets vary, so that a blinking light shows every phase.
    It returns fewer if they would exceed `_MAX_SAMPLED_BYTES`.
    """
    samples: list[Source] = []
    damaged: list[Source] = []
    step = math.ceil((movie.frame_count or 1) / max_count)
    for index, frame in enumerate(movie.read_frames()):
        if isinstance(frame, MovieFrame) and frame.has_error and not damaged:
            damaged.append(frame)
            continue
        block_index, offset = divmod(index, step)
        if offset != int(block_index * _GOLDEN_RATIO % 1 * step):
            continue
        if isinstance(frame, MovieFrame):
            frame = _preload_frame(frame)
            max_count = max(2, min(max_count, _MAX_SAMPLED_BYTES // max(1, frame.byte_count)))
        samples.append(frame)
        if len(samples) > max_count:  # The frame count was unknown or too low.
            samples, step = samples[::2], 2 * step
    return samples + damaged


def expand_movies(sources: Iterable[Source], options: DecodeOptions, max_count: int) -> Iterator[Source]:
    """Replaces each movie by a sample of its frames. All movies together give about `max_count` at most."""
    parts = [(source, find_movie(source, options)) for source in sources]
    movie_count = sum(movie is not None for _, movie in parts)
    count_per_movie = max(2, max_count // max(1, movie_count))
    return itertools.chain.from_iterable(
        sample_frames(movie, count_per_movie) if movie else [source] for source, movie in parts
    )


def _preload_frame(frame: MovieFrame) -> MovieFrame:
    """Returns a frame that no longer depends on its open file."""
    try:
        decoded = frame.load()
    except LensreconError as error:
        return MovieFrame.from_error(frame.movie_name, frame.index, error)
    decoded = decoded._replace(samples=decoded.samples.copy())
    return dataclasses.replace(frame, load=lambda: decoded, byte_count=decoded.samples.nbytes)


def _open_frames(
    source: Source, format_name: str, options: DecodeOptions, psf_size: Shape
) -> AbstractContextManager[FrameSequence | None]:
    path = get_path(source)
    if path is None:
        array = to_array(source)
        return contextlib.nullcontext(array_frames.find_array_frames(lambda: array, options, psf_size))
    match format_name:
        case "NPY":
            return contextlib.nullcontext(array_frames.find_npy_frames(path, options, psf_size))
        case "raw":
            return contextlib.nullcontext(array_frames.find_raw_file_frames(path, options))
        case "NPZ":
            return array_frames.open_npz_frames(path, options, psf_size)
        case "MAT":
            return array_frames.open_mat_frames(path, options, psf_size)
        case "TIFF":
            return open_tiff_frames(path, options)
    return contextlib.nullcontext()


def _read_indexed_frames(open_frames: _FrameOpener, name: str, format_name: str) -> Generator[Source]:
    def load_frame(frames: FrameSequence, index: int) -> DecodedImage:
        with translate_decoder_errors(format_name):
            return frames.read_frame(index)

    with translate_decoder_errors(format_name, name), open_frames() as frames:
        if frames is None:
            raise ValueError("it has changed")
        for index in range(frames.frame_count):
            yield MovieFrame(name, index, functools.partial(load_frame, frames, index))


def _read_video_frames(path: Path, name: str) -> Generator[Source]:
    with translate_decoder_errors("video", name):
        yield from VideoReader(path, name)
