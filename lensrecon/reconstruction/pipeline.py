"""The reconstruction pipeline: a capture reader, a batch solver and a postprocessor."""

import contextlib
import copy
import functools
import os
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lensrecon.io.sources import PathLike, Source, Sources
from lensrecon.io.video.movies import Movie, sample_frames
from lensrecon.models.registry import Model, find_model
from lensrecon.reconstruction.batch_solver import BatchSolver, Solution
from lensrecon.reconstruction.capture_reader import CaptureReader
from lensrecon.reconstruction.channels import pair_with_scenes
from lensrecon.reconstruction.diagnostics import Diagnostics
from lensrecon.reconstruction.options import PostprocessOptions, ReconstructOptions
from lensrecon.reconstruction.postprocess import Postprocessor
from lensrecon.reconstruction.shared_black_level import SharedBlackLevel
from lensrecon.reconstruction.video.movie_postprocessor import MoviePostprocessor
from lensrecon.reconstruction.video.movie_reader import MOVIE_SAMPLE_COUNT, MovieReader
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import format_flag, select_non_default_options
from lensrecon.runtime.progress import Progress
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.sensor.prepared_psf import EMBEDDED_PSF_NOTE, Capture, PreparedPsf
from lensrecon.sensor.psf_stack import PsfStack
from lensrecon.solvers.options import SolverOptions

# How many evenly spaced stills set a directory's black level and automatic crop. Both are empirical choices.
_BLACK_LEVEL_SAMPLE_COUNT = 8
_CROP_SAMPLE_COUNT = 64


class ReconstructionPipeline:
    """Prepares a PSF and a model once, for any number of captures. Each capture is an independent still.

    Args:
        psf: One PSF or a stack. Weights that were trained for one camera need none.
        model_name: A registered name, or the path of a weights file.
        options: Validated options.
        progress: Receives notes and warnings.
        diagnostics: Finds faults in the PSF and the captures. With None, nothing is diagnosed.
        model: A model that is not registered. `model_name` is then only its label.
    """

    def __init__(
        self,
        psf: Sources | None,
        model_name: PathLike,
        options: ReconstructOptions,
        progress: Progress,
        diagnostics: Diagnostics | None = None,
        model: Model | None = None,
    ) -> None:
        self.label, model = find_model(model_name) if model is None else (os.fspath(model_name), model)
        self._progress = progress
        self._diagnostics = diagnostics
        solver_options = select_non_default_options(SolverOptions, options)
        for name in solver_options:
            if name not in model.options:
                problem = f"{format_flag(name)} does not apply to {self.label}."
                raise LensreconError(problem, "Drop it, or use --model admm.")

        # Where the model is known to need the PSF, a bad one is refused before torch is imported.
        psfs = _read_psf_stack(psf, model_name, options) if model.needs_psf and psf is not None else None
        self.solver = BatchSolver(
            model, solver_options, options.get("device", "auto"), progress, options.get("view")
        )
        if options.get("view") == "truth" and self.solver.calibration is None:
            problem = f"--view truth does not apply to {self.label}."
            raise LensreconError(problem, "Drop it, or use weights from `train` or `adapt`.")
        if embedded_psf := self._build_embedded_psf(model_name, options):
            if psf is not None:
                progress.note(EMBEDDED_PSF_NOTE.format(model_name))
            self.reader = CaptureReader(
                embedded_psf, options, progress, diagnostics, focuses_embedded_psf=self.solver.is_scene_view
            )
        else:
            psfs = psfs or _read_psf_stack(psf, model_name, options)
            self.reader = CaptureReader(psfs, options, progress, diagnostics)
        self._movie_reader: MovieReader | None = None
        self._black_level: SharedBlackLevel | None = None
        self._postprocessor = Postprocessor(select_non_default_options(PostprocessOptions, options), progress)

    @property
    def is_calibrated(self) -> bool:
        """Whether results have the values and geometry of a ground truth, and not those of the capture."""
        camera = self.solver.calibration
        return camera is not None and not (camera.is_linear or self.solver.is_scene_view)

    def specialise_for_series(self, sources: Sequence[Source] | None) -> ReconstructionPipeline:
        """Returns a pipeline for stills that share a black level and an automatic crop.

        Args:
            sources: All the stills, or None if they have yet to arrive.
        """
        if sources is not None and len(sources) == 1:
            return self
        pipeline = copy.copy(self)
        list_samples = sources and functools.partial(select_evenly, sources, _BLACK_LEVEL_SAMPLE_COUNT)
        pipeline._black_level = self.reader.share_black_level(list_samples or None)
        pipeline._postprocessor = Postprocessor(self._postprocessor.options, self._progress, shares_crop=True)
        if self._postprocessor.has_automatic_crop:
            pipeline._find_shared_crop(select_evenly(sources or [], _CROP_SAMPLE_COUNT))
        return pipeline

    def specialise_for_movie(
        self, movie: Movie, is_averaging: bool, is_for_display: bool = False
    ) -> ReconstructionPipeline:
        """Returns a pipeline that takes the frames of this movie, in order. It shares the PSF and model.

        Without `is_averaging` and `is_for_display`, each frame gets the white balance of that frame alone.
        """
        pipeline = copy.copy(self)
        pipeline._movie_reader = MovieReader(self.reader, movie, is_averaging)
        pipeline._black_level = pipeline._movie_reader.black_level
        pipeline.solver = self.solver.specialise_for_movie()
        postprocessor_type = MoviePostprocessor if is_averaging or is_for_display else Postprocessor
        pipeline._postprocessor = postprocessor_type(
            self._postprocessor.options, self._progress, shares_crop=True
        )
        if self._postprocessor.has_automatic_crop and not movie.is_live:
            with contextlib.suppress(LensreconError):  # The stream reports a damaged movie.
                pipeline._find_shared_crop(sample_frames(movie, MOVIE_SAMPLE_COUNT))
        return pipeline

    def read_capture(self, source: Source) -> Capture:
        """Decodes, bins and focuses a source. It may run on another thread than `solve_batch`."""
        if self._movie_reader:
            return self._movie_reader.read_capture(source)
        return self.reader.read_capture(source, self._black_level)

    def get_batch_size(self, capture: Capture) -> int:
        return self.solver.get_batch_size(capture)

    def solve_batch(self, captures: Sequence[Capture]) -> list[Solution]:
        """Reports the warnings on captures of any sizes and PSFs, and returns their finished solutions."""
        (self._movie_reader or self.reader).report_warnings(captures)
        solutions = self.solver.solve_captures(captures)
        return [self._postprocessor.process_solution(solution) for solution in solutions]

    def count_workers(self, capture: Capture) -> int:
        """Independent channels share the workers already."""
        return 1 if capture.channel_captures else self.solver.count_workers(capture)

    def start_solving(self, capture: Capture) -> Callable[[], Solution]:
        """Solves a capture on a worker. The returned function waits for it, and finishes the solution."""
        from lensrecon.reconstruction.worker_pool import get_pool

        (self._movie_reader or self.reader).report_warnings([capture])
        solutions = get_pool().submit(self.solver.solve_captures, [capture])
        return lambda: self._postprocessor.process_solution(*solutions.result())

    def compute_explained_fraction(self, solution: Solution) -> float | None:
        """Returns the explained fraction of the capture's coarse detail, or None without diagnostics."""
        if self._diagnostics is None:
            return None
        pairs = pair_with_scenes(solution.capture, solution.scene)
        return statistics.fmean(self._diagnostics.compute_explained_fraction(*pair) for pair in pairs)

    def _build_embedded_psf(self, model_name: PathLike, options: ReconstructOptions) -> PreparedPsf | None:
        """Returns the PSF inside weights that were trained for one camera, and None for other models."""
        if (calibration := self.solver.calibration) is None:
            return None
        if options.get("focus", "auto") not in ("auto", 1) and not self.solver.is_scene_view:
            problem = "has one focus under --view truth, so --focus does not apply."
            raise LensreconError(problem, "Drop it, or use --view scene.", model_name)
        readout = select_non_default_options(ReadoutOptions, options)
        return calibration.build_prepared_psf(
            os.fspath(model_name), options.get("downsample", "auto"), readout
        )

    def _find_shared_crop(self, sources: Iterable[Source]) -> None:
        for source in sources:
            with contextlib.suppress(LensreconError):  # It is reported when the source is reconstructed.
                capture = self.reader.read_capture(source, self._black_level)
                (solution,) = self.solver.solve_captures([capture])
                self._postprocessor.extend_shared_crop(solution.image)


def distribute_solver_options(options: Mapping[str, Any], models: Sequence[Model]) -> list[dict[str, Any]]:
    """Returns the options for each model, with None for solver options that only other models take.

    An option that no model takes is kept, so that the first pipeline refuses it.
    """
    accepted_names = {name for model in models for name in model.options}
    return [{**options, **dict.fromkeys(accepted_names - set(model.options))} for model in models]


def select_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Returns up to `max_count` evenly spaced items, including the first and the last."""
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)
    return [items[index] for index in indices]


def _read_psf_stack(psf: Sources | None, model_name: PathLike, options: ReconstructOptions) -> PsfStack:
    if psf is None:
        raise LensreconError("this model needs the camera's PSF.", "Give it with --psf.", model_name)
    stack = PsfStack(psf, select_non_default_options(ReadoutOptions, options))
    stack.validate_planes()
    return stack
