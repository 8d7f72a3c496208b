"""Options that state what the files do not say about the sensor."""

import numbers
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypedDict

from lensrecon.io.limits import MIN_SIDE_PIXELS
from lensrecon.io.pixel_formats import BAYER_PATTERNS, parse_pixel_format
from lensrecon.io.sources import Source
from lensrecon.runtime.options import COUNT, Option, make_integer_tuple_parser

type Downsample = int | Literal["auto"]


def _parse_downsample(text: str) -> Downsample:
    if text != "auto" and not (text.isdecimal() and int(text)):
        raise ValueError("use auto, or a whole number from 1.")
    return "auto" if text == "auto" else int(text)


def _parse_black_level(text: str) -> float | tuple[float, ...]:
    try:
        levels = tuple(map(float, text.split(",")))
    except ValueError:
        raise ValueError("write it like 256, or like 486,256,358 for each channel.") from None
    return levels if len(levels) > 1 else levels[0]


def _is_black_level(value: Any) -> bool:
    levels: list[Any] = [value] if isinstance(value, numbers.Real) else list(value)
    return bool(levels) and all(0 <= level <= 2**64 for level in levels)


def _is_frame_size(size: Sequence[int]) -> bool:
    return len(size) == 2 and all(
        hasattr(side, "__index__") and MIN_SIDE_PIXELS <= side <= 10**6 for side in size
    )


class CaptureReadoutOptions(TypedDict, total=False):
    """The options that apply to captures. Trained weights remember them."""

    pixel_format: Annotated[
        str | None,
        Option(
            "A raw buffer's format, as libcamera names it, such as SRGGB10_CSI2P.",
            "NAME",
            constraint=(
                lambda name: parse_pixel_format(str(name)) is not None,
                "a raw format as libcamera names it, such as SRGGB10_CSI2P, SBGGR12, R8 or BGGR_PISP_COMP1",
            ),
        ),
    ]
    frame_size: Annotated[
        Sequence[int] | None,
        Option(
            "A frame's size in pixels, without row padding.",
            "WIDTHxHEIGHT",
            parse=make_integer_tuple_parser(r"[0-9]{1,9}[xX][0-9]{1,9}", "4056x3040"),
            constraint=(_is_frame_size, "a width and a height, from 8 to a million"),
        ),
    ]
    stride: Annotated[
        int | None,
        Option(
            "A raw buffer's row length, as rpicam-raw prints it.  [default: detected]",
            "BYTES",
            parse=int,
            constraint=COUNT,
        ),
    ]
    channels: Annotated[
        int | None,
        Option(
            "The number of channels in an array or in a TIFF's pages.  [default: as the file declares]",
            "N",
            parse=int,
            constraint=COUNT,
        ),
    ]
    encoding: Annotated[
        str | None,
        Option("The files' transfer curve.  [default: by their format and tags]", choices=("linear", "srgb")),
    ]
    bayer: Annotated[
        str | None,
        Option(
            "Demosaic as RGGB, BGGR, GRBG or GBRG; none disables demosaicing.",
            "PATTERN",
            constraint=(
                lambda name: name.upper() in (*BAYER_PATTERNS, "NONE"),
                "RGGB, BGGR, GRBG, GBRG or none",
            ),
        ),
    ]
    black_level: Annotated[
        float | Sequence[float] | None,
        Option(
            "Subtract N, in the files' own counts, or one value for each channel.  [default: estimated]",
            "N|R,G,B",
            parse=_parse_black_level,
            constraint=(_is_black_level, "zero or more: one number, or one for each channel"),
        ),
    ]
    dark: Annotated[
        Source | None,
        Option(
            "Subtract this frame of ambient light, or each capture's file of that stem in this directory.",
            "FRAME|DIRECTORY",
        ),
    ]
    raw_variable: Annotated[
        str | None, Option("The capture, in an NPZ, MAT or HDF5 file of several arrays.", "NAME")
    ]


class ReadoutOptions(CaptureReadoutOptions, total=False):
    """The options that apply to captures and to the PSF."""

    psf_variable: Annotated[
        str | None, Option("The PSF, in an NPZ, MAT or HDF5 file of several arrays.", "NAME")
    ]
    psf_plane: Annotated[
        int | None, Option("The depth to take from a stack of PSFs, from 0.", "N", parse=int)
    ]
    psf_origin: Annotated[
        str,
        Option(
            "Where the PSF's file has its origin. auto tests both against a capture.",
            default="auto",
            choices=("auto", "centre", "corner"),
        ),
    ]
    psf_flip: Annotated[
        str,
        Option(
            "Reverse the PSF's array to match the captures. auto tests each flip against a capture.",
            default="auto",
            choices=("auto", "none", "horizontal", "vertical", "both"),
        ),
    ]
    cropped_sensor: Annotated[bool, Option("The captures are a part of the PSF's frame.", default=False)]


class BinningOptions(TypedDict, total=False):
    downsample: Annotated[
        Downsample,
        Option(
            "Bin by N. auto bins captures over 0.5 megapixels as far as the PSF's sharpness allows.",
            "auto|N",
            "auto",
            _parse_downsample,
        ),
    ]
