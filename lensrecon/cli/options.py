"""Converts declared options to click options, and defines the arguments that several commands share."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import click

from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import Option, format_flag, get_declared_options

type Command = Callable[..., Any]
type Decorator = Callable[[Command], Command]

PATH_TYPE = click.Path(readable=False)
"""Click does not validate it, because the library's messages include a remedy."""

raws_argument = click.argument("raws", metavar="RAW...", nargs=-1, required=True, type=PATH_TYPE)
pairs_argument = click.argument("pairs", type=PATH_TYPE)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on each line.")


def make_psf_option(help: str = "The camera's PSF.", required: bool = False) -> Decorator:
    return click.option("--psf", type=PATH_TYPE, required=required, help=help)


def make_psf_stack_option(
    help: str = "The camera's PSF, or a stack: a file, a directory, or repeated.", required: bool = False
) -> Decorator:
    """Returns a repeatable `--psf`, whose value is a tuple of paths or None."""
    return click.option(
        "--psf",
        type=PATH_TYPE,
        multiple=True,
        required=required,
        callback=lambda _, __, paths: paths or None,
        help=help,
    )


pairs_psf_option = make_psf_option("The camera's PSF.  [default: PAIRS/psf.*]")


def add_options(group: type) -> Decorator:
    """Returns a decorator that adds each option of a TypedDict group that has help text."""

    def decorate_command(command: Command) -> Command:
        for name, option in reversed(get_declared_options(group).items()):
            if option.help is not None:
                flags = filter(None, [option.short_flag, format_flag(name)])
                command = click.option(*flags, help=option.help, **_build_click_settings(option))(command)
        return command

    return decorate_command


def reject_repeated_options(command: click.Command, arguments: Sequence[str], parent: click.Context) -> None:
    """Raises an error if an option that takes one value is repeated. Click would keep only the last."""
    parser = command.make_parser(click.Context(command, parent, resilient_parsing=True))
    _, _, occurrences = parser.parse_args(list(arguments))
    for parameter, count in Counter(occurrences).items():
        if (
            count > 1
            and isinstance(parameter, click.Option)
            and not (parameter.multiple or parameter.is_flag)
        ):
            flag = max(parameter.opts, key=len)
            raise LensreconError(
                f"{flag} is given {count} times.", "Give it once, and run again for another."
            )


def _build_click_settings(option: Option) -> dict[str, Any]:
    if option.default is False:
        return {"is_flag": True}
    settings: dict[str, Any] = {
        "type": click.Choice(option.choices) if option.choices else option.parse,
        "metavar": option.metavar,
        "nargs": option.argument_count,
    }
    if option.default is not None:
        settings |= {"default": option.default, "show_default": True}
    if option.flag_value:
        settings |= {"is_flag": False, "flag_value": option.flag_value}
    return settings
