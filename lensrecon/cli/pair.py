"""The `pair` command."""

from typing import Any

import click

import lensrecon
from lensrecon.cli import options
from lensrecon.cli.terminal import TerminalProgress, escape_control_characters
from lensrecon.sensor.options import CaptureReadoutOptions


@click.command("pair")
@click.argument("recording", metavar="RECORDING...", nargs=-1, required=True, type=options.PATH_TYPE)
@click.option(
    "--slides",
    type=options.PATH_TYPE,
    required=True,
    help="What the screen showed: a video from `lensrecon slides`, or a directory of pictures.",
)
@click.option(
    "-o", "--output", type=options.PATH_TYPE, required=True, help="A new directory for raw/ and truth/."
)
@options.add_options(CaptureReadoutOptions)
def command(**arguments: Any) -> None:
    """Make pairs from a recording of slides.

    RECORDING is a movie, raw buffers, stills or a directory of them, with a fixed exposure.
    """
    with TerminalProgress() as progress:
        pairs = lensrecon.extract_pairs(**arguments, progress=progress)
    picture_count = len(pairs.paired) + len(pairs.missed)
    summary = f"{pairs.directory}: {len(pairs.paired)} pairs, from {picture_count} pictures."
    click.echo(escape_control_characters(summary))
