"""Overrides of the solvers' automatic settings. The registry says which model takes which."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypedDict

from lensrecon.runtime.options import COUNT, Option, get_declared_options, make_range_constraint

DEFAULT_VOLUME_ITERATIONS = 50
_CALLABLE = (callable, "a function")
_MAX_WEIGHT = 1e6
"""Larger weights and penalties could overflow float32."""


class SmoothingOptions(TypedDict, total=False):
    regularisation: Annotated[
        float,
        Option(
            "wiener, admm, fista, mmcn: scale the automatic prior by X.",
            "X",
            1.0,
            float,
            (lambda value: 1 / _MAX_WEIGHT <= value <= _MAX_WEIGHT, "finite, from 1e-6 to 1e6"),
        ),
    ]


class SolverOptions(SmoothingOptions, total=False):
    """`tv` and `penalties` are for a capture of unit mean and a PSF of unit sum."""

    iterations: Annotated[int | None, Option("admm, fista: run exactly N.", "N", parse=int, constraint=COUNT)]
    tv: Annotated[
        float | None,
        Option(
            "admm, fista: the weight of total variation.",
            "X",
            parse=float,
            constraint=make_range_constraint(0, _MAX_WEIGHT),
        ),
    ]
    penalties: Annotated[
        Sequence[float] | None,
        Option(
            "admm: the penalties for data, positivity and gradient.",
            "X Y Z",
            parse=float,
            constraint=(
                lambda values: len(values) == 3 and all(1e-12 <= value <= _MAX_WEIGHT for value in values),
                "three numbers from 1e-12 to 1e6",
            ),
            argument_count=3,
        ),
    ]
    prior: Annotated[Callable[[Any, float], Any] | None, Option(None, constraint=_CALLABLE)]
    callback: Annotated[Callable[[Any], object] | None, Option(None, constraint=_CALLABLE)]


class VolumeOptions(TypedDict, total=False):
    regularisation: Annotated[
        float,
        get_declared_options(SolverOptions)["regularisation"]._replace(
            help="Scale the automatic prior by X."
        ),
    ]
    iterations: Annotated[
        int | None,
        get_declared_options(SolverOptions)["iterations"]._replace(
            help="Run exactly N.", default=DEFAULT_VOLUME_ITERATIONS
        ),
    ]
    prior: Annotated[Callable[[Any, float], Any] | None, get_declared_options(SolverOptions)["prior"]]
