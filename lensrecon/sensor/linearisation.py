"""Converts counts to linear intensity, on a scale where white is 1."""

import functools

import numpy as np

from lensrecon.io.image_data import BT709, HLG, PQ, SRGB, DecodedImage


def to_unit_scale(decoded: DecodedImage, black_level: float | np.ndarray | None = None) -> np.ndarray:
    """Subtracts a black level and divides by the file's range, in place.

    Args:
        decoded: An image with float (channels, height, width) samples.
        black_level: In counts: one number, or one for each pixel of a (channels, 2, 2) cell. The default
            is the file's own.
    """
    image, full_range = decoded.samples, decoded.white_level or 1.0
    if decoded.black_level is not None:
        full_range -= float(decoded.black_level.mean())
    if black_level is None:
        black_level = decoded.black_level
    if isinstance(black_level, np.ndarray):
        for row, column in np.ndindex(2, 2):
            image[:, row::2, column::2] -= black_level[..., row, column, None, None]
    elif black_level:
        image -= black_level
    if full_range != 1:
        image /= full_range
    return image


def to_linear(image: np.ndarray, gamma: float) -> np.ndarray:
    """Inverts a transfer curve on an array of any shape, where white is 1. See `DecodedImage.gamma`."""
    if gamma == SRGB:  # IEC 61966-2-1.
        return np.where(image <= 0.04045, image / 12.92, ((image.clip(0) + 0.055) / 1.055) ** 2.4)
    if gamma == BT709:  # ITU-R BT.709.
        return np.where(image < 0.081, image / 4.5, ((image.clip(0) + 0.099) / 1.099) ** (1 / 0.45))
    if gamma == HLG:  # Hybrid log-gamma, ITU-R BT.2100.
        logarithmic = (np.exp((image.clip(max=2) - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(image <= 0.5, image.clip(0) ** 2 / 3, logarithmic)
    if gamma == PQ:  # The perceptual quantiser, ITU-R BT.2100.
        root = image.clip(0, 1).astype(float) ** (32 / 2523)
        ratio = (root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)
        return (ratio ** (8192 / 1305)).astype(image.dtype)
    return image if gamma == 1 else image.clip(0) ** gamma


def linearise_by_table(decoded: DecodedImage, gamma: float, black_level: float | None) -> np.ndarray:
    """Applies `to_unit_scale` and `to_linear` to whole counts of up to 16 bits, through a lookup table."""
    table = _build_lookup_table(gamma, decoded.white_level, black_level)
    return table.take(decoded.samples.astype(np.int32), mode="clip")


@functools.lru_cache(2)
def _build_lookup_table(gamma: float, white_level: float, black_level: float | None) -> np.ndarray:
    all_counts = DecodedImage(np.arange(2**16, dtype=np.float32), white_level)
    return to_linear(to_unit_scale(all_counts, black_level), gamma)
