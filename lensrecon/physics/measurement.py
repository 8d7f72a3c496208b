"""A capture prepared for the solvers, with the statistics that their settings come from.

The constants are empirical choices, and saved weights depend on them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lensrecon.physics.arrays import Array, cached, compute_power, convert_like, get_namespace
from lensrecon.physics.extension import extend_edges
from lensrecon.physics.operator import Operator

MIN_SCALE = 1e-30
"""The scale of a black capture, which would otherwise be divided by zero."""
AXIS_CLEARANCE_RADIANS = 0.15
"""Fitted frequencies keep this far from the axes, where the sensor's edges leak power."""
_LOG_NOISE_RATIOS = np.arange(-22.0, 2.0, 0.5)
"""The natural logarithms of the candidate noise ratios."""
_RADIUS_COUNT, _ANGLES_PER_QUADRANT = 48, 20
"""The log-polar grid of fitted frequencies, which covers two quadrants."""
_LOWEST_CYCLES_PER_SENSOR, _MAX_LOWEST_FREQUENCY, _HIGHEST_FREQUENCY = 6, 0.2, 0.45
"""The grid's range. Frequencies are in cycles per pixel."""
_SOFT_MINIMUM_SHARPNESS = 100.0
"""A candidate's weight falls by e for each 1/100 of mean squared error in the log power."""
_MIN_CAPTURE_POWER, _MIN_TRANSFER_POWER = 1e-14, 1e-30
"""These keep logarithms finite."""


@dataclass(frozen=True)
class Measurement:
    """A batch of captures. `scale` and the statistics have shape (batch, 1, 1, 1)."""

    scale: Array
    """The capture's mean magnitude. The other fields describe the capture divided by it."""
    extended: Array
    """(batch, channels, *canvas): the capture, with its edges extended."""
    spectrum: Array
    """The spectrum of `extended`."""
    noise_ratio: Array
    """The variance of the noise over the variance of the scene's gradient."""
    contrast: Array
    """The root mean square of the scene's gradient."""
    cutoff_power: Array
    """The PSF's power near the frequency where the signal equals the noise."""
    mismatch: Array | None = None
    """The estimated departure of the camera from its PSF, on the simulator's scale of mismatch."""


class _SpectrumModel(NamedTuple):
    """The terms of the fit that do not depend on a capture. Logarithms are natural."""

    flat_indices: Array
    """(samples,): the fitted frequencies, in a flattened spectrum."""
    log_noise_ratios: Array
    """(candidates,)"""
    log_signal: Array
    """(samples,): log(|H|² / |Ψ|²)."""
    log_transfer_power: Array
    """(samples,): log |H|²."""
    centred_log_powers: Array
    """(candidates, samples): log(|H|² / |Ψ|² + noise ratio), less its mean."""
    mean_log_powers: Array
    """(candidates,): that mean."""


def prepare_measurement(operator: Operator, captures: Array) -> Measurement:
    """Normalises and extends (batch, channels, *sensor) captures, and estimates their noise."""
    scale = abs(captures).mean(axis=(1, 2, 3), keepdims=True).clip(MIN_SCALE)
    extended = extend_edges(operator, captures / scale)
    spectrum = operator.to_spectrum(extended)
    return Measurement(scale, extended, spectrum, *fit_power_spectrum(operator, spectrum))


def fit_power_spectrum(operator: Operator, spectrum: Array, gain: float = 1) -> list[Array]:
    """Fits `contrast² (|H|² / |Ψ|² + noise_ratio)` to a capture's power, in the log domain.

    That is the power of a scene whose gradient Ψ s is white, seen through the PSF H, plus white noise.

    Args:
        operator: The camera.
        spectrum: (batch, channels, rows, columns).
        gain: `spectrum * gain` is the spectrum of extended captures of unit mean.

    Returns:
        The `noise_ratio`, `contrast` and `cutoff_power` of a `Measurement`.
    """
    xp, model = get_namespace(spectrum), _build_spectrum_model(operator)
    samples = spectrum.reshape(*spectrum.shape[:2], -1)[..., model.flat_indices]
    power = compute_power(samples * gain).mean(axis=1) / math.prod(operator.sensor)
    log_power = xp.log(power.clip(_MIN_CAPTURE_POWER))
    mean_log_power = log_power.mean(axis=-1, keepdims=True)
    misfits = (((log_power - mean_log_power)[:, None] - model.centred_log_powers) ** 2).mean(axis=-1)
    # A soft minimum keeps the result continuous in the capture.
    weights = xp.exp(-_SOFT_MINIMUM_SHARPNESS * (misfits - xp.amin(misfits, axis=-1, keepdims=True)))
    log_noise_ratio = _compute_weighted_mean(model.log_noise_ratios, weights)
    log_contrast = _compute_weighted_mean(mean_log_power - model.mean_log_powers, weights) / 2
    cutoff_weights = 1 / (1 + (model.log_signal - log_noise_ratio[:, None]) ** 4)
    log_cutoff_power = _compute_weighted_mean(model.log_transfer_power, cutoff_weights)
    logarithms = (log_noise_ratio, log_contrast, log_cutoff_power)
    return [xp.exp(logarithm).reshape(-1, 1, 1, 1) for logarithm in logarithms]


def estimate_truncation_error(operator: Operator, noise_ratio: Array, frequency: float) -> Array:
    """Returns the fraction by which a Wiener result's squared error grows if it is cut off at `frequency`.

    A scene with a white gradient has the same power in each octave, and each octave has as many fitted
    frequencies, so a sum over those is a sum over the scene's power.

    Args:
        operator: The camera.
        noise_ratio: (batch, 1, 1, 1), which is also the result's shape.
        frequency: In cycles per pixel.
    """
    signal = get_namespace(noise_ratio).exp(_build_spectrum_model(operator).log_signal)
    lost_fraction = 1 / (1 + signal / noise_ratio)
    truncated = (1 - lost_fraction) * _mark_higher_frequencies(operator, frequency)
    return truncated.sum(axis=-1, keepdims=True) / lost_fraction.sum(axis=-1, keepdims=True)


@cached
def _mark_higher_frequencies(operator: Operator, frequency: float) -> Array:
    """Returns (samples,): 1 for each fitted frequency above `frequency`, and 0 for the others."""
    is_higher = _compute_radii(operator).repeat(_ANGLES_PER_QUADRANT) > frequency
    return convert_like(np.tile(is_higher, 2), operator.transfer.real)


@cached
def _build_spectrum_model(operator: Operator) -> _SpectrumModel:
    xp = get_namespace(operator.transfer)
    vertical_power, horizontal_power = operator.get_gradient_powers()
    rows, columns = _choose_fitted_frequencies(operator)
    transfer_power = (abs(operator.transfer[:, rows, columns]) ** 2).mean(axis=0).clip(_MIN_TRANSFER_POWER)
    signal = transfer_power / (vertical_power[rows, 0] + horizontal_power[columns])
    log_noise_ratios = convert_like(_LOG_NOISE_RATIOS, signal)
    log_powers = xp.log(signal + xp.exp(log_noise_ratios)[:, None])
    mean_log_powers = log_powers.mean(axis=-1)
    return _SpectrumModel(
        flat_indices=xp.asarray(rows * len(horizontal_power) + columns, device=signal.device),
        log_noise_ratios=log_noise_ratios,
        log_signal=xp.log(signal),
        log_transfer_power=xp.log(transfer_power),
        centred_log_powers=log_powers - mean_log_powers[:, None],
        mean_log_powers=mean_log_powers,
    )


def _compute_weighted_mean(values: Array, weights: Array) -> Array:
    """Reduces (..., count) `values` and `weights` to (...)."""
    return (values * weights).sum(axis=-1) / weights.sum(axis=-1)


def _compute_radii(operator: Operator) -> np.ndarray:
    """Returns the (_RADIUS_COUNT,) radial frequencies of the log-polar grid, in cycles per pixel."""
    lowest = min(_LOWEST_CYCLES_PER_SENSOR / min(operator.sensor), _MAX_LOWEST_FREQUENCY)
    return np.geomspace(lowest, _HIGHEST_FREQUENCY, _RADIUS_COUNT)


def _choose_fitted_frequencies(operator: Operator) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (samples,) rows and columns of the log-polar grid in a spectrum."""
    radii = _compute_radii(operator)[:, None]
    angles = np.linspace(AXIS_CLEARANCE_RADIANS, np.pi / 2 - AXIS_CLEARANCE_RADIANS, _ANGLES_PER_QUADRANT)
    rows = np.ceil(radii * np.sin(angles) * operator.canvas[0]).astype(int).ravel()
    columns = np.ceil(radii * np.cos(angles) * operator.canvas[1]).astype(int).ravel()
    return np.concatenate([rows, operator.canvas[0] - rows]), np.concatenate([columns, columns])
