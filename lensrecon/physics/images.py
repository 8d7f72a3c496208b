"""Coordinate grids, random fields, filters and resampling of torch images."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.physics.arrays import Shape, arange_like

_MIN_EXPONENT = -30
"""Keeps an exponential clear of subnormal numbers, which are slow."""
_MIN_HOMOGENEOUS_DEPTH = 0.05
"""Keeps points finite that a homography maps to the horizon or behind it."""


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Returns a number from `low` to `high` whose logarithm is uniformly distributed."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_white_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Tensor:
    """Returns float32 standard normal samples of the given shape."""
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))


def draw_smooth_field(rng: np.random.Generator, shape: Shape, knots: int = 4) -> Tensor:
    """Returns a (height, width) field of about unit variance, interpolated from `knots`² normal samples."""
    samples = draw_white_noise(rng, (1, 1, knots, knots))
    return F.interpolate(samples, shape, mode="bicubic", align_corners=True)[0, 0]


def make_centred_coordinates(shape: Shape, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    """Returns y (height, 1) and x (1, width), in pixels from the pixel (height // 2, width // 2)."""
    y, x = (torch.arange(size, dtype=torch.float32, device=device) - size // 2 for size in shape)
    return y[:, None], x[None]


def make_normalised_grid(shape: Shape, device: torch.device | None = None) -> Tensor:
    """Returns (height, width, 2): the x and y of each pixel's centre, from -1 to 1 across the frame."""
    y, x = ((torch.arange(size, device=device) * 2 + 1) / size - 1 for size in shape)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)


def compute_radial_frequency(shape: Shape, device: torch.device | None = None) -> Tensor:
    """Returns (height, width // 2 + 1): the frequency of each spectrum element, in cycles per pixel."""
    vertical = torch.fft.fftfreq(shape[0], device=device)
    horizontal = torch.fft.rfftfreq(shape[1], device=device)
    return torch.hypot(vertical[:, None], horizontal)


def apply_filter(image: Tensor, response: Tensor) -> Tensor:
    """Filters a periodic (..., height, width) image with a (..., height, width // 2 + 1) response."""
    return torch.fft.irfft2(torch.fft.rfft2(image) * response, s=image.shape[-2:])


def apply_gaussian_blur(image: Tensor, sigma: float) -> Tensor:
    """Blurs a periodic (..., height, width) image. `sigma` is the standard deviation, in pixels."""
    frequency = compute_radial_frequency((image.shape[-2], image.shape[-1]), image.device)
    exponent = -2 * (math.pi * sigma * frequency) ** 2
    return apply_filter(image, exponent.clamp(min=_MIN_EXPONENT).exp())


def resize_image(image: Tensor, shape: Shape) -> Tensor:
    """Resizes a (..., height, width) image to (..., *shape), bilinearly and with antialiasing."""
    if image.shape[-2:] == tuple(shape):
        return image
    planes = F.interpolate(image.reshape(1, -1, *image.shape[-2:]), shape, mode="bilinear", antialias=True)
    return planes.reshape(*image.shape[:-2], *shape)


def crop_or_pad(image: Tensor, shape: Shape) -> Tensor:
    """Crops or zero-pads a (..., height, width) image to (..., *shape), about its central pixel."""
    height, width = image.shape[-2:]
    top, left = shape[0] // 2 - height // 2, shape[1] // 2 - width // 2
    return F.pad(image, (left, shape[1] - width - left, top, shape[0] - height - top))


def warp_image(image: Tensor, shift_y: Tensor, shift_x: Tensor) -> Tensor:
    """Resamples a non-negative (channels, height, width) image at displaced pixels.

    `shift_y` and `shift_x` are in pixels, and broadcast to (height, width).
    """
    height, width = image.shape[-2:]
    y = torch.linspace(-1, 1, height, device=image.device)[:, None] + shift_y * (2 / (height - 1))
    x = torch.linspace(-1, 1, width, device=image.device) + shift_x * (2 / (width - 1))
    grid = torch.stack(torch.broadcast_tensors(x, y), dim=-1)
    return F.grid_sample(image[None], grid[None], mode="bicubic", align_corners=True)[0].clamp(min=0)


def compute_lit_level(image: Tensor) -> Tensor:
    """Returns a scalar: the mean of an image of any shape, weighted by itself, so dark parts do not count."""
    return image.square().sum() / image.sum().clamp(min=1e-30)


def compute_orthogonal_hull(is_lit: Tensor) -> Tensor:
    """Takes a (height, width) mask. Returns 1.0 between lit pixels, along both the row and the column."""
    lit = is_lit.float()
    hull = torch.ones_like(lit)
    for axis in (0, 1):
        has_lit_before = lit.cummax(axis).values
        has_lit_after = lit.flip(axis).cummax(axis).values.flip(axis)
        hull *= has_lit_before * has_lit_after
    return hull


def interpolate_knots(knots: Tensor, shape: Shape) -> Tensor:
    """Interpolates (channels, rows, columns) knots bilinearly to (channels, *shape), corner to corner."""
    matrices = []
    for knot_count, size in zip(knots.shape[-2:], shape, strict=True):
        positions = arange_like(size, knots)[:, None] * ((knot_count - 1) / (size - 1))
        matrices.append((1 - (positions - arange_like(knot_count, knots)).abs()).relu())
    return matrices[0] @ knots @ matrices[1].T


def apply_homography(homography: Tensor, points: Tensor) -> Tensor:
    """Maps (height, width, 2) points (x, y) by (..., 3, 3) homographies, to (..., height, width, 2)."""
    x, y = points.movedim(-1, 0).contiguous()
    x_column, y_column, offset = homography[..., None, None].unbind(-3)
    mapped_x, mapped_y, depth = offset.addcmul(x_column, x).addcmul(y_column, y).unbind(-3)
    depth = depth.clamp(min=_MIN_HOMOGENEOUS_DEPTH)
    return torch.stack([mapped_x / depth, mapped_y / depth], dim=-1)


def sample_images(images: Tensor, points: Tensor, mode: str = "bilinear", padding: str = "border") -> Tensor:
    """Samples (batch, channels, height, width) images at the same points.

    Args:
        images: The images.
        points: (rows, columns, 2), in the coordinates of `make_normalised_grid`.
        mode: The interpolation mode of `grid_sample`.
        padding: Its padding mode.

    Returns:
        (batch, channels, rows, columns).
    """
    return F.grid_sample(images, points.expand(len(images), -1, -1, -1), mode, padding, align_corners=False)
