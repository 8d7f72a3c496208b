from typing import Any

import click

import lensrecon
from lensrecon.cli import options
from lensrecon.cli.process import handle_sigterm_as_interrupt
from lensrecon.cli.terminal import TerminalProgress, exit_if_any_failed
from lensrecon.reconstruction.options import DepthFileOptions


@click.command("depth")
@options.raws_argument
@options.make_psf_stack_option(
    "A stack of PSFs: a file, a directory, or repeated. Or one PSF, with --scales.", required=True
)
@options.add_options(DepthFileOptions)
@options.json_option
def command(raws: tuple[str, ...], psf: Any, as_json: bool, **arguments: Any) -> None:
    """Recover a volume, a depth map and an all-in-focus picture from each still or movie.

    It writes STEM.volume.tiff, STEM.depth.tiff, STEM.confidence.tiff, STEM.depth.png and STEM.focused.FORMAT.
    """
    with handle_sigterm_as_interrupt(), TerminalProgress(as_json) as progress:
        exit_if_any_failed(lensrecon.depth_files(raws, psf, **arguments, progress=progress))
