"""From captures to a fitted camera and its simulator. The constants are empirical."""

import copy
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lensrecon.calibration.blind import fixed_pattern, lighting
from lensrecon.calibration.blind.coarse_captures import CoarseCaptures
from lensrecon.calibration.blind.fit import BlindFit
from lensrecon.calibration.blind.kernel_model import resample_images
from lensrecon.calibration.optics_setup import StepIterator
from lensrecon.models.camera.model import CameraModel
from lensrecon.models.trained import TrainedModel
from lensrecon.physics.measurement import prepare_measurement
from lensrecon.training.adaptation.captures import CaptureSet
from lensrecon.training.adaptation.simulated_dataset import encode_pictures
from lensrecon.training.data.simulator import (
    MAX_RESIDUAL_COUNT,
    SimulatorState,
    find_lit_box,
    normalise_residual,
    smooth_lighting,
)

MEAN_SCENE_TIME_FRACTION, FIT_TIME_FRACTION, DETAIL_TIME_FRACTION = 0.03, 0.36, 0.06
"""The largest fraction of the run's time that each stage may take."""
REMAINING_ERROR_FRACTION = 0.3
"""The simulator assumes that the fit left a model error of this size, relative to what it corrected."""
_MIN_RECONSTRUCTED_COUNT, _MAX_MEAN_SCENE_COUNT = 4, 12
_BINNING_SAMPLE_COUNT = 9


class FittedCamera(NamedTuple):
    model: TrainedModel
    simulator: SimulatorState
    pictures: Tensor
    """The reconstructed scenes, as (count, channels, height, width) 8-bit pictures."""
    is_screen: bool


class CameraFitter:
    """Call `fit_coarse_model`, `compute_savings` and `complete_model` in turn, without gradients.

    Attributes:
        lit_fraction: The fraction of the frame's area in which the mean scene is lit.
    """

    def __init__(
        self,
        general_model: TrainedModel,
        initial_camera: CameraModel,
        captures: CaptureSet,
        max_plane_count: int,
        iterate_steps: StepIterator,
    ) -> None:
        """`initial_camera` is the general model's camera with new optics."""
        assert initial_camera.optics is not None and general_model.calibration is not None
        self._general_model, self._initial_camera, self._captures = general_model, initial_camera, captures
        operator = general_model.calibration.build_operator()
        samples = captures.full_size[captures.validation_count :][:_MAX_MEAN_SCENE_COUNT]
        scenes = [
            general_model.reconstruct_scenes(operator, capture[None])
            for capture in _take_until_timeout(samples, iterate_steps, MEAN_SCENE_TIME_FRACTION)
        ]
        mean_frame = lighting.compute_mean_scene(torch.cat(scenes))
        self.lit_fraction = float(lighting.compute_lit_mask(mean_frame, lighting.LIT_THRESHOLD).mean())
        mean_scene = lighting.extend_to_grid(
            initial_camera.build_operator(), mean_frame, initial_camera.optics.coarse_canvas
        )
        training_captures = CoarseCaptures.concatenate(captures.coarse[captures.validation_count :])
        self._fit = BlindFit(initial_camera, training_captures.select_planes(max_plane_count), mean_scene)

    def fit_coarse_model(self, iterate_steps: StepIterator) -> None:
        """The other methods also work after this one is interrupted."""
        self._fit.fit_camera(
            lambda step_count, fraction: iterate_steps(step_count, fraction * FIT_TIME_FRACTION)
        )

    def compute_savings(self) -> list[float]:
        """Returns the fraction by which the fit lowers the cost of each held-out capture."""
        self._fit.switch_to_full_grid()
        held_out = CoarseCaptures.concatenate(self._captures.coarse[: self._captures.validation_count])
        return self._fit.compute_savings(held_out).tolist()

    def complete_model(self, iterate_steps: StepIterator) -> FittedCamera:
        """Adds the support, falloff and fixed pattern, in a copy of the general model."""
        model, captures = copy.deepcopy(self._general_model), self._captures
        camera = self._fit.build_camera()
        model.attach_camera(camera)
        model.mmcn.freeze_binning_mode(
            self._initial_camera.build_operator(), captures.full_size[:_BINNING_SAMPLE_COUNT]
        )
        coarse_scenes = self._fit.scenes.flatten(0, 1)
        mean_scene = lighting.compute_mean_scene(coarse_scenes[:, None])
        lighting.set_support(camera, mean_scene)
        lighting.set_falloff(camera, coarse_scenes, _estimate_falloff(model, captures.full_size))
        fixed_pattern.fit_fixed_pattern(model, captures.compute_split_means())

        operator = camera.build_operator()
        samples = _take_until_timeout(captures.full_size, iterate_steps, DETAIL_TIME_FRACTION)
        scenes = [fixed_pattern.reconstruct_canvas(model, operator, capture) for capture in samples]
        # The illumination is the coarse mean scene, with the full-resolution one inside the frame.
        illumination = resample_images(mean_scene, operator.canvas).relu()
        sharp_mean = lighting.compute_mean_scene(torch.stack([operator.crop(scene) for scene in scenes]))
        operator.crop(illumination).copy_(
            sharp_mean * (operator.crop(illumination).mean() / sharp_mean.mean())
        )
        mean_colour = sum(scene.mean(dim=(1, 2), keepdim=True) for scene in scenes) / len(scenes)
        illumination = smooth_lighting(illumination / illumination.mean() * mean_colour)
        rows, columns = find_lit_box(operator.crop(illumination))
        residuals = self._compute_residuals(camera, scenes[:MAX_RESIDUAL_COUNT])
        return FittedCamera(
            model,
            SimulatorState(camera, illumination, residuals),
            encode_pictures([scene[:, rows, columns] for scene in scenes]),
            lighting.is_screen(mean_scene),
        )

    def _compute_residuals(self, camera: CameraModel, scenes: Sequence[Tensor]) -> Tensor:
        """Returns the simulator's noise samples, from the first captures' (channels, *canvas) scenes."""
        assert camera.optics is not None
        optics, operator = camera.optics, camera.build_operator()
        initial_operator = self._initial_camera.build_operator()
        residuals = []
        for capture, scene in zip(self._captures.full_size, scenes, strict=False):
            correction = optics.project_scenes(operator, scene[None])[0] - initial_operator(scene)
            residual = fixed_pattern.compute_residual(optics, operator, capture, scene)
            residual = residual + REMAINING_ERROR_FRACTION * correction
            residual = residual - residual.mean(dim=(1, 2), keepdim=True)
            residuals.append(normalise_residual(residual, capture, optics.level))
        return torch.stack(residuals)


def _estimate_falloff(model: TrainedModel, captures: Sequence[Tensor]) -> float:
    """Returns the general coarse solver's mean estimate, on the first few captures after flat-fielding."""
    camera, solver = model.calibration, model.mmcn.coarse
    assert camera is not None and camera.optics is not None and solver is not None
    operator = camera.build_operator()
    corrected = camera.optics.correct_captures(torch.stack(list(captures[:_MIN_RECONSTRUCTED_COUNT])))
    return statistics.fmean(
        float(solver(operator, prepare_measurement(operator, capture[None])).falloff) for capture in corrected
    )


def _take_until_timeout(
    captures: Sequence[Tensor], iterate_steps: StepIterator, time_fraction: float
) -> Iterator[Tensor]:
    """Yields the first few captures regardless of the time."""
    yield from captures[:_MIN_RECONSTRUCTED_COUNT]
    remaining = captures[_MIN_RECONSTRUCTED_COUNT:]
    for capture, _ in zip(remaining, iterate_steps(len(remaining), time_fraction), strict=False):
        yield capture
