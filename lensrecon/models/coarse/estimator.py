"""The small U-Net that follows each stage of the coarse solver. It denoises, and estimates camera faults."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensrecon.models.layers.convolution import (
    RGB_CHANNEL_COUNT,
    ResidualBlock,
    make_autocast_context,
    make_convolution,
)
from lensrecon.models.layers.packing import BLOCK_PIXEL_COUNT, pack_blocks, unpack_blocks

_WIDTHS = (32, 48, 64, 64)
_HIDDEN_WIDTH = 64
_OUTPUT_PLANE_COUNTS = (RGB_CHANNEL_COUNT, 1, 1)
_PENALTY_SHIFT_COUNT, _FAULT_COUNT = 4, 6
"""Saved weights depend on all of these."""


class Prediction(NamedTuple):
    """The raw outputs, which are unbounded and start at zero. `CoarseEstimate` describes their final form."""

    scene_change: Tensor
    """(batch, 3, height, width)."""
    support_logit: Tensor
    prior_weight_logit: Tensor
    """Both (batch, 1, height, width)."""
    log_penalty_shifts: Tensor
    """(batch, 1, 1, 4)."""
    faults: Tensor
    """(batch, 6, 1, 1): mismatch, falloff, parallax, vignetting, and the shifts of bandwidth and noise."""
    features: Tensor
    """(batch, 32, height / 2, width / 2), which the next stage takes."""


class CoarseEstimator(nn.Module):
    """A frame's statistics and a summary of the encoder's features gate the decoder, and give the faults."""

    def __init__(self, plane_count: int, statistic_count: int) -> None:
        super().__init__()
        input_widths = (BLOCK_PIXEL_COUNT * plane_count, *_WIDTHS[:-1])
        self.encoder = nn.ModuleList(
            nn.Sequential(make_convolution(input_width, width), ResidualBlock(width))
            for input_width, width in zip(input_widths, _WIDTHS, strict=True)
        )
        self.narrow = nn.ModuleList(
            make_convolution(deeper_width, width, 1)
            for deeper_width, width in zip(_WIDTHS[1:], _WIDTHS[:-1], strict=True)
        )
        self.decoder = nn.ModuleList(ResidualBlock(width) for width in _WIDTHS[:-1])
        self.head = make_convolution(_WIDTHS[0], BLOCK_PIXEL_COUNT * sum(_OUTPUT_PLANE_COUNTS))
        self.memory = nn.Parameter(torch.zeros(_WIDTHS[0], 1, 1))
        self.summary = nn.Linear(_WIDTHS[1] + _WIDTHS[-1], _HIDDEN_WIDTH)
        self.statistics = nn.Linear(statistic_count, _HIDDEN_WIDTH)
        self._scalar_counts = [sum(_WIDTHS), _PENALTY_SHIFT_COUNT, _FAULT_COUNT]
        self.scalars = nn.Sequential(
            nn.SiLU(),
            nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH),
            nn.SiLU(),
            nn.Linear(_HIDDEN_WIDTH, sum(self._scalar_counts)),
        )
        for parameter in (self.head.weight, *self.scalars[-1].parameters()):
            nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)

    def forward(self, planes: Tensor, statistics: Tensor, previous_features: Tensor | None) -> Prediction:
        """Takes (batch, plane_count, height, width) planes and (batch, statistic_count) statistics."""
        with make_autocast_context(self, planes.device):
            skips = self._encode_planes(planes, previous_features)

        # The scalar path stays in single precision.
        log_activity = (skips[1].abs().mean((2, 3)).float() + 1e-3).log() + 2
        summary = torch.cat([log_activity, skips[-1].float().mean((2, 3))], dim=1)
        scalars = self.scalars(self.summary(summary) + self.statistics(statistics))
        gate_logits, log_penalty_shifts, faults = scalars[..., None, None].split(self._scalar_counts, dim=1)
        gates = (1 + gate_logits.tanh()).to(skips[0].dtype).split(_WIDTHS, dim=1)

        with make_autocast_context(self, planes.device):
            features = skips[-1] * gates[-1]
            for level in reversed(range(len(self.decoder))):
                upsampled = F.interpolate(self.narrow[level](features), skips[level].shape[-2:])
                features = self.decoder[level](upsampled.addcmul(skips[level], gates[level]))
            output = unpack_blocks(self.head(features))
        scene_change, support_logit, prior_weight_logit = output.split(_OUTPUT_PLANE_COUNTS, dim=1)
        return Prediction(
            scene_change,
            support_logit,
            prior_weight_logit,
            log_penalty_shifts.transpose(1, 3),
            faults,
            features,
        )

    def _encode_planes(self, planes: Tensor, previous_features: Tensor | None) -> list[Tensor]:
        """Returns each level's (batch, width, rows, columns) features."""
        skips: list[Tensor] = []
        for level in self.encoder:
            convolution, block = level.children()
            if skips:
                features = convolution(F.avg_pool2d(skips[-1], 2, ceil_mode=True))
            else:
                features = convolution(pack_blocks(planes))
                if previous_features is not None:
                    features = features.addcmul(previous_features, self.memory.to(features.dtype))
            skips.append(block(features))
        return skips
