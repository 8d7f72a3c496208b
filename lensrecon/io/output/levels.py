"""Automatic display levels of a linear image, and the bounding box of its lit part.

The fractions and quantiles below are empirical choices.
"""

import math
from typing import NamedTuple

import numpy as np

_SUBSAMPLE_PIXEL_COUNT = 20_000
"""Statistics come from a regular subsample of about this size."""
_MIN_LIT_SAMPLE_COUNT = 1000
"""If the subsample has fewer lit samples, the full image is used."""
_FRAME_WHITE_QUANTILE = 0.998
"""White is at least this quantile of all samples."""
_SUBJECT_WHITE_QUANTILE = 0.99
"""White is at least this quantile of the lit samples."""
_GLINT_ENERGY_FRACTION, _SUBJECT_ENERGY_FRACTION = 0.02, 0.1
"""Highlights with less than the first fraction of all light may clip. From the second, they set white."""
_LIT_FRACTION = 1 / 4
"""When white is estimated, a sample is lit if it reaches this fraction of white."""
_GLINT_RATIO = 2
"""Samples above this multiple of white are highlights."""
_MIN_HIGHLIGHT_FRACTION = 1 / 8
"""Of the peak. Dimmer highlights are ignored."""
_NOISE_CELLS_PER_SIDE = 8
"""The noise is estimated in each cell of a grid with this many rows and columns."""
_CLIPPED_QUANTILE, _ZERO_FRACTION = 0.2, 1e-3
"""A cell is partly clipped if this quantile of it is below this fraction of the peak."""
_NOISE_CELL_QUANTILE = 0.6
"""The image's noise is this quantile of the cells' estimates."""
_NORMAL_QUANTILE_90 = 1.28
"""The 0.9 quantile of a normal distribution, in standard deviations."""
_BLACK_NOISE_MULTIPLE = 1.5
"""Black, in standard deviations of the noise."""
_MAX_BLACK_FRACTION = 0.015
"""Of white. It is code 33 in sRGB, so a higher one would turn dark mid-tones black."""
_MIN_LIT_THRESHOLD, _MAX_LIT_THRESHOLD = 0.02, 1 / 3
"""The range of the threshold for a lit pixel, as fractions of white."""
_LIT_NOISE_MULTIPLE = 3
"""Within that range, the threshold is this many standard deviations of the noise."""
_ENERGY_THRESHOLD_RATIO, _MAX_ENERGY_THRESHOLD = 2.5, 0.5
"""A component's energy is counted above this multiple of that threshold, or this fraction of white."""
_MIN_COMPONENT_ENERGY_FRACTION = 0.02
"""A connected component with less of the strongest one's energy is kept only if it is nearby."""
_NEARBY_FRACTION, _MARGIN_FRACTION = 0.15, 0.05
"""Of the bounding box's size: the distance that counts as nearby, and the margin of the final box."""
_MIN_MARGIN_PIXELS = 4


class DisplayLevels(NamedTuple):
    """All are in the units of the image."""

    black: float
    white: float
    noise: float
    """The standard deviation of noise and artefacts in the dark parts."""


def estimate_display_levels(image: np.ndarray) -> DisplayLevels:
    """Takes a linear image that was clipped at zero, (height, width) or (height, width, channels)."""
    stride = math.ceil(math.sqrt(image.shape[0] * image.shape[1] / _SUBSAMPLE_PIXEL_COUNT))
    subsample = np.atleast_3d(image[::stride, ::stride])
    sorted_samples = np.sort(subsample, axis=None)
    peak = float(image.max())
    noise = _estimate_noise(subsample, peak)
    background = float(_get_quantile(sorted_samples, 0.5)) + 2 * noise
    white = _estimate_white(image, sorted_samples, peak, background) or 1.0
    if peak > _GLINT_RATIO * white:  # Relative to a glint, the whole subject was classified as dark.
        noise = _estimate_noise(subsample, white)
    return DisplayLevels(min(_BLACK_NOISE_MULTIPLE * noise, _MAX_BLACK_FRACTION * white), white, noise)


def find_lit_region(image: np.ndarray) -> tuple[int, int, int, int]:
    """Returns the top, left, height and width in pixels of what exceeds the noise, with a margin.

    `image` is linear, (height, width) or (height, width, channels).
    """
    import scipy.ndimage

    _, white, noise = estimate_display_levels(image)
    grey = np.atleast_3d(image).max(axis=-1)
    threshold = min(max(_LIT_NOISE_MULTIPLE * noise, _MIN_LIT_THRESHOLD * white), _MAX_LIT_THRESHOLD * white)
    labels, _ = scipy.ndimage.label(grey > threshold, np.ones((3, 3)))
    # A component's energy is its intensity well above the threshold, which noise rarely reaches.
    energy_threshold = min(_ENERGY_THRESHOLD_RATIO * threshold, _MAX_ENERGY_THRESHOLD * white)
    energies = np.bincount(labels.ravel(), (grey - energy_threshold).clip(0).ravel())
    if not energies.max() > 0:
        return 0, 0, grey.shape[0], grey.shape[1]
    is_kept = energies > _MIN_COMPONENT_ENERGY_FRACTION * energies.max()
    nearby_labels = labels[_find_bounding_box(is_kept[labels], _NEARBY_FRACTION)]
    is_kept[nearby_labels] = energies[nearby_labels] > 0
    rows, columns = _find_bounding_box(is_kept[labels], _MARGIN_FRACTION)
    return rows.start, columns.start, rows.stop - rows.start, columns.stop - columns.start


def _find_bounding_box(mask: np.ndarray, margin_fraction: float) -> tuple[slice, ...]:
    """Returns the rows and columns that enclose a (height, width) mask, plus a fraction of their extent."""
    box = []
    for projection in (mask.any(axis=1), mask.any(axis=0)):
        first, last = np.flatnonzero(projection)[[0, -1]].tolist()
        margin = max(_MIN_MARGIN_PIXELS, round(margin_fraction * (last - first)))
        box.append(slice(max(0, first - margin), min(len(projection), last + 1 + margin)))
    return tuple(box)


def _estimate_noise(image: np.ndarray, peak: float) -> float:
    """Returns the noise's standard deviation in a (height, width, channels) image.

    Clipping sets half of the samples of zero-mean noise to zero, and does not affect dim light. So the
    estimate uses only cells that are partly clipped and contain nothing bright relative to `peak`.
    """
    row_count, column_count = (min(_NOISE_CELLS_PER_SIDE, size) for size in image.shape[:2])
    cell_height, cell_width = image.shape[0] // row_count, image.shape[1] // column_count
    cells = image[: row_count * cell_height, : column_count * cell_width]
    cells = cells.reshape(row_count, cell_height, column_count, cell_width, -1).transpose(0, 2, 4, 1, 3)
    cells = np.sort(cells.reshape(-1, cell_height * cell_width))
    is_clipped = _get_quantile(cells, _CLIPPED_QUANTILE) <= _ZERO_FRACTION * peak
    is_dim = cells[:, -1] < _MAX_LIT_THRESHOLD * peak
    deviations = np.sort(_get_quantile(cells[is_clipped & is_dim], 0.9)) / _NORMAL_QUANTILE_90
    return float(_get_quantile(deviations, _NOISE_CELL_QUANTILE)) if deviations.size else 0.0


def _estimate_white(image: np.ndarray, sorted_samples: np.ndarray, peak: float, background: float) -> float:
    """Returns the level above which only the brightest few lit samples lie.

    Args:
        image: The full image, of any shape.
        sorted_samples: Its subsample in ascending order, (sample count,).
        peak: Its maximum.
        background: The level from which the subject's energy is measured.
    """
    white = float(_get_quantile(sorted_samples, _FRAME_WHITE_QUANTILE))
    lit_samples = sorted_samples[sorted_samples >= _LIT_FRACTION * white]
    if lit_samples.size < _MIN_LIT_SAMPLE_COUNT:
        lit_samples = np.sort(image[image >= _LIT_FRACTION * white])
    # The threshold for lit samples rises with white, which excludes the halo of a small subject.
    while (subject_white := float(_get_quantile(lit_samples, _SUBJECT_WHITE_QUANTILE))) > white:
        white = subject_white
        lit_samples = lit_samples[np.searchsorted(lit_samples, np.float32(_LIT_FRACTION * white)) :]
    highlight_level = _GLINT_RATIO * white
    if not peak > highlight_level:
        return white
    # A small region is much brighter. Its fraction of the energy separates a glint from the subject.
    highlights = np.sort(image[image >= max(highlight_level, _MIN_HIGHLIGHT_FRACTION * peak)])
    highlight_energy = (highlights - highlight_level).sum(dtype=float) / image.size
    other_samples = sorted_samples.clip(background, max(background, highlight_level))
    other_energy = (other_samples - background).mean(dtype=float)
    energy_fraction = highlight_energy / (highlight_energy + other_energy or 1)
    weight = float(np.interp(energy_fraction, [_GLINT_ENERGY_FRACTION, _SUBJECT_ENERGY_FRACTION], [0, 1]))
    return white + weight * (float(_get_quantile(highlights, _SUBJECT_WHITE_QUANTILE)) - white)


def _get_quantile(sorted_values: np.ndarray, quantile: float) -> np.ndarray:
    """Takes (..., count) values that are sorted along the last axis, and returns (...)."""
    return sorted_values[..., int(quantile * sorted_values.shape[-1])]
