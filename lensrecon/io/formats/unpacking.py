"""Unpacks the rows of a raw buffer to samples, and detects which packing a buffer has."""

import numpy as np

from lensrecon.io.pixel_formats import (
    BYTE_PACKING,
    CSI2_PACKINGS,
    PISP_PACKING,
    WORD_PACKING,
    PixelFormat,
)

_PISP_OFFSET_COUNTS = 2048
"""The Raspberry Pi 5 subtracts this from its 16-bit samples before it compresses them."""
_BAND_ROW_COUNT = 128
"""Rows that are unpacked together, so that the temporary arrays stay in the CPU cache. Empirical."""
_SAMPLED_ROW_PAIR_COUNT = 12
"""The pairs of rows from which the packing is detected; empirical."""
_SAMPLED_ROW_BYTES = 840
"""The least common multiple of the group sizes of all packings."""
_MIN_SUSPECT_ROUGHNESS = 0.002
"""As a fraction of full scale; empirical. A smoother image is not tested against other packings."""
_MIN_ROUGH_PIXEL_FRACTION = 0.1
"""A wrong packing is rough everywhere. A few spots may fall on another packing's low bits by chance.

The fraction is empirical."""
_MIN_ROUGHNESS_RATIO = 4
"""How many times smoother another packing must make the image; empirical."""


def unpack_rows(rows: np.ndarray, pixel_format: PixelFormat, width: int) -> np.ndarray:
    """Unpacks (height, stride) bytes, which may be memory-mapped, to (height, width) unsigned counts."""
    rows = rows[:, : pixel_format.count_row_bytes(width)]
    if pixel_format.packing == BYTE_PACKING:
        return rows
    if pixel_format.packing == WORD_PACKING:
        return np.ascontiguousarray(rows).view("<u2")
    samples = np.empty((len(rows), width), np.uint16)
    for top in range(0, len(rows), _BAND_ROW_COUNT):
        band = np.ascontiguousarray(rows[top : top + _BAND_ROW_COUNT])
        if pixel_format.packing == PISP_PACKING:
            groups = _decompress_pisp(band)
        else:
            groups = _unpack_csi2(band, pixel_format)
        samples[top : top + _BAND_ROW_COUNT] = groups.reshape(len(band), -1)[:, :width]
    return samples


def _unpack_csi2(rows: np.ndarray, pixel_format: PixelFormat) -> np.ndarray:
    """Unpacks (height, bytes) to (height, groups, pixels).

    A group holds the high byte of each pixel, followed by the low bits of all its pixels, lowest bit first.
    """
    pixel_count, byte_count = pixel_format.packing
    low_bit_count = pixel_format.bits - 8
    groups = rows.reshape(len(rows), -1, byte_count)
    low_bits = groups[..., pixel_count].copy()
    for byte_index in range(1, byte_count - pixel_count):
        low_bits = low_bits | groups[..., pixel_count + byte_index].astype(np.uint32) << 8 * byte_index
    samples = np.empty((*groups.shape[:2], pixel_count), np.uint16)
    for pixel in range(pixel_count):
        high_part = groups[..., pixel].astype(np.uint16) << low_bit_count
        low_part = (low_bits >> pixel * low_bit_count) & (2**low_bit_count - 1)
        samples[..., pixel] = high_part | low_part
    return samples


def _build_pisp_table() -> np.ndarray:
    """Returns the 16-bit count for each quantiser and code, with shape (4, 1024)."""
    code = np.arange(1024)
    quantisers = [
        np.maximum(16 * code, 32 * (code - 160)),
        64 * code,
        128 * code,
        np.maximum(256 * code, 512 * (code - 47)),
    ]
    return (np.stack(quantisers) + _PISP_OFFSET_COUNTS).clip(max=65535).astype(np.uint16)


_PISP_TABLE = _build_pisp_table()


def _decompress_pisp(rows: np.ndarray) -> np.ndarray:
    """Decompresses (height, bytes) of PiSP mode 1 to (height, groups, 4, 2).

    Of eight pixels, one 32-bit word holds the four even pixels and the next word the four odd pixels.
    A word's two lowest bits select its quantiser.
    """
    words = rows.view("<i4").reshape(len(rows), -1, 2)

    def extract_bits(start: int, bit_count: int) -> np.ndarray:
        return (words >> start) & (2**bit_count - 1)

    quantiser = extract_bits(0, 2)

    # Quantisers 0 to 2 store the two inner pixels as a base and a difference, and each outer pixel
    # relative to its inner neighbour.
    base, difference = extract_bits(2, 9), extract_bits(11, 7) - 64
    is_bright = (quantiser == 2) & (base >= 384)
    second = np.where(is_bright, base, base + np.maximum(-difference, 0))
    third = np.where(is_bright, difference + 448, base + np.maximum(difference, 0))
    max_outer_base = np.where(quantiser == 2, 384, 1023)
    first = (second - 64).clip(0, max_outer_base) + extract_bits(18, 7)
    fourth = (third - 64).clip(0, max_outer_base) + extract_bits(25, 7)

    # Quantiser 3 stores two pairs of codes below 176, with 15 bits for each pair.
    coarse_codes = []
    for pair in (extract_bits(2, 15), extract_bits(17, 15)):
        coarse_codes += [pair % 16 + pair // (16 * 176) * 16, pair // 16 % 176]

    pixels = [
        _PISP_TABLE[quantiser, np.where(quantiser == 3, coarse_code, fine_code)]
        for coarse_code, fine_code in zip(coarse_codes, (first, second, third, fourth), strict=True)
    ]
    return np.stack(pixels, axis=-2)


def detect_packing(rows: np.ndarray, assumed: PixelFormat) -> PixelFormat | None:
    """Returns the format that (height, bytes) rows clearly have in place of `assumed`, or None.

    A wrong packing mixes low bits into high bits, so it gives a far rougher image than the right one.
    """
    height, row_bytes = rows.shape
    if height < 2 or row_bytes < 16:
        return None
    even_rows = np.linspace(0, height // 2 - 1, _SAMPLED_ROW_PAIR_COUNT).astype(int) * 2
    left = row_bytes // 2 // _SAMPLED_ROW_BYTES * _SAMPLED_ROW_BYTES
    sample = rows[np.concatenate([even_rows, even_rows + 1]), left : left + _SAMPLED_ROW_BYTES]
    word_format = assumed._replace(bits=16, packing=WORD_PACKING)
    if assumed.packing != WORD_PACKING and _is_8_bits_in_16(sample):
        return word_format

    assumed_steps = _measure_steps(sample, assumed)
    assumed_roughness = assumed_steps.mean(axis=1)
    if assumed_roughness.max() < _MIN_SUSPECT_ROUGHNESS or assumed_roughness.min() == 0:
        return None
    if np.mean(assumed_steps > assumed_roughness[:, None] / 2) < _MIN_ROUGH_PIXEL_FRACTION:
        return None
    candidates = [assumed._replace(bits=bits, packing=packing) for bits, packing in CSI2_PACKINGS.items()]
    candidates += [word_format, assumed._replace(bits=16, packing=PISP_PACKING)]
    ratios = [
        (_measure_steps(sample, candidate).mean(axis=1) / assumed_roughness).max() for candidate in candidates
    ]
    return candidates[np.argmin(ratios)] if min(ratios) * _MIN_ROUGHNESS_RATIO < 1 else None


def _is_8_bits_in_16(sample: np.ndarray) -> bool:
    """Tests whether every second byte of (rows, bytes) is zero, as in a Raspberry Pi 5's 8-bit modes.

    No mosaic looks like this, because both its even and its odd columns have green pixels.
    """
    blocks = np.split(sample, 2)  # The even rows, and the odd rows.
    return any(
        not sample[:, parity::2].any() and all(block[:, 1 - parity :: 2].any() for block in blocks)
        for parity in (0, 1)
    )


def _measure_steps(sample: np.ndarray, pixel_format: PixelFormat) -> np.ndarray:
    """Returns the steps between pixels of one colour, as a fraction of full scale.

    `sample` is (rows, bytes), with the even rows first. The result is (2, steps), by row parity.
    """
    width = sample.shape[1] // pixel_format.packing.byte_count * pixel_format.packing.pixel_count
    image = unpack_rows(sample, pixel_format, width).astype(np.float32)
    steps = np.abs(image[:, 2:] - image[:, :-2]).reshape(2, -1)
    full_scale = 2 ** (16 if pixel_format.packing == WORD_PACKING else pixel_format.bits)
    return steps / full_scale
