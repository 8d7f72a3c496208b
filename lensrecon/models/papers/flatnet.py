"""FlatNet-gen (Khan et al. 2020): a trainable inversion in the Fourier domain, and then a U-Net."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lensrecon.models.papers.base import PaperNetwork
from lensrecon.models.papers.layers import StandardUNet
from lensrecon.physics.fourier import project_hermitian
from lensrecon.physics.measurement import Measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers.wiener import compute_wiener_filter

_INITIAL_SMOOTHNESS, _INITIAL_RIDGE = 2e-4, 2e-5
"""The Wiener filter's weights before training. These and the next value are empirical."""
_WINDOW_SIGMA_FRACTION = 0.25
"""The window's standard deviation over the width of the canvas's margin."""


class FlatNet(PaperNetwork):
    """The inversion is Wiener's filter times a free complex gain for each frequency and channel."""

    def __init__(self, operator: Operator, channels: int, widths: Sequence[int]) -> None:
        super().__init__(operator, channels, widths)
        self.prior = nn.Parameter(torch.tensor([_INITIAL_SMOOTHNESS, _INITIAL_RIDGE]).log())
        self.gains = nn.Parameter(torch.zeros(2, channels, *operator.transfer.shape[-2:]))
        self.unet = StandardUNet(channels, widths)

    def invert_measurement(self, operator: Operator, measurement: Measurement) -> list[Tensor]:
        wiener = compute_wiener_filter(operator, *self.prior.exp())
        padded = pad_with_window(operator.crop(measurement.extended), operator)
        gains = torch.complex(1 + self.gains[0], self.gains[1])
        inverse = wiener * project_hermitian(gains, operator.canvas[1])
        return [operator.to_canvas(operator.to_spectrum(padded) * inverse)]

    def enhance_estimates(self, capture: Tensor, estimates: list[Tensor]) -> Tensor:
        return self.unet(estimates[-1])


def pad_with_window(captures: Tensor, operator: Operator) -> Tensor:
    """Pads (..., height, width) captures to the canvas by replication, under a Gaussian window."""
    for axis, size, length in zip((-2, -1), operator.sensor, operator.canvas, strict=True):
        positions = torch.arange(length, device=captures.device)
        positions = torch.where(positions < (size + length) // 2, positions, positions - length)
        nearest = positions.clamp(0, size - 1)
        window = torch.exp(-0.5 * ((positions - nearest) / (_WINDOW_SIGMA_FRACTION * (length - size))) ** 2)
        captures = captures.index_select(axis, nearest) * (window[:, None] if axis == -2 else window)
    return captures
