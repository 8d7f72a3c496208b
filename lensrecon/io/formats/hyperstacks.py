"""Parses the axes and units that ImageJ, OME-TIFF and tifffile write into a TIFF's description."""

import contextlib
import json
import math
import re
from typing import Any, NamedTuple
from xml.etree import ElementTree

from lensrecon.io.limits import MAX_FRAME_RATE, check_frame_count
from lensrecon.io.metadata import (
    MICROMETRES_PER_UNIT,
    NO_METADATA,
    SECONDS_PER_UNIT,
    ImageMetadata,
    normalise_unit,
)

_MAX_UNDESCRIBED_CHANNEL_COUNT = 32
"""A longer axis with no names or display settings is time. A design choice."""
_IMAGEJ_CHANNEL_KEYS = {"Labels", "LUTs", "Ranges", "max"}
"""Names and display settings, which tifffile does not write by default."""
_DEFAULT_OME_CHANNEL_ATTRIBUTES = {"ID", "SamplesPerPixel"}


class HyperstackLayout(NamedTuple):
    """What a TIFF declares about its pages."""

    page_count: int = 1
    channel_count: int = 1
    channel_step: int = 1
    """The difference in page index between successive channels of one frame."""
    frame_rate: float | None = None
    metadata: ImageMetadata = NO_METADATA
    has_default_channels: bool = False
    """Whether the file describes its channels no more than tifffile does by default."""

    @property
    def is_channel_axis_guessed(self) -> bool:
        """Whether the only axis is labelled as channels, which tifffile does for any unnamed axis."""
        return self.has_default_channels and self.page_count == self.channel_count > 1

    @property
    def is_mislabelled_movie(self) -> bool:
        """Whether a frame rate or the page count shows that a guessed channel axis is time."""
        is_movie = self.frame_rate is not None or self.channel_count > _MAX_UNDESCRIBED_CHANNEL_COUNT
        return self.is_channel_axis_guessed and is_movie


def read_hyperstack_layout(file: Any) -> HyperstackLayout:
    """Reads a `tifffile.TiffFile`'s description, and refuses an excessive frame count."""
    first_page = file.pages.first
    layout = HyperstackLayout()
    if file.is_ome:
        with contextlib.suppress(ElementTree.ParseError):  # tifffile then reads the pages as a plain TIFF.
            layout = _parse_ome_xml(file.ome_metadata, first_page.samplesperpixel)
    elif file.is_imagej:
        layout = _parse_imagej_tags(file.imagej_metadata, first_page)
    elif (description := first_page.shaped_description or "").startswith("{"):
        layout = _parse_shaped_tags(json.loads(description), first_page)
    check_frame_count(layout.page_count)

    interval = layout.metadata.frame_interval_seconds
    frame_rate = layout.frame_rate or (1 / interval if interval else None)
    return layout._replace(frame_rate=frame_rate if frame_rate and frame_rate < MAX_FRAME_RATE else None)


def _parse_imagej_tags(tags: dict[str, Any], first_page: Any) -> HyperstackLayout:
    """ImageJ's page order is always channel, then slice, then frame."""
    channel_count, slice_count, frame_count = (
        int(tags.get(key, 1)) for key in ("channels", "slices", "frames")
    )
    page_count = max(int(tags.get("images", 1)), channel_count * slice_count * frame_count)
    check_frame_count(page_count)

    unit = tags.get("unit", "")
    x_resolution, y_resolution = first_page.resolution  # In pixels per unit.
    pixel_width = _convert_quantity(1 / (x_resolution or math.inf), unit, MICROMETRES_PER_UNIT)
    pixel_height = _convert_quantity(
        1 / (y_resolution or math.inf), tags.get("yunit", unit), MICROMETRES_PER_UNIT
    )
    spacing_um = _convert_quantity(tags.get("spacing"), tags.get("zunit", unit), MICROMETRES_PER_UNIT)
    labels = tags.get("Labels", ())
    channel_names = ([labels] if isinstance(labels, str) else labels)[:channel_count]
    metadata = ImageMetadata(
        pixel_size_um=_make_pixel_size(pixel_height, pixel_width),
        frame_interval_seconds=_get_positive(
            _convert_quantity(tags.get("finterval"), tags.get("tunit", "s"), SECONDS_PER_UNIT)
        ),
        channel_names=tuple(channel_names) if len(channel_names) == channel_count > 1 else (),
        plane_depths_mm=_make_uniform_depths(
            spacing_um, slice_count, _parse_number(tags.get("zorigin")) or 0
        ),
    )
    return HyperstackLayout(
        page_count,
        channel_count,
        frame_rate=_get_positive(_parse_number(tags.get("fps"))),
        metadata=metadata,
        has_default_channels=_IMAGEJ_CHANNEL_KEYS.isdisjoint(tags),
    )


def _parse_ome_xml(text: str, samples_per_pixel: int) -> HyperstackLayout:
    """Describes the largest image of the OME data model; the others are thumbnails or further positions."""
    root = ElementTree.fromstring(text)
    images = root.findall(".//{*}Pixels")
    if not images:
        return HyperstackLayout()
    for image in images:
        check_frame_count(math.prod(int(image.get(f"Size{axis}", 1)) for axis in "CZT"))
    pixels = max(images, key=lambda image: int(image.get("SizeX", 0)) * int(image.get("SizeY", 0)))
    lengths = {axis: int(pixels.get(f"Size{axis}", 1)) for axis in "CZT"}
    lengths["C"] = max(1, lengths["C"] // samples_per_pixel)  # SizeC counts the samples of an RGB page.
    faster_axes = pixels.get("DimensionOrder", "XYCZT")[2:].partition("C")[0]

    def read_quantity(element: ElementTree.Element, name: str, scales: dict[str, float]) -> float | None:
        default_unit = "s" if scales is SECONDS_PER_UNIT else "um"
        return _convert_quantity(element.get(name), element.get(f"{name}Unit", default_unit), scales)

    def read_plane_values(name: str, axis: str, scales: dict[str, float]) -> list[float]:
        """Returns an attribute of the planes along one axis, or an empty list if any lacks it."""
        values: dict[int, float] = {}
        for plane in pixels.iterfind("{*}Plane"):
            if (value := read_quantity(plane, name, scales)) is not None:
                values.setdefault(int(plane.get(f"The{axis}", 0)), value)
        is_complete = len(values) == lengths[axis] == len(set(values.values())) > 1
        return [values[index] for index in sorted(values)] if is_complete else []

    interval = read_quantity(pixels, "TimeIncrement", SECONDS_PER_UNIT)
    if not interval and (times := read_plane_values("DeltaT", "T", SECONDS_PER_UNIT)):
        interval = (times[-1] - times[0]) / (len(times) - 1)
    depths_mm = tuple(depth / 1000 for depth in read_plane_values("PositionZ", "Z", MICROMETRES_PER_UNIT))
    spacing_um = read_quantity(pixels, "PhysicalSizeZ", MICROMETRES_PER_UNIT)
    channels = pixels.findall("{*}Channel")
    names = [channel.get("Name", "") for channel in channels]
    has_names = any(names) and len(names) == lengths["C"] and samples_per_pixel == 1
    metadata = ImageMetadata(
        pixel_size_um=_make_pixel_size(
            read_quantity(pixels, "PhysicalSizeY", MICROMETRES_PER_UNIT),
            read_quantity(pixels, "PhysicalSizeX", MICROMETRES_PER_UNIT),
        ),
        frame_interval_seconds=_get_positive(interval),
        channel_names=tuple(names) if has_names else (),
        plane_depths_mm=depths_mm or _make_uniform_depths(spacing_um, lengths["Z"]),
    )
    has_attributes = any(set(channel.attrib) - _DEFAULT_OME_CHANNEL_ATTRIBUTES for channel in channels)
    return HyperstackLayout(
        page_count=math.prod(lengths.values()),
        channel_count=lengths["C"],
        channel_step=math.prod(lengths[axis] for axis in faster_axes),
        metadata=metadata,
        has_default_channels="tifffile" in root.get("Creator", "") and not has_attributes,
    )


def _parse_shaped_tags(tags: dict[str, Any], first_page: Any) -> HyperstackLayout:
    """tifffile's own JSON description has the array's shape and, if the writer gave them, its axes."""
    shape, axes = tags.get("shape", ()), tags.get("axes", "")
    layout = HyperstackLayout(
        page_count=math.prod(shape) // first_page.size,
        frame_rate=_get_positive(_parse_number(tags.get("fps"))),
        metadata=ImageMetadata(frame_interval_seconds=_get_positive(_parse_number(tags.get("finterval")))),
    )
    if len(axes) == len(shape) and axes.endswith("YX") and "C" in axes:
        axis = axes.index("C")
        return layout._replace(channel_count=shape[axis], channel_step=math.prod(shape[axis + 1 : -2]))
    return layout


def _convert_quantity(value: object, unit: object, scales: dict[str, float]) -> float | None:
    """Converts to the unit of `scales`. Returns None for a missing value or a unit such as `pixel`."""
    # ImageJ writes characters outside ASCII as escapes, such as \u00B5 for the micro sign.
    unescaped_unit = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), str(unit))
    number, scale = _parse_number(value), scales.get(normalise_unit(unescaped_unit))
    return None if number is None or scale is None else number * scale


def _parse_number(value: Any) -> float | None:
    try:
        number = float(value)
    except TypeError, ValueError:
        return None
    return number if math.isfinite(number) else None


def _get_positive(value: float | None) -> float | None:
    return value if value is not None and value > 0 else None


def _make_pixel_size(height_um: float | None, width_um: float | None) -> tuple[float, float] | None:
    """Pixels are square if the file gives only their width."""
    if width_um is None or width_um <= 0:
        return None
    return _get_positive(height_um) or width_um, width_um


def _make_uniform_depths(
    spacing_um: float | None, plane_count: int, origin_index: float = 0
) -> tuple[float, ...]:
    """Returns evenly spaced depths in millimetres, with zero at `origin_index`."""
    if not spacing_um or plane_count < 2:
        return ()
    return tuple((index - origin_index) * spacing_um / 1000 for index in range(plane_count))
