"""Everything that the commands print. Progress and notes go to stderr, and results to stdout."""

import contextlib
import json
import sys
from typing import TYPE_CHECKING, Self

import click

from lensrecon.runtime.progress import Outcome, Progress

if TYPE_CHECKING:
    import rich.progress


def escape_control_characters(text: object) -> str:
    """Escapes control characters, so that a file name cannot inject terminal escape sequences."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


class TerminalProgress(Progress):
    """Prints notes and outcomes, and shows a progress bar on a terminal if a job has several steps.

    Args:
        as_json: Whether to print a JSON object for each image, in place of its path.
        output: The value of `--output`. With "-", stdout carries the movie, and the JSON goes to stderr.
    """

    def __init__(self, as_json: bool = False, output: str | None = None) -> None:
        self._as_json = as_json
        self._is_stdout_reserved = output == "-"
        self.needs_explained = as_json
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def note(self, message: str) -> None:
        with contextlib.suppress(OSError):  # A full disk under the log must not end a long job.
            print(escape_control_characters(message), file=sys.stderr, flush=True)

    def advance(self, share: float) -> None:
        if self._bar is None and share < 1 and sys.stderr.isatty():
            self._bar = _start_progress_bar()
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=share)

    def result(self, outcome: Outcome) -> None:
        if outcome.error:
            self.note(f"Error: {outcome.error}")
        elif self._as_json:
            if outcome.frames is None:  # A movie has a line for each frame, and none for the whole.
                click.echo(_format_json(outcome), err=self._is_stdout_reserved)
        elif outcome.is_saved and not self._is_stdout_reserved:
            for path in (outcome.output, *outcome.others):
                click.echo(escape_control_characters(path))


def exit_if_any_failed(outcomes: list[Outcome]) -> None:
    if any(outcome.error for outcome in outcomes):
        raise click.exceptions.Exit(1)


def _start_progress_bar() -> rich.progress.Progress:
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    bar = rich.progress.Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    bar.add_task("", total=1)
    bar.start()
    return bar


def _format_json(outcome: Outcome) -> str:
    fields = {
        "input": str(outcome.input),
        "output": str(outcome.output),
        "model": outcome.model,
        "frame": outcome.frame,
        "seconds": outcome.seconds,
        "explained": outcome.explained,
        "focus": outcome.focus,
        "plane": outcome.plane,
        "crop": outcome.crop,
        "others": [str(path) for path in outcome.others] or None,
        "warnings": [finding.topic for finding in outcome.findings if finding.serious],
    }
    return json.dumps({name: value for name, value in fields.items() if value is not None})
