"""Minimises the objective over the camera and the scenes jointly, by L-BFGS on two grids.

The constants are empirical.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lensrecon.calibration import field_prior
from lensrecon.calibration.blind.coarse_captures import CoarseCaptures
from lensrecon.calibration.blind.kernel_model import KernelModel, resample_images, resample_kernels
from lensrecon.calibration.blind.lighting import compute_lit_mask, is_screen
from lensrecon.calibration.blind.objective import Objective
from lensrecon.calibration.blind.parameters import (
    GLOBAL_PARAMETER_NAMES,
    PER_PIXEL_PARAMETER_NAMES,
    Parameters,
    make_zero_parameters,
)
from lensrecon.calibration.optics_setup import StepIterator
from lensrecon.models.camera.model import CameraModel
from lensrecon.physics.coarse import compute_frame_coordinates
from lensrecon.physics.fourier import rfft2

type Round = tuple[Sequence[str], int]
"""The names of the parameters to fit, and a step count. Each round linearises the camera again."""

ITERATIONS_PER_STEP = 10
"""The time limit is checked after this many L-BFGS iterations."""
_ALL_NAMES = GLOBAL_PARAMETER_NAMES + PER_PIXEL_PARAMETER_NAMES
HALF_GRID_ROUNDS: Sequence[Round] = (
    (GLOBAL_PARAMETER_NAMES, 3),
    (GLOBAL_PARAMETER_NAMES, 3),
    (_ALL_NAMES, 5),
    (_ALL_NAMES, 6),
    (_ALL_NAMES, 6),
)
FULL_GRID_ROUNDS: Sequence[Round] = ((_ALL_NAMES, 4), (_ALL_NAMES, 4), (_ALL_NAMES, 5))
HALF_GRID_TIME_FRACTION = 0.35
"""The fraction of the fit's time for the rounds on the half-resolution grid."""
STRICT_LIT_THRESHOLD, MEDIUM_LIT_THRESHOLD, LOOSE_LIT_THRESHOLD = 0.3, 0.15, 0.05
"""Fractions of the mean scene's lit level, above which a pixel is in the support."""
_LBFGS_HISTORY_SIZE = 8
_VALIDATION_STEP_COUNT = 6


class _Solution(NamedTuple):
    parameters: Parameters
    scenes: Tensor
    """(batch, channels, *grid)."""
    costs: Tensor
    """(batch, channels)."""


class BlindFit:
    """`scenes` holds the current (batch, channels, *grid) estimates, for captures of unit mean."""

    def __init__(self, initial_camera: CameraModel, captures: CoarseCaptures, mean_scene: Tensor) -> None:
        """Takes a camera with new optics, and a (rows, columns) mean scene on their coarse canvas."""
        assert initial_camera.optics is not None
        self._initial_camera, self._optics = initial_camera, initial_camera.optics
        self._operator = initial_camera.build_operator()
        self._captures, self._mean_scene = captures, mean_scene
        self._is_screen = is_screen(mean_scene)
        threshold = STRICT_LIT_THRESHOLD if self._is_screen else MEDIUM_LIT_THRESHOLD
        lit_mask = compute_lit_mask(mean_scene, threshold)
        points = compute_frame_coordinates(self._operator, self._optics.coarse_canvas)
        self._optics.level.copy_(captures.means.mean())
        self._optics.field.copy_(field_prior.compute_field_terms(points, lit_mask))
        field_prior.set_kernel_spectrum(self._optics, self._operator)
        field_prior.set_smooth_envelopes(self._optics, initial_camera.psf)
        self._model = KernelModel(initial_camera, self._operator, stride=2)
        self._parameters = self._make_zero_parameters()
        self.scenes = resample_images(captures.scenes, self._model.grid)

    def fit_camera(self, iterate_steps: StepIterator) -> None:
        """After a `KeyboardInterrupt`, the other methods use the last completed round."""
        self._parameters, self.scenes, _ = self._minimise(
            self._captures, self._parameters, self.scenes, (), [0]
        )
        self._run_rounds(HALF_GRID_ROUNDS, iterate_steps, HALF_GRID_TIME_FRACTION)
        self.switch_to_full_grid()
        self._run_rounds(FULL_GRID_ROUNDS, iterate_steps, 1 - HALF_GRID_TIME_FRACTION)

    def switch_to_full_grid(self) -> None:
        """Moves the parameters and scenes to the optics' coarse canvas, which `compute_savings` needs."""
        if self._is_full_grid:
            return
        model = KernelModel(self._initial_camera, self._operator, stride=1)
        # The kernels' unit is inversely proportional to the grid's side, which doubles.
        parameters = self._parameters | {
            "dust": resample_images(self._parameters["dust"], model.grid),
            "kernels": 2 * resample_kernels(self._parameters["kernels"], model.grid),
        }
        scenes = resample_images(self.scenes, model.grid)
        self._model, self._parameters, self.scenes = model, parameters, scenes

    def build_camera(self) -> CameraModel:
        return self._model.build_camera(self._parameters)

    def compute_savings(self, captures: CoarseCaptures) -> Tensor:
        """Returns the (batch,) fractions by which the fit lowers each held-out capture's minimised cost."""
        before, after = (
            self._minimise(captures, parameters, captures.scenes, (), range(_VALIDATION_STEP_COUNT)).costs
            for parameters in (self._make_zero_parameters(), self._parameters)
        )
        return 1 - after.sum(dim=1) / before.sum(dim=1)

    @property
    def _is_full_grid(self) -> bool:
        return self._model.grid == self._optics.coarse_canvas

    def _make_zero_parameters(self) -> Parameters:
        return make_zero_parameters(
            self._initial_camera.scene_channels, self._model.grid, self._operator.device
        )

    def _run_rounds(self, rounds: Sequence[Round], iterate_steps: StepIterator, time_fraction: float) -> None:
        total_step_count = sum(step_count for _, step_count in rounds)
        for names, step_count in rounds:
            if self._is_full_grid:
                self._mean_scene = self.scenes.mean(dim=(0, 1))
            steps = iterate_steps(step_count, time_fraction * step_count / total_step_count)
            solution = self._minimise(self._captures, self._parameters, self.scenes, names, steps)
            self._parameters, self.scenes, _ = solution

    def _compute_support(self) -> Tensor:
        threshold = LOOSE_LIT_THRESHOLD
        if self._is_screen:
            threshold = MEDIUM_LIT_THRESHOLD if self._is_full_grid else STRICT_LIT_THRESHOLD
        return compute_lit_mask(resample_images(self._mean_scene, self._model.grid), threshold)

    @torch.no_grad()
    def _minimise(
        self,
        captures: CoarseCaptures,
        initial: Parameters,
        scenes: Tensor,
        names: Sequence[str],
        steps: Iterable[float],
    ) -> _Solution:
        """Fits the scenes and the named parameters. L-BFGS works on updates scaled to unit curvature."""
        self._model.linearise(initial)
        objective = Objective(self._model, captures, initial, self._compute_support(), self._optics.level)
        curvatures = objective.estimate_parameter_curvatures(scenes) if names else {}
        scales = {name: curvatures[name].rsqrt() for name in names}
        initial_spectra = torch.fft.rfft2(scenes)
        scene_scale = objective.estimate_scene_curvature().rsqrt()
        shapes = [scenes.shape, *(initial[name].shape for name in names)]
        sizes = [math.prod(shape) for shape in shapes]
        updates = scenes.new_zeros(sum(sizes)).requires_grad_()

        def apply_updates() -> tuple[Parameters, Tensor]:
            scene_update, *parameter_updates = map(Tensor.view, updates.split(sizes), shapes, strict=True)
            parameters = dict(initial)
            for name, update in zip(names, parameter_updates, strict=True):
                if name in PER_PIXEL_PARAMETER_NAMES:
                    parameters[name] = initial[name] + torch.fft.irfft2(rfft2(update) * scales[name])
                else:
                    parameters[name] = initial[name] + update * scales[name]
            return parameters, initial_spectra + rfft2(scene_update) * scene_scale

        def compute_total_cost() -> Tensor:
            parameters, spectra = apply_updates()
            cost = objective.compute_costs(parameters, spectra).cpu().double().sum()  # MPS has no float64.
            cost = cost + objective.compute_prior_cost(parameters).cpu()
            (updates.grad,) = torch.autograd.grad(cost, updates)
            return cost.detach()

        optimiser = torch.optim.LBFGS(
            [updates],
            max_iter=ITERATIONS_PER_STEP,
            max_eval=2 * ITERATIONS_PER_STEP,
            history_size=_LBFGS_HISTORY_SIZE,
            line_search_fn="strong_wolfe",
        )
        for _ in steps:
            optimiser.step(compute_total_cost)
        parameters, spectra = apply_updates()
        return _Solution(parameters, torch.fft.irfft2(spectra), objective.compute_costs(parameters, spectra))
