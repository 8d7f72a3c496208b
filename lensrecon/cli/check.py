"""The `check` command."""

import json
from typing import Any

import click

import lensrecon
from lensrecon.cli import options
from lensrecon.cli.terminal import TerminalProgress, escape_control_characters
from lensrecon.diagnosis.options import CheckOptions


@click.command("check")
@click.argument("raws", metavar="[RAW]...", nargs=-1, type=options.PATH_TYPE)
@options.make_psf_stack_option("The camera's PSF, or a stack.  [default: psf.* in a directory of pairs]")
@options.add_options(CheckOptions)
@options.json_option
def command(as_json: bool, **arguments: Any) -> None:
    """Find faults in a PSF and its captures, and their remedies.

    RAW is a capture, a movie, a directory of captures, or a directory of pairs. The exit status is 1 if a
    finding is serious.
    """
    with TerminalProgress() as progress:
        findings = lensrecon.check(**arguments, progress=progress)
    for finding in findings:
        if as_json:
            click.echo(json.dumps(finding._asdict()))
        else:
            click.echo(escape_control_characters(f"{'Warning' if finding.serious else 'Note'}: {finding}"))
    if any(finding.serious for finding in findings):
        raise click.exceptions.Exit(1)
    if not as_json:
        click.echo("Good to reconstruct.")
