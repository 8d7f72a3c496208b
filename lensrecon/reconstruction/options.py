"""The options of a reconstruction."""

import math
import operator
from collections.abc import Sequence
from typing import Annotated, Any, TypedDict

from lensrecon.io.metadata import parse_length_um
from lensrecon.io.output.options import GuardOptions
from lensrecon.io.sources import PathLike
from lensrecon.physics.options import SCALE_RANGE, ScaleOptions
from lensrecon.runtime.options import DeviceOptions, Option, make_integer_tuple_parser, make_range_constraint
from lensrecon.sensor.options import BinningOptions, ReadoutOptions
from lensrecon.solvers.options import SmoothingOptions, SolverOptions, VolumeOptions

DEFAULT_FPS = 30
_IMAGE_FORMATS = ("png", "tiff", "npy", "jpg", "tif", "jpeg")
_CROP_BOX_DESCRIPTION = "top, left, height and width, like 60,62,210,380"


def _is_crop_box(crop: Any) -> bool:
    return len(crop) == 4 and min(map(operator.index, crop)) >= 0 and min(crop[2:]) > 0


def _is_white_balance(gains: Any) -> bool:
    if isinstance(gains, str):
        return gains == "auto"
    return len(gains) == 3 and all(1e-6 <= gain <= 1e6 for gain in gains)


def _is_depth_list(depths: Any) -> bool:
    return isinstance(depths, str) or all(map(math.isfinite, depths))


def _is_pixel_size(text: str) -> bool:
    return parse_length_um(text) > 0


CROP_OPTION = Option(
    "Score only this part of each result.",
    "TOP,LEFT,H,W",
    parse=make_integer_tuple_parser(r"\d+(,\d+){3}", "60,62,210,380"),
    constraint=(_is_crop_box, _CROP_BOX_DESCRIPTION),
)
_CROP_OR_AUTO_OPTION = CROP_OPTION._replace(
    help="Keep this part of the result, after any flip. auto keeps the lit region, and reports it.",
    metavar="auto|TOP,LEFT,H,W",
    parse=lambda text: text if text == "auto" else CROP_OPTION.parse(text),
    constraint=(
        lambda crop: crop == "auto" if isinstance(crop, str) else _is_crop_box(crop),
        f"auto, or {_CROP_BOX_DESCRIPTION}",
    ),
)


class GeometryOptions(TypedDict, total=False):
    flip: Annotated[str | None, Option("Flip the result.", choices=("vertical", "horizontal", "both"))]
    crop: Annotated[str | Sequence[int] | None, _CROP_OR_AUTO_OPTION]


class PostprocessOptions(GeometryOptions, total=False):
    white_balance: Annotated[
        str | Sequence[float] | None,
        Option(
            "Gains for the result's colours.",
            "auto|R,G,B",
            parse=lambda text: text if text == "auto" else [*map(float, text.split(","))],
            constraint=(_is_white_balance, "auto, or three gains from 1e-6 to 1e6, like 1.9,1,1.6"),
        ),
    ]
    exposure: Annotated[
        float,
        Option(
            "Brighten the result; each stop doubles it.", "STOPS", 0.0, float, make_range_constraint(-20, 20)
        ),
    ]
    gamma: Annotated[
        float | None,
        Option(
            "Raise the result to the power 1/X; 1 is linear.  [default: sRGB for png and jpg]",
            "X",
            parse=float,
            constraint=make_range_constraint(0.1, 10),
        ),
    ]


class FocusOptions(TypedDict, total=False):
    focus: Annotated[
        str | float,
        Option(
            "Magnify the PSF by SCALE; 1 is unchanged. auto finds each capture's scale, or plane of a stack.",
            "auto|SCALE",
            "auto",
            lambda text: text if text == "auto" else float(text),
            (lambda focus: focus == "auto" or SCALE_RANGE[0](focus), f"auto, or a scale {SCALE_RANGE[1]}"),
        ),
    ]


class CaptureOptions(FocusOptions, BinningOptions, ReadoutOptions, total=False):
    """The options that apply before the solver."""


class AveragingOptions(TypedDict, total=False):
    average: Annotated[
        str,
        Option(
            "Average a movie's frames while nothing moves. auto does for video and pictures, and not for "
            "npy or tiff.",
            default="auto",
            choices=("auto", "on", "off"),
        ),
    ]


class WienerOptions(CaptureOptions, SmoothingOptions, PostprocessOptions, AveragingOptions, total=False):
    """The options of `lensrecon.wiener`."""


class ViewOptions(TypedDict, total=False):
    view: Annotated[
        str | None,
        Option(
            "For weights from train or adapt. truth imitates the training scenes' ground truth; scene is the "
            "whole field, linear and with autofocus.  [default: scene after adapt or slides, else truth]",
            choices=("truth", "scene"),
        ),
    ]


class ReconstructOptions(WienerOptions, ViewOptions, SolverOptions, DeviceOptions, total=False):
    """The options of `lensrecon.reconstruct` and `Reconstructor`."""


class OverwriteOptions(GuardOptions, total=False):
    skip_existing: Annotated[
        bool, Option("Skip captures whose results exist, and were made the same way.", default=False)
    ]


class FrameRateOptions(TypedDict, total=False):
    fps: Annotated[
        float | None,
        Option(
            f"A movie's frame rate.  [default: its own, or {DEFAULT_FPS}]",
            "RATE",
            parse=float,
            constraint=make_range_constraint(0.01, 1000),
        ),
    ]


class PixelSizeOptions(TypedDict, total=False):
    pixel_size: Annotated[
        str | None,
        Option(
            "The size of one capture pixel, such as 6.5um.  [default: the capture's own]",
            "LENGTH",
            constraint=(_is_pixel_size, "a positive length in nm, um, mm, cm or m, like 6.5um"),
        ),
    ]
    scale_bar: Annotated[
        bool, Option("Draw a scale bar on pictures and videos. It needs a pixel size.", default=False)
    ]


class RecipeOptions(ReconstructOptions, FrameRateOptions, PixelSizeOptions, total=False):
    """The options that determine the content of a result file."""


class OutputOptions(FrameRateOptions, PixelSizeOptions, OverwriteOptions, total=False):
    format: Annotated[
        str | None,
        Option(
            "tiff and npy hold float32 data; the rest are for display.  [default: png, or mp4]",
            choices=(*_IMAGE_FORMATS, "mp4", "mkv", "gif"),
        ),
    ]
    residual: Annotated[
        bool,
        Option(
            "Also save the capture minus the result's forward projection, in units of the noise.",
            default=False,
        ),
    ]
    watch: Annotated[
        bool, Option("Reconstruct each new file in a directory, until interrupted.", default=False)
    ]
    live: Annotated[
        str,
        Option(
            "Whether a pipe is a camera, whose frames may be dropped.",
            None,
            "auto",
            choices=("auto", "yes", "no"),
        ),
    ]
    output: Annotated[
        PathLike | None,
        Option(
            "An image, a movie, a directory, or - for a pipe.  [default: STEM.MODEL.png here]",
            "PATH",
            short_flag="-o",
        ),
    ]


class FileOptions(OutputOptions, ReconstructOptions, total=False):
    sheet: Annotated[
        PathLike | None,
        Option("Also save a PNG or JPEG that shows each model's results side by side.", "FILE"),
    ]


class DepthOptions(
    GeometryOptions, ScaleOptions, BinningOptions, ReadoutOptions, VolumeOptions, DeviceOptions, total=False
):
    depths: Annotated[
        str | Sequence[float] | None,
        Option(
            "The depths of the first and last plane, like 10mm:31.5mm, or a list of all. The depth map is "
            "then in mm.  [default: from the stack's files]",
            "FIRST:LAST|A,B,...",
            constraint=(_is_depth_list, "a range like 10mm:31.5mm, or one depth for each plane"),
        ),
    ]


class DepthRecipeOptions(DepthOptions, FrameRateOptions, PixelSizeOptions, total=False):
    """The options that determine the content of a depth result's files."""


class DepthFileOptions(OverwriteOptions, DepthRecipeOptions, total=False):
    format: Annotated[
        str | None,
        Option(
            "Of the all-in-focus image. tiff and npy hold float32 data.  [default: png, or mp4]",
            choices=_IMAGE_FORMATS,
        ),
    ]
    output: Annotated[
        PathLike | None, Option("The results' directory.  [default: here]", "DIRECTORY", short_flag="-o")
    ]


class DemoOptions(DeviceOptions, GuardOptions, total=False):
    """The options of `lensrecon.demo`."""
