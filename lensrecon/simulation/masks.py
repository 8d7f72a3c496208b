"""Random PSFs of the common mask families.

Lengths are in sensor pixels. Each generator returns a non-negative (height, width) intensity of any scale.
The parameter ranges are empirical choices; benchmarks depend on them, and on the order of the random draws.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import (
    apply_filter,
    apply_gaussian_blur,
    compute_radial_frequency,
    draw_log_uniform,
    draw_smooth_field,
    draw_white_noise,
    make_centred_coordinates,
    resize_image,
)
from lensrecon.simulation.diffraction import propagate_field

Rng = np.random.Generator

_SEPARABLE_PROBABILITY = 0.25
_RELATIVE_WAVELENGTHS = (0.9, 1, 1.1)
_APERTURE_NORM_ORDERS = (2, 6, 20)
"""An aperture is the unit ball of a p-norm: an ellipse, a rounded rectangle or nearly a rectangle."""


def draw_diffuser_pattern(rng: Rng, shape: Shape) -> Tensor:
    """Returns caustics: a histogram of where rays land after a smooth random surface has refracted them."""
    surface = apply_gaussian_blur(draw_white_noise(rng, shape), draw_log_uniform(rng, 3.5, 11))
    slope_y, slope_x = torch.gradient(surface)
    curvature = torch.gradient(slope_y, dim=0)[0].std()
    distance = rng.uniform(0.6, 1.4) / curvature  # Rays come to a focus at about 1 / curvature.
    rows = _trace_rays(slope_y * distance, axis=0)
    columns = _trace_rays(slope_x * distance, axis=1)
    pixel_indices = columns.add_(rows, alpha=shape[1]).ravel()
    return torch.bincount(pixel_indices, minlength=math.prod(shape)).view(shape).float()


def _trace_rays(deflection: Tensor, axis: int) -> Tensor:
    """Returns the (2 * height, 2 * width) pixel index, along `axis`, at which each of 2x2 rays a pixel lands.

    `deflection` is (height, width), in pixels. Rays that leave the frame wrap around.
    """
    side = deflection.shape[axis]
    origins = (torch.arange(2 * side) / 2).unsqueeze(1 - axis)
    positions = F.interpolate(deflection[None, None], scale_factor=2, mode="bilinear")[0, 0].add_(origins)
    return positions.floor_().int().remainder_(side)


def draw_contour_pattern(rng: Rng, shape: Shape) -> Tensor:
    """Returns thin curved lines as in PhlatCam: the zero crossings of band-pass noise."""
    period = draw_log_uniform(rng, 12, 45)
    relative_bandwidth = rng.uniform(0.2, 0.6)
    detuning = (compute_radial_frequency(shape) * period - 1) / relative_bandwidth
    noise = apply_filter(draw_white_noise(rng, shape), torch.exp(-(detuning**2).clamp(max=30)))
    distance_to_zero = noise.abs() / torch.hypot(*torch.gradient(noise)).clamp(min=1e-9)
    return (1 - distance_to_zero).clamp(min=0)


def draw_fresnel_pattern(rng: Rng, shape: Shape) -> Tensor:
    """Returns a Fresnel zone aperture. It is uniform where its rings would be too fine to sample."""
    radius = torch.hypot(*make_centred_coordinates(shape))
    finest_period = draw_log_uniform(rng, 3, 10)
    phase = math.pi * radius**2 / (finest_period * max(shape) / 3)
    is_resolved = (radius < finest_period * max(shape) / 7).float()
    return 0.5 + 0.5 * is_resolved * torch.tanh(3 * torch.cos(phase))


def draw_amplitude_pattern(rng: Rng, shape: Shape) -> Tensor:
    """Returns square cells that are open or closed at random. Some masks are separable, as in FlatCam."""
    cell_size = draw_log_uniform(rng, 2, 8)
    row_count, column_count = (math.ceil(side / cell_size) + 1 for side in shape)
    if rng.random() < _SEPARABLE_PROBABILITY:
        is_open = (rng.random((row_count, 1)) < 0.5) ^ (rng.random(column_count) < 0.5)
    else:
        is_open = rng.random((row_count, column_count)) < rng.uniform(0.1, 0.5)
    rows, columns = ((np.arange(side) / cell_size).astype(int) for side in shape)
    return torch.from_numpy(is_open[rows][:, columns]).float()


def draw_radial_pattern(rng: Rng, shape: Shape) -> Tensor:
    """Returns sectors around the centre that are open or closed at random, from 2x2 samples a pixel."""
    sector_count = int(rng.integers(40, 160))
    is_open = torch.from_numpy(rng.permutation(sector_count) < sector_count * rng.uniform(0.3, 0.5)).float()
    y, x = make_centred_coordinates((2 * shape[0], 2 * shape[1]))
    turns = torch.atan2(y, x).div_(math.tau).add_(0.5)
    sector_indices = turns.mul_(sector_count).int().remainder_(sector_count)
    return F.avg_pool2d(is_open[sector_indices][None], 2)[0]


def draw_microlens_pattern(rng: Rng, shape: Shape) -> Tensor:
    """Returns the foci of lenslets at random positions. About half of them are defocused."""
    lenslet_count = 8 + int(shape[0] * shape[1] / draw_log_uniform(rng, 10, 32) ** 2)
    foci = torch.zeros(2, *shape)
    indices = tuple(torch.from_numpy(rng.integers(side, size=lenslet_count)) for side in foci.shape)
    foci[indices] = torch.from_numpy(rng.uniform(0.5, 1, lenslet_count)).float()
    focused, defocused = foci
    return focused + apply_gaussian_blur(defocused, rng.uniform(0.5, 2.5))


def draw_speckle_pattern(rng: Rng, shape: Shape) -> Tensor:
    """Returns the near-field intensity behind square cells of four phase levels, for three wavelengths."""
    cell_size = int(rng.integers(5, 12))
    cell_levels = rng.integers(4, size=[side // cell_size + 1 for side in shape])
    levels = np.kron(cell_levels, np.ones((cell_size, cell_size)))[: shape[0], : shape[1]]
    phase = torch.from_numpy(levels).float() * (math.pi / 2)
    distance = cell_size**2 * rng.uniform(0.5, 1.5)  # A cell's Fresnel number is then about 1.
    intensity = torch.zeros(shape)
    for wavelength in _RELATIVE_WAVELENGTHS:
        intensity += propagate_field(torch.exp(1j * phase / wavelength), wavelength, distance).abs() ** 2
    return intensity


MASK_GENERATORS: dict[str, Callable[[Rng, Shape], Tensor]] = {
    "diffuser": draw_diffuser_pattern,
    "contour": draw_contour_pattern,
    "fresnel": draw_fresnel_pattern,
    "random": draw_amplitude_pattern,
    "radial": draw_radial_pattern,
    "microlens": draw_microlens_pattern,
    "speckle": draw_speckle_pattern,
}


def draw_psf(rng: Rng, mask: str, shape: Shape, aperture_shape: Shape, zoom: float = 1.0) -> Tensor:
    """Draws a mask's pattern behind an aperture, with haze and blur.

    Args:
        rng: The source of all random draws.
        mask: A key of `MASK_GENERATORS`.
        shape: The PSF's (height, width).
        aperture_shape: The aperture's (height, width), in pixels.
        zoom: The magnification of the pattern's features.

    Returns:
        A (1, height, width) PSF with unit sum.
    """
    pattern = MASK_GENERATORS[mask](rng, (math.ceil(shape[0] / zoom), math.ceil(shape[1] / zoom)))
    pattern = resize_image(pattern, shape)
    max_relative_haze = 3 if mask == "contour" else 0.3
    pattern = pattern + pattern.mean() * draw_log_uniform(rng, 0.01, max_relative_haze)

    y, x = make_centred_coordinates(shape)
    order = float(rng.choice(_APERTURE_NORM_ORDERS))
    relative_y, relative_x = 2 * y / aperture_shape[0], 2 * x / aperture_shape[1]
    radius = (relative_y.abs() ** order + relative_x.abs() ** order) ** (1 / order)
    distance_to_edge = 1 - radius + rng.uniform(0, 0.02) * draw_smooth_field(rng, shape, 16)
    transmission = (distance_to_edge / draw_log_uniform(rng, 0.02, 0.15)).clamp(0, 1)
    falloff = 1 / (1 + rng.uniform(0, 0.5) * radius**2) ** 2  # The cos^4 law.
    psf = apply_gaussian_blur(pattern * transmission * falloff, draw_log_uniform(rng, 0.5, 1.5)).clamp(min=0)
    return (psf / psf.sum())[None]
