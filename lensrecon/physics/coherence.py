"""Measures how closely a capture's spectrum follows the fine structure of the PSF's.

A mask's power spectrum is speckled, and a scene's is smooth in comparison. So the capture's power rises and
falls with the PSF's between neighbouring frequencies, unless noise or model error fills the nulls. Unlike a
fit of white noise, this also detects errors that vanish at high frequencies, such as those of compression.

The constants are empirical choices.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from lensrecon.physics.arrays import Array, cached, compute_power, convert_like, get_namespace
from lensrecon.physics.measurement import AXIS_CLEARANCE_RADIANS, Measurement
from lensrecon.physics.operator import Operator

_BAND_FREQUENCIES = np.geomspace(0.03, 0.25, 8)
"""The centres of the bands, in cycles per pixel."""
_BAND_HALF_WIDTH = 0.2
"""In the natural logarithm of the frequency."""
_BLOCKS_PER_BAND = 400
"""Each is a 3x3 block of neighbouring frequencies, of which the PSF's peak and null are compared."""
_COHERENT_ERROR_RATIO, _INCOHERENT_ERROR_RATIO = 2.0, 6.0
"""Error power over signal power. The sensor's crop alone can reach the first; the second hides the signal."""
_NOISE_FLOOR_FRACTION = 0.13
"""The floor of the noise ratio, over the signal |H|² / |Ψ|² of the lowest incoherent band."""
_MIN_LOG_CONTRAST = 1.0
"""A band whose mean log(peak / null) is lower has too little speckle to measure, as with a lens."""
_MIN_POWER = 1e-30
"""Keeps logarithms finite."""


class _SpeckleModel(NamedTuple):
    """All fields but the first have shape (bands,). A contrast is the mean of log(peak / null)."""

    flat_indices: Array
    """(2, bands, blocks): the peaks and the nulls, in a flattened spectrum."""
    coherent_contrast: Array
    """The expected contrast at _COHERENT_ERROR_RATIO."""
    incoherent_contrast: Array
    """The expected contrast at _INCOHERENT_ERROR_RATIO."""
    noise_floor: Array
    """The noise ratio that suppresses the band if it is incoherent."""
    is_unmeasurable: Array


def apply_noise_floor(operator: Operator, measurement: Measurement) -> Measurement:
    """Returns `measurement` with the noise ratio of `bound_noise_ratio`."""
    noise_ratio = bound_noise_ratio(operator, measurement.spectrum, measurement.noise_ratio)
    return dataclasses.replace(measurement, noise_ratio=noise_ratio)


def bound_noise_ratio(operator: Operator, spectrum: Array, noise_ratio: Array) -> Array:
    """Raises a (batch, 1, 1, 1) `noise_ratio` until it suppresses the bands that do not follow the PSF.

    Takes the (batch, channels, rows, columns) spectrum of extended captures, of any scale.
    """
    xp, model = get_namespace(spectrum), _build_speckle_model(operator)
    samples = spectrum.reshape(*spectrum.shape[:2], -1)[..., model.flat_indices]
    log_powers = xp.log(compute_power(samples).mean(axis=1).clip(_MIN_POWER)).mean(axis=-1)
    contrast = log_powers[:, 0] - log_powers[:, 1]

    contrast_range = (model.coherent_contrast - model.incoherent_contrast).clip(_MIN_POWER)
    incoherence = ((model.coherent_contrast - contrast) / contrast_range).clip(0, 1)
    # A band counts only as far as all higher ones are incoherent too.
    is_lower_band = xp.tril(xp.ones_like(contrast[:1] * contrast[:1].mT), -1)
    ignored = xp.maximum(is_lower_band, model.is_unmeasurable)
    incoherence = xp.amin(xp.maximum(incoherence[:, None], ignored), axis=-1)
    return xp.maximum(noise_ratio, xp.amax(incoherence * model.noise_floor, axis=-1).reshape(-1, 1, 1, 1))


@cached
def _build_speckle_model(operator: Operator) -> _SpeckleModel:
    xp, (height, width) = get_namespace(operator.transfer), operator.canvas
    rng = np.random.default_rng(0)
    shape = (len(_BAND_FREQUENCIES), _BLOCKS_PER_BAND, 1)
    radii = _BAND_FREQUENCIES[:, None, None] * np.exp(rng.uniform(-_BAND_HALF_WIDTH, _BAND_HALF_WIDTH, shape))
    angles = rng.uniform(AXIS_CLEARANCE_RADIANS, np.pi / 2 - AXIS_CLEARANCE_RADIANS, shape)
    row_offsets, column_offsets = np.mgrid[1:4, 1:4].reshape(2, -1)
    rows = (radii * np.sin(angles) * height).astype(int) + row_offsets
    rows = rows * rng.choice([-1, 1], shape) % height
    columns = ((radii * np.cos(angles) * width).astype(int) + column_offsets).clip(max=width // 2)

    powers = compute_power(operator.transfer[:, rows, columns]).mean(axis=0).clip(_MIN_POWER)
    mean_powers, peaks, nulls = powers.mean(axis=-1), xp.amax(powers, axis=-1), xp.amin(powers, axis=-1)
    flat_indices = xp.asarray((rows * (width // 2 + 1) + columns).ravel(), device=operator.device)
    block_starts = xp.arange(0, rows.size, rows.shape[-1], device=operator.device).reshape(rows.shape[:-1])
    extrema = xp.stack([powers.argmax(axis=-1), powers.argmin(axis=-1)])

    def predict_contrast(error_ratio: float) -> Array:
        error = error_ratio * mean_powers
        return xp.log((peaks + error) / (nulls + error)).mean(axis=-1)

    gradient_powers = 4 * (np.sin(np.pi * rows / height) ** 2 + np.sin(np.pi * columns / width) ** 2)
    signal = xp.exp(xp.log(mean_powers / convert_like(gradient_powers.mean(axis=-1), powers)).mean(axis=-1))
    is_measurable = predict_contrast(0) > _MIN_LOG_CONTRAST
    return _SpeckleModel(
        flat_indices[block_starts + extrema],
        predict_contrast(_COHERENT_ERROR_RATIO),
        predict_contrast(_INCOHERENT_ERROR_RATIO),
        _NOISE_FLOOR_FRACTION * signal * is_measurable,
        convert_like(~is_measurable, powers),
    )
