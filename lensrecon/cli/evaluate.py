"""The `evaluate` command."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import lensrecon
from lensrecon.cli import options
from lensrecon.cli.terminal import TerminalProgress, escape_control_characters
from lensrecon.evaluation.options import EvaluateOptions

if TYPE_CHECKING:
    from lensrecon.evaluation.scores import Score


def _parse_results(_: click.Context, __: click.Parameter, arguments: tuple[str, ...]) -> dict[str, Path]:
    """Parses each NAME=DIRECTORY. A directory alone is named by its path."""
    directories = {}
    for argument in arguments:
        name, separator, directory = argument.partition("=")
        if not separator or Path(argument).is_dir():
            name = directory = argument
        if not name or not directory:
            raise click.BadParameter(f"expected NAME=DIRECTORY, but got {argument!r}.")
        if name in directories:
            raise click.BadParameter(f"the name {name!r} is given twice.")
        directories[name] = Path(directory).expanduser()  # Shells do not all expand a ~ that follows =.
    return directories


@click.command("evaluate")
@options.pairs_argument
@options.make_psf_stack_option("The camera's PSF, or a stack.  [default: PAIRS/psf.*]")
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="NAME|FILE",
    help="Repeatable.  [default: mmcn without --results]",
)
@click.option(
    "--results",
    multiple=True,
    metavar="NAME=DIRECTORY",
    callback=_parse_results,
    help="Score the images that another program saved, matched by stem. Repeatable.",
)
@options.add_options(EvaluateOptions)
@click.option("--profile", is_flag=True, help="Also print the scores from the edge to the centre.")
@options.json_option
def command(models: tuple[str, ...], as_json: bool, profile: bool, **arguments: Any) -> None:
    """Score models or saved results on pairs: PSNR, SSIM, LPIPS and time.

    PAIRS is a directory with raw/ and truth/, a data set in Parquet files, or hf://datasets/OWNER/NAME.
    """
    with TerminalProgress() as progress:
        scores = lensrecon.evaluate(models=models or None, **arguments, progress=progress)
    if as_json:
        for score in scores:
            per_image = [row._asdict() for row in score.per_image]
            click.echo(json.dumps(score._asdict() | {"per_image": per_image}))
    else:
        _print_tables(scores, include_profiles=profile)


def _print_tables(scores: list[Score], include_profiles: bool) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    from lensrecon.evaluation.tables import build_profile_tables, build_summary_table

    tables = [build_summary_table(scores)]
    if include_profiles:
        tables += build_profile_tables(scores)
    for (name_header, *score_headers), *rows in tables:
        score_columns = (Column(header, justify="right") for header in score_headers)
        table = Table(Column(name_header, overflow="fold"), *score_columns, box=None)
        for row in rows:
            table.add_row(*map(escape_control_characters, row))
        Console(markup=False, emoji=False, highlight=False).print(table)
