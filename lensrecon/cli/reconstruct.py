from typing import Any

import click

import lensrecon
from lensrecon.cli import options
from lensrecon.cli.process import handle_sigterm_as_interrupt
from lensrecon.cli.terminal import TerminalProgress, exit_if_any_failed
from lensrecon.reconstruction.options import FileOptions
from lensrecon.runtime.torchrun import get_rank_and_world_size


@click.command("reconstruct")
@options.raws_argument
@options.make_psf_stack_option(
    "The camera's PSF, or a stack: a file, a directory, or repeated. Weights from `train` need none."
)
@click.option(
    "--model",
    default=["mmcn"],
    multiple=True,
    show_default=True,
    metavar="NAME|FILE",
    help="See `lensrecon models`. Repeat it for one result from each.",
)
@options.add_options(FileOptions)
@options.json_option
def command(as_json: bool, **arguments: Any) -> None:
    """Reconstruct captures. Each RAW is an image, a movie, a directory, or - for a pipe.

    Under torchrun, the processes divide the captures.
    """
    with handle_sigterm_as_interrupt(), TerminalProgress(as_json, arguments["output"]) as progress:
        outcomes = lensrecon.reconstruct_files(
            **arguments, shard=get_rank_and_world_size(), progress=progress
        )
    exit_if_any_failed(outcomes)
