"""Finds the time axis of an array, or the frames in a file of raw buffers, and reads one frame at a time.

Each function returns None for a still. `psf_size` is the PSF's (height, width), or () if it is unknown.
"""

import contextlib
import math
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from lensrecon.io.formats import containers
from lensrecon.io.formats.layout import find_channel_axis, to_planar
from lensrecon.io.formats.raw_buffers import decode_rows
from lensrecon.io.formats.strides import find_recording_layout
from lensrecon.io.image_data import AmbiguousPlaneError, DecodedImage, DecodeOptions, FrameSequence
from lensrecon.io.limits import MIN_SIDE_PIXELS, check_array_frame_count, check_image_size

type Shape = tuple[int, ...]

_MAX_COLOUR_PLANES = 4
"""RGBA, or the four planes of a Bayer mosaic. An axis of this length or less may belong to one picture."""


def find_time_axis(
    shape: Shape, options: DecodeOptions, psf_size: Shape, is_matlab: bool = False
) -> int | None:
    """Returns the first or last axis of `shape` that is longer than 1, if that is time.

    If both could be, the PSF's size decides, and then the convention: last in MATLAB, and first elsewhere.
    """
    check_array_frame_count(shape)
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    if len(axes) not in (3, 4):
        return None
    channel_axis = find_channel_axis(tuple(shape[axis] for axis in axes), options.channel_count)
    if channel_axis is not None:  # MATLAB's layout is (height, width, channels, frames).
        return None if len(axes) == 3 else axes[-1 if channel_axis == 2 else 0]

    frame_sizes: dict[int, Shape] = {}
    for candidate in (axes[-1], axes[0]) if is_matlab else (axes[0], axes[-1]):
        frame_shape = [shape[axis] for axis in axes if axis != candidate]
        size = tuple(length for length in frame_shape if length >= MIN_SIDE_PIXELS)
        has_outer_channels = min(frame_shape[0], frame_shape[-1]) < MIN_SIDE_PIXELS
        if len(size) == 2 and (len(frame_shape) == 2 or has_outer_channels):
            frame_sizes[candidate] = size
    if not frame_sizes:
        return None
    # An axis of length 3 is more likely RGB than time.
    axis = max(
        frame_sizes, key=lambda axis: (frame_sizes[axis] == psf_size, len(axes) == 3 or shape[axis] != 3)
    )
    has_grey_channel_axis = len(shape) == 4 and axis == 0 and 1 in (shape[1], shape[3])
    if len(axes) == 4 or shape[axis] > _MAX_COLOUR_PLANES or has_grey_channel_axis:
        return axis
    is_movie = axis == axes[0] and not _is_one_picture(shape[axis], frame_sizes[axis], options, psf_size)
    return axis if is_movie else None


def find_array_frames(
    get_array: Callable[[], np.ndarray], options: DecodeOptions, psf_size: Shape, is_matlab: bool = False
) -> FrameSequence | None:
    """Calls `get_array` anew for each frame, as one memory map would keep all that was read resident."""
    array = get_array()
    if array.squeeze().ndim == 1 and array.dtype.kind == "u":
        return _find_raw_frames(lambda: get_array().reshape(-1).view(np.uint8), options)
    axis = find_time_axis(array.shape, options, psf_size, is_matlab)
    if axis is None or _has_alpha_plane(array, options):
        return None
    return FrameSequence(
        array.shape[axis], lambda index: DecodedImage(np.moveaxis(get_array(), axis, 0)[index].squeeze())
    )


def find_npy_frames(path: Path, options: DecodeOptions, psf_size: Shape) -> FrameSequence | None:
    with path.open("rb") as file:
        shape, is_fortran, dtype = containers.read_npy_header(file)
        data_offset = file.tell()
    if dtype.hasobject or not math.prod(shape):
        return None
    if is_fortran or not _has_contiguous_frames(shape, options, psf_size):
        return find_array_frames(lambda: np.asarray(np.lib.format.open_memmap(path, "r")), options, psf_size)

    def read_bytes(offset: int, byte_count: int) -> np.ndarray:
        return np.fromfile(path, np.uint8, byte_count, offset=data_offset + offset)

    return _make_contiguous_frames(read_bytes, path.stat().st_size - data_offset, shape, dtype)


@contextlib.contextmanager
def open_npz_frames(path: Path, options: DecodeOptions, psf_size: Shape) -> Iterator[FrameSequence | None]:
    with (
        zipfile.ZipFile(path) as archive,
        archive.open(containers.select_npz_member(archive, options)) as file,
    ):
        shape, is_fortran, dtype = containers.read_npy_header(file)
        data_offset = file.tell()

        def read_bytes(offset: int, byte_count: int) -> np.ndarray:
            file.seek(data_offset + offset)
            return np.frombuffer(file.read(byte_count), np.uint8)

        if not (is_fortran or dtype.hasobject) and _has_contiguous_frames(shape, options, psf_size):
            stored_bytes = archive.getinfo(file.name).file_size - data_offset
            yield _make_contiguous_frames(read_bytes, stored_bytes, shape, dtype)
        elif len(shape) == 1 or find_time_axis(shape, options, psf_size) is not None:
            array = containers.read_npz(path, options)
            yield find_array_frames(lambda: array, options, psf_size)
        else:
            yield None


@contextlib.contextmanager
def open_mat_frames(path: Path, options: DecodeOptions, psf_size: Shape) -> Iterator[FrameSequence | None]:
    """Opens a MAT or HDF5 file."""
    with containers.open_mat_variable(path, options) as variable:
        shape, load_slice = variable.shape, variable.load_slice
        axis = find_time_axis(shape, options, psf_size, variable.is_matlab)
        if axis is None:
            yield None
        elif load_slice is None or shape[axis] <= _MAX_COLOUR_PLANES:
            array = variable.load_checked()
            yield find_array_frames(lambda: array, options, psf_size, variable.is_matlab)
        else:
            check_image_size(shape[:axis] + shape[axis + 1 :])
            yield FrameSequence(shape[axis], lambda index: DecodedImage(load_slice(axis, index).squeeze()))


def find_raw_file_frames(path: Path, options: DecodeOptions) -> FrameSequence | None:
    return _find_raw_frames(lambda: np.asarray(np.memmap(path, np.uint8, mode="r")), options)


def _find_raw_frames(get_bytes: Callable[[], np.ndarray], options: DecodeOptions) -> FrameSequence | None:
    """`get_bytes` returns (byte count,) uint8."""
    pixel_format, size = options.pixel_format, options.frame_size
    if not (pixel_format and size):
        return None
    check_image_size(size)
    width, height = size
    frame_count, stride = find_recording_layout(get_bytes(), pixel_format, size, options.stride)

    def read_frame(index: int) -> DecodedImage:
        content = get_bytes()[index * height * stride :][: height * stride]
        _require_byte_count(content, height * stride)
        return decode_rows(content.reshape(height, stride), pixel_format, width)._replace(is_unpacked=True)

    return FrameSequence(frame_count, read_frame) if frame_count > 1 else None


def _has_contiguous_frames(shape: Shape, options: DecodeOptions, psf_size: Shape) -> bool:
    """Returns whether a C-ordered array is a movie by its shape alone, with time as its first axis."""
    return find_time_axis(shape, options, psf_size) == 0 and shape[0] > _MAX_COLOUR_PLANES


def _make_contiguous_frames(
    read_bytes: Callable[[int, int], np.ndarray], stored_bytes: int, shape: Shape, dtype: np.dtype
) -> FrameSequence:
    """`read_bytes` takes an offset and a count. A truncated file ends with one frame that fails to load."""
    check_image_size(shape[1:])
    frame_bytes = math.prod(shape[1:]) * dtype.itemsize

    def read_frame(index: int) -> DecodedImage:
        content = read_bytes(index * frame_bytes, frame_bytes)
        _require_byte_count(content, frame_bytes)
        return DecodedImage(content.view(dtype).reshape(shape[1:]).squeeze())

    return FrameSequence(min(shape[0], stored_bytes // frame_bytes + 1), read_frame)


def _is_one_picture(plane_count: int, plane_size: Shape, options: DecodeOptions, psf_size: Shape) -> bool:
    """Returns whether 2 to 4 planes are RGB or the planes of a Bayer mosaic, and not frames."""
    if options.pixel_format and options.frame_size and options.frame_size[1] == plane_size[0]:
        return False  # Each plane is a raw buffer.
    is_half_of_psf = psf_size == tuple(2 * side for side in plane_size)
    is_mosaic = is_half_of_psf or (bool(options.bayer_pattern) and psf_size != plane_size)
    return plane_count == 3 or (plane_count == 4 and is_mosaic)


def _has_alpha_plane(array: np.ndarray, options: DecodeOptions) -> bool:
    """Returns whether a (2 or 4, height, width) array is one grey or RGB picture with an alpha plane."""
    if array.ndim != 3 or len(array) not in (2, 4):
        return False
    try:
        to_planar(DecodedImage(array), options._replace(bayer_pattern=None, is_sensor_data=False))
    except AmbiguousPlaneError:
        return False
    return True


def _require_byte_count(content: np.ndarray, byte_count: int) -> None:
    if len(content) < byte_count:
        raise ValueError("the file ends early")
