"""The last step of multiscale ADMM, which restores the faint light that the priors removed.

What the priors removed is still in the residual, and a Wiener filter takes it back to the scene. That
correction also holds noise and model error, which cover the whole frame. So it is added only where it is far
above its own mean magnitude, and only in frames in which the model error is too weak to pass that test.
"""

import math

import torch
from torch import Tensor

from lensrecon.physics.arrays import compute_power
from lensrecon.solvers.admm.level import Level, compute_squared_frequencies
from lensrecon.solvers.admm.step import AdmmState

# These constants are empirical choices.
PEDESTAL_QUANTILE = 0.05
MIN_LIGHT_FRACTION = 0.8
"""Of the capture's mean, for a scene that fills the field."""
SUBJECT_LEVEL_RANGE = (1.5, 3.5)
"""Over the capture's mean. Below it a scene fills the field, and above it a subject has a dark background."""
_SAMPLE_STRIDE = 4
"""A quantile is estimated from every so many rows and columns."""
_MAX_EXPONENT = 30
"""Keeps a Gaussian clear of subnormal numbers, which are slow."""
_MIN_MAGNITUDE = 1e-12
"""For a capture of unit mean. It keeps the significance of a zero correction finite."""


def debias_scene(
    level: Level, state: AdmmState, capture: Tensor, error: Tensor, conditions: Tensor
) -> Tensor:
    """Returns the corrected (batch, channels, *canvas) scene.

    Args:
        level: The last one.
        state: Its last iterate.
        capture: (batch, channels, *canvas), without the model error.
        error: That model error.
        conditions: From `Level.compute_conditions`.
    """
    operator, full_operator = level.operator, level.problem.operator
    constants = level.problem.constants.debiasing
    spectrum = level.compute_residual_spectrum(
        capture.addcmul(error, constants.error_fraction),
        operator.amplitudes_to_canvas(operator.apply_transfer(state.amplitudes)),
        level.compute_data_weights(conditions),
    )
    squared_frequencies = compute_squared_frequencies(full_operator, operator.canvas)
    squared_cutoff = constants.cutoff_cycles**2 / math.prod(full_operator.sensor)
    high_pass = (squared_frequencies / (squared_frequencies + squared_cutoff)).square()
    correction_filter = level.compute_wiener_filter(constants.wiener_factors) * high_pass
    spectrum = spectrum * correction_filter

    blur_widths = constants.blur_widths[:, None, None]
    exponents = 2 * torch.pi**2 * level.area_ratio * blur_widths**2 * squared_frequencies
    blur_responses = (-exponents.clamp(max=_MAX_EXPONENT)).exp()
    magnitudes = operator.to_canvas(spectrum.mean(dim=1, keepdim=True) * blur_responses).abs()
    mean_magnitudes = magnitudes.mean(dim=(2, 3), keepdim=True) + _MIN_MAGNITUDE
    rejections = _compute_rolloff(magnitudes / (constants.significance_threshold * mean_magnitudes))
    pixel_gain = 1 - rejections[:, :1] * rejections[:, 1:]
    noise_filter = correction_filter * blur_responses[0]
    frame_gain = _compute_frame_gain(level, state.scene, magnitudes[:, :1], noise_filter)
    return state.scene.addcmul(operator.to_canvas(spectrum), constants.gain * frame_gain * pixel_gain)


def set_pedestal(level: Level, scene: Tensor, subject_level: Tensor) -> Tensor:
    """Sets the uniform part of a (batch, channels, *canvas) scene, which the pattern model cannot measure.

    Around a bright subject that part is stray light, so each channel's darkest pixels become black. A scene
    without one fills the field, and gets back the light that the model error has absorbed.
    """
    problem, crop = level.problem, level.operator.crop
    scene = (scene - _estimate_quantile(crop(scene), PEDESTAL_QUANTILE).relu()).relu()
    capture_means = problem.operator.crop(problem.measurement.extended).mean(dim=(2, 3), keepdim=True)
    missing_light = (MIN_LIGHT_FRACTION * capture_means - crop(scene).mean(dim=(2, 3), keepdim=True)).relu()
    dim_level, bright_level = SUBJECT_LEVEL_RANGE
    return scene + missing_light * ((bright_level - subject_level) / (bright_level - dim_level)).clamp(0, 1)


def _compute_frame_gain(level: Level, scene: Tensor, magnitude: Tensor, noise_filter: Tensor) -> Tensor:
    """Returns (batch, 1, 1, 1): near 1 if the PSF explains the capture, and near 0 under model error.

    Args:
        level: The last one.
        scene: (batch, channels, *canvas).
        magnitude: (batch, 1, *canvas): of the blurred correction.
        noise_filter: (batch, 1 or channels, rows, columns): takes the residual to that correction.
    """
    axes, light, constants = (1, 2, 3), scene.relu(), level.problem.constants.debiasing
    background = _estimate_quantile(level.operator.crop(magnitude), 0.5)
    subject_level = light.square().mean(axes, True) / (light.mean(axes, True) + _MIN_MAGNITUDE)
    noise_level = (compute_power(noise_filter).mean(axes, True) * level.noise_variance).sqrt()
    min_limit, max_limit = (fraction * subject_level for fraction in constants.background_range)
    limit = (constants.max_background * noise_level).clamp(min_limit, max_limit)
    return _compute_rolloff((background / (limit + _MIN_MAGNITUDE)).square())


def _compute_rolloff(ratio: Tensor) -> Tensor:
    """Returns 1 / (1 + ratio⁴), elementwise."""
    return 1 / (1 + ratio.square().square())


def _estimate_quantile(images: Tensor, fraction: float) -> Tensor:
    """Takes (batch, channels, height, width) images. Returns (batch, channels, 1, 1)."""
    samples = images[..., ::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE].flatten(2)
    return samples.kthvalue(1 + int(fraction * samples.shape[-1]), keepdim=True).values[..., None]
