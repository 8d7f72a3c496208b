"""A U-Net on the capture, guided at each level by one iterate of a parallel ADMM branch."""

from collections.abc import Sequence

from torch import Tensor, nn

from lensrecon.models.layers.convolution import make_convolution
from lensrecon.models.papers.base import UnrolledNetwork
from lensrecon.models.papers.layers import StandardUNet
from lensrecon.physics.operator import Operator


class MultiBranch(UnrolledNetwork):
    def __init__(self, operator: Operator, channels: int, widths: Sequence[int]) -> None:
        super().__init__(operator, channels, widths)
        self.unet = StandardUNet(channels, widths)
        self.matchers = nn.ModuleList(
            nn.Sequential(nn.AvgPool2d(2**level, ceil_mode=True), make_convolution(channels, width))
            for level, width in enumerate(widths)
        )

    def enhance_estimates(self, capture: Tensor, estimates: list[Tensor]) -> Tensor:
        guides = [matcher(estimate) for matcher, estimate in zip(self.matchers, estimates, strict=True)]
        return self.unet(capture, added=guides)
