"""Packs Raspberry Pi raw buffers one pixel at a time, from the formats' definitions."""

import struct

import numpy as np
import scipy.ndimage

from lensrecon.io.pixel_formats import parse_pixel_format
from tests.support.synthetic import (
    convolve_reference,
    make_noisy_capture,
    make_speckle_psf,
    to_mosaic,
)

PIXEL_FORMAT_NAMES = [
    "SRGGB8",
    "SBGGR10",
    "SGRBG12",
    "R16",
    "SRGGB10_CSI2P",
    "R10_CSI2P",
    "SGBRG12_CSI2P",
    "SRGGB14_CSI2P",
]
HEIGHT, WIDTH = 48, 70


def pack_row(row, name):
    """Returns the bytes of a list of counts, in the pixel format `name`."""
    bits = parse_pixel_format(name).bits
    if "COMP1" in name:
        return _compress_row(row)
    if "CSI2P" not in name:
        return struct.pack(f"<{len(row)}{'B' if bits == 8 else 'H'}", *row)
    group_size = 2 if bits == 12 else 4
    low_bit_count = bits - 8
    packed = b""
    for start in range(0, len(row), group_size):
        group = [*row[start : start + group_size], 0, 0, 0][:group_size]
        low_bits = sum(value % 2**low_bit_count << low_bit_count * index for index, value in enumerate(group))
        packed += bytes(value >> low_bit_count for value in group)
        packed += low_bits.to_bytes(low_bit_count * group_size // 8, "little")
    return packed


def _compress_row(row):
    """Encodes counts as PISP_COMP1, in the linear range of its coarsest quantiser, where a step is 256."""
    codes = [(value - 2048) // 256 for value in row] + [0] * (-len(row) % 8)
    packed = b""
    for start in range(0, len(codes), 8):
        for parity in (0, 1):  # One word holds a block's even pixels, and the next its odd pixels.
            word_codes = codes[start + parity : start + 8 : 2]
            first, second = (a % 16 + 16 * (b + 176 * (a // 16)) for a, b in (word_codes[:2], word_codes[2:]))
            packed += struct.pack("<I", 3 + (first << 2) + (second << 17))
    return packed


def pack_rows(samples, name, alignment=32, padding_byte=b"\0"):
    """Packs (height, width) counts into (height, stride) bytes. The stride is a multiple of `alignment`."""
    rows = [pack_row(row, name) for row in samples.tolist()]
    return np.array([list(row + padding_byte * (-len(row) % alignment)) for row in rows], np.uint8)


def make_sensor_images(name):
    """Returns a (HEIGHT, WIDTH) capture and PSF in a format's counts, with a black level of 1/16 of white."""
    pixel_format = parse_pixel_format(name)
    psf = scipy.ndimage.gaussian_filter(make_speckle_psf((HEIGHT, WIDTH)), 1)
    _, _, scene = make_noisy_capture((HEIGHT, WIDTH))
    step = 256 if "COMP1" in name else 1
    images = []
    for image in (convolve_reference(scene, psf), psf):
        mosaic = to_mosaic(image[..., None] * [0.5, 1, 0.7], pixel_format.pattern or "GGGG")
        counts = (mosaic / mosaic.max() * 0.3 + 1 / 16) * 2**pixel_format.bits
        images.append((counts // step * step).astype(np.uint16))
    return images
