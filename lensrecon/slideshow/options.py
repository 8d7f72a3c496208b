"""The options of `slides` and `pair`."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from lensrecon.io.output.options import GuardOptions
from lensrecon.io.sources import PathLike
from lensrecon.runtime.options import Option, SeedOptions, make_integer_tuple_parser, make_range_constraint

DEFAULT_PICTURE_COUNT, MIN_PICTURE_COUNT, MAX_PICTURE_COUNT = 60, 10, 380
"""The default lasts under two minutes. With its reference slides, the maximum fits `MAX_SLIDE_COUNT`."""
_SIDE_RANGE = range(32, 4097)
"""In pixels. A design choice."""


class SlideOptions(GuardOptions, SeedOptions, total=False):
    count: Annotated[
        int | None,
        Option(
            f"The number of pictures.  [default: those given, or {DEFAULT_PICTURE_COUNT}]",
            "N",
            parse=int,
            constraint=(
                lambda count: hasattr(count, "__index__") and MIN_PICTURE_COUNT <= count <= MAX_PICTURE_COUNT,
                f"from {MIN_PICTURE_COUNT} to {MAX_PICTURE_COUNT}",
            ),
        ),
    ]
    seconds: Annotated[
        float, Option("The duration of each slide.", "S", 1.6, float, make_range_constraint(0.2, 60))
    ]
    size: Annotated[
        Sequence[int] | None,
        Option(
            "The video's size in pixels.  [default: 1280x720]",
            "WIDTHxHEIGHT",
            parse=make_integer_tuple_parser(r"[0-9]{1,9}[xX][0-9]{1,9}", "1280x720"),
            constraint=(
                lambda size: len(size) == 2 and all(side in _SIDE_RANGE and side % 2 == 0 for side in size),
                f"an even width and an even height, from {_SIDE_RANGE[0]} to {_SIDE_RANGE[-1]}",
            ),
        ),
    ]


class SlideshowOptions(TypedDict, total=False):
    slides: Annotated[
        PathLike | None,
        Option(
            "The slides to film, or that were filmed: a video from `slides`, or a directory of pictures.",
            "PATH",
        ),
    ]
