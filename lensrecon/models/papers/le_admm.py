"""Learned ADMM, alone and before a U-Net (Monakhova et al. 2019)."""

from collections.abc import Sequence

from torch import Tensor

from lensrecon.models.papers.base import UnrolledNetwork
from lensrecon.models.papers.layers import StandardUNet
from lensrecon.physics.operator import Operator


class LeAdmm(UnrolledNetwork):
    """Has one ADMM block per entry of `widths`, whose values are unused."""


class LeAdmmU(UnrolledNetwork):
    def __init__(self, operator: Operator, channels: int, widths: Sequence[int]) -> None:
        super().__init__(operator, channels, widths)
        self.unet = StandardUNet(channels, widths)

    def enhance_estimates(self, capture: Tensor, estimates: list[Tensor]) -> Tensor:
        return self.unet(estimates[-1])
