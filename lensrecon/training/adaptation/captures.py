"""Reads captures once, and keeps what the fit needs of those with distinct scenes.

The constants are empirical.
"""

import math
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.calibration.blind.coarse_captures import CoarseCaptures
from lensrecon.calibration.pair_reader import MAX_BATCH_PIXEL_COUNT, convert_capture
from lensrecon.diagnosis.findings import diagnose_capture
from lensrecon.io.sources import Source
from lensrecon.models.camera.model import CameraModel
from lensrecon.reconstruction.autofocus.estimators import ScaleEstimator
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import Progress
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.prepared_psf import PreparedPsf

MIN_SCENE_COUNT, MAX_SCENE_COUNT = 6, 160
MIN_VALIDATION_COUNT, MAX_VALIDATION_COUNT = 2, 6
_CAPTURES_PER_VALIDATION_CAPTURE = 12
_MAX_FULL_SIZE_COUNT = 32
_DUPLICATE_CORRELATION = 0.93
"""Two scenes whose gradients correlate more than this are the same."""
_MAX_SCALE_ERROR = 0.03
"""A capture whose PSF magnification differs from 1 by more was taken at another distance."""
_MISMATCH_TOPICS = ("other-camera", "turned", "swapped")
_MAX_MISMATCHED_PER_MATCHING, _MIN_MATCHING_PER_DEFOCUSED = 2, 3
"""Beyond either ratio of capture counts, no camera is fitted."""


class CaptureSet:
    """Its memory is bounded, however many sources there are. The lists are in the order of reading.

    Attributes:
        source_indices: The index of each accepted capture among the sources.
        coarse: Each accepted capture on the coarse canvas. The first `validation_count` are held out.
        full_size: The first few as (channels, height, width) tensors.
    """

    def __init__(self, prepared_psf: PreparedPsf, camera: CameraModel, progress: Progress) -> None:
        assert camera.optics is not None
        self._prepared_psf, self._progress = prepared_psf, progress
        self._operator, self._coarse_canvas = camera.build_operator(), camera.optics.coarse_canvas
        count_in_memory = max(MIN_SCENE_COUNT, MAX_BATCH_PIXEL_COUNT // math.prod(camera.frame_shape))
        self._max_full_size_count = min(_MAX_FULL_SIZE_COUNT, count_in_memory)
        self._estimate_scale = ScaleEstimator(prepared_psf.psf)
        self._descriptors: list[Tensor] = []
        self._alternating_sums = camera.psf.new_zeros(2, camera.scene_channels, *camera.frame_shape)
        self._duplicate_count = self._mismatched_count = self._defocused_count = 0
        self.source_indices: list[int] = []
        self.coarse: list[CoarseCaptures] = []
        self.full_size: list[Tensor] = []

    def __len__(self) -> int:
        return len(self.coarse)

    @property
    def validation_count(self) -> int:
        return min(
            max(MIN_VALIDATION_COUNT, len(self) // _CAPTURES_PER_VALIDATION_CAPTURE), MAX_VALIDATION_COUNT
        )

    def read_sources(self, sources: Sequence[Source], steps: Iterable[float]) -> None:
        """Reads one source per step. After the last step, it continues only while it has few captures."""
        remaining_steps = iter(steps)
        for index, source in enumerate(sources):
            is_timed_out = next(remaining_steps, None) is None
            if len(self) >= (2 * MIN_SCENE_COUNT if is_timed_out else MAX_SCENE_COUNT):
                break
            try:
                self._add_source(index, source)
            except LensreconError as error:
                self._progress.note(f"{error} It is skipped.")
        if self._mismatched_count:
            self._progress.note(
                f"Skipping {self._mismatched_count} captures that do not seem to fit the PSF."
            )
        if self._duplicate_count:
            self._progress.note(f"Skipping {self._duplicate_count} captures that repeat a scene.")

    def compute_split_means(self) -> Tensor:
        """Returns the (2, channels, height, width) means of the even and of the odd captures."""
        counts = self._alternating_sums.new_tensor([(len(self) + 1) // 2, len(self) // 2])
        return self._alternating_sums / counts[:, None, None, None]

    def find_failure_reason(self) -> str | None:
        """Returns why no camera can be fitted to these captures, or None if one can."""
        matching_count = len(self) + self._duplicate_count
        if self._mismatched_count > _MAX_MISMATCHED_PER_MATCHING * matching_count:
            return "most of the captures do not fit this PSF. Check them with `lensrecon check`."
        if _MIN_MATCHING_PER_DEFOCUSED * self._defocused_count > matching_count:
            return "the captures were taken at several distances, and the fit needs one. Use --model mmcn."
        if len(self) >= MIN_SCENE_COUNT:
            return None
        requirement = f"and it takes {MIN_SCENE_COUNT} or more"
        if self._duplicate_count:
            return f"the captures show too few different scenes ({len(self)}), {requirement}."
        return f"there are too few captures ({len(self)}), {requirement}, of different scenes."

    def _add_source(self, index: int, source: Source) -> None:
        frame = read_frame(source, "capture", self._prepared_psf.readout, self._prepared_psf.has_real_spikes)
        capture = self._prepared_psf.prepare_capture(frame)
        if abs(self._estimate_scale(capture.image) - 1) > _MAX_SCALE_ERROR:
            self._defocused_count += 1
            raise LensreconError("was taken at another distance than most.", file=frame.name)
        if any(finding.topic in _MISMATCH_TOPICS for finding in diagnose_capture(frame, capture)):
            self._mismatched_count += 1
            return
        image = convert_capture(capture, self._operator)
        coarse = CoarseCaptures.from_capture(self._operator, self._coarse_canvas, image)
        descriptor = _compute_descriptor(coarse.scenes[0].mean(dim=0))
        if self._descriptors and (torch.stack(self._descriptors) @ descriptor).max() > _DUPLICATE_CORRELATION:
            self._duplicate_count += 1
            return
        self._alternating_sums[len(self) % 2] += image
        self.source_indices.append(index)
        self.coarse.append(coarse)
        self._descriptors.append(descriptor)
        if len(self.full_size) < self._max_full_size_count:
            self.full_size.append(image)


def _compute_descriptor(scene: Tensor) -> Tensor:
    """Returns the gradient of a binned (rows, columns) scene, as a unit vector."""
    binned = F.avg_pool2d(scene[None], 2)
    return F.normalize(torch.cat([binned.diff(dim=axis).flatten() for axis in (1, 2)]), dim=0)
