"""MMCN as published, and its ablation (Zeng and Lam 2021, equations 18 to 21 and figure 4)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lensrecon.models.layers.convolution import make_convolution
from lensrecon.models.papers.base import UnrolledNetwork
from lensrecon.models.papers.layers import StandardUNet, downsample_features, make_double_convolution
from lensrecon.physics.operator import Operator


class ResidualStage(nn.Module):
    def __init__(self, input_channels: int, output_channels: int) -> None:
        super().__init__()
        self.body = make_double_convolution(input_channels, output_channels)
        self.skip = make_convolution(input_channels, output_channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Maps (batch, input_channels, height, width) to `output_channels`, at half the resolution."""
        return downsample_features(self.body(features) + self.skip(features))


class PublishedMmcn(UnrolledNetwork):
    """The compensation branch encodes the capture and the earlier iterates, and joins the bottleneck."""

    def __init__(self, operator: Operator, channels: int, widths: Sequence[int]) -> None:
        super().__init__(operator, channels, widths)
        self.unet = StandardUNet(channels, widths, joined_width=widths[-1])
        inputs = [channels, *(2 * width for width in widths[:-1])]
        self.branch = nn.ModuleList(map(make_double_convolution, inputs, widths, strict=True))
        self.streams = nn.ModuleList(
            nn.Sequential(*map(ResidualStage, [channels, *widths], widths[:depth], strict=False))
            for depth in range(1, len(widths))
        )
        self.to(memory_format=torch.channels_last)

    def enhance_estimates(self, capture: Tensor, estimates: list[Tensor]) -> Tensor:
        features = downsample_features(self.branch[0](capture))
        for stage, stream, iterate in zip(list(self.branch)[1:], self.streams, estimates[:-1], strict=True):
            features = downsample_features(stage(torch.cat([features, stream(iterate)], dim=1)))
        return self.unet(estimates[-1], joined=[features])


class DowngradedMmcn(PublishedMmcn):
    """The ablation: every input of the compensation branch is the last iterate."""

    def enhance_estimates(self, capture: Tensor, estimates: list[Tensor]) -> Tensor:
        return super().enhance_estimates(estimates[-1], [estimates[-1]] * len(estimates))
