"""The `simulate` command."""

from typing import Any

import click

import lensrecon
from lensrecon.cli import options
from lensrecon.cli.terminal import TerminalProgress, escape_control_characters
from lensrecon.simulation.options import SimulateOptions


@click.command("simulate")
@click.argument("pictures", nargs=-1, type=options.PATH_TYPE)
@click.option(
    "-o",
    "--output",
    type=options.PATH_TYPE,
    required=True,
    help="A new directory for psf.npy, raw/ and truth/.",
)
@options.add_options(SimulateOptions)
def command(**arguments: Any) -> None:
    """Simulate a camera and its pairs.

    PICTURES are files or directories. Without any, scenes of shapes and words are drawn.
    With --scales or a stack of PSFs, each scene has layers at several depths, which depth/ records.
    With --slides, the camera also films them into recording/, and a point source into point-source/.
    """
    with TerminalProgress() as progress:
        directory = lensrecon.simulate(**arguments, progress=progress)
    click.echo(escape_control_characters(directory))
