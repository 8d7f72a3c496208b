"""The scenes of pretraining: the simulator's, and some with a high dynamic range.

All probabilities and ranges in this file are design choices.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import (
    crop_or_pad,
    draw_log_uniform,
    draw_smooth_field,
    make_centred_coordinates,
    resize_image,
)
from lensrecon.simulation.scenes import draw_sparse_scene, sample_photo_crop, sample_scene

KIND_PROBABILITIES = {
    "simulated": 0.43,
    "screen": 0.27,
    "silhouette": 0.12,
    "small": 0.08,
    "flat": 0.05,
    "beads": 0.05,
}
FAINT_FEATURE_PROBABILITIES = {
    "simulated": 0.2,
    "screen": 0.05,
    "silhouette": 0.1,
    "small": 0.6,
    "flat": 0.9,
    "beads": 0.9,
}
MAX_FEATURE_COUNT = 14
SURROUND_RADIUS_FACTOR = 2.2
"""A faint feature's contrast is measured against a ring out to this multiple of its radius."""


class Scene(NamedTuple):
    light: Tensor
    """(3, height, width), linear, 1.5 times the sensor's size."""
    feature_probe: Tensor
    """(1, *sensor_shape). Its inner product with a grey result's error is the mean relative error of the
    faint features' contrast. It is zero if the scene has none."""


def draw_scene(rng: np.random.Generator, photos: Sequence[Tensor], sensor_shape: Shape) -> Scene:
    """Draws a scene from `photos`, each (3, height, width) in 8 bits."""
    kind = str(rng.choice(list(KIND_PROBABILITIES), p=list(KIND_PROBABILITIES.values())))
    light = _draw_subject(rng, photos, sensor_shape, kind)
    feature_probe = torch.zeros(1, *light.shape[1:])
    if rng.random() < FAINT_FEATURE_PROBABILITIES[kind]:
        light = light.clone()
        _add_faint_features(rng, light, feature_probe, sensor_shape)
    return Scene(light, crop_or_pad(feature_probe, sensor_shape))


def _draw_subject(
    rng: np.random.Generator, photos: Sequence[Tensor], sensor_shape: Shape, kind: str
) -> Tensor:
    field_shape = (sensor_shape[0] * 3 // 2, sensor_shape[1] * 3 // 2)

    def scale_shape(extent: float) -> Shape:
        return max(8, int(sensor_shape[0] * extent)), max(8, int(sensor_shape[1] * extent))

    match kind:
        case "screen":
            shape = scale_shape(min(1, rng.uniform(0.55, 1.15)))
            return crop_or_pad(sample_photo_crop(rng, photos, shape, 1.8), field_shape)
        case "flat":
            shape = scale_shape(rng.choice([1, 1.5, rng.uniform(0.5, 1), rng.uniform(0.7, 1.5)]))
            return crop_or_pad(_draw_colour(rng).expand(3, *shape), field_shape)
        case "small" | "silhouette":
            if kind == "small":
                subject = _draw_small_subject(rng, photos, scale_shape(rng.uniform(0.08, 0.4)))
            else:
                subject = _draw_silhouette(rng, photos, scale_shape(rng.uniform(0.2, 0.8)))
            shift = [int(size * rng.triangular(-0.45, 0, 0.45)) for size in sensor_shape]
            return crop_or_pad(subject, field_shape).roll(shift, (1, 2))
        case "beads":
            return _draw_beads(rng, sensor_shape, field_shape)
    return sample_scene(rng, photos, sensor_shape)


def _draw_colour(rng: np.random.Generator) -> Tensor:
    """Returns (3, 1, 1) values from 0.3 to 1."""
    return torch.from_numpy(rng.uniform(0.3, 1, (3, 1, 1))).float()


def _draw_small_subject(rng: np.random.Generator, photos: Sequence[Tensor], shape: Shape) -> Tensor:
    """Returns (3, *shape): marks, a flat patch, or a photograph with a ragged outline."""
    view = sample_photo_crop(rng, photos, shape)
    if rng.random() < 0.35:
        return resize_image(draw_sparse_scene(rng, (2 * shape[0], 2 * shape[1])), shape) + 0.01 * view
    if rng.random() < 0.3:
        view = _draw_colour(rng).expand_as(view)
        if rng.random() < 0.5:
            return view
    y, x = make_centred_coordinates(shape)
    outline = 0.8 - torch.hypot(2 * y / shape[0], 2 * x / shape[1]) + 0.2 * draw_smooth_field(rng, shape, 7)
    return view * (outline * shape[0] / 3).clamp(0, 1)


def _draw_silhouette(rng: np.random.Generator, photos: Sequence[Tensor], shape: Shape) -> Tensor:
    """Returns (3, *shape): a plain or textured object on black, with holes and thin limbs."""
    y, x = make_centred_coordinates(shape)
    body = 0.8 - torch.hypot(2 * y / shape[0], 2 * x / shape[1]) + 0.12 * draw_smooth_field(rng, shape, 5)
    knot_count = int(rng.integers(4, 12))
    field = draw_smooth_field(rng, shape, knot_count)
    limbs = (rng.uniform(0.2, 0.6) - field.abs() if rng.random() < 0.5 else field + rng.random()) / knot_count
    core = body - rng.uniform(0.3, 0.8)
    mask = (torch.minimum(body, torch.maximum(limbs, core)) * min(shape) / 3).clamp(0, 1)
    surface = _draw_colour(rng) * (1 + 0.15 * draw_smooth_field(rng, shape)).relu()
    surface = surface.lerp(2 * sample_photo_crop(rng, photos, shape), float(rng.choice([0.05, 0.5, 1])))
    return surface * mask if mask.any() else surface


def _draw_beads(rng: np.random.Generator, sensor_shape: Shape, field_shape: Shape) -> Tensor:
    """Returns (3, *field_shape): fluorescent beads or cells, sometimes on a smooth background."""
    light = torch.zeros(3, *field_shape)
    typical_radius = draw_log_uniform(rng, 0.7, 5)
    for _ in range(round(draw_log_uniform(rng, 2, 60))):
        radius = typical_radius * rng.uniform(0.8, 1.3)
        window, distance = _draw_window(rng, sensor_shape, field_shape, radius)
        light[window] += (
            _draw_profile(rng, distance, radius) * _draw_colour(rng) * draw_log_uniform(rng, 0.1, 1)
        )
    if rng.random() < 0.3:
        profile = (1 + 0.4 * draw_smooth_field(rng, sensor_shape)).relu()
        background = profile * draw_log_uniform(rng, 0.002, 0.1)
        light += crop_or_pad(background, field_shape)
    return light


def _add_faint_features(rng: np.random.Generator, light: Tensor, probe: Tensor, sensor_shape: Shape) -> None:
    """Adds spots and discs to (3, height, width) `light`, and their probes to (1, height, width) `probe`."""
    peak = float(light.max())
    feature_count = round(draw_log_uniform(rng, 1, MAX_FEATURE_COUNT))
    for _ in range(feature_count):
        radius = draw_log_uniform(rng, 0.8, min(sensor_shape) / 14)
        window, distance = _draw_window(rng, sensor_shape, (light.shape[1], light.shape[2]), radius)
        profile = _draw_profile(rng, distance, radius)
        background = light[window].mean(dim=0)
        level, texture = float(background.mean()), float(background.std())
        amplitude = peak * draw_log_uniform(rng, 0.008, 0.1) + level * rng.uniform(0, 0.2)
        if level > 2 * amplitude and rng.random() < 0.3:
            amplitude = -amplitude
        colour = _draw_colour(rng) if rng.random() < 0.5 else torch.ones(3, 1, 1)
        light[window] = (light[window] + profile * (amplitude * colour / colour.mean())).relu()

        # On texture, the error of the background would dominate that of the feature.
        if texture < abs(amplitude) / 2:
            surround = (distance < SURROUND_RADIUS_FACTOR * radius + 2).float()
            contrast = profile - surround * (profile.sum() / surround.sum())
            probe[window] += contrast / ((contrast * profile).sum() * amplitude * feature_count)


def _draw_window(
    rng: np.random.Generator, sensor_shape: Shape, field_shape: Shape, radius: float
) -> tuple[tuple[slice, slice, slice], Tensor]:
    """Returns the index of a square around a random point in the frame, and each pixel's distance from it."""
    half_side = math.ceil(SURROUND_RADIUS_FACTOR * radius + 2)
    spans = []
    for size, field_size in zip(sensor_shape, field_shape, strict=True):
        centre = field_size // 2 + int(rng.uniform(-1, 1) * max(0, size / 2 - half_side - 1))
        spans.append(slice(centre - half_side, centre + half_side + 1))
    y, x = make_centred_coordinates((2 * half_side + 1, 2 * half_side + 1))
    distance = torch.hypot(y - rng.uniform(-0.5, 0.5), x - rng.uniform(-0.5, 0.5))
    return (slice(None), spans[0], spans[1]), distance


def _draw_profile(rng: np.random.Generator, distance: Tensor, radius: float) -> Tensor:
    """Returns a disc or a Gaussian spot with a peak of 1, in the shape of `distance`."""
    if rng.random() < 0.6:
        return (radius + 0.5 - distance).clamp(0, 1)
    return torch.exp(-((distance / radius) ** 2))
