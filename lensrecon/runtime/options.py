"""Options, each declared once for both Python and the command line.

An option group is a TypedDict whose fields are annotated with an `Option`. Each layer declares its groups in
its `options.py`, which imports neither NumPy nor torch, so that `--help` starts quickly.
"""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypedDict, cast, get_type_hints

from lensrecon.runtime.errors import LensreconError

type Constraint = tuple[Callable[[Any], bool], str]
"""A predicate on a value, and a description that completes the message "--option must be ..."."""


class Option(NamedTuple):
    """The declaration of one option."""

    help: str | None
    """None hides the option from the command line."""
    metavar: str | None = None
    default: Any = None
    """False makes the option a boolean flag."""
    parse: Callable[[str], Any] = str
    """Converts one command-line argument to a value, or raises ValueError."""
    constraint: Constraint | None = None
    choices: Sequence[str] = ()
    short_flag: str | None = None
    argument_count: int = 1
    flag_value: str | None = None
    """The value when the option is given without an argument."""


POSITIVE: Constraint = (lambda value: 0 < value < math.inf, "finite and above zero")
NON_NEGATIVE: Constraint = (lambda value: 0 <= value < math.inf, "finite, and zero or more")
COUNT: Constraint = (
    lambda value: hasattr(value, "__index__") and 1 <= value <= 10**9,
    "1 or more, and at most a billion",
)


def make_range_constraint(minimum: float, maximum: float) -> Constraint:
    """Returns a constraint that accepts the closed interval from `minimum` to `maximum`."""
    return lambda value: minimum <= value <= maximum, f"from {minimum} to {maximum}"


def make_integer_tuple_parser(pattern: str, example: str) -> Callable[[str], tuple[int, ...]]:
    """Returns a parser that extracts the integers from text that matches the regular expression `pattern`."""

    def parse_integers(text: str) -> tuple[int, ...]:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"write it like {example}.")
        return tuple(map(int, re.findall(r"\d+", text)))

    return parse_integers


def format_flag(name: str) -> str:
    """Converts a keyword such as `fit_gain` to its flag, `--fit-gain`."""
    return "--" + name.replace("_", "-")


@functools.cache
def get_declared_options(group: type) -> dict[str, Option]:
    """Returns the declaration of each option in `group`, including inherited ones, by keyword."""
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(group, include_extras=True).items()}


def validate_options[Group](group: type[Group], values: Mapping[str, Any], function_name: str = "") -> Group:
    """Returns every option of `group`, with defaults for those that are missing or None in `values`.

    Raises:
        TypeError: A keyword is not in `group`. The message names `function_name`.
        LensreconError: A value violates its option's choices or constraint.
    """
    declarations = get_declared_options(cast(type, group))
    validated = {name: option.default for name, option in declarations.items()}
    for name, value in values.items():
        if name not in declarations:
            raise TypeError(f"{function_name}() got an unexpected keyword argument {name!r}")
        if value is not None:
            _validate_value(name, declarations[name], value)
            validated[name] = value
    return cast(Group, validated)


def _validate_value(name: str, option: Option, value: Any) -> None:
    if option.choices and value not in option.choices:
        raise LensreconError(f"no such {format_flag(name)}.", f"Use {', '.join(option.choices)}.", str(value))
    if option.constraint is None:
        return
    predicate, description = option.constraint
    try:
        is_valid = bool(predicate(value))
    except TypeError, ValueError, AttributeError:
        is_valid = False
    if not is_valid:
        raise LensreconError(f"{format_flag(name)} must be {description}.")


def select_non_default_options[Group](group: type[Group], options: Mapping[str, Any]) -> Group:
    """Returns the entries of `options` that belong to `group` and differ from their defaults."""
    selected = {}
    for name, option in get_declared_options(cast(type, group)).items():
        value = options.get(name)
        # Testing for a default of None first avoids an elementwise comparison when `value` is an array.
        if value is not None and (option.default is None or value != option.default):
            selected[name] = value
    return cast(Group, selected)


class DeviceOptions(TypedDict, total=False):
    device: Annotated[
        str,
        Option(
            "auto selects CUDA if it is usable. mps, for Macs, is untested.",
            default="auto",
            choices=("auto", "cpu", "cuda", "mps"),
        ),
    ]


class SeedOptions(TypedDict, total=False):
    seed: Annotated[
        int, Option("The random seed.", "N", default=0, parse=int, constraint=make_range_constraint(0, 2**32))
    ]
