"""Ψ, the periodic forward difference along one axis, and its adjoint."""

from typing import Any

import torch
from torch import Tensor

from lensrecon.runtime.devices import is_eager_cpu

IMAGE_AXES = (-2, -1)
"""The vertical and the horizontal axis."""


def apply_difference(image: Tensor, axis: int) -> Tensor:
    """Returns `image[i + 1] - image[i]` along `axis`, with the index wrapped. The shape stays."""
    return _subtract_from_neighbour(image, axis, 1)


def apply_difference_adjoint(image: Tensor, axis: int) -> Tensor:
    """Returns `image[i - 1] - image[i]` along `axis`, with the index wrapped. The shape stays."""
    return _subtract_from_neighbour(image, axis, -1)


def _subtract_from_neighbour(image: Tensor, axis: int, offset: int) -> Tensor:
    """Returns `image[i + offset] - image[i]`. On a CPU it takes one pass, where `roll` would add another."""
    if not is_eager_cpu(image):
        return image.roll(-offset, axis).sub_(image)
    if image.requires_grad and torch.is_grad_enabled():
        return _NeighbourDifference.apply(image, axis, offset)
    result, length = torch.empty_like(image), image.shape[axis]
    shift = offset % length
    head, tail = image.split_with_sizes([length - shift, shift], axis)
    wrapped, shifted = image.split_with_sizes([shift, length - shift], axis)
    result_head, result_tail = result.split_with_sizes([length - shift, shift], axis)
    torch.sub(shifted, head, out=result_head)
    torch.sub(wrapped, tail, out=result_tail)
    return result


class _NeighbourDifference(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, image: Tensor, axis: int, offset: int) -> Tensor:
        context.axis, context.offset = axis, offset
        return _subtract_from_neighbour(image, axis, offset)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _subtract_from_neighbour(gradient, context.axis, -context.offset), None, None
