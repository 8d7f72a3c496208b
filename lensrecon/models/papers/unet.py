"""A U-Net from the capture to the scene, with no physics."""

from collections.abc import Sequence

from torch import Tensor

from lensrecon.models.papers.base import PaperNetwork
from lensrecon.models.papers.layers import StandardUNet
from lensrecon.physics.operator import Operator


class Unet(PaperNetwork):
    def __init__(self, operator: Operator, channels: int, widths: Sequence[int]) -> None:
        super().__init__(operator, channels, widths)
        self.unet = StandardUNet(channels, widths)

    def enhance_estimates(self, capture: Tensor, estimates: list[Tensor]) -> Tensor:
        return self.unet(capture)
