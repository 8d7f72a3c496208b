"""Removes the columns with which a camera's driver pads each row."""

import numpy as np

from lensrecon.io.image_data import DecodedImage, DecodeOptions
from lensrecon.io.limits import MIN_SIDE_PIXELS

MAX_ROW_PADDING_BYTES = 256
"""The largest row alignment that is detected. `--stride` allows any other."""
_MIN_LIT_EDGE_FRACTION = 0.9
"""The fraction of nonzero samples that the image's first and last column need; empirical."""


def remove_row_padding(decoded: DecodedImage, options: DecodeOptions) -> DecodedImage:
    """Crops (channels, height, width) samples to `options.frame_size`, or else removes zero columns."""
    is_exact = decoded.bayer_pattern or decoded.black_level is not None or decoded.is_preprocessed
    if not options.is_sensor_data or is_exact:
        return decoded
    _, height, width = decoded.samples.shape
    if options.frame_size and height == options.frame_size[1]:
        valid_width = options.frame_size[0]
        if 0 <= width - valid_width <= MAX_ROW_PADDING_BYTES:
            return decoded._replace(samples=decoded.samples[..., :valid_width])
    if decoded.is_jpeg or decoded.is_lossy:
        return decoded
    padding_columns = _count_padding_columns(decoded.samples)
    return decoded._replace(
        samples=decoded.samples[..., : width - padding_columns], padding_columns=padding_columns
    )


def _count_padding_columns(image: np.ndarray) -> int:
    """Counts the zero columns at the right of a (channels, height, width) image that is lit up to them."""
    width = image.shape[2]
    if image[..., -1].any():
        return 0
    searched_columns = min(width - MIN_SIDE_PIXELS, MAX_ROW_PADDING_BYTES // 2) + 1
    is_column_lit = image[..., -searched_columns:].any(axis=(0, 1))
    padding_columns = int(is_column_lit[::-1].argmax())
    valid = image[..., : width - padding_columns]
    lit_fractions = [valid[..., edge].any(axis=0).mean() for edge in (0, -1)]
    if min(lit_fractions) < _MIN_LIT_EDGE_FRACTION:
        return 0
    # Light that fades to zero is part of the image. Pairs of columns hold all colours of a mosaic.
    ends_abruptly = valid[..., -2:].mean() > valid[..., -4:-2].mean() / 2
    return padding_columns if ends_abruptly else 0
