"""`Reconstructor`: any number of captures through one PSF and model."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Unpack

import numpy as np

from lensrecon.diagnosis.camera_diagnostics import CameraDiagnostics
from lensrecon.io.output.images import to_interleaved
from lensrecon.io.sources import PathLike, Source, Sources
from lensrecon.io.video.movies import Movie, concatenate_movies
from lensrecon.models.registry import DEFAULT_MODEL
from lensrecon.reconstruction.batch_solver import Solution
from lensrecon.reconstruction.options import ReconstructOptions
from lensrecon.reconstruction.pipeline import ReconstructionPipeline
from lensrecon.reconstruction.streaming import stream_movie, stream_stills
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import validate_options
from lensrecon.runtime.progress import SILENT, Progress


class Reconstructor:
    """Prepares a PSF and a model once. A result is float32, (height, width) or (height, width, channels).

    Args:
        psf: A path, an array or a tensor, or a stack of them. Weights trained for one camera need none.
        model: A name from `list_models`, or the path of a weights file.
        progress: Receives notes on binning, black level and focus, and warnings on serious findings.
        options: Those of `lensrecon reconstruct`, and `prior` and `callback` for `admm` and `fista`.
    """

    def __init__(
        self,
        psf: Sources | None = None,
        model: PathLike = DEFAULT_MODEL,
        *,
        progress: Progress = SILENT,
        **options: Unpack[ReconstructOptions],
    ) -> None:
        options = validate_options(ReconstructOptions, options, "Reconstructor")
        self._is_averaging = options["average"] == "on"
        diagnostics = None if progress is SILENT else CameraDiagnostics()
        self._pipeline = ReconstructionPipeline(psf, model, options, progress, diagnostics)

    def __call__(self, raw: Source) -> np.ndarray:
        return self.batch([raw])[0]

    def batch(self, raws: Iterable[Source]) -> list[np.ndarray]:
        """Returns the result of each capture, as an independent still. They are solved in batches."""
        sources = list(raws) if hasattr(raws, "__len__") else raws
        return list(stream_stills(self._pipeline, sources, _unwrap_result))

    def stream(self, frames: PathLike | Iterable[Source]) -> Iterator[np.ndarray]:
        """Yields the result of each frame of a movie. Frames are mixed only with `average="on"`.

        Args:
            frames: A movie file, or any iterable. One that is neither a sequence nor an array may be live,
                and is never read ahead.
        """
        movie = self._open_movie(frames)
        pipeline = self._pipeline.specialise_for_movie(movie, self._is_averaging)
        return stream_movie(pipeline, movie.read_frames(), _unwrap_result, movie.is_live)

    def _open_movie(self, frames: PathLike | Iterable[Source]) -> Movie:
        if isinstance(frames, str | os.PathLike):
            return concatenate_movies([(frames, self._pipeline.reader.find_movie(frames))])

        def read_frames() -> Generator[Source]:
            yield from frames

        if isinstance(frames, Sequence):
            return Movie(read_frames, len(frames))
        if hasattr(frames, "shape"):
            return Movie(read_frames, frames.shape[0])
        return Movie(read_frames, is_live=True)


def _unwrap_result(_: object, result: Solution | LensreconError) -> np.ndarray:
    if isinstance(result, LensreconError):
        raise result
    return to_interleaved(result.image)
