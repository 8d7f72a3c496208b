"""The output of the ADMM blocks, which is the U-Net's input."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lensrecon.physics.arrays import Shape
from lensrecon.physics.half_resolution import upsample_bicubic


class AdmmIterates(NamedTuple):
    """The images are those of a capture of unit mean, at the working resolution, which may be binned."""

    sensor: Shape
    """The frame's height and width, never binned."""
    images: list[Tensor]
    """The capture and the iterates, padded and pooled as `CompensatedUNet.forward` takes them."""
    last_iterate: Tensor
    """(batch, channels, height, width), without padding."""
    conditions: Tensor
    """(batch, 1, 1, 4), from `compute_conditions`."""
    gain: Tensor
    """(batch, 1, 1, 1) or (batch, 1, *sensor): the capture's mean, times any correction for falloff."""

    def to_scene(self, results: Tensor) -> Tensor:
        """Takes results shaped like `last_iterate` to (batch, channels, *sensor) in the capture's units."""
        if results.shape[-2:] != self.sensor:
            results = upsample_bicubic(results, self.sensor)
        return results * self.gain

    @classmethod
    def concatenate(cls, parts: Sequence[AdmmIterates], axis: int = 0) -> AdmmIterates:
        """Joins frames of one camera along `axis=0`, or the channels of the same frames along `axis=1`."""
        first = parts[0]
        if len(parts) == 1:
            return first
        images = [torch.cat(level, axis) for level in zip(*(part.images for part in parts), strict=True)]
        last_iterate = images[-1][..., : first.last_iterate.shape[-2], : first.last_iterate.shape[-1]]
        if axis == 1:
            return first._replace(images=images, last_iterate=last_iterate)
        conditions = torch.cat([part.conditions for part in parts])
        return cls(first.sensor, images, last_iterate, conditions, torch.cat([part.gain for part in parts]))

    def detach(self) -> AdmmIterates:
        images = [image.detach() for image in self.images]
        return AdmmIterates(
            self.sensor, images, self.last_iterate.detach(), self.conditions.detach(), self.gain.detach()
        )
