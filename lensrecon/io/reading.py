"""Reads a file, an array or a frame of a movie as float32 (channels, height, width) counts."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from lensrecon.io.filesystem import require_file
from lensrecon.io.formats.decoders import decode_file, find_decoder, translate_decoder_errors
from lensrecon.io.formats.layout import to_planar
from lensrecon.io.formats.padding import remove_row_padding
from lensrecon.io.formats.raw_buffers import decode_raw_buffer
from lensrecon.io.formats.tiff import open_tiff_frames
from lensrecon.io.image_data import AmbiguousPlaneError, DecodedImage, DecodeOptions, FrameSequence
from lensrecon.io.limits import check_image_size
from lensrecon.io.recordings import average_recording, is_recording
from lensrecon.io.sources import MovieFrame, Source, get_path, get_source_name
from lensrecon.runtime.errors import LensreconError

_DEFAULT_OPTIONS = DecodeOptions()


def read_image(source: Source, role: str, options: DecodeOptions = _DEFAULT_OPTIONS) -> DecodedImage:
    """Reads one image.

    Args:
        source: A file, an array or a frame of a movie.
        role: What the image is, such as "PSF". Messages use it to name an array.
        options: How to decode it.

    Returns:
        An image whose `samples` are a new float32 (channels, height, width) array of counts. Its
        `white_level` is the file's, or else the maximum of an integer type, or else 1.

    Raises:
        AmbiguousPlaneError: The source is a stack that is neither selected from nor averaged.
    """
    if path := get_path(source):
        require_file(path)
    try:
        return _read_or_average(source, options)
    except LensreconError as error:
        error.file = get_source_name(source, role)
        error.args = (error.problem, error.remedy, error.file)
        raise


def read_full_array(source: Source, options: DecodeOptions) -> np.ndarray | None:
    """Returns all planes of an array or an array file in their stored layout, and None for other formats."""
    if (path := get_path(source)) is None:
        return to_array(source)
    decoder = find_decoder(path)
    return decode_file(path, options).samples if decoder and decoder.name in ("NPY", "NPZ", "MAT") else None


def to_array(source: Any) -> np.ndarray:
    """Converts a tensor on any device, or anything that NumPy accepts, to an array of the same shape."""
    if not hasattr(source, "detach"):
        return np.asarray(source)
    return (source.float() if source.is_floating_point() else source).numpy(force=True)


def _read_or_average(source: Source, options: DecodeOptions) -> DecodedImage:
    try:
        return _convert_image(_decode_source(source, options), options)
    except AmbiguousPlaneError as error:
        # A frame has no time axis left, so its planes are channels. Four may also be those of a mosaic.
        if isinstance(source, MovieFrame) and error.plane_count != 4:
            return _convert_image(source.load(), options._replace(channel_count=error.plane_count))
        if not options.average_frames or options.plane is not None:
            raise
        with _open_planes(source, options, error.plane_count) as planes:
            path = get_path(source)
            is_headerless = path is not None and find_decoder(path) is None
            may_be_stack = options.plane_option is not None and not is_headerless
            if may_be_stack and (planes.metadata.plane_depths_mm or not is_recording(planes)):
                raise
            return average_recording(planes)


@contextlib.contextmanager
def _open_planes(source: Source, options: DecodeOptions, plane_count: int) -> Iterator[FrameSequence]:
    """Gives access to the converted planes of a stack, while its file is parsed only once."""
    path = get_path(source)
    decoder = find_decoder(path) if path else None
    if path and decoder and decoder.name == "TIFF":
        with open_tiff_frames(path, options) as pages:
            if pages is not None:

                def read_page(index: int) -> DecodedImage:
                    with translate_decoder_errors(decoder.name):
                        page = pages.read_frame(index)
                    return _convert_image(page, options)

                yield pages._replace(read_frame=read_page)
                return
    decoded = _decode_source(source, options)
    yield FrameSequence(plane_count, lambda index: _convert_image(decoded, options._replace(plane=index)))


def _decode_source(source: Source, options: DecodeOptions) -> DecodedImage:
    if isinstance(source, MovieFrame):
        return source.load()
    path = get_path(source)
    return decode_file(path, options) if path else DecodedImage(to_array(source))


def _convert_image(decoded: DecodedImage, options: DecodeOptions) -> DecodedImage:
    """Converts a decoder's output to the result of `read_image`."""
    decoded = decode_raw_buffer(decoded, options)
    check_image_size(sorted(decoded.samples.shape)[-2:])
    decoded = decoded._replace(samples=to_planar(decoded, options))
    check_image_size(decoded.samples.shape)
    decoded = remove_row_padding(decoded, options)

    dtype = decoded.samples.dtype
    with np.errstate(over="ignore", invalid="ignore"):
        samples = decoded.samples.astype(np.float32, order="C")
    if dtype.kind == "f" and not np.isfinite(samples).all():
        raise LensreconError("holds NaN or infinity.", "Replace those samples.")
    white_level = decoded.white_level or (np.iinfo(dtype).max if dtype.kind in "ui" else 1)
    return decoded._replace(samples=samples, white_level=float(white_level))
