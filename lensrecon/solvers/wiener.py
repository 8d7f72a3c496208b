"""Wiener deconvolution with a smoothness prior, for NumPy arrays and torch tensors.

    minimise  |b - H s|² + smoothness |Ψ s|² + ridge |s|²

Here b is the edge-extended capture, so the crop drops out and the solution is one division of spectra.
`smoothness` and `ridge` are numbers, or have shape (batch, 1, 1, 1). The constants are empirical choices.
"""

import math

import numpy as np

from lensrecon.physics.arrays import Array, arange_like, cached, compute_power, get_namespace
from lensrecon.physics.batches import solve_by_choice
from lensrecon.physics.coherence import apply_noise_floor, bound_noise_ratio
from lensrecon.physics.extension import compute_extended_amplitudes
from lensrecon.physics.measurement import MIN_SCALE, Measurement, fit_power_spectrum, prepare_measurement
from lensrecon.physics.operator import Operator
from lensrecon.physics.overfill import choose_pattern_model, make_pattern_window, prepare_pattern_measurement
from lensrecon.physics.strips import map_strips

RELATIVE_SMOOTHNESS = 1.5
"""The automatic smoothness over the measurement's `noise_ratio`."""
RELATIVE_RIDGE = 0.6
"""The automatic ridge over the measurement's `cutoff_power`."""
MAX_RIDGE = 1e-3
"""A ridge dims the whole result by its own size, which a compact PSF would make visible."""
UNSEEN_PATTERN_POWER = 0.5
"""Under the pattern model: the power of the pattern that the PSF does not show, over that which it does."""
_POWER_SMOOTHING_SAMPLES = 3
"""The standard deviation of the Gaussian that removes the speckle from |H|², in samples of the spectrum."""


def compute_normal_spectrum(
    operator: Operator, smoothness: Array, ridge: Array, frequency_weights: Array = None
) -> Array:
    """Returns the real (..., rows, columns) spectrum frequency_weights |H|² + smoothness |Ψ|² + ridge."""
    vertical_power, horizontal_power = operator.get_gradient_powers()
    power = operator.transfer_power
    if frequency_weights is not None:
        power = power * frequency_weights
    return power + (smoothness * vertical_power + ridge + smoothness * horizontal_power)


def compute_wiener_filter(operator: Operator, smoothness: Array, ridge: Array) -> Array:
    """Returns the (..., rows, columns) filter that takes a capture's spectrum to its scene's."""
    return operator.transfer_adjoint * (1 / compute_normal_spectrum(operator, smoothness, ridge))


def compute_wiener_spectrum(
    operator: Operator, measurement: Measurement, smoothness: Array, ridge: Array
) -> Array:
    """Returns the (batch, channels, rows, columns) spectrum of the scenes, for captures of unit mean."""
    return measurement.spectrum * compute_wiener_filter(operator, smoothness, ridge)


def choose_wiener_weights(
    noise_ratio: Array, cutoff_power: Array, regularisation: float
) -> tuple[Array, Array]:
    """Returns the smoothness, which damps noise, and the ridge, which damps errors in the PSF and margin."""
    smoothness = RELATIVE_SMOOTHNESS * noise_ratio
    ridge = (RELATIVE_RIDGE * cutoff_power).clip(max=MAX_RIDGE)
    return regularisation * smoothness, regularisation * ridge


def compute_initial_spectrum(
    operator: Operator, measurement: Measurement, regularisation: float = 1.0
) -> Array:
    """Returns `compute_wiener_spectrum` with automatic weights. Iterative solvers start from it."""
    weights = choose_wiener_weights(measurement.noise_ratio, measurement.cutoff_power, regularisation)
    return compute_wiener_spectrum(operator, measurement, *weights)


def solve_wiener(operator: Operator, captures: Array, regularisation: float = 1.0) -> Array:
    """Reconstructs (batch, channels, *sensor) captures. `regularisation` scales both weights."""
    solve_plain = _solve_in_strips if isinstance(captures, np.ndarray) else _solve_plain_model

    def solve_frames(operator: Operator, captures: Array, is_pattern_model: bool) -> Array:
        return (_solve_pattern_model if is_pattern_model else solve_plain)(operator, captures, regularisation)

    return solve_by_choice(operator, captures, choose_pattern_model(operator, captures), solve_frames)


def _solve_plain_model(operator: Operator, captures: Array, regularisation: float) -> Array:
    """Reconstructs (batch, channels, *sensor) captures by a convolution with the PSF as it is."""
    measurement = apply_noise_floor(operator, prepare_measurement(operator, captures))
    spectrum = compute_initial_spectrum(operator, measurement, regularisation)
    return operator.crop(operator.to_canvas(spectrum)) * measurement.scale


def _solve_pattern_model(operator: Operator, captures: Array, regularisation: float) -> Array:
    """Tapers (batch, channels, *sensor) captures to their means, and treats the unseen pattern as noise."""
    window = make_pattern_window(operator)
    operator, measurement = prepare_pattern_measurement(operator, captures)
    noise_ratio = bound_noise_ratio(operator, measurement.spectrum, measurement.noise_ratio)
    smoothness, ridge = choose_wiener_weights(noise_ratio, measurement.cutoff_power, regularisation)
    flattened, scale = operator.crop(measurement.extended), measurement.scale
    del measurement
    means = flattened.mean(axis=(-2, -1), keepdims=True)
    spectrum = operator.to_spectrum(operator.pad((flattened - means) * window) + means)
    del flattened
    unseen_power = UNSEEN_PATTERN_POWER * _compute_smooth_power(operator)
    normal_spectrum = compute_normal_spectrum(operator, smoothness, ridge) + unseen_power
    spectrum = spectrum * (operator.transfer_adjoint / normal_spectrum)
    del normal_spectrum
    return operator.crop(operator.to_canvas(spectrum)) * scale


@cached
def _compute_smooth_power(operator: Operator) -> Array:
    """Returns (1 or channels, rows, columns): |H|² without its mean term, blurred across frequencies."""
    xp, power = get_namespace(operator.transfer), operator.transfer_power + 0j
    power[..., 0, 0] = 0
    lag_windows = []
    for size in operator.canvas:
        lags = arange_like(size, power.real) / size
        exponent = -2 * (math.pi * _POWER_SMOOTHING_SAMPLES * xp.minimum(lags, 1 - lags)) ** 2
        lag_windows.append(xp.exp(exponent) + 1e-12)
    autocorrelation = operator.to_canvas(power) * lag_windows[0][:, None] * lag_windows[1]
    return operator.to_spectrum(autocorrelation).real.clip(0)


def _solve_in_strips(operator: Operator, captures: np.ndarray, regularisation: float) -> np.ndarray:
    """Equals `_solve_plain_model` for NumPy, and allocates only one spectrum and the result."""
    (height, width), pixel_count = operator.sensor, math.prod(operator.canvas)

    def sum_magnitudes(rows: slice) -> np.ndarray:
        return np.abs(captures[..., rows, :]).sum(axis=(1, 2, 3), keepdims=True)

    total = np.sum(map_strips(sum_magnitudes, height, captures.size), axis=0)
    scale = (total / captures[0].size).clip(MIN_SCALE)
    spectrum = compute_extended_amplitudes(operator, captures, 1 / scale)
    noise_ratio, _, cutoff_power = fit_power_spectrum(operator, spectrum, pixel_count)
    noise_ratio = bound_noise_ratio(operator, spectrum, noise_ratio)
    smoothness, ridge = choose_wiener_weights(noise_ratio, cutoff_power, regularisation)
    vertical_power, horizontal_power = operator.get_gradient_powers()
    scenes = np.empty(captures.shape, captures.dtype)

    def filter_rows(rows: slice) -> None:
        transfer = operator.transfer[:, rows]
        prior_power = smoothness * vertical_power[rows] + ridge + smoothness * horizontal_power
        spectrum[..., rows, :] *= transfer.conj() * (pixel_count / (compute_power(transfer) + prior_power))

    def invert_columns(columns: slice) -> None:
        np.fft.ifft(spectrum[..., columns], axis=-2, out=spectrum[..., columns])

    def invert_rows(rows: slice) -> None:
        image_rows = np.fft.irfft(spectrum[..., rows, :], operator.canvas[1])
        np.multiply(image_rows[..., :width], scale, out=scenes[..., rows, :])

    map_strips(filter_rows, operator.canvas[0], spectrum.size)
    map_strips(invert_columns, spectrum.shape[-1], spectrum.size)
    map_strips(invert_rows, height, scenes.size)
    return scenes
