"""The options of `evaluate`."""

from collections.abc import Sequence
from typing import Annotated

from lensrecon.io.output.options import GuardOptions
from lensrecon.io.sources import PathLike
from lensrecon.reconstruction.options import CROP_OPTION, FocusOptions, ViewOptions
from lensrecon.runtime.options import DeviceOptions, Option
from lensrecon.sensor.options import BinningOptions, ReadoutOptions
from lensrecon.solvers.options import SolverOptions

LPIPS_NETWORKS = ("vgg", "alex")


class EvaluateOptions(
    ViewOptions,
    FocusOptions,
    BinningOptions,
    ReadoutOptions,
    SolverOptions,
    DeviceOptions,
    GuardOptions,
    total=False,
):
    fit_gain: Annotated[
        bool, Option("First match each result's exposure and white balance to the truth.", default=False)
    ]
    fit_display: Annotated[
        bool,
        Option(
            "First fit the truth's geometry, colour, vignetting and tone, once for each model. "
            "Includes --fit-gain.",
            default=False,
        ),
    ]
    crop: Annotated[
        Sequence[int] | None,
        CROP_OPTION._replace(help="Score only this region. With --fit-display, it is in the truth's pixels."),
    ]
    lpips: Annotated[
        str | None,
        Option(
            "Add LPIPS, with this network. Needs the lpips extra.", choices=LPIPS_NETWORKS, flag_value="vgg"
        ),
    ]
    csv: Annotated[PathLike | None, Option("Save every image's scores.", "FILE.csv")]
    report: Annotated[PathLike | None, Option("Save a web page of scores and pictures.", "FILE.html")]
    table: Annotated[PathLike | None, Option("Save the means and standard deviations.", "FILE.md|FILE.tex")]
    figure: Annotated[
        PathLike | None, Option("Save a grid of captures, truths and results.", "FILE.png|FILE.jpg")
    ]
