"""The `align` command."""

import contextlib
import json
import sys
from typing import TYPE_CHECKING, Any

import click

import lensrecon
from lensrecon.cli import options
from lensrecon.cli.process import handle_sigterm_as_interrupt
from lensrecon.cli.terminal import TerminalProgress, escape_control_characters
from lensrecon.diagnosis.alignment.options import AlignOptions

if TYPE_CHECKING:
    from lensrecon.diagnosis.alignment.measurement import Measurement


@click.command("align")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=options.PATH_TYPE)
@options.add_options(AlignOptions)
@options.json_option
def command(as_json: bool, **arguments: Any) -> None:
    """Measure a point source while you build the camera.

    It shows the peak level, the resolution and the centring, and says what to change. Each SOURCE is a file,
    a directory, a movie, or - for a pipe. Ctrl-C ends a live source, and saves the PSF.
    """
    progress = TerminalProgress()
    with handle_sigterm_as_interrupt(), contextlib.ExitStack() as stack:
        callback = _print_json if as_json else _print_line
        if sys.stdout.isatty() and not as_json:
            from lensrecon.cli.alignment_view import AlignmentView

            callback = stack.enter_context(AlignmentView()).show_frame
        alignment = lensrecon.align(**arguments, callback=callback, progress=progress)
    if alignment.best:
        summary = f"Best: resolution {alignment.best.resolution:.0f}, from {alignment.best.input}."
        if alignment.output:
            summary += f" Saved the mean of {alignment.best_frame_count} frames as {alignment.output}."
        progress.note(" ".join([summary, *alignment.best.advice]))
    if alignment.errors:
        raise click.exceptions.Exit(1)


def _print_json(measurement: Measurement, _preview: object, /) -> None:
    click.echo(json.dumps(measurement._asdict()))


def _print_line(measurement: Measurement, _preview: object, /) -> None:
    line = (
        f"{measurement.input}: peak {measurement.peak:.0%}, resolution {measurement.resolution:.0f} "
        f"(best {measurement.best_resolution:.0f}), offset {measurement.offset:.0f} pixels."
    )
    click.echo(escape_control_characters(" ".join([line, *measurement.advice])))
