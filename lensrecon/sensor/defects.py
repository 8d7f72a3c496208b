"""Hot and saturated pixels. Both are found from the samples alone, whatever their bit depth and alignment."""

import math
from typing import NamedTuple

import numpy as np

from lensrecon.sensor.bayer import reflect_indices

_NEIGHBOUR_OFFSETS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]).T
"""(2, 8): the row and column offsets of a pixel's neighbours."""
_FULL_SCALE_COUNTS = {1, *((2**bits - 1) << shift for bits in range(8, 17) for shift in (0, 16 - bits))}
"""Of floats, and of 8 to 16 bits that are aligned to either end of a 16-bit word."""
_CHUNK_SAMPLE_COUNT = 2**16
"""Samples that are searched together, so that the temporary arrays stay in the CPU cache."""
_SAMPLED_ROW_COUNT = 64
"""The approximate number of rows on which differences are measured. A design choice."""

# Empirical thresholds. A hot pixel exceeds its neighbours' median by all of the first three.
_HOT_MEAN_DIFFERENCES = 12
"""In units of the image's mean absolute difference between neighbours."""
_HOT_QUANTISATION_STEPS = 4
_HOT_NEIGHBOUR_RANGES = 6
"""In units of the range of its own neighbours, without the brightest one."""
_MAX_CANDIDATE_FRACTION = 0.05
"""With more candidates than this fraction of the samples, the image itself is made of spikes."""
_MIN_CANDIDATE_LIMIT = 1000
"""The number of candidates that is allowed in an image of any size."""
_MIN_CLIPPED_COUNT = 6
"""The number of samples that must share the peak value."""
_PEAK_BAND_FRACTION, _PEAK_BAND_STEPS = 0.03, 3.5
"""The range of values below the peak that it is compared with: of the peak, and in quantisation steps."""
_LEVEL_SAMPLE_COUNT = 4096
"""The approximate number of samples in which distinct values are counted."""
_MAX_SYNTHETIC_LEVEL_COUNT = 32
"""An image with no more distinct values is a drawn pattern, whose brightest value is not clipped."""


class Spikes(NamedTuple):
    """Isolated bright samples."""

    indices: tuple[np.ndarray, ...]
    """The channel, row and column of each hot sample."""
    replacements: np.ndarray
    """The median of each one's neighbours."""
    excess_sum: float
    """The total excess of all isolated samples, including those that are too faint to count as hot."""


def find_spikes(image: np.ndarray, pitch: int) -> Spikes:
    """Searches (channels, height, width) counts, whose neighbours of one colour are `pitch` pixels apart."""
    threshold = _HOT_MEAN_DIFFERENCES * float(_sample_differences(image, pitch).mean())
    samples = image.reshape(-1)
    candidates = _find_row_peaks(samples, pitch, threshold)
    if len(candidates) > max(_MIN_CANDIDATE_LIMIT, _MAX_CANDIDATE_FRACTION * len(samples)):
        return Spikes(np.unravel_index(candidates[:0], image.shape), samples[:0], math.inf)

    channels, rows, columns = indices = np.unravel_index(candidates, image.shape)
    neighbour_rows = reflect_indices(rows[:, None] + pitch * _NEIGHBOUR_OFFSETS[0], image.shape[1])
    neighbour_columns = reflect_indices(columns[:, None] + pitch * _NEIGHBOUR_OFFSETS[1], image.shape[2])
    neighbours = np.sort(image[channels[:, None], neighbour_rows, neighbour_columns], axis=1)
    medians = neighbours[:, 3:5].mean(axis=1)
    excess = image[indices] - medians
    neighbour_ranges = neighbours[:, -2] - neighbours[:, 0]
    is_isolated = excess > np.maximum(threshold, _HOT_NEIGHBOUR_RANGES * neighbour_ranges)
    step = estimate_quantisation_step(image, pitch) if is_isolated.any() else 0
    is_hot = is_isolated & (excess > _HOT_QUANTISATION_STEPS * step)
    hot_indices = tuple(axis[is_hot] for axis in indices)
    return Spikes(hot_indices, medians[is_hot], float(excess[is_isolated].sum(dtype=float)))


def _find_row_peaks(samples: np.ndarray, pitch: int, threshold: float) -> np.ndarray:
    """Returns the indices of flat `samples` that exceed their left or right neighbour by `threshold`."""
    indices = [np.arange(pitch)]  # The ends lack a neighbour, and so are always included.
    for start in range(pitch, len(samples) - pitch, _CHUNK_SAMPLE_COUNT):
        chunk = samples[start - pitch : start + _CHUNK_SAMPLE_COUNT + pitch]
        limits = np.minimum(chunk[: -2 * pitch], chunk[2 * pitch :])
        limits += threshold
        indices.append(start + np.flatnonzero(chunk[pitch:-pitch] > limits))
    return np.concatenate([*indices, np.arange(len(samples) - pitch, len(samples))])


def estimate_quantisation_step(image: np.ndarray, pitch: int = 1) -> float:
    """Returns the smallest nonzero difference between neighbours of (channels, height, width), or 0."""
    differences = _sample_differences(image, pitch)
    return float(np.where(differences > 0, differences, differences.max()).min())


def _sample_differences(image: np.ndarray, pitch: int) -> np.ndarray:
    """Returns absolute horizontal differences on a subset of the rows of (channels, height, width)."""
    rows = image[:, :: max(1, image.shape[1] // _SAMPLED_ROW_COUNT) | 1]
    differences: np.ndarray = np.subtract(rows[..., pitch:], rows[..., :-pitch])
    return np.abs(differences)


def find_saturated(image: np.ndarray) -> np.ndarray | None:
    """Returns a mask of the clipped samples of (channels, height, width) counts, or None."""
    saturated = None
    for index, channel in enumerate(image):
        peak = channel.max()
        is_peak = channel == peak
        if _is_clipped(channel, peak, is_peak):
            saturated = np.zeros(image.shape, bool) if saturated is None else saturated
            saturated[index] = is_peak
    return saturated


def _is_clipped(channel: np.ndarray, peak: float, is_peak: np.ndarray) -> bool:
    """Tests whether the maximum of (height, width) counts is far more frequent than the values below it."""
    peak_count = np.count_nonzero(is_peak)
    if peak_count < _MIN_CLIPPED_COUNT:
        return False
    band = max(_PEAK_BAND_FRACTION * peak, _PEAK_BAND_STEPS * estimate_quantisation_step(channel[None]))
    _, level_counts = np.unique(channel[(channel > peak - band) & ~is_peak], return_counts=True)
    if len(level_counts) > 1:
        return bool(peak_count > 2 * level_counts[-3:].max())
    # A light leak jumps straight to full scale. So does a drawn pattern, but that has few distinct values.
    if float(peak) not in _FULL_SCALE_COUNTS:
        return False
    samples = channel.ravel()[:: channel.size // _LEVEL_SAMPLE_COUNT | 1]
    return len(np.unique(samples)) > _MAX_SYNTHETIC_LEVEL_COUNT


def interpolate_saturated(image: np.ndarray, saturated: np.ndarray) -> np.ndarray:
    """Fills the `saturated` samples of `image` along its rows. Both are (channels, height, width).

    This is needed only if a border pixel is clipped, because the solvers extend the border outwards.
    """
    if not (saturated[:, [0, -1]].any() or saturated[..., [0, -1]].any()):
        return image
    image, columns = image.copy(), np.arange(image.shape[2])
    is_partly_saturated = saturated.any(axis=2) & ~saturated.all(axis=2)
    for channel, row in zip(*np.nonzero(is_partly_saturated), strict=True):
        values, is_gap = image[channel, row], saturated[channel, row]
        values[is_gap] = np.interp(columns[is_gap], columns[~is_gap], values[~is_gap])
    return image
