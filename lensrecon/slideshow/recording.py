"""Reads a recording twice: to find the steady frames of each slide, and then to average them."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from lensrecon.io.image_data import DecodedImage
from lensrecon.io.reading import read_image
from lensrecon.io.video.movies import Movie, concatenate_movies, find_movie
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import DeduplicatingProgress, Progress, SubtaskProgress
from lensrecon.sensor.frame_average import FrameAverage
from lensrecon.sensor.frames import Frame, make_decode_options, read_frame
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.slideshow.segmentation import compute_signature, compute_typical_length, find_steady_runs

# The constants are empirical choices.
_ANALYSED_FRAMES_PER_SLIDE = 12
"""A longer recording is analysed at a stride, which bounds the time and the memory."""
_MIN_STRIDED_RUN_LENGTH = 4
"""If a stride leaves shorter runs than this, the slides were repeated quickly, and it is reduced."""
_MAX_AVERAGED_FRAMES = 16
"""Their mean has a quarter of a frame's noise, which is below a fitted camera's error."""
_MAX_RUNS_PER_SLIDE = 4
"""Later runs only repeat the slides."""


class Recording:
    """Movies, raw buffers or stills, as one sequence of frames."""

    def __init__(self, paths: Sequence[Path], readout: ReadoutOptions, progress: Progress) -> None:
        self.name = str(paths[0] if len(paths) == 1 else paths[0].parent)
        self._readout, self._progress = readout, progress
        self._warnings = DeduplicatingProgress(progress)
        self._decode_options = make_decode_options("capture", readout)
        parts = [(path, _count_frames(find_movie(path, self._decode_options))) for path in paths]
        self._movie = concatenate_movies(parts)
        self._frame_shape: tuple[int, ...] | None = None
        self._brightest_frame: DecodedImage | None = None

    def find_runs(self, slide_count: int) -> list[np.ndarray]:
        """Returns the (frames,) indices of the steady frames of each slide that was shown, in order."""
        stride = max(1, (self._movie.frame_count or 0) // (_ANALYSED_FRAMES_PER_SLIDE * slide_count))
        max_frame_count = _MAX_RUNS_PER_SLIDE * _ANALYSED_FRAMES_PER_SLIDE * slide_count
        while True:
            frame_indices, signatures = self._compute_signatures(range(0, stride * max_frame_count, stride))
            runs = find_steady_runs(signatures)
            if stride == 1 or compute_typical_length(runs) >= _MIN_STRIDED_RUN_LENGTH:
                break
            stride = math.ceil(stride / 4)
        runs = [frame_indices[run] for run in runs[: _MAX_RUNS_PER_SLIDE * slide_count]]
        return [np.arange(run[0], run[-1] + 1) if stride > 1 else run for run in runs]

    def average_runs(self, runs: list[np.ndarray]) -> Iterator[tuple[int, Frame]]:
        """Yields the index of each of `runs`, and the mean of its central frames in linear light."""
        run_of_frame: dict[int, int] = {}
        for run_index, run in enumerate(runs):
            start = max(0, (len(run) - _MAX_AVERAGED_FRAMES) // 2)
            run_of_frame |= dict.fromkeys(run[start : start + _MAX_AVERAGED_FRAMES].tolist(), run_index)
        if self._brightest_frame is None:
            return
        # A mosaic or padding is detected once, in a bright frame, so that all captures are read alike.
        reference = self._linearise_average(FrameAverage(self._brightest_frame), 0, None)
        frames = self._read_frames(run_of_frame, SubtaskProgress(self._progress, 1, 2))
        for run_index, run_frames in itertools.groupby(frames, lambda item: run_of_frame[item[0]]):
            frame_index, first = next(run_frames)
            average = FrameAverage(first)
            for _, decoded in run_frames:  # noqa: B031
                average.add_frame(decoded)
            yield run_index, self._linearise_average(average, frame_index, reference)

    def _linearise_average(self, average: FrameAverage, frame_index: int, reference: Frame | None) -> Frame:
        source = average.to_source(self.name, frame_index)
        return read_frame(source, "capture", self._readout, in_movie=True, previous_frame=reference)

    def _compute_signatures(self, frame_indices: range) -> tuple[np.ndarray, np.ndarray]:
        """Returns the (frames,) indices of readable frames, and their (frames, rows, values) signatures."""
        signatures, max_level = {}, -math.inf
        for index, decoded in self._read_frames(frame_indices, SubtaskProgress(self._progress, 0, 2)):
            signatures[index] = compute_signature(decoded.samples)
            if (level := signatures[index].mean()) > max_level:
                max_level, self._brightest_frame = level, decoded
        return np.array([*signatures], int), np.array([*signatures.values()])

    def _read_frames(
        self, frame_indices: Collection[int], progress: Progress
    ) -> Iterator[tuple[int, DecodedImage]]:
        """Yields the index and the stored samples of these frames. A damaged one is reported and skipped."""
        first_error, stop = None, max(frame_indices, default=-1) + 1
        for index, source in enumerate(itertools.islice(self._movie.read_frames(), stop)):
            if index not in frame_indices:
                continue
            progress.advance(min(1, index / (self._movie.frame_count or stop)))
            try:
                decoded = read_image(source, "capture", self._decode_options)
            except LensreconError as error:
                first_error = first_error or error
                continue
            self._frame_shape = self._frame_shape or decoded.samples.shape
            if decoded.samples.shape != self._frame_shape:
                raise LensreconError(
                    f"frame {index} has the shape {decoded.samples.shape}, "
                    f"but the first has {self._frame_shape}.",
                    "Give only the frames of one recording. For a raw buffer, give --frame-size.",
                    self.name,
                )
            yield index, decoded
        if first_error and self._frame_shape is None:
            raise first_error
        if first_error:
            self._warnings.note(f"Warning: {first_error} Unreadable frames are skipped.")


def _count_frames(movie: Movie | None) -> Movie | None:
    """Returns `movie` with its `frame_count`, which the stride needs. A bare H.264 stream declares none."""
    if movie is None or movie.frame_count is not None:
        return movie
    return movie._replace(frame_count=sum(1 for _ in movie.read_frames()))
