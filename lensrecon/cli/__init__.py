"""The command line. Commands import the library when they run, so that `--help` starts quickly."""

import io
import os
import sys
from typing import Any

import click

from lensrecon.cli import (
    adapt,
    align,
    calibrate,
    check,
    demo,
    depth,
    evaluate,
    models,
    pair,
    reconstruct,
    simulate,
    slides,
    train,
    wiener,
)
from lensrecon.cli.options import reject_repeated_options
from lensrecon.cli.process import configure_process
from lensrecon.cli.terminal import TerminalProgress, escape_control_characters
from lensrecon.runtime.errors import LensreconError


class _CommandGroup(click.Group):
    """Turns every expected failure into one message and exit status 1."""

    def main(self, *arguments: Any, **settings: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().main(*arguments, **settings)
        except OSError as error:
            _report_os_error(error)
            sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LensreconError as error:
            raise click.ClickException(escape_control_characters(error)) from error

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            reject_repeated_options(command, arguments, ctx)
        return name, command, arguments


def _report_os_error(error: OSError) -> None:
    """Prints a failure of the operating system, such as a full disk under stdout."""
    file_name = error.filename
    try:
        sys.stdout.flush()
    except OSError:
        file_name = "standard output"
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
    remedy = "Check that the disk has free space, and that its files can be read and written."
    message = LensreconError(f"{error.strerror or error}.", remedy, file_name and str(file_name))
    TerminalProgress().note(f"Error: {message}")


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lensrecon")
def main() -> None:
    """Turn a lensless camera's raw frames into pictures."""
    configure_process()


for _module in (
    adapt,
    align,
    calibrate,
    check,
    demo,
    depth,
    evaluate,
    models,
    pair,
    reconstruct,
    simulate,
    slides,
    train,
    wiener,
):
    main.add_command(_module.command)
