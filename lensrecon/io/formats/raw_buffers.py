"""Raspberry Pi raw buffers, in an array, an image file or a file with no header."""

import numpy as np

from lensrecon.io.formats.padding import MAX_ROW_PADDING_BYTES
from lensrecon.io.formats.strides import ROW_COUNT_ALIGNMENT, find_recording_layout, round_up, split_frames
from lensrecon.io.formats.unpacking import detect_packing, unpack_rows
from lensrecon.io.image_data import DecodedImage, DecodeOptions, select_plane_index
from lensrecon.io.limits import MIN_SIDE_PIXELS, check_image_size
from lensrecon.io.pixel_formats import BYTE_PACKING, PISP_PACKING, WORD_PACKING, PixelFormat
from lensrecon.runtime.errors import LensreconError

RAW_BUFFER_REMEDY = "give --pixel-format NAME and --frame-size WIDTHxHEIGHT, as the camera's tools print them"
_BYTE_FORMAT = PixelFormat(None, 8, BYTE_PACKING)


def decode_rows(rows: np.ndarray, pixel_format: PixelFormat, width: int) -> DecodedImage:
    """Unpacks one frame of (height, stride) bytes to (height, width) counts, or refuses a wrong packing."""
    if detected := detect_packing(rows[:, : pixel_format.count_row_bytes(width)], pixel_format):
        raise LensreconError(f"is not packed as {pixel_format}.", f"It looks like --pixel-format {detected}.")
    samples = unpack_rows(rows, pixel_format, width)
    return DecodedImage(samples, _find_white_level(samples, pixel_format))


def decode_raw_buffer(decoded: DecodedImage, options: DecodeOptions) -> DecodedImage:
    """Unpacks samples that are the bytes of a raw buffer to (height, width). Returns others unchanged."""
    samples, pixel_format, size = decoded.samples, options.pixel_format, options.frame_size
    is_camera_raw = decoded.bayer_pattern or decoded.black_level is not None
    is_processed = decoded.is_jpeg or decoded.is_unpacked or decoded.is_preprocessed
    if not options.is_sensor_data or is_camera_raw or is_processed or decoded.has_channel_axis:
        return decoded
    if decoded.is_video:
        is_grey_16_bit = len(samples) == 1 and samples.dtype.kind == "u" and decoded.white_level == 65535
        if pixel_format and is_grey_16_bit:
            return decoded._replace(white_level=_find_white_level(samples, pixel_format))
        return decoded
    if size:
        check_image_size(size)

    if pixel_format and samples.dtype == np.uint8 and samples.shape[2:] == (2,):
        # The last axis of (height, width, 2) holds the two bytes of each word.
        samples = samples.reshape(len(samples), 2 * samples.shape[1])
    samples = samples.squeeze()
    is_counts = samples.dtype.kind == "u" and samples.itemsize <= 2
    if samples.ndim == 1 and is_counts and len(samples) >= MIN_SIDE_PIXELS**2:
        return _decode_flat_buffer(_view_as_bytes(samples), options)

    is_frame_array = size and samples.ndim == 3 and samples.shape[1] == size[1] and samples.shape[2] > 4
    may_be_rgb = is_frame_array and len(samples) == 3 and not (pixel_format and is_counts)
    if is_frame_array and not may_be_rgb and len(samples) != options.channel_count:
        samples = samples[select_plane_index(len(samples), options)]
        decoded = decoded._replace(is_stack=False)
    if samples.ndim != 2 or min(samples.shape) < MIN_SIDE_PIXELS:
        return decoded

    if pixel_format and is_counts and (unpacked := _decode_row_array(samples, pixel_format, options)):
        return decoded._replace(samples=unpacked.samples, white_level=unpacked.white_level)
    _check_plain_image(samples, options)
    return decoded._replace(samples=samples)


def _decode_flat_buffer(data: np.ndarray, options: DecodeOptions) -> DecodedImage:
    """Decodes the selected frame of (bytes,)."""
    pixel_format, size, stride = options.pixel_format, options.frame_size, options.stride
    if not (pixel_format and size):
        raise LensreconError("is a flat array of bytes.", f"If it is a raw buffer, {RAW_BUFFER_REMEDY}.")
    if options.average_frames:  # A recording that was interrupted ends in a partial frame.
        _, stride = find_recording_layout(data, pixel_format, size, stride)
        data = data[: len(data) - len(data) % (stride * size[1])]
    frames = split_frames(data, pixel_format, size, stride)
    index = select_plane_index(len(frames), options) if len(frames) > 1 else 0
    return decode_rows(frames[index], pixel_format, size[0])


def _decode_row_array(
    samples: np.ndarray, pixel_format: PixelFormat, options: DecodeOptions
) -> DecodedImage | None:
    """Decodes (height, columns) uint8 or uint16. Returns None for a processed image of another format."""
    height, column_count = samples.shape
    is_bytes = samples.itemsize == 1
    detected = detect_packing(samples, _BYTE_FORMAT) if is_bytes else None
    is_pixels = not is_bytes or pixel_format.packing == BYTE_PACKING
    if options.frame_size is None:
        if is_pixels and not (pixel_format.pattern and detected and detected.packing == WORD_PACKING):
            return DecodedImage(samples, _find_white_level(samples, pixel_format))
        if options.allow_processed and not detected:
            return None
        packing = WORD_PACKING if is_pixels else pixel_format.packing
        max_width = column_count // packing.byte_count * packing.pixel_count
        raise LensreconError(
            "its rows may be padded, so their length does not give its width.",
            f"Give --frame-size WIDTHx{height} and --pixel-format, where WIDTH is at most {max_width}.",
        )

    width, valid_height = options.frame_size
    row_bytes = column_count * samples.itemsize
    if valid_height <= height <= round_up(valid_height, ROW_COUNT_ALIGNMENT):
        samples = samples[:valid_height]
        # A Raspberry Pi 5 delivers its 8-bit and unpacked modes as 16-bit words.
        if is_pixels and detected and detected.packing == WORD_PACKING and row_bytes >= 2 * width:
            return decode_rows(samples, pixel_format._replace(packing=WORD_PACKING), width)
        if is_pixels and 0 <= column_count - width <= MAX_ROW_PADDING_BYTES:
            return DecodedImage(samples[:, :width], _find_white_level(samples[:, :width], pixel_format))
        # An 8-bit picture has the same shape as a compressed buffer.
        may_be_picture = pixel_format.packing == PISP_PACKING and column_count == width
        if options.allow_processed and may_be_picture and not detected:
            return None
        max_row_bytes = max(2 * width + MAX_ROW_PADDING_BYTES, options.stride or 0)
        if pixel_format.count_row_bytes(width) <= row_bytes <= max_row_bytes:
            return decode_rows(_view_as_bytes(samples), pixel_format, width)
    if options.allow_processed:
        return None
    raise _make_size_error(samples, options.frame_size, pixel_format)


def _check_plain_image(samples: np.ndarray, options: DecodeOptions) -> None:
    """Refuses (height, width) samples that are packed bytes, or that contradict `options.frame_size`."""
    assumed = _BYTE_FORMAT._replace(pattern=options.bayer_pattern)
    if samples.dtype == np.uint8 and (detected := detect_packing(samples, assumed)):
        raise LensreconError(
            f"holds the bytes of a raw buffer, packed like {detected}.",
            f"To unpack them, {RAW_BUFFER_REMEDY}. If they are pixels, give --pixel-format R8.",
        )
    if options.frame_size and not options.allow_processed:
        width, height = options.frame_size
        if len(samples) != height or not 0 <= samples.shape[1] - width <= MAX_ROW_PADDING_BYTES:
            raise _make_size_error(samples, options.frame_size)


def _make_size_error(
    samples: np.ndarray, size: tuple[int, int], pixel_format: PixelFormat | None = None
) -> LensreconError:
    expected = f"{size[0]}x{size[1]} {pixel_format or ''}".rstrip()
    row_bytes = samples.shape[1] * samples.itemsize
    return LensreconError(
        f"its {len(samples)} rows of {row_bytes} bytes are not a frame of {expected}.",
        "Check --pixel-format and --frame-size, which gives the width first.",
    )


def _find_white_level(samples: np.ndarray, pixel_format: PixelFormat) -> int:
    """Returns the full-scale count. A Raspberry Pi 5 shifts unpacked samples to the top of 16 bits."""
    unshifted_white_level = 2**pixel_format.bits - 1
    is_packed = pixel_format.packing not in (BYTE_PACKING, WORD_PACKING)
    if samples.itemsize == 1 or pixel_format.bits == 16:
        return unshifted_white_level
    used_bits = int(np.bitwise_or.reduce(samples, axis=None))
    # A dark frame stays below the unshifted white level, but its low bits are still all zero.
    has_zero_low_bits = (
        not is_packed and used_bits % 2 ** (16 - pixel_format.bits) == 0 and np.ptp(samples) > 0
    )
    return 65535 if used_bits > unshifted_white_level or has_zero_low_bits else unshifted_white_level


def _view_as_bytes(samples: np.ndarray) -> np.ndarray:
    """Views (..., count) integers as (..., count * itemsize) little-endian bytes."""
    return np.ascontiguousarray(samples, samples.dtype.newbyteorder("<")).view(np.uint8)
