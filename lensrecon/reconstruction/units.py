"""The physical units of a result."""

import dataclasses
from fractions import Fraction

from lensrecon.io.metadata import ImageMetadata, parse_length_um
from lensrecon.sensor.prepared_psf import Capture


def get_result_metadata(capture: Capture, pixel_size: str | None) -> ImageMetadata:
    """Returns the capture's metadata, corrected for binning. `pixel_size`, like 6.5um, replaces its own."""
    metadata = capture.metadata
    if pixel_size is not None:
        pixel_size_um = parse_length_um(pixel_size)
        metadata = ImageMetadata(pixel_size_um=(pixel_size_um, pixel_size_um)).fill_from(metadata)
    return metadata.bin_pixels(capture.prepared_psf.downsample)


def add_frame_interval(
    metadata: ImageMetadata, frame_rate: Fraction | None, is_fps_given: bool
) -> ImageMetadata:
    """`frame_rate` is that of `--fps`, which replaces the file's interval, or else that of the source."""
    if frame_rate and (is_fps_given or metadata.frame_interval_seconds is None):
        return dataclasses.replace(metadata, frame_interval_seconds=float(1 / frame_rate))
    return metadata
