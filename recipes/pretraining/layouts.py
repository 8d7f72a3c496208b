"""The frame sizes that pretraining draws from. Cameras of one layout share a canvas, and so a batch."""

import math
from typing import NamedTuple

from lensrecon.physics.arrays import Shape
from lensrecon.physics.operator import next_fast_length

PIXELS_PER_STEP = 120_000
"""Solved pixels in a batch at `batch_scale=1`. It keeps a CPU step under a second."""
MAX_FRAMES_PER_STEP = 4
"""At `batch_scale=1`."""
MAX_LENS_RADIUS_PIXELS = 16
"""A layout with no larger `support_radius` has a lens instead of a mask."""


class Layout(NamedTuple):
    sensor_shape: Shape
    support_radius: Shape
    """The largest distance in pixels, along each axis, from a PSF's origin to its light on the sensor."""
    is_binned: bool = False
    """Whether the network works on 2x2 bins."""

    @property
    def canvas_shape(self) -> Shape:
        height, width = map(sum, zip(self.sensor_shape, self.support_radius, strict=True))
        return next_fast_length(height), next_fast_length(width)

    @property
    def has_lens(self) -> bool:
        return max(self.support_radius) <= MAX_LENS_RADIUS_PIXELS

    def compute_batch_size(self, batch_scale: int) -> int:
        solved_pixels = math.prod(self.sensor_shape) / (2 if self.is_binned else 1)
        frame_count = round(batch_scale * PIXELS_PER_STEP / solved_pixels)
        return max(1, min(batch_scale * MAX_FRAMES_PER_STEP, frame_count))


LAYOUT_PROBABILITIES = {
    Layout((96, 128), (48, 48)): 0.05,
    Layout((128, 160), (64, 80)): 0.11,
    Layout((128, 160), (8, 8)): 0.04,
    Layout((160, 192), (24, 24)): 0.02,
    Layout((160, 160), (56, 56)): 0.07,
    Layout((192, 256), (64, 64)): 0.10,
    Layout((192, 256), (96, 96)): 0.11,
    Layout((224, 160), (112, 80)): 0.05,
    Layout((256, 256), (128, 128)): 0.08,
    Layout((250, 448), (124, 128)): 0.04,
    Layout((320, 320), (128, 128)): 0.04,
    Layout((384, 512), (176, 192)): 0.02,
    Layout((250, 448), (124, 128), is_binned=True): 0.16,
    Layout((320, 320), (128, 128), is_binned=True): 0.04,
    Layout((352, 352), (176, 176), is_binned=True): 0.05,
    Layout((384, 512), (176, 192), is_binned=True): 0.02,
}
"""A design choice that covers common sensors after automatic binning."""
