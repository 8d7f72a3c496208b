"""The options of `simulate`."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from lensrecon.io.sources import PathLike, Sources
from lensrecon.physics.options import ScaleOptions
from lensrecon.runtime.options import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    Option,
    SeedOptions,
    make_integer_tuple_parser,
    make_range_constraint,
)
from lensrecon.slideshow.options import SlideshowOptions

USUAL_RECORDING_FAULTS = ("timing", "fades", "flicker", "late-start", "loop", "missed", "room-light")
RECORDING_FAULTS = (*USUAL_RECORDING_FAULTS, "movement", "auto-exposure")
"""`pair` tolerates the usual ones, and reports the last two."""


def _make_positive_option(help: str, unit: str) -> Option:
    return Option(help, unit, parse=float, constraint=POSITIVE)


class GeometryOptions(TypedDict, total=False):
    """The fields of `diffraction.MaskGeometry`."""

    mask_pitch: Annotated[float | None, _make_positive_option("The size of one pixel of the pattern.", "UM")]
    pixel_pitch: Annotated[float | None, _make_positive_option("The size of one pixel of the sensor.", "UM")]
    distance: Annotated[float | None, _make_positive_option("From the mask to the sensor.", "MM")]
    source_distance: Annotated[
        float | None, _make_positive_option("From the scene to the mask.  [default: infinite]", "MM")
    ]
    phase: Annotated[
        float | None,
        _make_positive_option(
            "The pattern is a height map, and white delays green light by this.", "RADIANS"
        ),
    ]


class CameraOptions(GeometryOptions, ScaleOptions, total=False):
    mask: Annotated[
        PathLike | None,
        Option(
            "diffuser (default), contour, fresnel, random, radial, microlens, speckle, or a pattern file.",
            "NAME|FILE",
        ),
    ]
    shadow: Annotated[
        bool, Option("Take the pattern's geometric shadow, with no diffraction.", default=False)
    ]
    psf: Annotated[Sources | None, Option("Use this PSF, or stack of PSFs, instead of a mask.", "PATH")]
    size: Annotated[
        tuple[int, int] | None,
        Option(
            "The sensor's size in pixels.  [default: 270x480]",
            "HxW",
            parse=make_integer_tuple_parser(r"\d+x\d+", "270x480"),
        ),
    ]
    mismatch: Annotated[
        float,
        Option(
            "Scales the camera's faults: 0 is none, and 1 is typical.",
            "X",
            0.0,
            float,
            make_range_constraint(0, 3),
        ),
    ]


class FilmingOptions(SlideshowOptions, total=False):
    screen: Annotated[
        float,
        Option(
            "With --slides, the screen's size as a fraction of the frame's.",
            "X",
            0.7,
            float,
            make_range_constraint(0.1, 1),
        ),
    ]
    frames_per_slide: Annotated[
        float,
        Option(
            "With --slides, the mean frame count of a slide.", "N", 4.0, float, make_range_constraint(1, 1000)
        ),
    ]
    recording_faults: Annotated[
        Sequence[str] | None,
        Option(
            f"With --slides, none or any of {', '.join(RECORDING_FAULTS)}.  [default: all but the last two]",
            "A,B,...",
            parse=lambda text: tuple(text.split(",")),
            constraint=(
                lambda names: set(names) <= {"none", *RECORDING_FAULTS},
                f"none, or a list of {', '.join(RECORDING_FAULTS)}",
            ),
        ),
    ]


class SimulateOptions(CameraOptions, FilmingOptions, SeedOptions, total=False):
    layers: Annotated[
        int | None,
        Option(
            "With a stack, the number of depths in each scene.  [default: 3]",
            "N",
            parse=int,
            constraint=COUNT,
        ),
    ]
    count: Annotated[
        int | None,
        Option(
            "The number of pairs.  [default: one for each picture, or 20]", "N", parse=int, constraint=COUNT
        ),
    ]
    noise: Annotated[
        float,
        Option("Shot and read noise, as a fraction of the mean signal.", "X", 0.01, float, NON_NEGATIVE),
    ]
    bits: Annotated[int, Option("The sensor's bit depth.", "N", 16, int, make_range_constraint(1, 16))]
    gain: Annotated[
        float, Option("Multiplies the captures, which saturate at white.", "X", 1.0, float, POSITIVE)
    ]
    grey: Annotated[bool, Option("Simulate a monochrome sensor.", default=False)]
