"""The standard U-Net of both papers, and its parts."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensrecon.models.layers.convolution import make_convolution


def make_convolution_layer(input_channels: int, output_channels: int) -> nn.Sequential:
    return nn.Sequential(
        make_convolution(input_channels, output_channels),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(inplace=True),
    )


def make_double_convolution(input_channels: int, output_channels: int) -> nn.Sequential:
    return nn.Sequential(
        make_convolution_layer(input_channels, output_channels),
        make_convolution_layer(output_channels, output_channels),
    )


def downsample_features(features: Tensor) -> Tensor:
    """Halves the height and width of (batch, channels, height, width) features, rounding up."""
    return F.max_pool2d(features, 2, ceil_mode=True)


class StandardUNet(nn.Module):
    """A U-Net (Ronneberger et al. 2015) for any image size. Its output bias starts at 1, the mean scene."""

    def __init__(self, channels: int, widths: Sequence[int], joined_width: int = 0) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(map(make_double_convolution, [channels, *widths], widths, strict=False))
        self.bottleneck = make_convolution_layer(widths[-1] + joined_width, widths[-1])
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose2d(input_width, output_width, 2, stride=2)
            for input_width, output_width in zip([*widths[1:], widths[-1]], widths, strict=True)
        )
        self.decoder = nn.ModuleList(make_double_convolution(2 * width, width) for width in widths)
        self.head = nn.Conv2d(widths[0], channels, 1)
        assert self.head.bias is not None
        nn.init.ones_(self.head.bias)
        self.to(memory_format=torch.channels_last)

    def forward(self, image: Tensor, added: Sequence[Tensor] = (), joined: Sequence[Tensor] = ()) -> Tensor:
        """Returns an image of the input's shape.

        Args:
            image: (batch, channels, height, width).
            added: One feature map per encoder block, of that block's output shape, which is added to it.
            joined: Feature maps with `joined_width` channels in all, concatenated to the bottleneck's input.
        """
        features, skips = image, []
        for level, block in enumerate(self.encoder):
            skips.append(block(features) + added[level] if added else block(features))
            features = downsample_features(skips[-1])
        features = self.bottleneck(torch.cat([features, *joined], dim=1))
        for level, skip in reversed(list(enumerate(skips))):
            enlarged = self.enlarge[level](features)[..., : skip.shape[-2], : skip.shape[-1]]
            features = self.decoder[level](torch.cat([enlarged, skip], dim=1))
        return self.head(features)
