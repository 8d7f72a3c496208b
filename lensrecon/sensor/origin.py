"""Judges from a PSF alone whether its origin is in the corner, as `ifftshift` leaves it.

This is only the default. Where there is a capture, `reconstruction/hypotheses` tests both origins against it.
So the test is strict: a grid of lenslets, which looks alike under both origins, must not pass it.
"""

import math

import numpy as np

from lensrecon.io.similarity import compute_cosine_similarity

_MIN_SEAM_LENGTH_PIXELS = 48
"""The correlation of shorter rows is too noisy to test. Empirical."""
_MIN_SEAM_CONTRAST, _MIN_SEAM_SIGNIFICANCE = 0.2, 2.5
"""The least difference of two rows' correlations: absolute, and in standard errors. Empirical."""
_MAX_VARIANCE_RATIO = 0.6
"""A uniform aperture that spans 83% of the frame has this ratio between its two spatial variances."""
_BORDER_FRACTION = 0.02
"""The fraction of the rows, on each side, that counts as the border. Empirical."""
_MIN_BORDER_INTENSITY = 0.5
"""A pattern that wraps around has this multiple of its mean intensity at the frame's borders. Empirical."""
_MAX_BORDER_SLOPE = 2.0
"""In such a pattern, the largest intensity ratio of the rows beside the border to those on it. Empirical."""
_SAMPLED_LINE_COUNT = 300
"""The approximate number of columns that a row profile averages. A design choice."""


def has_corner_origin(psf: np.ndarray) -> bool:
    """Whether a (channels, height, width) PSF, which may be a mosaic, wraps around along both axes."""
    orientations = (psf, psf.swapaxes(1, 2))
    if all(map(_is_concentrated_at_borders, orientations)):
        return True
    return min(psf.shape[1:]) >= _MIN_SEAM_LENGTH_PIXELS and any(
        all(_has_central_seam(image, pitch) for image in orientations) for pitch in (1, 2)
    )


def _is_concentrated_at_borders(psf: np.ndarray) -> bool:
    """Whether a (channels, height, width) PSF is lit at its first row, and more compact around that row."""
    height, stride = psf.shape[1], max(1, psf.shape[2] // _SAMPLED_LINE_COUNT) | 1
    profile = psf[..., ::stride].mean(axis=(0, 2), dtype=float)
    profile -= profile.min()
    squared_offsets = (np.arange(height) - height // 2) ** 2
    centred_profile = np.fft.fftshift(profile)
    if not centred_profile @ squared_offsets < _MAX_VARIANCE_RATIO * (profile @ squared_offsets):
        return False
    border_mean = centred_profile[squared_offsets <= (_BORDER_FRACTION * height) ** 2].mean()
    is_peak_beside_border = border_mean > _MAX_BORDER_SLOPE * profile[[0, -1]].max()
    return bool(border_mean > _MIN_BORDER_INTENSITY * profile.mean() and not is_peak_beside_border)


def _has_central_seam(psf: np.ndarray, pitch: int) -> bool:
    """Whether rows `pitch` apart correlate across a (channels, height, width) PSF's border, not its middle.

    In a mosaic, only rows that are two apart have the same colours.
    """

    def correlate_rows(row: int) -> float:
        first, second = (psf[:, index].mean(axis=0, dtype=float) for index in (row, row - pitch))
        return compute_cosine_similarity(first[2:] - first[:-2], second[2:] - second[:-2])

    middle_row = (psf.shape[1] + 1) // 2
    border_mean = psf[:, [-1, 0]].mean(dtype=float)
    if not border_mean > _MIN_BORDER_INTENSITY * psf[:, middle_row - 1 : middle_row + 1].mean(dtype=float):
        return False  # The faint noise of a dark border may correlate.
    if psf[:, [1, 2, -2, -3]].mean(dtype=float) > _MAX_BORDER_SLOPE * border_mean:
        return False  # Spots beside opposite borders, whose tails correlate, do not wrap around.
    margin = max(_MIN_SEAM_CONTRAST, _MIN_SEAM_SIGNIFICANCE / math.sqrt(psf.shape[2]))
    return correlate_rows(0) > max(0, correlate_rows(middle_row)) + margin
