"""Solves a batch whose frames need different methods."""

import dataclasses
from collections.abc import Callable, Sequence

from lensrecon.physics.arrays import Array, get_namespace
from lensrecon.physics.operator import Operator


def solve_by_choice(
    operator: Operator,
    captures: Array,
    choices: Sequence[bool],
    solve_frames: Callable[[Operator, Array, bool], Array],
) -> Array:
    """Calls `solve_frames(operator, captures, choice)` once for each choice, with the frames that have it.

    `captures` and the result are (batch, channels, *sensor), and `choices` has one item for each frame.
    """
    if len(set(choices)) == 1:
        return solve_frames(operator, captures, choices[0])
    scenes = get_namespace(captures).empty_like(captures)
    for choice in (False, True):
        indices = [index for index, frame_choice in enumerate(choices) if frame_choice == choice]
        scenes[indices] = solve_frames(_select_frames(operator, indices), captures[indices], choice)
    return scenes


def _select_frames(operator: Operator, indices: list[int]) -> Operator:
    """Returns the operator of some frames of a batch, each of which may have its own saturation mask."""
    if operator.valid_mask is None or len(operator.valid_mask) == 1:
        return operator
    return dataclasses.replace(operator, valid_mask=operator.valid_mask[indices])
