"""The first level of multiscale ADMM. It estimates the scene, and the light that the PSF does not model."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lensrecon.physics.arrays import Shape, cached, compute_power
from lensrecon.physics.coarse import downsample_capture_spectrum
from lensrecon.physics.operator import Operator
from lensrecon.physics.parallax import (
    compute_field_offsets,
    compute_parallax_kernels,
    compute_parallax_spectrum,
)
from lensrecon.solvers.admm.level import Level, Problem, SceneStatistics, compute_squared_frequencies
from lensrecon.solvers.admm.schedules import Constants
from lensrecon.solvers.admm.step import AdmmState, AdmmStep, initialise_state
from lensrecon.solvers.admm.terms import DataFidelity

# These constants are empirical choices.
STAGE_COUNT, STEPS_PER_STAGE = 4, 3
"""The priors and the parallax are estimated anew before each stage."""
RELAXATION = 1.85
_TYPICAL_RESIDUAL_POWER = 6e-6
"""For a capture of unit mean. It is the unit of the misfit."""
_MISFIT_RANGE = (1e-3, 300)
_MIN_BRIGHTNESS = 1e-4
"""For a capture of unit mean. It keeps an empty scene's statistics finite."""
_MAX_EXPONENT = 30
"""Keeps a Gaussian clear of subnormal numbers, which are slow."""
_MIN_POWER = 1e-20
"""Keeps logarithms and quotients finite."""


class CoarseSolution(NamedTuple):
    """Spectra are (batch, channels, rows, columns), each on its own canvas."""

    scene_spectrum: Tensor
    error_spectrum: Tensor
    """Of the light that the PSF does not explain: the smooth model error and the parallax."""
    statistics: SceneStatistics


def solve_coarsest_level(problem: Problem, canvas: Shape) -> CoarseSolution:
    """Runs STAGE_COUNT * STEPS_PER_STAGE iterations on `canvas`, from the Wiener result."""
    level = Level(problem, canvas, problem.constants.coarsest)
    operator = level.operator
    spectrum = downsample_capture_spectrum(problem.operator, problem.measurement.spectrum, canvas)
    wiener_filter = level.compute_wiener_filter(problem.constants.coarsest.wiener_factors)
    state = initialise_state(operator, spectrum * wiener_filter)
    measured_capture = capture = operator.to_canvas(spectrum)
    parallax = torch.zeros_like(problem.measurement.scale)

    for stage in range(STAGE_COUNT):
        statistics = _measure_scene(level, state, capture)
        conditions = level.compute_conditions(statistics)
        if stage > 0 and not problem.is_pattern_model:  # A mask that overfills the sensor shows no aperture.
            parallax = _update_parallax(level, parallax, state, statistics)
            capture = measured_capture - parallax * _compute_parallax_light(level, state.scene)
        progress = ((stage + 1) * STEPS_PER_STAGE - 1) / (STAGE_COUNT * STEPS_PER_STAGE - 1)
        prior_weights = level.compute_prior_weights(state.scene, statistics)
        data_weights = level.compute_data_weights(conditions)
        data_fidelity = DataFidelity(data_weights, _compute_error_power(level, conditions))
        parameters = level.build_parameters(progress, conditions, prior_weights, data_fidelity, RELAXATION)
        step = AdmmStep(operator, parameters)
        for _ in range(STEPS_PER_STAGE):
            state = step.apply(capture, state)

    assert state.error is not None
    pixel_count = math.prod(canvas)
    error_spectrum = state.error * pixel_count + operator.to_spectrum(measured_capture - capture)
    return CoarseSolution(
        state.amplitudes * pixel_count, error_spectrum, _measure_scene(level, state, capture)
    )


def _measure_scene(level: Level, state: AdmmState, capture: Tensor) -> SceneStatistics:
    """Takes the (batch, channels, *canvas) capture that `state` was fitted to."""
    operator, constants = level.operator, level.problem.constants
    grey_spectrum = operator.to_spectrum(state.scene.mean(dim=1, keepdim=True).relu())
    blur_response = _compute_brightness_blur(level.problem.operator, operator.canvas, constants)
    brightness = operator.to_canvas(grey_spectrum * blur_response).clamp(min=_MIN_BRIGHTNESS)
    subject_level = _compute_means(brightness.square()) / _compute_means(brightness)
    floor = constants.brightness.floor
    log_brightness = ((brightness / subject_level + floor) / (1 + floor)).log()
    if state.penalties is None:  # The Wiener start fits any capture, so its residual is uninformative.
        return SceneStatistics(log_brightness, subject_level, torch.zeros_like(subject_level))
    prediction = operator.amplitudes_to_canvas(operator.apply_transfer(state.amplitudes))
    misfit = (
        _compute_means(((capture - prediction) * operator.sensor_mask).square()) / _TYPICAL_RESIDUAL_POWER
    )
    return SceneStatistics(log_brightness, subject_level, misfit.clamp(*_MISFIT_RANGE).log())


def _compute_parallax_light(level: Level, scene: Tensor) -> Tensor:
    """Returns the light that a parallax of 1 adds to the capture of a (batch, channels, *canvas) scene."""
    full_operator, canvas = level.problem.operator, level.operator.canvas
    offsets = compute_field_offsets(full_operator, canvas)
    kernels = _transform_kernels(full_operator, canvas)
    return level.operator.to_canvas(compute_parallax_spectrum(scene, offsets, kernels))


def _update_parallax(level: Level, parallax: Tensor, state: AdmmState, statistics: SceneStatistics) -> Tensor:
    """Returns the next (batch, 1, 1, 1) estimate of the parallax.

    The scene absorbs most of the parallax term, so least squares would miss it. A fitted logistic function
    takes the logarithms of the misfit, the noise's variance and the model error's power.
    """
    assert state.error is not None
    constants = level.problem.constants.parallax
    error_power = compute_power(state.error).sum(dim=(1, 2, 3), keepdim=True)
    powers = torch.cat([level.noise_variance / level.area_ratio, error_power], dim=-1)
    inputs = torch.cat([statistics.log_misfit, powers.clamp(min=_MIN_POWER).log()], dim=-1)
    increment = constants.max_increment * (inputs @ constants.weights[:, None] + constants.bias).sigmoid()
    return constants.retention * parallax + increment


def _compute_error_power(level: Level, conditions: Tensor) -> Tensor:
    """Returns `DataFidelity.error_power`, of shape (batch, 1, rows, columns)."""
    problem = level.problem
    gain = (conditions @ problem.constants.model_error.power_weights[:, None]).exp()
    if problem.pattern_kind is not None:
        gain = gain * problem.constants.model_error.pattern_gains[problem.pattern_kind]
    spectrum = _compute_error_spectrum(problem.operator, level.operator.canvas, problem.constants)
    return gain / (level.area_ratio * level.noise_variance.clamp(min=_MIN_POWER)) * spectrum


@cached
def _compute_error_spectrum(operator: Operator, canvas: Shape, constants: Constants) -> Tensor:
    """Returns the model error's (rows, columns) power spectrum at zero conditions."""
    prior, diameter = constants.model_error, 2 * max(operator.support_radius)
    squared_frequencies = compute_squared_frequencies(operator, canvas) * (diameter / prior.bandwidth) ** 2
    return prior.power * diameter**2 * (1 + squared_frequencies) ** -prior.falloff


@cached
def _compute_brightness_blur(operator: Operator, canvas: Shape, constants: Constants) -> Tensor:
    """Returns a (rows, columns) Gaussian response."""
    squared_frequencies = compute_squared_frequencies(operator, canvas) * math.prod(operator.sensor)
    return (-(constants.brightness.blur_width**2 * squared_frequencies).clamp(max=_MAX_EXPONENT)).exp()


@cached
def _transform_kernels(operator: Operator, canvas: Shape) -> Tensor:
    return torch.fft.rfft2(compute_parallax_kernels(operator, canvas))


def _compute_means(images: Tensor) -> Tensor:
    """Returns the (batch, 1, 1, 1) means of (batch, channels, height, width) images."""
    return images.mean(dim=(1, 2, 3), keepdim=True)
