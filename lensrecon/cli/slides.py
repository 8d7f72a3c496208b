"""The `slides` command."""

from typing import Any

import click

import lensrecon
from lensrecon.cli import options
from lensrecon.cli.terminal import TerminalProgress, escape_control_characters
from lensrecon.slideshow.options import SlideOptions


@click.command("slides")
@click.argument("pictures", metavar="[PICTURE]...", nargs=-1, type=options.PATH_TYPE)
@click.option(
    "-o",
    "--output",
    type=options.PATH_TYPE,
    default="slides.mp4",
    show_default=True,
    help="The video to write.",
)
@options.add_options(SlideOptions)
def command(**arguments: Any) -> None:
    """Write a video of calibration slides.

    Play it on a phone or a monitor, record it with the camera, and give both to `pair` or `train --slides`.
    Each PICTURE is a file or a directory. Without any, the slides are drawn.
    """
    with TerminalProgress() as progress:
        path = lensrecon.make_slides(**arguments, progress=progress)
    click.echo(escape_control_characters(path))
