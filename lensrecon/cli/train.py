"""The `train` command."""

import shlex
from typing import Any

import click

import lensrecon
from lensrecon.cli import options
from lensrecon.cli.terminal import TerminalProgress, escape_control_characters
from lensrecon.runtime.torchrun import get_rank_and_world_size
from lensrecon.training.options import TrainOptions


@click.command("train")
@click.argument("pairs", metavar="PAIRS | RECORDING...", nargs=-1, required=True, type=options.PATH_TYPE)
@options.pairs_psf_option
@click.option(
    "--model",
    default="mmcn",
    show_default=True,
    metavar="NAME|FILE",
    help="The weights to start from, or one of the papers' networks. See `lensrecon models`.",
)
@options.add_options(TrainOptions)
def command(**arguments: Any) -> None:
    """Learn your camera from pairs, or from a recording of slides.

    PAIRS holds raw/ and truth/, matched by file stem, and may hold psf.*. Without --minutes or --epochs,
    training stops when validation stops improving, or after 30 minutes. The weights go to
    PAIRS.safetensors here, unless -o is given. With --slides, it first pairs RECORDING, as `pair` does.
    """
    with TerminalProgress() as progress:
        trained = lensrecon.train(**arguments, progress=progress)
    if get_rank_and_world_size()[0] > 0:
        return
    click.echo(
        f"PSNR on the held-out pairs: {trained.psnr_before:.2f} dB before, {trained.psnr_after:.2f} dB after."
    )
    next_command = f"lensrecon reconstruct RAW --model {shlex.quote(str(trained.weights))}"
    click.echo(escape_control_characters(f"Next: {next_command}"))
