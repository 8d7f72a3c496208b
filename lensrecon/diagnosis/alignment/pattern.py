"""The resolution and the position of a point source's pattern."""

import functools
from typing import NamedTuple

import numpy as np
import scipy.fft

from lensrecon.sensor.binning import bin_image

# The constants are empirical choices, checked by benchmarks/alignment.py.
_RING_COUNT = 48
"""The rings of equal width over which the power spectrum is averaged."""
_NOISE_FREQUENCY = 0.55
"""In cycles per pixel. The corners of the spectrum beyond this measure the noise."""
_MIN_PEAK_PHOTONS = 10
"""The brightest pixel is assumed to count at least this many photons, which bounds the shot noise."""
_MAX_NOISE_VARIANCE = 0.1
"""Relative to the squared peak. Gaussian noise stays below this, as it peaks at over 3 deviations."""
_NOISE_SAMPLE_ROWS = 64
"""The approximate number of rows from which the read noise is estimated."""
_MEDIAN_DIFFERENCE_PER_DEVIATION = 1.35
"""For Gaussian noise, the median magnitude of a mixed difference of four pixels: 2 x 0.6745 deviations."""
_STANDARD_ERRORS = 3
"""A ring's power counts as signal only this far above the noise."""
_REFERENCE_CONTRAST = 0.7
"""A frequency is half resolved where the pattern is as strong as white noise of this contrast."""
_NOISE_WEIGHT = 2.0
"""Multiplies the noise power in the Wiener gain."""
_CELL_COUNT = 24
"""The bins along the shorter side, from which the pedestal and the centroid are found."""
_CENTROID_THRESHOLD = 0.1
"""Of the lit level. Fainter haze does not move the centroid."""


class PatternStatistics(NamedTuple):
    resolved_fraction: float
    """Of the spatial frequencies up to the pixels' Nyquist frequency, from 0 to 1."""
    centroid: tuple[float, float]
    """(y, x) in pixels from the centre of the frame."""
    noise_variance: float
    """The mean over all pixels, in the square of the image's unit."""


def measure_pattern(image: np.ndarray) -> PatternStatistics:
    """Measures a (height, width) linear image of a point source, which may have a pedestal.

    A frequency counts as resolved by its Wiener gain S / (S + R + 2 N). S is the pattern's power, R a
    reference level in proportion to the square of its mean, and N the power of the noise. So blur, haze and
    noise all lower the result, and the exposure alone does not change it.
    """
    cell_size = max(1, min(image.shape) // _CELL_COUNT)
    cells = bin_image(image[None], cell_size)[0]
    pedestal = float(cells.min())
    lit = cells - pedestal
    if not lit.max() > 0:
        return PatternStatistics(0.0, (0.0, 0.0), 0.0)
    span = float(image.max()) - pedestal
    normalised = (image - np.float32(pedestal)) / np.float32(span)
    level = max(float(normalised.mean()), 1e-12)
    ring_indices, ring_sizes, is_noise = _compute_ring_indices(image.shape)
    # Unlike the Fourier transform, the cosine transform sees no edge where the frame cuts the pattern.
    power = np.square(scipy.fft.dctn(normalised - np.float32(level), norm="ortho"))
    ring_power = np.bincount(ring_indices, power.ravel()) / ring_sizes.clip(min=1)

    floor = float(np.average(ring_power[is_noise], weights=ring_sizes[is_noise]))
    noise = min(floor, _bound_noise_variance(normalised, level, floor))
    relative_errors = np.sqrt(2 / ring_sizes.clip(min=1))
    signal = (ring_power - noise * (1 + _STANDARD_ERRORS * relative_errors)).clip(min=0)
    gains = signal / (signal + (_REFERENCE_CONTRAST * level) ** 2 + _NOISE_WEIGHT * noise)
    resolved_fraction = float(np.average(gains, weights=ring_sizes))
    centroid = _compute_centroid(lit, cell_size, image.shape)
    return PatternStatistics(resolved_fraction, centroid, noise * span**2)


def _bound_noise_variance(image: np.ndarray, level: float, floor: float) -> float:
    """Returns the most variance that noise can have, as a pattern of single pixels has a flat spectrum too.

    Args:
        image: (height, width), from 0 at the pedestal to 1 at the peak.
        level: Its mean.
        floor: Its power at the highest frequencies.
    """
    shot_variance = level / _MIN_PEAK_PHOTONS
    if floor > _MAX_NOISE_VARIANCE:
        return shot_variance
    step = max(1, min(image.shape) // _NOISE_SAMPLE_ROWS)
    differences = np.diff(image[:-1:step] - image[1::step], axis=1)
    # The median ignores sparse spots.
    read_deviation = float(np.median(np.abs(differences))) / _MEDIAN_DIFFERENCE_PER_DEVIATION
    return shot_variance + 2 * read_deviation**2


def _compute_centroid(lit: np.ndarray, cell_size: int, shape: tuple[int, ...]) -> tuple[float, float]:
    """Returns the (y, x) centroid of (rows, columns) cell means, in pixels from the centre of `shape`."""
    lit = lit / lit.max()
    weights = (lit - _CENTROID_THRESHOLD * np.square(lit).sum() / lit.sum()).clip(min=0)
    centroid = []
    for profile, side in zip((weights.sum(axis=1), weights.sum(axis=0)), shape, strict=True):
        cell_centres = (np.arange(len(profile)) + 0.5) * cell_size - side / 2
        centroid.append(float(np.average(cell_centres, weights=profile)))
    return centroid[0], centroid[1]


@functools.lru_cache(2)
def _compute_ring_indices(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the ring of each flattened cosine coefficient, the rings' sizes, and which hold noise."""
    frequency = np.hypot(np.arange(shape[0])[:, None] / shape[0], np.arange(shape[1]) / shape[1]) / 2
    ring_width = np.sqrt(0.5) / _RING_COUNT
    ring_indices = (frequency / ring_width).astype(np.intp).ravel()
    ring_sizes = np.bincount(ring_indices)
    return ring_indices, ring_sizes, np.arange(len(ring_sizes)) * ring_width >= _NOISE_FREQUENCY
