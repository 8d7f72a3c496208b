"""The true PSFs of the simulated cameras: drawn masks, measured patterns, sparse spots and lenses.

All probabilities and ranges in this file are design choices.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import (
    apply_gaussian_blur,
    crop_or_pad,
    draw_log_uniform,
    make_centred_coordinates,
    resize_image,
)
from lensrecon.physics.operator import next_fast_length
from lensrecon.simulation.masks import draw_amplitude_pattern, draw_psf
from recipes.pretraining.layouts import Layout

FAMILY_PROBABILITIES = {
    "diffuser": 0.25,
    "measured": 0.2,
    "contour": 0.11,
    "radial": 0.06,
    "random": 0.13,
    "microlens": 0.13,
    "fresnel": 0.03,
    "binned fresnel": 0.03,
    "spots": 0.04,
    "tiled": 0.02,
}
"""The speckle family is left out, so that the benchmark has one that the weights never saw."""
BORDER_PIXELS = 16
"""Added around a drawn pattern, so that its periodic blur does not wrap."""


class DrawnPsf(NamedTuple):
    family: str
    psf: Tensor
    """(1, height, width), of any scale. It may be larger than the sensor."""


def draw_true_psf(rng: np.random.Generator, layout: Layout, measured_psfs: Sequence[Tensor]) -> DrawnPsf:
    """Draws a PSF that fits `layout`. `measured_psfs` are those of `SourceImages`."""
    sensor_shape = layout.sensor_shape
    if layout.has_lens:
        return DrawnPsf("lens", _draw_lens_psf(rng, sensor_shape))
    family = str(rng.choice(list(FAMILY_PROBABILITIES), p=list(FAMILY_PROBABILITIES.values())))
    if family == "measured" and not measured_psfs:
        family = "diffuser"
    aperture = _draw_aperture(rng, layout, family)
    height, width = (
        next_fast_length(max(pair) + BORDER_PIXELS) for pair in zip(sensor_shape, aperture, strict=True)
    )
    shape = (height, width)
    match family:
        case "measured":
            psf = crop_or_pad(_resample_measured_psf(rng, measured_psfs, aperture), shape)
            psf = apply_gaussian_blur(psf, rng.uniform(0.3, 0.9)).relu()
        case "spots":
            psf = apply_gaussian_blur(
                crop_or_pad(_draw_spots(rng, aperture), shape), draw_log_uniform(rng, 0.6, 2.5)
            ).relu()
        case "tiled" | "binned fresnel":
            draw_mask = _draw_tiled_mask if family == "tiled" else _draw_binned_zone_plate
            psf = apply_gaussian_blur(
                crop_or_pad(draw_mask(rng, aperture), shape), rng.uniform(0.4, 1.2)
            ).relu()
        case _:
            max_zoom = max(1.3, min(sensor_shape) / (130 if family == "diffuser" else 200))
            psf = draw_psf(rng, family, shape, aperture, draw_log_uniform(rng, 1, max_zoom))
    if family != "spots" and min(sensor_shape) >= 160 and rng.random() < 0.12:  # Oversampled.
        psf = apply_gaussian_blur(psf, rng.uniform(1, 3)).relu()
    shifts = []
    for radius, side in zip(layout.support_radius, aperture, strict=True):
        max_shift = max(0, min(radius - side / 2, 0.3 * radius))
        shifts.append(round(max_shift * rng.uniform(-1, 1)))
    return DrawnPsf(family, psf.roll(shifts, (1, 2)))


def _draw_aperture(rng: np.random.Generator, layout: Layout, family: str) -> Shape:
    """Returns the pattern's height and width in pixels. It may overfill a sensor whose canvas has room."""
    extents = [rng.uniform(0.8, 1) if rng.random() < 0.8 else draw_log_uniform(rng, 0.3, 0.8)] * 2
    has_room = [
        2 * radius >= size for radius, size in zip(layout.support_radius, layout.sensor_shape, strict=True)
    ]
    overfill_probability = 0.7 if family == "radial" else 0.45 if all(has_room) else 0.1
    if has_room[0] and family != "spots" and rng.random() < overfill_probability:
        extents = [rng.uniform(1, 1.9) for _ in range(2)]
    height, width = (
        int(2 * radius * extent) for radius, extent in zip(layout.support_radius, extents, strict=True)
    )
    return height, width


def _resample_measured_psf(rng: np.random.Generator, measured_psfs: Sequence[Tensor], shape: Shape) -> Tensor:
    """Returns one of `measured_psfs`, at random flipped, transposed and cropped, as (1, *shape)."""
    psf = measured_psfs[int(rng.integers(len(measured_psfs)))]
    psf = psf.flip([axis for axis in (1, 2) if rng.random() < 0.5])
    if rng.random() < 0.5:
        psf = psf.mT
    if rng.random() < 0.4:
        fraction = rng.uniform(0.55, 1)
        psf = crop_or_pad(psf, (int(psf.shape[1] * fraction), int(psf.shape[2] * fraction)))
    return resize_image(psf.contiguous(), shape) ** rng.uniform(0.8, 1.6)


def _draw_spots(rng: np.random.Generator, shape: Shape) -> Tensor:
    """Returns (1, *shape): the foci of a few lenslets, on a jittered grid or at random positions."""
    if rng.random() < 0.5:
        axis = np.linspace(0.08, 0.92, rng.integers(2, 6))
        positions = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        positions += rng.uniform(-1, 1, positions.shape) * draw_log_uniform(rng, 0.002, 0.07)
    else:
        positions = rng.uniform(0.02, 0.98, (rng.integers(5, 40), 2))
    rows, columns = torch.from_numpy(positions * shape).long().T
    spots = torch.zeros(1, *shape)
    spots[0, rows, columns] = torch.from_numpy(rng.uniform(0.5, 1, len(positions))).float()
    return spots


def _draw_tiled_mask(rng: np.random.Generator, shape: Shape) -> Tensor:
    """Returns (1, *shape): a binary pattern that repeats twice along each axis."""
    tile = draw_amplitude_pattern(rng, (shape[0] // 2, shape[1] // 2))
    return crop_or_pad(tile.repeat(2, 2)[None] + draw_log_uniform(rng, 0.01, 0.2), shape)


def _draw_binned_zone_plate(rng: np.random.Generator, shape: Shape) -> Tensor:
    """Returns (1, *shape): a zone plate whose rings are finer than a pixel except near its centre."""
    radius = torch.hypot(*make_centred_coordinates(shape))
    nyquist_radius = max(8, min(shape) * draw_log_uniform(rng, 0.1, 0.4))
    contrast = torch.exp(-(1.5 * radius / nyquist_radius).square().clamp(max=30))
    rings = torch.tanh(3 * torch.cos(torch.pi * radius**2 / (2 * nyquist_radius)))
    return (1 + contrast * rings)[None]


def _draw_lens_psf(rng: np.random.Generator, shape: Shape) -> Tensor:
    """Returns (1, *shape): a spot, from one pixel to a defocused disc."""
    y, x = (axis - int(rng.integers(-2, 3)) for axis in make_centred_coordinates(shape))
    radius = torch.hypot(y, x) / draw_log_uniform(rng, 0.2, 4)
    return torch.exp(-(radius ** float(rng.choice([2, 6]))).clamp(max=60))[None]
