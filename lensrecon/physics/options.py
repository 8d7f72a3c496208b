"""The option that makes a PSF stack by magnification."""

from typing import Annotated, Any, TypedDict

from lensrecon.runtime.options import Option, make_range_constraint

SCALE_RANGE = make_range_constraint(0.25, 4)
"""The accepted magnifications of a PSF."""
MAX_PLANE_COUNT = 4096
"""Bounds the memory of a generated stack. This and the range are design choices."""


def _parse_scales(text: str) -> tuple[float, float, int]:
    try:
        first, last, count = text.split(":")
        return float(first), float(last), int(count)
    except ValueError:
        raise ValueError("expected FROM:TO:COUNT, such as 0.9:1.1:21.") from None


def _is_valid_scale_range(scales: Any) -> bool:
    if isinstance(scales, str) or len(scales) != 3 or not hasattr(scales[2], "__index__"):
        return False
    first, last, count = scales
    is_in_range, _ = SCALE_RANGE
    if not (is_in_range(first) and is_in_range(last)):
        return False
    return 1 <= count <= MAX_PLANE_COUNT and (first != last or count == 1)


class ScaleOptions(TypedDict, total=False):
    scales: Annotated[
        tuple[float, float, int] | None,
        Option(
            "Make a stack by magnifying the PSF, in even steps. Nearer is larger.",
            "FROM:TO:COUNT",
            parse=_parse_scales,
            constraint=(
                _is_valid_scale_range,
                f"two different scales {SCALE_RANGE[1]} "
                f"and a count from 1 to {MAX_PLANE_COUNT}, like 0.9:1.1:21",
            ),
        ),
    ]
