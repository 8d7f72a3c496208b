"""The `calibrate` command."""

import shlex
from typing import Any

import click

import lensrecon
from lensrecon.calibration.options import CalibrateOptions
from lensrecon.cli import options
from lensrecon.cli.terminal import TerminalProgress, escape_control_characters


@click.command("calibrate")
@options.pairs_argument
@click.option(
    "-o", "--output", type=options.PATH_TYPE, default="psf.npy", help="NPY or TIFF.  [default: psf.npy]"
)
@options.add_options(CalibrateOptions)
def command(output: str, **arguments: Any) -> None:
    """Find a PSF from pairs, with no point source.

    PAIRS holds raw/ and truth/, matched by file stem. Ten to twenty varied pictures are enough.
    """
    with TerminalProgress() as progress:
        lensrecon.calibrate(output=output, **arguments, progress=progress)
        progress.note(f"Next: lensrecon reconstruct RAW --psf {shlex.quote(output)}")
    click.echo(escape_control_characters(output))
