"""The problem on one canvas of multiscale ADMM, with priors that are reweighted from the scene."""

import dataclasses
import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.physics import bands
from lensrecon.physics.arrays import Shape, arange_like, cached
from lensrecon.physics.coarse import compute_frame_axes, compute_typical_power, downsample_operator
from lensrecon.physics.measurement import Measurement
from lensrecon.physics.operator import Operator
from lensrecon.physics.overfill import PatternKind, compute_psf_edge_level
from lensrecon.solvers.admm.schedules import Constants, Schedule
from lensrecon.solvers.admm.step import AdmmState, Penalties, StepParameters, initialise_state
from lensrecon.solvers.admm.terms import DataFidelity, NonNegativity, TotalVariation
from lensrecon.solvers.differences import IMAGE_AXES, apply_difference
from lensrecon.solvers.wiener import compute_wiener_filter

# These constants are empirical choices.
_EDGE_INSET_PIXELS = 0.8
"""Within so many coarse pixels of the sensor's edge, a downsampled capture is mixed with its extension."""
_RELATIVE_NOISE_RANGE = (1e-3, 50)
"""The bounds of the noise ratio over the PSF's power, as a condition."""
_MIN_RIM_EDGE_LEVEL = 0.1
"""Below this edge level of the PSF, all samples of the sensor have the same weight."""
_MIN_PATTERN_SUBJECT_LEVEL = 2.0
"""The pattern model's error can absorb all light. This bounds the L1 weight as the scene dims."""
_FIELD_EDGE_SHARPNESS = 10
"""The transition to the weights outside the field is as wide as half its size over this."""
_WINDOW_FRACTION = 0.1
"""A residual is tapered over this fraction of each half side of the sensor, as a hard edge causes streaks."""


class Problem(NamedTuple):
    """What all levels share."""

    operator: Operator
    """At full size."""
    measurement: Measurement
    log_incoherence: Tensor
    """(batch, 1, 1, 1): the logarithm of the factor by which the noise floor has raised the noise ratio."""
    pattern_kind: PatternKind | None
    """None for a plain convolution."""
    regularisation: float
    constants: Constants

    @property
    def is_pattern_model(self) -> bool:
        return self.pattern_kind is not None


class SceneStatistics(NamedTuple):
    """What the coarsest level measures for the priors of all levels."""

    log_brightness: Tensor
    """(batch, 1, *coarsest canvas): the logarithm of the local brightness over `subject_level`."""
    subject_level: Tensor
    """(batch, 1, 1, 1): the mean brightness of the lit part of the scene."""
    log_misfit: Tensor
    """(batch, 1, 1, 1): the logarithm of the residual's power over a typical one."""


class Level:
    """Builds the start and the parameters of ADMM on one canvas.

    Attributes:
        operator: On this canvas.
        area_ratio: Full-size pixels for each pixel of this canvas.
        psf_power: (batch, 1, 1, 1): the unit of the ridge and of the positivity penalty.
        noise_ratio: (batch, 1, 1, 1), on this canvas.
        noise_variance: (batch, 1, 1, 1), on this canvas.
    """

    def __init__(self, problem: Problem, canvas: Shape, schedule: Schedule) -> None:
        self.problem, self._schedule = problem, schedule
        full_operator, measurement = problem.operator, problem.measurement
        self.operator = _downsample_with_mask(full_operator, canvas)
        self.area_ratio = math.prod(full_operator.canvas) / math.prod(canvas)
        self.psf_power = measurement.cutoff_power
        if schedule is not problem.constants.full:
            self.psf_power = self.psf_power.maximum(compute_typical_power(full_operator, canvas))
        self.noise_ratio = measurement.noise_ratio / self.area_ratio + schedule.noise_floor * self.psf_power
        self.noise_variance = self.noise_ratio * measurement.contrast**2
        tv_unit = problem.regularisation * self.noise_ratio * measurement.contrast
        units = [torch.ones_like(tv_unit), self.psf_power, self.noise_ratio, tv_unit]
        self._factor_units = torch.cat([*units, tv_unit * measurement.contrast], dim=-1)
        self._log_noise = (self.noise_ratio / self.psf_power).clamp(*_RELATIVE_NOISE_RANGE).log()

    def compute_conditions(self, statistics: SceneStatistics) -> Tensor:
        """Returns (batch, 1, 1, 3): the logarithms of the relative noise, the misfit and the incoherence."""
        return torch.cat([self._log_noise, statistics.log_misfit, self.problem.log_incoherence], dim=-1)

    def compute_wiener_filter(self, factors: Iterable[Tensor | float]) -> Tensor:
        """Returns a (batch, 1 or channels, rows, columns) filter, for two `Schedule.wiener_factors`."""
        smoothness, ridge = (factor * self.problem.regularisation for factor in factors)
        return compute_wiener_filter(self.operator, smoothness * self.noise_ratio, ridge * self.psf_power)

    def compute_residual_spectrum(
        self, capture: Tensor, prediction: Tensor, weights: Tensor | None
    ) -> Tensor:
        """Returns the spectrum of the tapered difference of two (batch, channels, *canvas) images."""
        window = _make_sensor_window(self.problem.operator, self.operator.canvas) * self.operator.sensor_mask
        if weights is not None:
            window = window * weights
        return self.operator.to_spectrum((capture - prediction) * window)

    def initialise_from_coarser(self, capture: Tensor, spectrum: Tensor, weights: Tensor | None) -> AdmmState:
        """Starts from a coarser scene, plus the Wiener result of its residual.

        Args:
            capture: (batch, channels, *canvas).
            spectrum: The coarser scene's narrow spectrum on this canvas.
            weights: From `compute_data_weights`.
        """
        prediction = self.operator.to_canvas(self.operator.apply_transfer(spectrum))
        detail = self.compute_residual_spectrum(capture, prediction, weights)
        detail = detail * self.compute_wiener_filter(self._schedule.wiener_factors)
        return initialise_state(self.operator, bands.add_narrow_spectrum(detail, spectrum))

    def compute_data_weights(self, conditions: Tensor) -> Tensor | None:
        """Returns (batch, 1, *canvas) weights, or None if all are 1.

        Where the frame cuts the PSF off, parts of the mask that it does not show light the sensor's rim.
        """
        edge_level = compute_psf_edge_level(self.problem.operator)
        if edge_level < _MIN_RIM_EDGE_LEVEL:
            return None
        constants = self.problem.constants.model_error
        vertical, horizontal = (
            ((coordinates.abs().clamp(max=1) - 1) / constants.rim_width).exp()
            for coordinates in compute_frame_axes(self.problem.operator, self.operator.canvas)
        )
        condition_gain = (conditions @ constants.rim_weights[:, None]).exp()
        variance = edge_level**2 * constants.rim_variance * condition_gain
        return 1 / (1 + variance * (vertical[:, None] + horizontal))

    def compute_prior_weights(
        self, scene: Tensor, statistics: SceneStatistics
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns the L1 weights, and each axis's total variation weights, all (batch, 1, *canvas).

        The L1 weights rise where the (batch, channels, *canvas) scene is dark. The others fall at its edges.
        """
        schedule, canvas, log_brightness = self._schedule, self.operator.canvas, statistics.log_brightness
        if log_brightness.shape[-2:] != canvas:
            log_brightness = F.interpolate(log_brightness, canvas, mode="bilinear")
        is_outside = _mark_outside_field(self.problem.operator, canvas)
        l1_exponent, tv_exponent = schedule.darkness_exponents
        l1_log_weight, tv_log_weight = schedule.outside_log_weights
        l1_weights = (l1_log_weight * is_outside - l1_exponent * log_brightness).exp()
        tv_weights = (tv_log_weight * is_outside - tv_exponent * log_brightness).exp()
        edge_threshold = schedule.edge_threshold * self.problem.measurement.contrast
        grey = scene.sum(dim=1, keepdim=True) / (scene.shape[1] * edge_threshold)
        edge_weights = [
            tv_weights * (1 + apply_difference(grey, axis).square()).rsqrt() for axis in IMAGE_AXES
        ]
        min_level = _MIN_PATTERN_SUBJECT_LEVEL if self.problem.is_pattern_model else 0
        return l1_weights / statistics.subject_level.clamp(min=min_level), edge_weights

    def build_parameters(
        self,
        progress: float,
        conditions: Tensor,
        prior_weights: tuple[Tensor, list[Tensor]],
        data_fidelity: DataFidelity,
        relaxation: float,
    ) -> StepParameters:
        """Returns the parameters at `progress`, from 0 to 1, along the schedule."""
        schedule = self._schedule
        l1_weights, tv_weights = prior_weights
        ramp = schedule.first_factors * (schedule.last_factors / schedule.first_factors) ** progress
        factors = ramp * (conditions @ schedule.condition_weights).exp() * self._factor_units
        data, positivity, gradient, tv_weight, l1_weight = factors.split(1, dim=-1)
        huber_threshold = schedule.huber_threshold * self.problem.measurement.contrast
        return StepParameters(
            Penalties(data, positivity, gradient),
            TotalVariation(tv_weight, huber_threshold, tv_weights),
            data_fidelity,
            NonNegativity(l1_weight * l1_weights),
            relaxation,
        )


@cached
def compute_squared_frequencies(operator: Operator, canvas: Shape) -> Tensor:
    """Returns (rows, columns) for a spectrum on `canvas`, in squared cycles per full-size pixel."""
    rows = arange_like(canvas[0], operator.transfer.real)
    columns = arange_like(canvas[1] // 2 + 1, operator.transfer.real)
    rows = torch.minimum(rows, canvas[0] - rows)
    return (rows[:, None] / operator.canvas[0]) ** 2 + (columns / operator.canvas[1]) ** 2


def _downsample_with_mask(operator: Operator, canvas: Shape) -> Operator:
    """Returns `downsample_operator`, with the nearest samples of `operator.valid_mask`."""
    if canvas == operator.canvas:
        return operator
    coarse = downsample_operator(operator, canvas, _EDGE_INSET_PIXELS)
    if operator.valid_mask is None:
        return coarse
    rows, columns = (
        torch.arange(coarse_size, device=operator.device) * fine_size // coarse_size
        for coarse_size, fine_size in zip(canvas, operator.canvas, strict=True)
    )
    # The margin is invalid at full size, and `coarse` has its own, more exact, edge.
    is_invalid = operator.pad(operator.crop(operator.valid_mask) == 0)[..., rows[:, None], columns]
    return dataclasses.replace(coarse, valid_mask=coarse.sensor_mask * ~is_invalid)


@cached
def _mark_outside_field(operator: Operator, canvas: Shape) -> Tensor:
    """Returns (*canvas): 0 within the field, rising smoothly to 1 outside it."""
    vertical, horizontal = (
        (coordinates.abs() * (operator.sensor[axis] / operator.field[axis]) - 1).relu()
        for axis, coordinates in enumerate(compute_frame_axes(operator, canvas))
    )
    return (_FIELD_EDGE_SHARPNESS * torch.maximum(vertical[:, None], horizontal)).tanh()


@cached
def _make_sensor_window(operator: Operator, canvas: Shape) -> Tensor:
    """Returns (*canvas): 1 on the sensor, falling smoothly to 0 at its edges."""
    vertical, horizontal = (
        torch.sin(math.pi / 2 * ((1 - coordinates.abs()) / _WINDOW_FRACTION).clamp(0, 1)) ** 2
        for coordinates in compute_frame_axes(operator, canvas)
    )
    return vertical[:, None] * horizontal
