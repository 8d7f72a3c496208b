"""Renders the solutions of one movie, and appends them to its result and residual files."""

from pathlib import Path

import numpy as np

from lensrecon.io.formats.layout import format_size
from lensrecon.io.output.images import compose_rgb
from lensrecon.io.video.movies import to_frame_rate
from lensrecon.io.video.writers import MovieWriter
from lensrecon.reconstruction.batch_solver import Solution
from lensrecon.reconstruction.files.job import Job
from lensrecon.reconstruction.files.movie_loop import FrameShapeError
from lensrecon.reconstruction.files.result_writer import ResultWriter
from lensrecon.reconstruction.video.smoothing import AutoExposure


class FrameWriter:
    """Implements `movie_loop.FrameSink`. It opens its files at the first frame, whose metadata they need."""

    def __init__(self, job: Job, result_writer: ResultWriter) -> None:
        self.target = job.target
        self._residual_target = job.residual_target
        self._result_writer = result_writer
        self._fps = result_writer.options["fps"]
        self._frame_rate = job.movie.frame_rate if job.movie else None
        if self._fps:
            self._frame_rate = to_frame_rate(self._fps)
        self._auto_exposure = AutoExposure()
        self._result_movie: MovieWriter | None = None
        self._residual_movie: MovieWriter | None = None

    def write_frame(self, solution: Solution, index: int, timestamp_seconds: float | None) -> None:
        if self._result_movie is None:
            self._result_movie = self._result_writer.open_movie(
                self.target, solution.capture, self._frame_rate
            )
            if self._residual_target:
                self._residual_movie = self._result_writer.open_movie(
                    self._residual_target, solution.capture, self._frame_rate, is_residual=True
                )
        image = self._match_movie_shape(solution.image, self._result_movie, self.target.is_float)
        residual = None
        if self._residual_movie:
            residual = self._result_writer.compute_residual(solution)
            residual = self._match_movie_shape(residual, self._residual_movie, is_float=True)
        if not self.target.is_float:
            image = compose_rgb(image)
            image = self._result_writer.render_picture(image, self._auto_exposure.update(image))
            self._result_writer.annotate_picture(image, solution.capture)
        self._result_movie.write(image, index, None if self._fps else timestamp_seconds)
        if self._residual_movie and residual is not None:
            self._residual_movie.write(residual, index)

    def close(self, is_complete: bool) -> list[Path]:
        try:
            paths = [self._result_movie.close(is_complete)] if self._result_movie else []
        finally:
            residual_paths = [self._residual_movie.close(is_complete)] if self._residual_movie else []
        return paths + residual_paths

    def _match_movie_shape(self, image: np.ndarray, movie: MovieWriter, is_float: bool) -> np.ndarray:
        """Broadcasts a grey or black (channels, height, width) image to the shape of the earlier frames."""
        if self.target.is_numbered or not movie.shape or image.shape == movie.shape:
            return image
        if not image.any():
            return np.zeros(movie.shape, np.float32)
        if image.shape[1:] != movie.shape[1:]:
            actual, expected = format_size(image.shape), format_size(movie.shape)
        elif len(image) == 1:
            return np.broadcast_to(image, movie.shape)
        elif not is_float and movie.shape[0] == 3:
            return image  # It is composed to RGB.
        else:
            actual, expected = f"{len(image)} channels", str(movie.shape[0])
        raise FrameShapeError(f"gives {actual}, but the movie has {expected}.", "Give -o a directory.")
