"""The physical units and channel names of an image, and the parsing of lengths such as `6.5um`.

Options are parsed with this module, so it does not import NumPy.
"""

import dataclasses
import itertools
import math
import re
import unicodedata
from collections.abc import Sequence

MICROMETRES_PER_UNIT = {
    "nm": 1e-3,
    "um": 1.0,
    "micron": 1.0,
    "microns": 1.0,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
}
SECONDS_PER_UNIT = {
    "ns": 1e-9,
    "us": 1e-6,
    "usec": 1e-6,
    "ms": 1e-3,
    "msec": 1e-3,
    "s": 1.0,
    "sec": 1.0,
    "min": 60.0,
    "h": 3600.0,
    "hr": 3600.0,
    "hour": 3600.0,
}
_LENGTH = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-z]*)")
_LENGTH_IN_FILE_NAME = re.compile(r"(-?)(\d+(?:[.,p]\d+)?)[ _]?(um|mm|cm|m)(?![a-z])")
"""File names also write a decimal point as a comma or a p. They give wavelengths, not depths, in nm."""


@dataclasses.dataclass(frozen=True)
class ImageMetadata:
    """What a file or an option states about an image. None and an empty tuple mean unknown."""

    pixel_size_um: tuple[float, float] | None = None
    """The height and width of one pixel."""
    frame_interval_seconds: float | None = None
    channel_names: tuple[str, ...] = ()
    plane_depths_mm: tuple[float, ...] = ()
    """One depth for each plane of a stack."""

    def bin_pixels(self, factor: int) -> ImageMetadata:
        """Returns the metadata of the image after `factor` x `factor` binning."""
        if self.pixel_size_um is None:
            return self
        height, width = self.pixel_size_um
        return dataclasses.replace(self, pixel_size_um=(height * factor, width * factor))

    def fill_from(self, fallback: ImageMetadata) -> ImageMetadata:
        """Returns a copy whose unknown fields are taken from `fallback`."""
        known_fields = {name: value for name, value in vars(self).items() if value}
        return dataclasses.replace(fallback, **known_fields)


NO_METADATA = ImageMetadata()


def normalise_unit(text: str) -> str:
    """Converts to lower case, and spells the micro sign and the Greek mu as `u`."""
    return unicodedata.normalize("NFKC", text).strip().lower().replace("\N{GREEK SMALL LETTER MU}", "u")


def parse_length_um(text: str, default_unit: str = "") -> float:
    """Converts a length such as `6.5um` or `10.5 mm` to micrometres.

    Raises:
        ValueError: The text is not a finite number with a known unit, and has no `default_unit` either.
    """
    match = _LENGTH.fullmatch(normalise_unit(text))
    scale = MICROMETRES_PER_UNIT.get(match[2] or default_unit) if match else None
    if match is None or scale is None or not math.isfinite(length_um := float(match[1]) * scale):
        raise ValueError(f"{text!r} is not a length. Write a number and nm, um, mm, cm or m, such as 6.5um.")
    return length_um


def parse_depths_mm(text: str, plane_count: int | None = None) -> tuple[float, ...]:
    """Parses the depths of a stack's planes.

    Args:
        text: The first and last depth, as in `10mm:31.5mm`, or all depths, as in `10mm,12mm,15mm`.
            A number with no unit takes the unit of the last one.
        plane_count: The number of planes, which are spaced evenly over a range. With None, a range gives
            its two ends.

    Raises:
        ValueError: The text is malformed, or a list does not have `plane_count` entries.
    """
    is_range = text.count(":") == 1
    words = text.split(":" if is_range else ",")
    last_match = _LENGTH.fullmatch(normalise_unit(words[-1]))
    depths = [parse_length_um(word, last_match[2] if last_match else "") / 1000 for word in words]
    if plane_count is None:
        return tuple(depths)
    if is_range:
        step = (depths[1] - depths[0]) / max(1, plane_count - 1)
        return tuple(depths[0] + index * step for index in range(plane_count))
    if len(depths) != plane_count:
        raise ValueError(f"{text!r} lists {len(depths)} depths, but the stack has {plane_count} planes.")
    return tuple(depths)


def find_depths_in_names(stems: Sequence[str]) -> tuple[float, ...]:
    """Returns the depths in millimetres that file names such as `psf_10.5mm` give, or an empty tuple.

    Of several lengths in a name, the depth is the last one that strictly rises or falls from file to file.
    A hyphen is a minus sign unless every name has it.
    """
    matches_by_name = [_LENGTH_IN_FILE_NAME.findall(normalise_unit(stem))[::-1] for stem in stems]
    for matches in zip(*matches_by_name, strict=False):
        is_signed = not all(sign for sign, _, _ in matches)
        depths = [
            parse_length_um((sign if is_signed else "") + re.sub("[,p]", ".", number), unit) / 1000
            for sign, number, unit in matches
        ]
        steps = [second - first for first, second in itertools.pairwise(depths)]
        if steps and (min(steps) > 0 or max(steps) < 0):
            return tuple(depths)
    return ()
