"""MMCN's image network: a U-Net whose encoder is joined by the compensation branch (Zeng and Lam 2021).

No layer has a bias, so scaling the input scales the output: exposure does not matter, and an empty
scene stays empty.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensrecon.models.layers.convolution import RGB_CHANNEL_COUNT, ResidualBlock, make_convolution
from lensrecon.models.layers.packing import BLOCK_PIXEL_COUNT, pack_blocks, unpack_blocks
from lensrecon.models.layers.unrolled_admm import CONDITION_COUNT
from lensrecon.physics.half_resolution import bin_images

PACKED_CHANNEL_COUNT = BLOCK_PIXEL_COUNT * RGB_CHANNEL_COUNT
POSITION_PLANE_COUNT = 4
"""The planes of the context that follow the conditions: y, x, y² and x²."""


class CompensationBranch(nn.Module):
    """A contracting path that starts from the capture and takes in one ADMM iterate at each level."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        input_widths = [PACKED_CHANNEL_COUNT, *widths[:-1]]
        self.stages = nn.ModuleList(
            make_convolution(input_width + PACKED_CHANNEL_COUNT, width)
            for input_width, width in zip(input_widths, widths, strict=True)
        )

    def forward(self, capture: Tensor, iterates: Sequence[Tensor], last_iterate: Tensor) -> list[Tensor]:
        """Each iterate enters as its difference from the last.

        Args:
            capture, last_iterate: (batch, 3, height, width).
            iterates: (batch, 3, height / 2^level, width / 2^level), one for each level.

        Returns:
            (batch, widths[level], height / 2^(level + 1), width / 2^(level + 1)) for each level.
        """
        outputs: list[Tensor] = []
        features = pack_blocks(capture)
        for level, (stage, iterate) in enumerate(zip(self.stages, iterates, strict=True)):
            if level:
                features = F.avg_pool2d(outputs[-1], 2)
                last_iterate = bin_images(last_iterate)
            difference = pack_blocks(iterate - last_iterate).to(features.dtype)
            outputs.append(stage(torch.cat([features, difference], dim=1)).relu_())
        return outputs


class CompensatedUNet(nn.Module):
    """Corrects the last ADMM iterate. It has one level for each width, from half resolution down."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.level_count = len(widths)
        self.stride = 2**self.level_count
        self.pooling_factors = (1, *(2**level for level in range(self.level_count)), 1)

        branch_widths = [(width + 1) // 2 for width in widths]
        self.compensation = CompensationBranch(branch_widths)
        input_widths = [PACKED_CHANNEL_COUNT, *widths[:-1]]
        self.encoder = nn.ModuleList(
            nn.Sequential(make_convolution(input_width + branch_width, width), ResidualBlock(width))
            for input_width, branch_width, width in zip(input_widths, branch_widths, widths, strict=True)
        )
        context_width = CONDITION_COUNT + POSITION_PLANE_COUNT
        self.gates = nn.ModuleList(make_convolution(context_width, width, 1) for width in widths[1:])
        self.narrow = nn.ModuleList(
            make_convolution(deeper_width, width, 1)
            for deeper_width, width in zip(widths[1:], widths[:-1], strict=True)
        )
        self.decoder = nn.ModuleList(ResidualBlock(width) for width in widths[:-1])
        self.head = make_convolution(widths[0], PACKED_CHANNEL_COUNT)
        for parameter in (self.head.weight, *self.gates.parameters()):
            nn.init.zeros_(parameter)
        self.to(memory_format=torch.channels_last)

    def pad_image(self, image: Tensor) -> Tensor:
        """Extends (batch, channels, height, width) at its bottom and right to multiples of `stride`."""
        height, width = image.shape[-2:]
        return F.pad(image, (0, -width % self.stride, 0, -height % self.stride), mode="replicate")

    def forward(self, images: Sequence[Tensor], context: Tensor) -> Tensor:
        """Returns the (batch, 3, height, width) scene.

        Args:
            images: The capture, one iterate for each level, and the last iterate. Each is
                (batch, 3, height, width) divided by its `pooling_factors`; `stride` divides both sides.
            context: (batch, 8, height / 4, width / 4) conditions and positions, which gate the features.
        """
        capture, *iterates, last_iterate = images
        compensations = self.compensation(capture, iterates, last_iterate)
        features = pack_blocks(last_iterate).to(compensations[0].dtype)
        skips: list[Tensor] = []
        for level, compensation in enumerate(compensations):
            if level:
                features = F.avg_pool2d(features, 2)
            features = self.encoder[level](torch.cat([features, compensation], dim=1))
            if level:
                features = features.addcmul(features, self.gates[level - 1](context))
                context = F.avg_pool2d(context, 2, ceil_mode=True)
            skips.append(features)
        for level in reversed(range(len(self.decoder))):
            features = F.interpolate(self.narrow[level](features), scale_factor=2).add_(skips[level])
            features = self.decoder[level](features)
        return last_iterate.clamp(min=0) + unpack_blocks(self.head(features))
