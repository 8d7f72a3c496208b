"""The options of `train` and `adapt`."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from lensrecon.evaluation.options import LPIPS_NETWORKS
from lensrecon.io.sources import PathLike
from lensrecon.runtime.options import (
    COUNT,
    DeviceOptions,
    Option,
    SeedOptions,
    get_declared_options,
    make_integer_tuple_parser,
)
from lensrecon.sensor.options import BinningOptions, ReadoutOptions
from lensrecon.slideshow.options import SlideshowOptions

_MINUTES_CONSTRAINT = (lambda minutes: 0 < minutes <= 1e6, "above zero, and at most a million")
_SEED_OPTION = get_declared_options(SeedOptions)["seed"]


class RecipeOptions(TypedDict, total=False):
    """They default to None, because a resumed run keeps the values in its checkpoint."""

    loss: Annotated[
        str | None,
        Option(
            "The last three need the lpips extra; contextual takes unaligned pairs.  [default: pixel]",
            choices=("pixel", "mse", "lpips", "adversarial", "contextual"),
        ),
    ]
    schedule: Annotated[
        str | None,
        Option(
            "paper is Adam on batches of 4 for 100 epochs, from 1e-4 down to 1e-6.  [default: quick]",
            choices=("quick", "paper"),
        ),
    ]
    lpips: Annotated[
        str | None, Option("The pretrained network of the loss.  [default: vgg]", choices=LPIPS_NETWORKS)
    ]


class RunOptions(TypedDict, total=False):
    output: Annotated[PathLike | None, Option("The weights file to write.", "FILE", short_flag="-o")]
    minutes: Annotated[
        float | None, Option("Train for M minutes.", "M", parse=float, constraint=_MINUTES_CONSTRAINT)
    ]
    photos: Annotated[PathLike | None, Option("More pictures to simulate pairs from.", "DIRECTORY")]
    resume: Annotated[bool, Option("Continue from the checkpoint beside the weights.", default=False)]
    overwrite: Annotated[bool, Option("Replace existing weights when the run completes.", default=False)]
    seed: Annotated[
        int | None, _SEED_OPTION._replace(help=f"{_SEED_OPTION.help}  [default: 0]", default=None)
    ]


class AdaptOptions(RunOptions, BinningOptions, ReadoutOptions, DeviceOptions, total=False):
    pass


class TrainOptions(
    RunOptions, SlideshowOptions, RecipeOptions, BinningOptions, ReadoutOptions, DeviceOptions, total=False
):
    epochs: Annotated[
        int | None, Option("Train for N passes over the pairs.", "N", parse=int, constraint=COUNT)
    ]
    widths: Annotated[
        Sequence[int] | None,
        Option(
            "Start a new network with these U-Net widths, and one ADMM block for each.",
            "A,B,...",
            parse=make_integer_tuple_parser(r"\d+(,\d+)*", "32,64,96"),
        ),
    ]
