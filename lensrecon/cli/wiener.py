from typing import Any

import click

import lensrecon
from lensrecon.cli import options
from lensrecon.cli.process import handle_sigterm_as_interrupt
from lensrecon.cli.terminal import TerminalProgress, exit_if_any_failed
from lensrecon.reconstruction.options import OutputOptions, WienerOptions
from lensrecon.runtime.torchrun import get_rank_and_world_size


@click.command("wiener")
@options.raws_argument
@options.make_psf_stack_option(required=True)
@options.add_options(OutputOptions)
@options.add_options(WienerOptions)
@options.json_option
def command(as_json: bool, **arguments: Any) -> None:
    """Preview captures quickly, on the CPU. Each RAW is an image, a movie, a directory, or - for a pipe."""
    with handle_sigterm_as_interrupt(), TerminalProgress(as_json, arguments["output"]) as progress:
        outcomes = lensrecon.reconstruct_files(
            **arguments, model="wiener", device="cpu", shard=get_rank_and_world_size(), progress=progress
        )
    exit_if_any_failed(outcomes)
