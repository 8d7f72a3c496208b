"""The `adapt` command."""

import shlex
from typing import Any

import click

import lensrecon
from lensrecon.cli import options
from lensrecon.cli.terminal import TerminalProgress, escape_control_characters
from lensrecon.runtime.torchrun import get_rank_and_world_size
from lensrecon.training.options import AdaptOptions


@click.command("adapt")
@options.raws_argument
@options.make_psf_option(required=True)
@options.add_options(AdaptOptions)
def command(**arguments: Any) -> None:
    """Learn your camera from captures alone.

    Each RAW is a picture, a movie or a directory. Give a dozen different scenes or more. By default it
    takes 5 minutes and writes adapted.safetensors.
    """
    with TerminalProgress() as progress:
        adapted = lensrecon.adapt(**arguments, progress=progress)
    if get_rank_and_world_size()[0] > 0:
        return
    if adapted.helped:
        lines = ["Adapting helped: the fitted camera explains held-out captures better."]
        if adapted.estimated_gain is not None:
            lines.append(f"In a simulation of that camera, results gain {adapted.estimated_gain:.1f} dB.")
    else:
        lines = [
            f"Adapting could not help: {adapted.reason}",
            "The weights are mmcn with the PSF as you gave it.",
        ]
    if adapted.sheet:
        lines.append(f"Before and after: {adapted.sheet}")
    for line in (*lines, f"Next: lensrecon reconstruct RAW --model {shlex.quote(str(adapted.weights))}"):
        click.echo(escape_control_characters(line))
