"""Convolutions without biases, so that scaling a network's input scales its output."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from lensrecon.runtime.devices import has_fast_bfloat16

RGB_CHANNEL_COUNT = 3


def make_convolution(input_width: int, output_width: int, kernel_size: int = 3) -> nn.Conv2d:
    """Returns a convolution that keeps the height and width. Widths count channels."""
    return nn.Conv2d(input_width, output_width, kernel_size, padding=kernel_size // 2, bias=False)


class ResidualBlock(nn.Module):
    """Adds two convolutions, with a ReLU between them, to (batch, width, rows, columns) features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = make_convolution(width, width)
        self.second = make_convolution(width, width)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.first(features).relu_()
        return self.second(hidden).add_(features)


def make_autocast_context(network: nn.Module, device: torch.device) -> AbstractContextManager[Any]:
    """Runs convolutions in bfloat16 where `device` has it: in training, or if `network.head` is bfloat16."""
    head = getattr(network, "head", None)
    has_half_weights = isinstance(head, nn.Conv2d) and head.weight.dtype == torch.bfloat16
    if not (network.training or has_half_weights):
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device), cache_enabled=False)


def split_parameters(network: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the kernels of a network's hidden convolutions, which Muon trains, and its other parameters.

    Checkpoints store the optimiser's state in this order.
    """
    kernels: list[Tensor] = []
    others: list[Tensor] = [network.get_parameter("head.weight")]
    for name, parameter in network.named_parameters():
        if parameter.ndim == 4 and not name.startswith(("head.", "gate")):
            kernels.append(parameter)
        elif name != "head.weight":
            others.append(parameter)
    return kernels, others
