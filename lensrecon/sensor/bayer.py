"""Bayer mosaics: their detection, and bilinear demosaicing."""

import functools
from collections.abc import Sequence

import numpy as np

from lensrecon.io.pixel_formats import BAYER_PATTERNS

# Empirical thresholds.
_MIN_MOSAIC_CONTRAST = 0.01
"""Between the pixels of a 2x2 cell, as a fraction of the mean signal."""
_MIN_MOSAIC_Z_SCORE = 8
"""The same contrast, in standard errors."""
_MIN_CHANNEL_CONTRAST_RATIO = 0.2
"""A PSF channel with less of the strongest channel's contrast is too noisy to share its detail."""
_SAMPLED_CELL_COUNT = 100_000
"""The approximate number of 2x2 cells from which a mosaic is detected."""


def demosaic(mosaic: np.ndarray, pattern: str) -> np.ndarray:
    """Interpolates a float (height, width) mosaic bilinearly to (3, height, width) RGB."""
    height, width = mosaic.shape
    padded = np.pad(mosaic, 1, mode="reflect")
    rgb = np.empty((3, height, width), mosaic.dtype)
    for row, column in np.ndindex(2, 2):
        for channel, colour in zip(rgb, "RGB", strict=True):
            offsets = _find_nearest_offsets(pattern, row, column, colour)
            neighbours = (
                padded[1 + row + y : 1 + height + y : 2, 1 + column + x : 1 + width + x : 2]
                for y, x in offsets
            )
            np.divide(functools.reduce(np.add, neighbours), len(offsets), out=channel[row::2, column::2])
    return rgb


def reflect_indices(indices: np.ndarray, length: int) -> np.ndarray:
    """Mirrors indices of any shape into an axis of `length` pixels, which keeps their colour in a mosaic."""
    return length - 1 - abs(length - 1 - abs(indices))


def _find_nearest_offsets(pattern: str, row: int, column: int, colour: str) -> list[tuple[int, int]]:
    """Returns the (y, x) offsets from a pixel of the 2x2 cell to the nearest pixels of `colour`."""
    offsets = [
        (y, x)
        for y in (-1, 0, 1)
        for x in (-1, 0, 1)
        if pattern[(row + y) % 2 * 2 + (column + x) % 2] == colour
    ]
    return [(0, 0)] if (0, 0) in offsets else offsets


def remove_psf_aliasing(psf: np.ndarray, pattern: str) -> np.ndarray:
    """Restores the fine detail of a demosaiced (3, height, width) PSF, which all its colours share."""
    smooth = _apply_triangle_filter(_apply_triangle_filter(psf))
    contrasts = smooth.std(axis=(1, 2))
    if not contrasts.min() > _MIN_CHANNEL_CONTRAST_RATIO * contrasts.max():
        return psf
    detail = np.empty_like(psf[0])
    for (row, column), channel in zip(np.ndindex(2, 2), map("RGB".index, pattern), strict=True):
        measured = np.s_[channel, row::2, column::2]
        detail[row::2, column::2] = (psf[measured] - smooth[measured]) / contrasts[channel]
    return smooth + detail * contrasts[:, None, None]


def apply_demosaic_blur(psf: np.ndarray) -> np.ndarray:
    """Blurs a (1 or 3, height, width) PSF as `demosaic` blurs a capture. Returns (3, height, width)."""
    red, green, blue = np.broadcast_to(psf, (3, *psf.shape[1:]))
    green = (_apply_triangle_filter(green, [-2]) + _apply_triangle_filter(green, [-1])) / 2
    return np.stack([_apply_triangle_filter(red), green, _apply_triangle_filter(blue)])


def _apply_triangle_filter(image: np.ndarray, axes: Sequence[int] = (-2, -1)) -> np.ndarray:
    """Convolves (..., height, width) with (1, 2, 1) / 4 along `axes`, repeating the edge pixels."""
    for axis in axes:
        indices = np.arange(image.shape[axis])
        before = image.take(indices - 1, axis, mode="clip")
        after = image.take(indices + 1, axis, mode="clip")
        image = image / 2 + (before + after) / 4
    return image


def detect_sparse_pattern(image: np.ndarray) -> str | None:
    """Returns the pattern of a (3, height, width) image with one nonzero colour per pixel, or None."""
    middle_row = image.shape[1] // 4 * 2
    for region in (image[:, middle_row : middle_row + 2], image):  # Two rows rule out most images quickly.
        channels_by_pixel = [
            np.flatnonzero(region[:, y::2, x::2].any(axis=(1, 2))) for y, x in np.ndindex(2, 2)
        ]
        if any(len(channels) > 1 for channels in channels_by_pixel):
            return None
    pattern = "".join("RGB"[channel] for channels in channels_by_pixel for channel in channels)
    return pattern if pattern in BAYER_PATTERNS else None


def detect_bayer_patterns(image: np.ndarray) -> tuple[str, ...]:
    """Returns the two patterns that a (height, width) image may have, or () if it is not a mosaic.

    Second differences cancel the scene, and leave what alternates from pixel to pixel. That locates the
    green pixels, but cannot distinguish red from blue.
    """
    band_step = 2 * max(1, image.size // (4 * _SAMPLED_CELL_COUNT))
    band_tops = np.arange(0, len(image) - 3, band_step)
    bands = image[band_tops[:, None] + np.arange(3)].astype(float)  # (bands, 3, width)
    odd_width = (bands.shape[-1] - 1) | 1
    bands = bands[..., :odd_width] / (np.abs(bands).mean() or 1)

    even_columns, odd_columns = (bands[..., :-2:2] + bands[..., 2::2]) / 2, bands[..., 1::2]
    sums, differences = even_columns + odd_columns, even_columns - odd_columns
    terms = [
        (sums[:, 0] + sums[:, 2]) / 2 - sums[:, 1],
        (differences[:, 0] + differences[:, 2]) / 2 + differences[:, 1],
        (differences[:, 0] + differences[:, 2]) / 2 - differences[:, 1],
    ]
    vertical, horizontal, diagonal = (term.mean() for term in terms)
    has_vertical, has_horizontal, has_diagonal = map(_is_significant_contrast, terms)
    if not (has_diagonal or (has_vertical and has_horizontal)):  # Stripes along one axis are not a mosaic.
        return ()
    # The two greens are equal. If red and blue are equal too, green is the brighter pair.
    starts_with_green = vertical * horizontal < 0 if has_vertical and has_horizontal else diagonal > 0
    return BAYER_PATTERNS[2:] if starts_with_green else BAYER_PATTERNS[:2]


def _is_significant_contrast(term: np.ndarray) -> bool:
    """Takes (bands, cells) signed sums over the four pixels of each cell."""
    contrast, standard_error = abs(term.mean()) / 4, term.std() / 4 / np.sqrt(term.size)
    return bool(contrast > max(_MIN_MOSAIC_CONTRAST, _MIN_MOSAIC_Z_SCORE * standard_error))
