"""The input and output types of the decoders."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lensrecon.io.metadata import NO_METADATA, ImageMetadata
from lensrecon.io.pixel_formats import PixelFormat
from lensrecon.runtime.errors import LensreconError

SRGB, BT709, PQ, HLG = -1.0, -2.0, -3.0, -4.0
"""Sentinel values of `DecodedImage.gamma`, for transfer curves that are not power laws."""


class DecodeOptions(NamedTuple):
    """How to decode a file, and which part of it."""

    variable: str | None = None
    """The array to read from an NPZ, MAT or HDF5 file."""
    variable_option: str | None = None
    """The command-line flag that sets `variable`, for error messages."""
    plane: int | None = None
    """The index of the plane to read from a stack."""
    plane_option: str | None = None
    """The command-line flag that sets `plane`. It is None where the caller accepts no stack."""
    pixel_format: PixelFormat | None = None
    frame_size: tuple[int, int] | None = None
    """(width, height) in pixels, without padding."""
    stride: int | None = None
    """The length in bytes of a raw buffer's rows, with padding."""
    channel_count: int | None = None
    """The number of channels in an array or in a TIFF's pages, in place of what the file declares."""
    bayer_pattern: str | None = None
    """The pattern by which an array of four planes is interleaved into a mosaic."""
    is_sensor_data: bool = False
    """Whether the file may hold a raw buffer or row padding. Pictures and ground truth never do."""
    allow_processed: bool = False
    """Whether an image that does not match `pixel_format` is read as it is, as a cleaned PSF must be."""
    average_frames: bool = False
    """Whether a recording is averaged into one image."""


class DecodedImage(NamedTuple):
    """A file's samples in its own counts, with what the file states about them."""

    samples: np.ndarray
    """In the file's layout from a decoder, and (channels, height, width) from `read_image`."""
    white_level: float | None = None
    """The count at full scale, if the file states it."""
    black_level: np.ndarray | None = None
    """In counts, for each pixel of a 2x2 cell: (2, 2) or (channels, 2, 2)."""
    bayer_pattern: str | None = None
    gamma: float = 1.0
    """The exponent that makes the samples linear, or a sentinel such as `SRGB`."""
    is_jpeg: bool = False
    is_stack: bool = False
    """Whether the file states that its first axis is not colour."""
    has_channel_axis: bool = False
    """Whether the file states that `samples` is (channels, height, width)."""
    is_channel_axis_guessed: bool = False
    """Whether that statement may be only tifffile's default label for an unnamed axis."""
    is_plane_selected: bool = False
    """Whether the decoder has applied `DecodeOptions.plane` already."""
    has_alpha: bool = False
    """Whether the file states that its last channel is alpha."""
    is_developed: bool = False
    """Whether the black level has been subtracted already."""
    is_preprocessed: bool = False
    """Whether `lensrecon pair` wrote it: linear, demosaiced and developed, so no sensor option applies."""
    padding_columns: int = 0
    """The number of zero columns that were detected and removed at the right edge."""
    is_unpacked: bool = False
    """Whether it has been unpacked from a raw buffer already."""
    is_video: bool = False
    is_lossy: bool = False
    """Whether video compression has blurred the level at which the sensor clips."""
    is_gamma_guessed: bool = False
    """Whether sRGB is assumed for a video that states no transfer curve."""
    averaged_frame_count: int = 1
    """If it exceeds 1, `samples` is a mean, and so need not be whole counts."""
    metadata: ImageMetadata = NO_METADATA


class FrameSequence(NamedTuple):
    """Frames or planes with random access."""

    frame_count: int
    read_frame: Callable[[int], DecodedImage]
    frame_rate: float | None = None
    """In frames a second."""
    metadata: ImageMetadata = NO_METADATA


class AmbiguousPlaneError(LensreconError):
    """A file has several planes, and `DecodeOptions.plane` selects none of them."""

    plane_count: int


def select_plane_index(plane_count: int, options: DecodeOptions) -> int:
    """Returns `options.plane`, or raises `AmbiguousPlaneError` if it is unset or out of range."""
    if options.plane is not None and 0 <= options.plane < plane_count:
        return options.plane
    if options.plane_option:
        remedy = f"Choose a depth with {options.plane_option} 0 to {plane_count - 1}"
    else:
        remedy = "Save one frame in each file"
    if options.is_sensor_data:
        remedy += f", or give --channels {plane_count} if the planes are channels"
        if plane_count == 4:
            remedy += ", or --bayer PATTERN for the four planes of a mosaic in an array"
    error = AmbiguousPlaneError(f"is a stack of {plane_count} planes, not one image.", f"{remedy}.")
    error.plane_count = plane_count
    raise error
