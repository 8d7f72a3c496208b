"""Splits a large frame's problem by colour channel, which takes a third of the memory."""

import dataclasses
import math
from collections.abc import Iterator

from lensrecon.physics.measurement import Measurement
from lensrecon.physics.operator import Operator
from lensrecon.runtime.memory import release_freed_memory

MAX_JOINT_CANVAS_PIXELS = 2_000_000
"""On a larger canvas, channels are solved one at a time. An empirical choice."""


def group_channels(operator: Operator, channel_count: int) -> list[slice]:
    """Returns one slice of all channels, or for a large canvas one slice for each."""
    if channel_count == 1 or math.prod(operator.canvas) <= MAX_JOINT_CANVAS_PIXELS:
        return [slice(None)]
    return [slice(index, index + 1) for index in range(channel_count)]


def split_channels(
    operator: Operator, measurement: Measurement
) -> Iterator[tuple[Operator, Measurement, slice]]:
    """Yields the operator, the measurement and the slice of each group of channels.

    The generator holds no reference to a group that it has yielded, so the caller can free it.
    """
    groups = group_channels(operator, measurement.extended.shape[1])
    if len(groups) == 1:
        yield operator, measurement, slice(None)
        return
    pending = [
        dataclasses.replace(
            measurement,
            extended=measurement.extended[:, channels].clone(),
            spectrum=measurement.spectrum[:, channels].clone(),
        )
        for channels in groups
    ]
    del measurement
    for channels in groups:
        release_freed_memory()
        yield operator.select_channels(channels), pending.pop(0), channels
