"""Packs each 2x2 block of a planar image into one channels-last pixel, and back.

These equal `pixel_unshuffle` and `pixel_shuffle`. On a CPU they move pairs of pixels as complex numbers,
which is five to ten times quicker.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.runtime.devices import is_eager_cpu

BLOCK_PIXEL_COUNT = 4


def pack_blocks(images: Tensor) -> Tensor:
    """Takes (batch, channels, height, width) to (batch, 4 * channels, height / 2, width / 2)."""
    if is_eager_cpu(images):
        return _PackBlocks.apply(images)
    return F.pixel_unshuffle(images, 2)


def unpack_blocks(features: Tensor) -> Tensor:
    """Inverts `pack_blocks`. The result has at least single precision."""
    features = features.to(torch.promote_types(features.dtype, torch.float32))
    if is_eager_cpu(features):
        return _UnpackBlocks.apply(features)
    return F.pixel_shuffle(features, 2).contiguous()


class _PackBlocks(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, images: Tensor) -> Tensor:
        pairs = torch.view_as_complex(images.contiguous().unflatten(-1, (-1, 2)))
        # (batch, channels, height / 2, row in the block, width / 2)
        pairs = pairs.unflatten(2, (-1, 2))
        planes = [plane for channel in pairs.unbind(1) for plane in channel.unbind(2)]
        channels_last = torch.view_as_real(torch.stack(planes, dim=-1)).flatten(3)
        return channels_last.permute(0, 3, 1, 2)

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return unpack_blocks(gradient)


class _UnpackBlocks(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, features: Tensor) -> Tensor:
        channels_last = features.permute(0, 2, 3, 1).contiguous()
        # (batch, height / 2, width / 2, channels, row in the block)
        pairs = torch.view_as_complex(channels_last.unflatten(-1, (-1, 2, 2)))
        planar = torch.view_as_real(pairs.permute(0, 3, 1, 4, 2).contiguous())
        return planar.flatten(4).flatten(2, 3)

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return pack_blocks(gradient)
