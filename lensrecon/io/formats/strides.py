"""Finds the stride (the row length in bytes) and the frame count of raw buffers that have no header."""

import math
from typing import Literal

import numpy as np

from lensrecon.io.formats.padding import MAX_ROW_PADDING_BYTES
from lensrecon.io.pixel_formats import WORD_PACKING, PixelFormat
from lensrecon.runtime.errors import LensreconError

_PAGE_BYTES = 4096
"""A buffer that is dumped from memory may be rounded up to whole pages."""
ROW_COUNT_ALIGNMENT = 16
"""Older Raspberry Pi drivers round a buffer's height up to a multiple of this."""
_SINGLE_FRAME_ALIGNMENTS_BYTES = (1, 16, 32, 64)
"""The row alignments that are tried for one frame that is followed by padding."""

# The remaining constants are empirical.
_MIN_COMPARED_SAMPLE_COUNT, _MAX_COMPARED_SAMPLE_COUNT = 64, 50_000
"""The number of samples on which two lags are compared. The maximum bounds the cost."""
_MIN_Z_SCORE = 5
"""In standard errors: how much better one lag must match than another."""
_PROBED_SECTION_COUNT = 8
"""The number of evenly spaced sections of a recording, of which the most varied is analysed."""
_PROBED_SAMPLE_COUNT = 2048
"""The approximate number of samples from which a section's variation is measured."""
_DISTANT_ROW_COUNT = 8
"""Over this many rows, a small error in the stride adds up to a shift that shows in a smooth capture."""


def split_frames(
    data: np.ndarray, pixel_format: PixelFormat, size: tuple[int, int], stride: int | None = None
) -> np.ndarray:
    """Splits bytes into whole frames, and reads only a few rows to do so.

    Args:
        data: (bytes,) uint8, which may be memory-mapped.
        pixel_format: The packing of the rows.
        size: (width, height) in pixels.
        stride: The row length in bytes, if it is known.

    Returns:
        A (frames, height, stride) view of `data`.
    """
    width, height = size
    byte_count, min_stride = len(data), pixel_format.count_row_bytes(width)
    check_stride(stride, pixel_format, width)
    candidates = [stride] if stride else range(min_stride, min_stride + MAX_ROW_PADDING_BYTES + 1)
    exact_strides = [candidate for candidate in candidates if byte_count % (candidate * height) == 0]
    if byte_count and exact_strides:
        if len(exact_strides) > 1:
            section = _select_lit_section(data, min_stride * height)
            exact_strides.sort(key=lambda candidate: _measure_row_mismatch(section, candidate))
        return data.reshape(-1, height, exact_strides[0])

    # One frame, followed by padding rows or by the rest of a memory page.
    aligned_strides = [round_up(min_stride, alignment) for alignment in _SINGLE_FRAME_ALIGNMENTS_BYTES]
    for candidate in [stride] if stride else aligned_strides:
        row_padded_bytes = candidate * round_up(height, ROW_COUNT_ALIGNMENT)
        page_padded_bytes = round_up(candidate * height, _PAGE_BYTES)
        if byte_count in (row_padded_bytes, page_padded_bytes):
            return data[: candidate * height].reshape(1, height, candidate)
    if not stride and byte_count % height == 0 and min_stride < byte_count // height < 2 * min_stride:
        return data.reshape(1, height, -1)
    frame_bytes = f"{stride * height} each" if stride else f"{min_stride * height} each and any padding"
    raise LensreconError(
        f"its {byte_count} bytes are not whole frames of {width}x{height} {pixel_format}, "
        f"which take {frame_bytes}.",
        "Check --pixel-format, --frame-size and --stride, and that the file is complete.",
    )


def find_recording_layout(
    data: np.ndarray, pixel_format: PixelFormat, size: tuple[int, int], stride: int | None = None
) -> tuple[int, int]:
    """Returns the frame count and the stride of (bytes,). The count includes a truncated last frame.

    The arguments are those of `split_frames`.
    """
    width, height = size
    check_stride(stride, pixel_format, width)
    section = _select_lit_section(data, 2 * pixel_format.count_row_bytes(width) * height)
    row_stride = stride or find_stride(section, pixel_format, width)
    frame_bytes = row_stride * height
    try:
        frame_count, _, dividing_stride = split_frames(data, pixel_format, size, stride).shape
    except LensreconError:
        if len(data) < (1 if stride else 2) * frame_bytes:
            raise
        if not (stride or _has_frame_structure(data, pixel_format, row_stride, height)):
            raise
    else:
        # A truncated recording may be divisible by a wrong stride by chance.
        is_coincidence = (
            dividing_stride != row_stride
            and len(data) > frame_bytes
            and _is_better_lag(section, pixel_format, 2 * row_stride, 2 * dividing_stride)
        )
        if not is_coincidence:
            return frame_count, dividing_stride
    return -(-len(data) // frame_bytes), row_stride


def find_stride(data: np.ndarray, pixel_format: PixelFormat, width: int) -> int:
    """Returns the stride of (bytes,): the unpadded one, unless an aligned one is clearly better."""
    best = min_stride = pixel_format.count_row_bytes(width)
    row_period = 2 if pixel_format.pattern else 1
    for stride in _list_aligned_strides(min_stride):
        if _is_better_lag(data, pixel_format, row_period * stride, row_period * best):
            best = stride
    return best


def rate_stride_evidence(
    data: np.ndarray, pixel_format: PixelFormat, width: int, stride: int
) -> Literal["clear", "ambiguous", "none"]:
    """Rates how well (bytes,) support `stride`.

    Returns:
        "clear" if they rule out all other aligned strides, "ambiguous" if they only show some row
        structure, and "none" if they show no structure, as in a dark frame.
    """
    row_counts = (2 if pixel_format.pattern else 1, _DISTANT_ROW_COUNT)

    def is_better_than(other: int) -> bool:
        return any(_is_better_lag(data, pixel_format, rows * stride, rows * other) for rows in row_counts)

    min_stride = pixel_format.count_row_bytes(width)
    if all(map(is_better_than, {min_stride, *_list_aligned_strides(min_stride)} - {stride})):
        return "clear"
    # A shift by whole groups of pixels changes nothing in a frame of uniform noise.
    shift_bytes = round_up(min_stride // 4, 2 * pixel_format.packing.byte_count)
    has_structure = _is_better_lag(data, pixel_format, 2 * stride, 2 * stride + shift_bytes)
    return "ambiguous" if has_structure else "none"


def check_stride(stride: int | None, pixel_format: PixelFormat, width: int) -> None:
    """Refuses a stride that is too short for a row of `width` pixels."""
    if stride and stride < (min_stride := pixel_format.count_row_bytes(width)):
        raise LensreconError(
            f"--stride {stride} is less than the {min_stride} bytes of {width} pixels of {pixel_format}.",
            "Give the size, stride and format that rpicam-raw prints.",
        )


def round_up(length: int, multiple: int) -> int:
    return length + -length % multiple


def _list_aligned_strides(min_stride: int) -> list[int]:
    """Returns the longer strides that an alignment to 8, 16, ... or 256 bytes gives."""
    return sorted({round_up(min_stride, 2**power) for power in range(3, 9)} - {min_stride})


def _select_lit_section(data: np.ndarray, byte_count: int) -> np.ndarray:
    """Returns `byte_count` or more consecutive bytes that vary most, as a dark frame shows no stride."""
    byte_count = max(byte_count, 2 * _MAX_COMPARED_SAMPLE_COUNT)  # Small frames have too few samples.
    if len(data) <= byte_count:
        return data
    starts = np.linspace(0, len(data) - byte_count, _PROBED_SECTION_COUNT).astype(int) // 2 * 2
    sections = [data[start : start + byte_count] for start in starts]
    step = 2 * _select_sample_step(byte_count // 2, _PROBED_SAMPLE_COUNT)
    # The odd bytes are the high bytes of 16-bit words, and a fair sample of every other packing.
    return max(sections, key=lambda section: _measure_spread(section[1::step]))


def _measure_spread(samples: np.ndarray) -> tuple[float, float]:
    """Returns the median absolute deviation of (samples,) bytes and, for ties, their standard deviation.

    The median ignores a packed format's low-bit bytes, which vary over their whole range even in the dark.
    """
    return float(np.median(np.abs(samples - np.median(samples)))), float(samples.std())


def _select_sample_step(sample_count: int, max_count: int) -> int:
    """Returns a step that visits every byte of each packing's groups, which have up to 8 bytes."""
    step = sample_count // max_count | 1
    while math.gcd(step, 3 * 5 * 7) > 1:
        step += 2
    return step


def _has_frame_structure(data: np.ndarray, pixel_format: PixelFormat, stride: int, height: int) -> bool:
    """Tests whether (bytes,) repeat after two rows and after one frame, better than at nearby lags."""
    frame_bytes, shift_bytes = stride * height, 16 * pixel_format.packing.byte_count
    lag_pairs = [(2 * stride, 2 * stride + sign * shift_bytes) for sign in (-1, 1)]
    lag_pairs += [(frame_bytes, frame_bytes + sign * 8 * stride) for sign in (-1, 1)]
    section = _select_lit_section(data, 2 * frame_bytes)
    return all(_is_better_lag(section, pixel_format, *lags) for lags in lag_pairs)


def _is_better_lag(data: np.ndarray, pixel_format: PixelFormat, lag: int, other_lag: int) -> bool:
    """Tests whether (bytes,) agree significantly better `lag` bytes apart than `other_lag` bytes apart."""
    if pixel_format.packing == WORD_PACKING and lag % 2 == 0 and other_lag % 2 == 0:
        data, lag, other_lag = data[: len(data) // 2 * 2].view("<u2"), lag // 2, other_lag // 2
    count = len(data) - max(lag, other_lag)
    if count < _MIN_COMPARED_SAMPLE_COUNT or min(lag, other_lag) <= 0:
        return False
    step = _select_sample_step(count, _MAX_COMPARED_SAMPLE_COUNT)
    reference, lagged, other_lagged = (
        data[start : start + count : step].astype(np.float32) for start in (0, lag, other_lag)
    )
    improvement = np.log1p(abs(reference - other_lagged)) - np.log1p(abs(reference - lagged))
    standard_error = improvement.std() / len(improvement) ** 0.5
    return bool(improvement.mean() > _MIN_Z_SCORE * standard_error)


def _measure_row_mismatch(section: np.ndarray, stride: int) -> float:
    """Returns the mean difference of (bytes,) one and two rows apart, which is least at the true stride."""
    count = len(section) - 2 * stride
    step = _select_sample_step(count, _MAX_COMPARED_SAMPLE_COUNT)
    reference, *lagged = (
        section[lag : lag + count : step].astype(np.int16) for lag in (0, stride, 2 * stride)
    )
    return sum(float(np.abs(samples - reference).mean()) for samples in lagged)
