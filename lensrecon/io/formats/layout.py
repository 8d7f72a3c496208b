"""Finds the channel and plane axes of an array, and extracts one (channels, height, width) image."""

import numpy as np

from lensrecon.io.image_data import DecodedImage, DecodeOptions, select_plane_index
from lensrecon.io.limits import MIN_SIDE_PIXELS
from lensrecon.runtime.errors import LensreconError

_OPAQUE_ALPHA_VALUES = (1, 255, 65535)
"""Full scale for floats, 8 bits and 16 bits."""

# Empirical thresholds.
_MAX_GREEN_DIFFERENCE = 0.02
"""The relative difference between the means of a mosaic's two green planes."""
_MIN_COLOUR_DIFFERENCE = 0.1
"""The relative difference that shows two planes to be different colours."""
_MIN_OPAQUE_FRACTION = 0.25
"""The fraction of an alpha plane that is at full scale."""
_MAX_ALPHA_CORRELATION = 0.5
"""A plane that correlates more than this with a colour plane holds light."""
_SAMPLED_SIDE_PIXELS = 200
"""Statistics are taken on a grid of about this many rows."""


def to_planar(decoded: DecodedImage, options: DecodeOptions) -> np.ndarray:
    """Returns a (channels, height, width) view without alpha, so that other planes stay unread."""
    samples = decoded.samples
    if samples.dtype.kind not in "buif":
        type_name = "complex" if samples.dtype.names == ("real", "imag") else samples.dtype
        raise LensreconError(f"holds {type_name} values.", "Save it with integers or real numbers.")
    if decoded.is_plane_selected:
        options = options._replace(plane=None)

    image = samples.squeeze()
    channel_axis = find_channel_axis(image.shape, options.channel_count)
    if decoded.has_channel_axis:
        image = samples if options.plane is None else _select_plane(samples, 0, options)
    elif channel_axis is not None:
        image = np.moveaxis(image, channel_axis, 0)
        if image.ndim == 4:  # MATLAB's layout is (height, width, channels, planes).
            image = _select_plane(image, -1 if channel_axis == 2 else 1, options)
    else:
        image = _infer_layout(decoded, options)

    if image.ndim not in (2, 3) or not image.size:
        raise LensreconError(f"its shape {samples.shape} is not one image.", "Save one frame in each file.")
    if min(image.shape[-2:]) < MIN_SIDE_PIXELS:
        problem = f"{format_size(image.shape)} is too small."
        raise LensreconError(problem, f"Each side needs {MIN_SIDE_PIXELS} pixels or more.")
    return image[None] if image.ndim == 2 else image


def find_channel_axis(shape: tuple[int, ...], channel_count: int | None) -> int | None:
    """Returns the axis of length `channel_count` in the squeezed shape of an image or a stack, if any."""
    candidates = {3: (2, 0), 4: (3, 1, 2)}.get(len(shape), ())
    return next((axis for axis in candidates if shape[axis] == channel_count), None)


def format_size(shape: tuple[int, ...]) -> str:
    """Formats the last two axes as HEIGHTxWIDTH."""
    return f"{shape[-2]}x{shape[-1]}"


def _infer_layout(decoded: DecodedImage, options: DecodeOptions) -> np.ndarray:
    """Returns (height, width) or (channels, height, width) for any layout that can be recognised."""
    samples, image = decoded.samples, decoded.samples.squeeze()
    has_plane_and_channel_axes = image.ndim == 4
    # LenslessPiCam's layout is (depth, height, width, colour), also for one colour.
    is_depth_first = samples.ndim == 4 and len(samples) > 1 and min(samples.shape[1:3]) >= MIN_SIDE_PIXELS
    if (decoded.is_stack or is_depth_first) and image.ndim in (3, 4):
        image = _select_plane(image, 0, options)
    elif image.ndim == 4:
        image = _select_plane(image, -1 if image.shape[2] == 3 else 0, options)
    if image.ndim != 3 or not image.size:
        return image

    first_length, middle_length, last_length = image.shape
    is_interleaved = last_length <= max(4, first_length - 1) and last_length <= middle_length
    planes = np.moveaxis(image, -1, 0) if is_interleaved else image
    if options.plane is not None and not has_plane_and_channel_axes:
        return _select_plane(planes, 0, options)
    if len(planes) == 3:
        return planes
    if len(planes) in (2, 4) and _is_alpha(planes, decoded.has_alpha and not options.bayer_pattern):
        return planes[:-1]
    if len(planes) == 4 and options.bayer_pattern:
        return _interleave_mosaic(planes, options.bayer_pattern)
    # A PSF's last axis may be depth, a dark frame's may be time, and four planes may be a mosaic.
    is_capture = options.is_sensor_data and not options.average_frames
    is_channel_last = is_interleaved and last_length < middle_length and last_length != 4
    if has_plane_and_channel_axes or (is_capture and is_channel_last):
        return planes
    return _select_plane(planes, 0, options)


def _is_alpha(planes: np.ndarray, is_declared: bool) -> bool:
    """Tests whether the last of (2 or 4, height, width) planes is alpha.

    Libraries declare any fourth plane as alpha, so a declared one must also be unlike the other planes.
    """
    step = max(1, min(planes.shape[1:]) // _SAMPLED_SIDE_PIXELS)
    sampled = planes[:, ::step, ::step].reshape(len(planes), -1).astype(float)
    *colours, last = np.nan_to_num(sampled).clip(-1e30, 1e30)  # The squares must not overflow.
    is_opaque = last.max() in _OPAQUE_ALPHA_VALUES and np.mean(last == last.max()) > _MIN_OPAQUE_FRACTION
    if np.ptp(last) == 0 or is_opaque:
        return True
    return is_declared and not any(
        np.ptp(colour) and np.corrcoef(colour, last)[0, 1] > _MAX_ALPHA_CORRELATION for colour in colours
    )


def _interleave_mosaic(planes: np.ndarray, pattern: str) -> np.ndarray:
    """Interleaves (4, height, width) planes to a (2 * height, 2 * width) mosaic.

    The planes are in the order of `pattern`, unless their means show that they are sorted by colour.
    """
    means = planes.mean(axis=(1, 2), dtype=float)

    def measure_green_difference(order: str) -> float:
        first, second = means[order.index("G")], means[order.rindex("G")]
        return abs(first - second) / (abs(first + second) / 2 or 1)

    sorted_order = min(("RGGB", "RGBG"), key=measure_green_difference)
    is_sorted_by_colour = (
        measure_green_difference(sorted_order) < _MAX_GREEN_DIFFERENCE
        and measure_green_difference(pattern) > _MIN_COLOUR_DIFFERENCE
    )
    order = sorted_order if is_sorted_by_colour else pattern
    mosaic = np.empty((2 * planes.shape[1], 2 * planes.shape[2]), planes.dtype)
    for cell_index, colour in enumerate(pattern):
        is_second_green = cell_index != pattern.index(colour)
        plane_index = order.rindex(colour) if is_second_green else order.index(colour)
        mosaic[cell_index // 2 :: 2, cell_index % 2 :: 2] = planes[plane_index]
    return mosaic


def _select_plane(stack: np.ndarray, axis: int, options: DecodeOptions) -> np.ndarray:
    """Returns a view of `stack` without `axis`, at the index `options.plane`."""
    return np.moveaxis(stack, axis, 0)[select_plane_index(stack.shape[axis], options)]
