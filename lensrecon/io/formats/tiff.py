"""TIFF files: their pages, grouped into frames by any channel axis."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lensrecon.io.formats.camera_raw import CAMERA_RAW_SUFFIXES, read_camera_raw
from lensrecon.io.formats.colour_tags import read_icc_gamma
from lensrecon.io.formats.hyperstacks import HyperstackLayout, read_hyperstack_layout
from lensrecon.io.image_data import DecodedImage, DecodeOptions, FrameSequence, select_plane_index
from lensrecon.io.limits import MIN_SIDE_PIXELS, check_image_size
from lensrecon.runtime.errors import LensreconError

# Values of the PhotometricInterpretation and Compression tags.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR, _MOSAIC = 0, 1, 2, 3, 5, 6, 32803
_JPEG_COMPRESSION = 7

_MIN_SEQUENTIAL_PAGE_COUNT = 32
"""This many pages or more are read in file order, as sorting them into series is slow. Empirical."""
_MAX_THUMBNAIL_AREA_FRACTION = 0.3
"""An unmarked page with more of the largest page's area is not a thumbnail; empirical."""
_TRUNCATED_MESSAGE = "its data ends early"


def read_tiff(path: Path, options: DecodeOptions) -> DecodedImage:
    """Decodes the only frame of a TIFF or a TIFF-based camera RAW file, or the selected plane."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        first_page = file.pages.first
        check_image_size(first_page.shape)
        if _is_camera_raw(first_page, path):
            for page in (first_page, *(first_page.pages or ())):
                _require_complete_page(page)  # LibRaw would print its own message.
            return read_camera_raw(path, options)
        frames = _index_frames(file, options)
        if frames.frame_count == 1:
            return frames.read_frame(0)
        plane = frames.read_frame(select_plane_index(frames.frame_count, options))
        return plane._replace(is_plane_selected=True)


@contextlib.contextmanager
def open_tiff_frames(path: Path, options: DecodeOptions) -> Iterator[FrameSequence | None]:
    """Opens a TIFF as a sequence of frames. Yields None for one frame, with any number of channels."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        frames = None if _is_camera_raw(file.pages.first, path) else _index_frames(file, options)
        yield frames if frames and frames.frame_count > 1 else None


def _index_frames(file: Any, options: DecodeOptions) -> FrameSequence:
    """Groups the pages of a `tifffile.TiffFile` into frames, without decoding any."""
    layout = read_hyperstack_layout(file)
    pages = (
        _index_contiguous_pages(file, layout) or _index_sequential_pages(file, layout) or _index_series(file)
    )
    channel_count, channel_step = layout.channel_count, layout.channel_step
    if options.channel_count not in (None, channel_count) and pages.frame_count % options.channel_count == 0:
        channel_count, channel_step = options.channel_count, 1
    may_infer_axes = options.is_sensor_data and options.channel_count is None
    has_grey_pages = file.pages.first.samplesperpixel == 1 and _is_image_page(file.pages.first)
    if not has_grey_pages or (may_infer_axes and layout.is_mislabelled_movie):
        channel_count = 1

    def read_frame(index: int) -> DecodedImage:
        if channel_count <= 1:
            return pages.read_frame(index)._replace(metadata=layout.metadata)
        check_image_size((channel_count, *file.pages.first.shape))
        block_index, index_in_block = divmod(index, channel_step)
        first_page_index = block_index * channel_count * channel_step + index_in_block
        page_indices = range(first_page_index, first_page_index + channel_count * channel_step, channel_step)
        if page_indices[-1] >= pages.frame_count:
            raise ValueError(_TRUNCATED_MESSAGE)
        channels = [pages.read_frame(page_index) for page_index in page_indices]
        samples = np.stack([channel.samples.squeeze() for channel in channels])
        return channels[0]._replace(
            samples=samples,
            has_channel_axis=True,
            is_channel_axis_guessed=may_infer_axes and layout.is_channel_axis_guessed,
            metadata=layout.metadata,
        )

    frame_count = -(-pages.frame_count // max(1, channel_count))
    return FrameSequence(frame_count, read_frame, layout.frame_rate, layout.metadata)


def _index_contiguous_pages(file: Any, layout: HyperstackLayout) -> FrameSequence | None:
    """Indexes uncompressed pages that follow the first page's data and have no directory of their own.

    ImageJ writes these past 4 GB, and a truncated file may have lost its directories.
    """
    page, handle = file.pages.first, file.filehandle
    if layout.page_count <= 1 or file.is_ome or not (page.is_final and _is_image_page(page)):
        return None
    if len(file.pages) > 1:
        return None
    check_image_size(page.shape)
    data_offset = page.dataoffsets[0]

    def read_page(index: int) -> DecodedImage:
        handle.seek(data_offset + index * page.nbytes)
        samples = handle.read_array(file.byteorder + page.dtype.char, page.size)
        return _interpret_samples(samples.reshape(page.shape), page)

    # The first missing page counts, so that reading it reports the truncation.
    complete_page_count = (handle.size - data_offset) // page.nbytes
    return FrameSequence(min(layout.page_count, complete_page_count + 1), read_page)


def _index_sequential_pages(file: Any, layout: HyperstackLayout) -> FrameSequence | None:
    """Indexes the pages of a long or truncated file in file order."""
    pages, first_page, handle = file.pages, file.pages.first, file.filehandle
    page_count, offset_bytes = len(pages), file.tiff.offsetsize
    handle.seek(pages.next_page_offset)
    is_truncated = handle.read(offset_bytes) != bytes(offset_bytes)  # A complete chain ends in a null offset.
    if page_count < (2 if is_truncated else _MIN_SEQUENTIAL_PAGE_COUNT) or not _is_image_page(first_page):
        return None
    has_thumbnail = any(pages[index].shape != first_page.shape for index in (1, 1 if is_truncated else -1))
    may_be_reordered = file.is_ome and layout.channel_count > 1 and not is_truncated
    if has_thumbnail or may_be_reordered:
        return None

    def read_page(index: int) -> DecodedImage:
        if index == page_count:
            raise ValueError(_TRUNCATED_MESSAGE)
        page = pages.get(index)
        check_image_size(page.shape)
        _require_complete_page(page)
        return _interpret_samples(page.asarray(), page)

    return FrameSequence(page_count + is_truncated, read_page)


def _index_series(file: Any) -> FrameSequence:
    """Indexes the pages of all tifffile series of the largest size, which skips thumbnails and masks."""
    max_pixel_count = max(map(_count_pixels, file.series))
    image_series = [
        series
        for series in file.series
        if _count_pixels(series) == max_pixel_count and not series.keyframe.is_mask
    ]
    page_counts = [_count_series_pages(series) for series in image_series]
    page_count = sum(page_counts)
    _require_uniform_size(file.series, max_pixel_count, page_count)
    series_ends = np.cumsum(page_counts)

    def read_page(index: int) -> DecodedImage:
        series_index = int(np.searchsorted(series_ends, index, side="right"))
        series, series_page_count = image_series[series_index], page_counts[series_index]
        index -= int(series_ends[series_index]) - series_page_count
        keyframe = series.keyframe
        check_image_size(keyframe.shape)
        if len(series) == series_page_count > 1:
            _require_complete_page(series[index])
            return _interpret_samples(series[index].asarray(), keyframe)
        check_image_size(series.shape)
        for page in series:
            _require_complete_page(page)
        samples = series.asarray()
        if series_page_count > 1:
            samples = samples.reshape(series_page_count, *keyframe.shape)[index]
        return _interpret_samples(samples, keyframe)

    if file.is_ome and not any(series.is_multifile for series in image_series):
        page_count = min(page_count, len(file.pages) + 1)  # One missing page is enough to report.
    return FrameSequence(page_count, read_page)


def _is_camera_raw(first_page: Any, path: Path) -> bool:
    if first_page.is_dng:
        return True
    is_mosaic = any(page.photometric == _MOSAIC for page in (first_page, *(first_page.pages or ())))
    has_raw_suffix = path.suffix.lower() in CAMERA_RAW_SUFFIXES
    return "Make" in first_page.tags and (is_mosaic or (has_raw_suffix and "Model" in first_page.tags))


def _is_image_page(page: Any) -> bool:
    """tifffile may write a (height, width, channels) array as one page of (width, channels) for each row."""
    return min(page.imagelength, page.imagewidth) >= MIN_SIDE_PIXELS


def _count_pixels(series: Any) -> int:
    return series.keyframe.imagelength * series.keyframe.imagewidth


def _count_series_pages(series: Any) -> int:
    """A series whose pages are not images is one array."""
    return (
        math.prod(series.shape) // math.prod(series.keyframe.shape) if _is_image_page(series.keyframe) else 1
    )


def _require_uniform_size(all_series: Any, max_pixel_count: int, page_count: int) -> None:
    """Refuses a smaller page that is too large for a thumbnail, or that lies inside a stack."""
    for index, series in enumerate(all_series):
        page, area_fraction = series.keyframe, _count_pixels(series) / max_pixel_count
        if area_fraction == 1 or page.is_mask or page.is_reduced:
            continue
        is_between_planes = page_count > 1 and 0 < index < len(all_series) - 1
        if area_fraction > _MAX_THUMBNAIL_AREA_FRACTION or is_between_planes:
            problem = f"page {page.index} is {page.imagelength}x{page.imagewidth}, and smaller than others."
            raise LensreconError(problem, "Save all pages at one size.")


def _require_complete_page(page: Any) -> None:
    """tifffile gives None for a page that the metadata declares and the file lacks."""
    if page is None:
        raise ValueError(_TRUNCATED_MESSAGE)
    segment_ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    if max(segment_ends, default=0) > page.parent.filehandle.size:
        raise ValueError(_TRUNCATED_MESSAGE)


def _interpret_samples(samples: np.ndarray, page: Any) -> DecodedImage:
    """Applies a page's photometric interpretation, bit depth and ICC profile to samples of its shape."""
    photometric = page.photometric
    if photometric == _PALETTE and (page.parent.is_imagej or page.parent.is_ome):
        photometric = _BLACK_IS_ZERO  # A microscope image's palette is a lookup table for display only.
    if photometric == _PALETTE and page.colormap is not None:
        return DecodedImage(page.colormap.T[samples.astype(np.uint16)])
    is_decoded_to_rgb = (
        photometric == _YCBCR and page.compression == _JPEG_COMPRESSION and page.planarconfig == 1
    )
    if photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _MOSAIC) and not is_decoded_to_rgb:
        name = {_CMYK: "CMYK", _YCBCR: "YCbCr"}.get(photometric, getattr(photometric, "name", "unknown"))
        raise LensreconError(
            f"its colour space is {name}, which is not sensor data.", "Save it as RGB or grey."
        )
    has_bit_depth = samples.dtype.kind in "bu" and isinstance(page.bitspersample, int)
    white_level = 2**page.bitspersample - 1 if has_bit_depth else None
    if photometric == _WHITE_IS_ZERO:
        samples = ~samples if samples.dtype.kind in "bi" else (white_level or 1) - samples
    has_profile = page.iccprofile and samples.dtype.kind != "f"
    gamma = read_icc_gamma(page.iccprofile) if has_profile else 1.0
    return DecodedImage(samples, white_level, gamma=gamma, has_alpha=any(page.extrasamples))
