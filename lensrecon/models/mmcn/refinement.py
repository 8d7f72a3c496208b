"""The general weights' last stage. It restores light that the capture holds and the first U-Net removed."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lensrecon.models.layers.unrolled_admm import CONDITION_COUNT
from lensrecon.models.mmcn.tiling import run_tiled
from lensrecon.models.mmcn.unet import CompensatedUNet
from lensrecon.physics.half_resolution import bin_images
from lensrecon.physics.operator import Operator
from lensrecon.solvers.wiener import compute_wiener_filter

CORRECTION_GAIN = 4
"""Brings the correction, a few percent of the scene, towards the scale of the U-Net's other inputs."""


class ResidualProblem(NamedTuple):
    """The inputs for the residual of one group of channels. The statistics are (batch, 1, 1, 1)."""

    operator: Operator
    captures: Tensor
    """(batch, channels, *sensor), of unit mean."""
    last_iterate: Tensor
    """(batch, channels, *canvas). Its margin represents the scene outside the frame."""
    noise_ratio: Tensor
    cutoff_power: Tensor

    def decode_residual(self, scenes: Tensor, smoothness: Tensor | float, ridge: Tensor | float) -> Tensor:
        """Returns the Wiener solution for the part of the captures that `scenes` do not explain.

        `scenes` and the result are (batch, channels, *sensor). `smoothness` multiplies the noise ratio, and
        `ridge` the cutoff power.
        """
        operator = self.operator
        canvas = self.last_iterate.clone()
        operator.crop(canvas).copy_(scenes)
        predicted = operator.to_canvas(operator.apply_transfer(operator.to_spectrum(canvas)))
        del canvas
        residual = operator.pad(self.captures - operator.crop(predicted))
        del predicted
        if operator.valid_mask is not None:
            residual = residual * operator.valid_mask
        wiener_filter = compute_wiener_filter(
            operator, smoothness * self.noise_ratio, ridge * self.cutoff_power
        )
        return operator.crop(operator.to_canvas(operator.to_spectrum(residual) * wiener_filter))


class Refinement(nn.Module):
    """Adds a fraction of the decoded residual to the scene, and lets a small U-Net correct the sum.

    The Wiener filter and the fraction follow the conditions, so the step is short where model error is large.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        # The logarithms of the filter's smoothness and ridge, and of the fraction's odds.
        self.log_factors = nn.Parameter(torch.tensor([1.0, 0.0, -1.5]))
        self.adaptation = nn.Parameter(torch.zeros(CONDITION_COUNT, 3))
        self.unet = CompensatedUNet(widths)

    def forward(
        self, problems: Sequence[ResidualProblem], wiener_start: Tensor, scenes: Tensor, conditions: Tensor
    ) -> Tensor:
        """Returns refined scenes.

        Args:
            problems: One for all channels, or one for each.
            wiener_start: (batch, channels, height, width), padded or not: the first ADMM iterate.
            scenes: (batch, channels, height, width), from the first U-Net.
            conditions: (batch, 1, 1, 4), from `compute_conditions`.
        """
        smoothness, ridge, odds = (self.log_factors + conditions @ self.adaptation / 2).exp().split(1, dim=-1)
        corrections = [
            problem.decode_residual(channels, smoothness, ridge)
            for problem, channels in zip(problems, scenes.chunk(len(problems), dim=1), strict=True)
        ]
        correction = corrections[0] if len(corrections) == 1 else torch.cat(corrections, dim=1)
        scenes = scenes.addcmul(correction, odds / (1 + odds))

        height, width = scenes.shape[-2:]
        pyramid = [self.unet.pad_image(scenes.add(correction, alpha=CORRECTION_GAIN))]
        del correction, corrections
        while len(pyramid) < self.unet.level_count:
            pyramid.append(bin_images(pyramid[-1]))
        images = [
            self.unet.pad_image(wiener_start[..., :height, :width]),
            *pyramid,
            self.unet.pad_image(scenes),
        ]
        return run_tiled(self.unet, images, conditions, (height, width))
