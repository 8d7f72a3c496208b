"""Runs a U-Net on overlapping tiles, so that its memory does not grow with the frame."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lensrecon.models.layers.convolution import RGB_CHANNEL_COUNT, make_autocast_context
from lensrecon.models.mmcn.unet import CompensatedUNet
from lensrecon.physics.arrays import Shape

MAX_TILE_SIDE_PIXELS = 1400
"""Without the overlap. An empirical trade-off between memory and repeated work."""
OVERLAP_STRIDES = 6
"""On each side, in units of the U-Net's stride. Pixels that lie farther away have no visible effect."""
_CONTEXT_POOLING_FACTOR = 4
"""The context has the resolution of the U-Net's second level, the first that is gated."""


class TileSpan(NamedTuple):
    """A tile's extent along one axis, in pixels."""

    start: int
    stop: int
    valid_range: slice
    """The part without the overlap, counted from `start`."""

    def to_pooled_slice(self, pooling_factor: int) -> slice:
        return slice(self.start // pooling_factor, self.stop // pooling_factor)


def split_into_tiles(length: int, stride: int) -> list[TileSpan]:
    """Covers `length` pixels. Each tile starts at a multiple of `stride`, so pooling matches the frame's."""
    overlap = OVERLAP_STRIDES * stride
    tile_count = max(1, math.ceil((length - 2 * overlap) / MAX_TILE_SIDE_PIXELS))
    tile_length = math.ceil(length / tile_count / stride) * stride
    spans = []
    for valid_start in range(0, length, tile_length):
        valid_stop = valid_start + tile_length
        start = max(0, valid_start - overlap)
        valid_range = slice(valid_start - start, min(length, valid_stop) - start)
        spans.append(TileSpan(start, valid_stop + overlap, valid_range))
    return spans


def run_tiled(unet: CompensatedUNet, images: Sequence[Tensor], conditions: Tensor, shape: Shape) -> Tensor:
    """Returns the (batch, channels, *shape) output of `unet`.

    Args:
        images: As `CompensatedUNet.forward` takes them, but grey or RGB.
        conditions: (batch, 1, 1, 4), from `compute_conditions`.
        shape: The frame's height and width, without padding.
    """
    is_grey = images[-1].shape[1] != RGB_CHANNEL_COUNT

    def run_tile(rows: TileSpan, columns: TileSpan) -> Tensor:
        tiles = [
            image[..., rows.to_pooled_slice(factor), columns.to_pooled_slice(factor)]
            for image, factor in zip(images, unet.pooling_factors, strict=True)
        ]
        if is_grey:
            tiles = [tile.expand(-1, RGB_CHANNEL_COUNT, -1, -1) for tile in tiles]
        height, width = tiles[-1].shape[-2:]
        y = _compute_positions(rows.start, height, shape[0], conditions.device)[:, None]
        x = _compute_positions(columns.start, width, shape[1], conditions.device)[None]
        planes = torch.broadcast_tensors(*conditions.unbind(-1), y, x, y * y, x * x)
        context = torch.stack(planes, dim=-1).permute(0, 3, 1, 2)
        with make_autocast_context(unet, conditions.device):
            result = unet(tiles, context)[..., rows.valid_range, columns.valid_range]
        return result.mean(dim=1, keepdim=True) if is_grey else result

    row_spans, column_spans = (split_into_tiles(length, unet.stride) for length in shape)
    if len(row_spans) == len(column_spans) == 1:
        return run_tile(row_spans[0], column_spans[0])
    strips = [torch.cat([run_tile(rows, columns) for columns in column_spans], dim=-1) for rows in row_spans]
    return torch.cat(strips, dim=-2)


def _compute_positions(start: int, tile_length: int, frame_length: int, device: torch.device) -> Tensor:
    """Returns the (tile_length / 4,) centres of the context's pixels, from -1 to 1 across the frame."""
    first_centre = start + _CONTEXT_POOLING_FACTOR / 2
    centres = torch.arange(first_centre, start + tile_length, _CONTEXT_POOLING_FACTOR, device=device)
    return (centres * (2 / frame_length) - 1).clamp(max=1)
