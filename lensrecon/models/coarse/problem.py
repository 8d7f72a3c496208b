"""A capture as the coarse solver takes it: on a small canvas of fixed size, with the frame in its middle."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.models.layers.convolution import RGB_CHANNEL_COUNT
from lensrecon.physics.arrays import Shape, cached
from lensrecon.physics.coarse import compute_frame_coordinates, downsample_measurement, downsample_operator
from lensrecon.physics.images import make_centred_coordinates
from lensrecon.physics.measurement import Measurement
from lensrecon.physics.operator import Operator
from lensrecon.physics.parallax import compute_field_offsets, compute_parallax_kernels

COARSE_SIDE_PIXELS = 80
"""Saved weights depend on it."""


class CoarseCamera(NamedTuple):
    """The terms that all frames of a camera share. Images are (1 or batch, planes, *coarse canvas)."""

    transfer: Tensor
    """The PSF's spectrum."""
    parallax_spectra: Tensor
    """The spectra of the two parallax kernels."""
    distances: Tensor
    """Each pixel's |x| and |y|, which are 1 at the frame's edges."""
    offsets: Tensor
    """Its x and y, which are 1 at the ends of the frame's longer side."""
    squared_radii: Tensor
    """Its x² + y², minus the mean of that over the frame."""
    interior_mask: Tensor
    """1 in the frame, without its outermost pixels, which mix with the margin."""


class CoarseProblem(NamedTuple):
    """The statistics are (batch, 1, 1, 1), as in a `Measurement`."""

    camera: CoarseCamera
    saturated_fractions: Tensor | None
    """(batch, 1, *coarse canvas): how much of each sample's area is saturated, if any is."""
    capture: Tensor
    """(batch, 3, *coarse canvas), of unit mean in the frame."""
    noise_ratio: Tensor
    contrast: Tensor
    power: Tensor
    """The PSF's typical power on this canvas."""


def build_coarse_problem(operator: Operator, measurement: Measurement) -> CoarseProblem:
    canvas = get_coarse_canvas(operator)
    coarse = downsample_measurement(operator, measurement, canvas)
    capture = roll_to_centre(operator, coarse.extended).expand(-1, RGB_CHANNEL_COUNT, -1, -1)
    fractions = None
    if operator.valid_mask is not None:
        is_saturated = ~operator.crop(operator.valid_mask).all(dim=-3, keepdim=True)
        fractions = F.adaptive_avg_pool2d(operator.pad(is_saturated.float()), canvas)
        fractions = roll_to_centre(operator, fractions)
    camera = _build_coarse_camera(operator)
    return CoarseProblem(camera, fractions, capture, coarse.noise_ratio, coarse.contrast, coarse.cutoff_power)


@cached
def _build_coarse_camera(operator: Operator) -> CoarseCamera:
    canvas = get_coarse_canvas(operator)
    coordinates = roll_to_centre(operator, compute_frame_coordinates(operator, canvas).permute(2, 0, 1))
    offsets = roll_to_centre(operator, compute_field_offsets(operator, canvas))
    mean_squared_radius = sum((size / max(operator.sensor)) ** 2 / 3 for size in operator.sensor)
    is_in_frame = coordinates.abs().amax(dim=0, keepdim=True) < 1
    is_interior = F.avg_pool2d(is_in_frame.float(), 3, stride=1, padding=1) > 0.9  # All nine are inside.
    images = (
        downsample_operator(operator, canvas).transfer,
        torch.fft.rfft2(compute_parallax_kernels(operator, canvas)),
        coordinates.abs(),
        offsets,
        offsets.square().sum(dim=0, keepdim=True) - mean_squared_radius,
        is_interior.float(),
    )
    return CoarseCamera._make(image[None].contiguous() for image in images)


def compute_radial_gain(strength: Tensor, shape: Shape) -> Tensor:
    """Returns (..., *shape): exp(strength · squared_radii) over a frame, for a `strength` of (..., 1, 1)."""
    factors = []
    for pixels in make_centred_coordinates(shape, strength.device):
        squares = (pixels * (2 / max(shape))).square()
        factors.append((strength * (squares - squares.mean())).exp())
    return factors[0] * factors[1]


def roll_to_centre(operator: Operator, images: Tensor, direction: int = 1) -> Tensor:
    """Moves the frame from the corner of (..., *coarse canvas) images to their middle; -1 moves it back."""
    shifts = [
        direction * round(coarse_size * (1 - sensor_size / fine_size) / 2)
        for coarse_size, sensor_size, fine_size in zip(
            images.shape[-2:], operator.sensor, operator.canvas, strict=True
        )
    ]
    return images.roll(shifts, (-2, -1))


def get_coarse_canvas(operator: Operator) -> Shape:
    return min(COARSE_SIDE_PIXELS, operator.canvas[0]), min(COARSE_SIDE_PIXELS, operator.canvas[1])
