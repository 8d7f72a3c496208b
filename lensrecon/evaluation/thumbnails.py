"""Small 8-bit pictures of results, for visual comparison."""

import torch
from torch import Tensor

from lensrecon.evaluation.scores import convert_channels
from lensrecon.io.output.images import to_interleaved, to_picture
from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import resize_image

_LONGER_SIDE_PIXELS = 400
"""A design choice."""


def make_thumbnail(image: Tensor, size: Shape, auto_expose: bool = False) -> Tensor:
    """Converts a (channels, height, width) image, in which white is 1, to (rows, columns, 3) uint8.

    The thumbnail has the aspect ratio of `size`, which is a (height, width).
    """
    scale = _LONGER_SIDE_PIXELS / max(size)
    shape = (max(1, round(size[0] * scale)), max(1, round(size[1] * scale)))
    resized = resize_image(convert_channels(image, 3), shape)
    return torch.from_numpy(to_picture(to_interleaved(resized.cpu().numpy()), auto_expose))
