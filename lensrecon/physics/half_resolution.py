"""A camera at half its resolution, where each sample is a 2x2 bin. Iterations there cost a quarter."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.physics import bands
from lensrecon.physics.arrays import Shape, cached
from lensrecon.physics.coarse import downsample_operator
from lensrecon.physics.operator import Operator

_CUBIC_WEIGHTS = (-9 / 256, 67 / 256, 225 / 256, -27 / 256)
"""Keys's cubic kernel with torch's a = -0.75, for a point a quarter of a pixel before the third sample."""


def bin_operator(operator: Operator) -> Operator:
    """Returns the operator from a binned scene to a binned capture. A bin is valid if all its pixels are."""
    binned = _bin_unmasked_operator(operator)
    if operator.valid_mask is None:
        return binned
    rows = operator.valid_mask[..., ::2, :].logical_and(operator.valid_mask[..., 1::2, :])
    return dataclasses.replace(binned, valid_mask=rows[..., ::2] & rows[..., 1::2])


@cached
def _bin_unmasked_operator(operator: Operator) -> Operator:
    shapes = (operator.canvas, operator.sensor, operator.field, operator.support_radius)
    canvas, sensor, field, radius = ((height // 2, width // 2) for height, width in shapes)
    return Operator(downsample_operator(operator, canvas).transfer, canvas, sensor, field, radius)


def bin_images(images: Tensor) -> Tensor:
    """Averages (..., height, width) images to (..., height // 2, width // 2).

    On planar images this is several times faster than `avg_pool2d`.
    """
    rows = images[..., :-1:2, :] + images[..., 1::2, :]
    return (rows[..., :-1:2] + rows[..., 1::2]).div_(4)


def bin_spectrum(narrow: Tensor, canvas: Shape) -> Tensor:
    """Takes the narrow spectrum of a smooth image on `canvas` to that of its `bin_images`."""
    binned_canvas = (canvas[0] // 2, canvas[1] // 2)
    spectrum = bands.crop_spectrum(narrow, binned_canvas)
    vertical_frequency = torch.fft.fftfreq(binned_canvas[0], 2, device=narrow.device)[:, None]
    horizontal_frequency = torch.arange(spectrum.shape[-1], device=narrow.device) / canvas[1]
    vertical_response = 1 + torch.exp(2j * torch.pi * vertical_frequency)
    horizontal_response = 1 + torch.exp(2j * torch.pi * horizontal_frequency)
    # One factor of 4 is the mean of a bin, and the other is the ratio of the canvases' areas.
    return spectrum * (vertical_response * horizontal_response / 16)


def upsample_bicubic(images: Tensor, size: Shape) -> Tensor:
    """Interpolates (batch, channels, size[0] // 2, size[1] // 2) bins to (batch, channels, *size).

    It is several times faster than `interpolate`.
    """
    images = F.pad(images, (2, 2 + size[1] % 2, 2, 2 + size[0] % 2), mode="replicate")
    for axis in (-1, -2):
        shifted = [images.narrow(axis, start, images.shape[axis] - 4) for start in range(5)]
        even, odd = _apply_cubic_weights(shifted[:4]), _apply_cubic_weights(shifted[:0:-1])
        # A complex tensor interleaves columns much faster than `stack` does.
        pairs = torch.view_as_real(torch.complex(even, odd)) if axis == -1 else torch.stack([even, odd], axis)
        images = pairs.flatten(axis - 1, axis)
    return images[..., : size[0], : size[1]]


def _apply_cubic_weights(samples: list[Tensor]) -> Tensor:
    """Returns the weighted sum of four tensors of one shape."""
    total = samples[0] * _CUBIC_WEIGHTS[0]
    for sample, weight in zip(samples[1:], _CUBIC_WEIGHTS[1:], strict=True):
        total.add_(sample, alpha=weight)
    return total
