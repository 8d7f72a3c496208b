"""Camera RAW files: those that LibRaw reads, and the legacy Raspberry Pi JPEG with raw data appended."""

import re
import struct
from pathlib import Path

import numpy as np

from lensrecon.io.formats.raw_buffers import RAW_BUFFER_REMEDY
from lensrecon.io.formats.strides import ROW_COUNT_ALIGNMENT, round_up
from lensrecon.io.formats.unpacking import unpack_rows
from lensrecon.io.image_data import DecodedImage, DecodeOptions
from lensrecon.io.limits import check_image_size
from lensrecon.io.pixel_formats import BAYER_PATTERNS, CSI2_PACKINGS, PixelFormat
from lensrecon.runtime.errors import LensreconError

CAMERA_RAW_SUFFIXES = ".3fr .arw .cr2 .cr3 .crw .dng .iiq .nef .nrw .orf .pef .raf .raw .rw2 .srw".split()  # noqa: SIM905

# The layout of the Broadcom header that follows the JPEG's end-of-image marker.
_BROADCOM_MARKER = re.compile(rb"\xff\xd9.{0,16}?BRCM", re.DOTALL)
_BROADCOM_HEADER_BYTES = 32768
_BROADCOM_FIELDS_OFFSET_BYTES = 208
_BROADCOM_FIELDS = struct.Struct("<4H28xB")
"""Width, height, padding columns, padding rows, and the index of the Bayer pattern."""
_BROADCOM_BAYER_PATTERNS = ("RGGB", "GBRG", "BGGR", "GRBG")
_BROADCOM_ROW_ALIGNMENT_BYTES = 32


def read_camera_raw(path: Path, _options: DecodeOptions) -> DecodedImage:
    """Decodes a file through LibRaw, to (height, width) or (height, width, colours) counts.

    The caller must have checked the signature: LibRaw guesses a camera from the size of any other file.
    """
    import rawpy

    with path.open("rb") as file, rawpy.RawPy() as raw:
        raw.open_buffer(file)
        check_image_size((raw.sizes.height, raw.sizes.width))
        samples, black_levels = raw.raw_image_visible, np.array(raw.black_level_per_channel)
        colour_count = raw.num_colors
        if colour_count == 1 or (samples.ndim == 3 and colour_count == 3):
            planes = np.atleast_3d(samples)[..., :colour_count].copy()
            cell_levels = np.tile(black_levels[:colour_count, None, None], (2, 2))
            return DecodedImage(planes, raw.white_level, cell_levels)
        if raw.raw_pattern is not None and raw.raw_pattern.shape == (2, 2):
            top, left = raw.sizes.top_margin, raw.sizes.left_margin
            cell = np.array([[raw.raw_color(top + y, left + x) for x in (0, 1)] for y in (0, 1)])
            pattern = "".join(chr(raw.color_desc[colour]) for colour in cell.flat)
            if pattern in BAYER_PATTERNS:
                return DecodedImage(samples.copy(), raw.white_level, black_levels[cell], pattern)
        # LibRaw demosaics other patterns, such as X-Trans, with every non-linear step disabled.
        linear = raw.postprocess(
            gamma=(1, 1),
            no_auto_bright=True,
            user_wb=[1, 1, 1, 1],
            output_color=rawpy.ColorSpace.raw,
            output_bps=16,
            user_flip=0,
            adjust_maximum_thr=0,
        )
        return DecodedImage(linear, is_developed=True)


def read_appended_raw(content: bytes, options: DecodeOptions) -> DecodedImage | None:
    """Decodes the mosaic that `raspistill --raw` or picamera's `bayer=True` appends to a JPEG, if any."""
    if not (marker := _BROADCOM_MARKER.search(content)):
        return None
    header_start = marker.end() - len(b"BRCM")
    data = np.frombuffer(content, np.uint8)[header_start + _BROADCOM_HEADER_BYTES :]
    if len(data):
        fields = _BROADCOM_FIELDS.unpack_from(content, header_start + _BROADCOM_FIELDS_OFFSET_BYTES)
        width, height, padding_columns, padding_rows, pattern_index = fields
        pattern = _BROADCOM_BAYER_PATTERNS[pattern_index % len(_BROADCOM_BAYER_PATTERNS)]
        candidates = [(PixelFormat(pattern, bits, CSI2_PACKINGS[bits]), (width, height)) for bits in (10, 12)]
        if options.pixel_format and options.frame_size:
            candidates.append((options.pixel_format, options.frame_size))
        for pixel_format, size in candidates:
            if decoded := _unpack_if_size_matches(data, pixel_format, size, padding_columns, padding_rows):
                return decoded
    raise LensreconError(
        "is a JPEG with raw data appended, which is truncated or not described by its header.",
        f"Copy it again, or {RAW_BUFFER_REMEDY}.",
    )


def _unpack_if_size_matches(
    data: np.ndarray,
    pixel_format: PixelFormat,
    size: tuple[int, int],
    padding_columns: int,
    padding_rows: int,
) -> DecodedImage | None:
    """Unpacks (bytes,) if they are exactly one padded frame of (width, height) `size`."""
    width, height = size
    if not (width and height):
        return None
    max_row_count = round_up(height + max(padding_rows, ROW_COUNT_ALIGNMENT), ROW_COUNT_ALIGNMENT)
    for padded_width in (width, width + padding_columns):
        stride = round_up(pixel_format.count_row_bytes(padded_width), _BROADCOM_ROW_ALIGNMENT_BYTES)
        row_count, remainder = divmod(len(data), stride)
        if remainder == 0 and height <= row_count <= max_row_count:
            check_image_size(size)
            samples = unpack_rows(data.reshape(row_count, stride)[:height], pixel_format, width)
            return DecodedImage(samples, 2**pixel_format.bits - 1, bayer_pattern=pixel_format.pattern)
    return None
