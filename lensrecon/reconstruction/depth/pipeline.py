"""The depth pipeline: a capture reader, the volume solver, and the maps that are derived from a volume."""

import contextlib
import copy
import itertools
import math
import time
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from lensrecon.io.formats.layout import format_size
from lensrecon.io.sources import Source, Sources
from lensrecon.io.video.movies import Movie, sample_frames
from lensrecon.physics.stack import StackOperator
from lensrecon.reconstruction.autofocus.selection import magnify_prepared_psf
from lensrecon.reconstruction.capture_reader import CaptureReader
from lensrecon.reconstruction.channels import list_channel_captures
from lensrecon.reconstruction.depth.axis import DepthAxis
from lensrecon.reconstruction.depth.maps import compute_depth_maps
from lensrecon.reconstruction.diagnostics import Diagnostics
from lensrecon.reconstruction.options import CaptureOptions, DepthOptions, PostprocessOptions
from lensrecon.reconstruction.pipeline import select_evenly
from lensrecon.reconstruction.postprocess import Postprocessor, crop_image
from lensrecon.reconstruction.shared_black_level import SharedBlackLevel
from lensrecon.reconstruction.video.movie_reader import MovieReader
from lensrecon.runtime.devices import get_free_memory_bytes, select_device
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.isolation import isolate_torch_state
from lensrecon.runtime.memory import get_physical_memory_bytes, raise_mmap_threshold
from lensrecon.runtime.options import select_non_default_options
from lensrecon.runtime.progress import SILENT, Progress, SubtaskProgress
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf
from lensrecon.sensor.psf_stack import PsfStack
from lensrecon.solvers.options import VolumeOptions
from lensrecon.solvers.volume.solver import solve_volume

_BYTES_PER_VOXEL, _BYTES_PER_PIXEL = 64, 400
"""Empirical bounds on the memory for each channel. The second is for the images on the canvas."""
_MAX_MEMORY_FRACTION, _SUGGESTED_MEMORY_FRACTION = 0.9, 0.8
"""Of the available memory: the limit, and the target of the suggested binning. Design choices."""
_SAMPLE_COUNT = 16
"""The number of evenly spaced captures from which a shared black level and automatic crop are found."""
_CROP_ITERATIONS = 15
"""Enough to locate the lit region. An empirical choice."""


class VolumeSolution(NamedTuple):
    """The arrays are float32, after any flip and crop."""

    capture: Capture
    volume: np.ndarray
    """(planes, channels, height, width), in linear intensity."""
    focused: np.ndarray
    """(channels, height, width): the sum over the planes."""
    plane_indices: np.ndarray
    """(height, width): the depth as a fractional plane index, or NaN."""
    confidence: np.ndarray
    """(height, width), from 0 to 1."""
    seconds: float
    """The solver's time, without the preparation of the PSFs."""


class DepthPipeline:
    """Prepares a PSF stack once, for any number of captures. It implements `streaming.FramePipeline`.

    Args:
        psfs: A stack, or one PSF if `options` has `scales`.
        options: Validated options.
        progress: Receives notes and warnings.
        diagnostics: Finds faults in the PSFs and the captures.
    """

    @isolate_torch_state()
    def __init__(
        self, psfs: Sources, options: DepthOptions, progress: Progress, diagnostics: Diagnostics | None = None
    ) -> None:
        readout = select_non_default_options(ReadoutOptions, options)
        stack = PsfStack(psfs, readout, needs_depths=options["scales"] is None)
        self.axis = DepthAxis.from_options(stack, options)
        if self.axis.plane_count == 1:
            progress.note(f"{stack.middle_frame.name}: is one depth. For more, give a stack or --scales.")
        elif self.axis.depths_mm and options["depths"] is None:
            first, *_, last = self.axis.depths_mm
            progress.note(
                f"The PSFs' files give depths from {first:g} to {last:g} mm, so depth maps are in mm."
            )
        self._progress = progress
        self._device = select_device(options["device"], progress)
        self._solver_options = select_non_default_options(VolumeOptions, options)
        reader_options = select_non_default_options(CaptureOptions, {**options, "focus": 1.0})
        self.reader = CaptureReader(stack, reader_options, progress, diagnostics, self._make_planes)
        self._postprocessor = Postprocessor(select_non_default_options(PostprocessOptions, options), progress)
        self._movie_reader: MovieReader | None = None
        self._black_level: SharedBlackLevel | None = None
        self._operators: dict[Hashable, StackOperator] = {}
        raise_mmap_threshold()

    def specialise_for_series(self, sources: Sequence[Source]) -> DepthPipeline:
        """Returns a pipeline for stills that share a black level and an automatic crop."""
        if len(sources) <= 1:
            return self
        pipeline = copy.copy(self)
        samples = select_evenly(sources, _SAMPLE_COUNT)
        pipeline._black_level = self.reader.share_black_level(lambda: samples)
        if self._postprocessor.has_automatic_crop:
            pipeline._find_shared_crop(samples)
        return pipeline

    def specialise_for_movie(self, movie: Movie) -> DepthPipeline:
        """Returns a pipeline that takes the frames of this movie, in order, and never averages them."""
        pipeline = copy.copy(self)
        pipeline._movie_reader = MovieReader(self.reader, movie, is_averaging=False)
        pipeline._black_level = pipeline._movie_reader.black_level
        if self._postprocessor.has_automatic_crop:
            with contextlib.suppress(LensreconError):  # The stream reports a damaged movie.
                pipeline._find_shared_crop(sample_frames(movie, _SAMPLE_COUNT))
        return pipeline

    @isolate_torch_state()
    def read_capture(self, source: Source) -> Capture:
        if self._movie_reader:
            return self._movie_reader.read_capture(source)
        return self.reader.read_capture(source, self._black_level)

    def get_batch_size(self, capture: Capture) -> int:
        return 1

    def solve_batch(self, captures: Sequence[Capture]) -> list[VolumeSolution]:
        return [self.solve_capture(capture) for capture in captures]

    def solve_capture(self, capture: Capture, progress: Progress = SILENT) -> VolumeSolution:
        """Reports the capture's warnings, and solves it. `progress` advances with each iteration."""
        (self._movie_reader or self.reader).report_warnings([capture])
        volume, seconds = self._solve_volume(capture, self._solver_options, progress)
        with np.errstate(over="ignore"):
            focused = volume.sum(axis=0)
        if not np.isfinite(focused.max()):
            remedy = "Scale the capture so that white is about 1."
            raise LensreconError("its volume overflows float32.", remedy, capture.name)
        grey_volume = volume.mean(axis=1)
        grey_volume /= grey_volume.max() or 1
        maps = compute_depth_maps(grey_volume)
        crop_box = self._postprocessor.select_crop_box(focused, capture.name)
        volume, focused, plane_indices, confidence = (
            crop_image(self._postprocessor.flip_image(array), crop_box) for array in (volume, focused, *maps)
        )
        return VolumeSolution(capture, volume, focused, plane_indices, confidence, seconds)

    @isolate_torch_state()
    def _solve_volume(
        self, capture: Capture, options: VolumeOptions, progress: Progress
    ) -> tuple[np.ndarray, float]:
        """Returns the (planes, channels, height, width) volume, and the solver's time in seconds."""
        parts = list_channel_captures(capture)
        operators = self._get_operators(parts)
        start = time.perf_counter()
        volumes = []
        for index, (part, operator) in enumerate(zip(parts, operators, strict=True)):
            peak = float(np.abs(part.image).max())
            if not peak:  # A movie may fade to black, and a channel may be empty.
                volumes.append(np.zeros((self.axis.plane_count, *part.image.shape), np.float32))
                continue
            image = torch.as_tensor(part.image / peak, device=self._device)
            saturated = None
            if part.saturated is not None:
                saturated = torch.as_tensor(part.saturated.copy(), device=self._device)
            part_progress = SubtaskProgress(progress, index, len(parts))
            volume = solve_volume(operator, image, saturated, part_progress, **options)
            volumes.append(volume.mul_(peak).numpy(force=True))
        joined_volume = volumes[0] if len(volumes) == 1 else np.concatenate(volumes, axis=1)
        return joined_volume, time.perf_counter() - start

    def _get_operators(self, captures: Sequence[Capture]) -> list[StackOperator]:
        """Returns the operator of each capture. Only these stay cached, as each is the size of a volume."""
        floors = [
            capture.black.channel_levels if capture.black.origin == "floor" else 0.0 for capture in captures
        ]
        keys = [
            (capture.planes[0], len(capture.image), floor)
            for capture, floor in zip(captures, floors, strict=True)
        ]
        for unused_key in self._operators.keys() - set(keys):
            del self._operators[unused_key]
        for capture, floor, key in zip(captures, floors, keys, strict=True):
            if key not in self._operators:
                planes = (plane.subtract_floor(floor) if floor else plane for plane in capture.planes)
                psfs = torch.from_numpy(np.stack([plane.get_psf(len(capture.image)) for plane in planes]))
                self._operators[key] = StackOperator(psfs, capture.prepared_psf.binned_size, self._device)
        return [self._operators[key] for key in keys]

    def _find_shared_crop(self, sources: Iterable[Source]) -> None:
        self._postprocessor = Postprocessor(self._postprocessor.options, self._progress, shares_crop=True)
        options = self._solver_options.copy()
        options["iterations"] = min(options.get("iterations") or _CROP_ITERATIONS, _CROP_ITERATIONS)
        for source in sources:
            with contextlib.suppress(LensreconError):  # It is reported when the source is reconstructed.
                capture = self.reader.read_capture(source, self._black_level)
                volume, _ = self._solve_volume(capture, options, SILENT)
                if volume.any():
                    self._postprocessor.extend_shared_crop(volume.sum(axis=0))

    def _make_planes(self, psfs: PsfStack, middle: PreparedPsf, frame: Frame) -> Sequence[PreparedPsf]:
        self._require_memory(middle, frame)
        if self.axis.scales:
            return [magnify_prepared_psf(middle, scale) for scale in self.axis.scales]
        return psfs.prepare_planes(middle, frame)

    def _require_memory(self, psf: PreparedPsf, frame: Frame) -> None:
        """Refuses a volume that cannot fit, and suggests a binning factor with which it does."""
        available_bytes = get_physical_memory_bytes()
        if self._device.type != "cpu":
            available_bytes = min(available_bytes, get_free_memory_bytes(self._device))
        sample_count = len(frame.image) * math.prod(psf.psf.shape[1:])
        required_bytes = sample_count * (self.axis.plane_count * _BYTES_PER_VOXEL + _BYTES_PER_PIXEL)
        if required_bytes <= _MAX_MEMORY_FRACTION * available_bytes:
            return
        factor = next(
            factor
            for factor in itertools.count(psf.downsample)
            if required_bytes * (psf.downsample / factor) ** 2 < _SUGGESTED_MEMORY_FRACTION * available_bytes
        )
        problem = (
            f"its {self.axis.plane_count} planes of {format_size(psf.binned_size)} need "
            f"{required_bytes / 1e9:.1f} GB of memory, and {available_bytes / 1e9:.1f} GB are available."
        )
        raise LensreconError(problem, f"Use --downsample {factor}, or fewer planes.", frame.name)
