"""Scenes for the simulator: drawings, and layouts of a picture in a camera's field.

The parameter ranges are empirical choices; benchmarks depend on them, and on the order of the random draws.
"""

import string
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import (
    crop_or_pad,
    draw_log_uniform,
    draw_smooth_field,
    make_centred_coordinates,
    resize_image,
)

Rng = np.random.Generator

DRAWING_PROBABILITY = 0.12
"""How often a drawing replaces a photo."""
_SHAPE_COUNT = 40
_MAX_GAMMA = 2.4
_LAYOUT_PROBABILITIES = {"screen": 0.48, "object": 0.26, "sparse": 0.06, "wide": 0.2}
_BACKGROUND_PROBABILITY = 0.25
"""How often a screen or an object has a dim background."""


def to_tensor(picture: Image.Image) -> Tensor:
    """Returns an 8-bit RGB picture as (3, height, width), where white is 1."""
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1) / 255


def _draw_colour(rng: Rng) -> tuple[int, ...]:
    tint = rng.random(3) ** rng.uniform(0, 2)
    return tuple(int(value) for value in 255 * rng.random() ** 0.7 * tint / tint.max())


def _draw_word(rng: Rng) -> str:
    return "".join(rng.choice(list(string.ascii_letters + string.digits), rng.integers(2, 8)))


def draw_shapes(rng: Rng, shape: Shape) -> Tensor:
    """Returns (3, height, width) overlapping ellipses, rectangles, lines and words, unevenly illuminated."""
    picture = Image.new("RGB", shape[::-1], _draw_colour(rng))
    canvas = ImageDraw.Draw(picture)
    sizes = [min(shape) * draw_log_uniform(rng, 0.03, 0.6) for _ in range(_SHAPE_COUNT)]
    for size in sorted(sizes, reverse=True):
        centre = rng.random(2) * shape[::-1]
        half_sides = size * rng.uniform(0.2, 0.6, 2)
        box = [*(centre - half_sides), *(centre + half_sides)]
        match rng.integers(4):
            case 0:
                canvas.ellipse(box, _draw_colour(rng))
            case 1:
                canvas.rectangle(box, _draw_colour(rng))
            case 2:
                end = centre + size * rng.normal(size=2)
                canvas.line([*centre, *end], _draw_colour(rng), int(size / 20) + 1)
            case 3:
                font_size = 8 + int(size / 3)
                canvas.text(
                    tuple(centre), _draw_word(rng), _draw_colour(rng), anchor="mm", font_size=font_size
                )
    illumination = 0.8 + 0.15 * draw_smooth_field(rng, shape)
    return (to_tensor(picture) * illumination).clamp(0, 1)


def draw_sparse_scene(rng: Rng, shape: Shape) -> Tensor:
    """Returns (3, height, width) words or point sources on black."""
    picture = Image.new("RGB", shape[::-1])
    canvas = ImageDraw.Draw(picture)
    is_text = rng.random() < 0.6
    for _ in range(rng.integers(2, 6) if is_text else rng.integers(3, 40)):
        centre = rng.uniform(0.15, 0.85, 2) * shape[::-1]
        if is_text:
            font_size = 8 + int(min(shape) * rng.uniform(0.05, 0.25))
            canvas.text(tuple(centre), _draw_word(rng), _draw_colour(rng), anchor="mm", font_size=font_size)
        else:
            radius = draw_log_uniform(rng, 0.7, 5)
            canvas.ellipse([*(centre - radius), *(centre + radius)], _draw_colour(rng))
    return to_tensor(picture)


def resize_to_fill(picture: Tensor, shape: Shape) -> Tensor:
    """Crops a (..., height, width) picture to the aspect ratio of `shape`, and resizes it to `shape`."""
    scale = min(picture.shape[-2] / shape[0], picture.shape[-1] / shape[1])
    crop_shape = (max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale)))
    return resize_image(crop_or_pad(picture, crop_shape), shape)


def sample_photo_crop(
    rng: Rng,
    photos: Sequence[Tensor],
    shape: Shape,
    min_gamma: float = 1.0,
    drawing_probability: float = DRAWING_PROBABILITY,
) -> Tensor:
    """Returns a random crop of a photo as (3, height, width) linear light, or a drawing.

    Args:
        rng: The source of all random draws.
        photos: (3, height, width) 8-bit photos. With none, the result is always a drawing.
        shape: The result's (height, width).
        min_gamma: The lowest exponent from a photo's codes to light.
        drawing_probability: How often to return a drawing.
    """
    if not photos or rng.random() < drawing_probability:
        return draw_shapes(rng, shape)
    photo = photos[int(rng.integers(len(photos)))]
    height, width = (int(side * rng.uniform(0.5, 1)) for side in photo.shape[-2:])
    top = rng.integers(photo.shape[-2] - height + 1)
    left = rng.integers(photo.shape[-1] - width + 1)
    crop = resize_to_fill(photo[:, top : top + height, left : left + width] / 255, shape)
    if rng.random() < 0.5:
        crop = crop.flip(-1)
    if rng.random() < 0.3:
        crop = crop[rng.permutation(3).tolist()]
    return crop.clamp(min=1e-4) ** rng.uniform(min_gamma, _MAX_GAMMA)


def sample_scene(rng: Rng, photos: Sequence[Tensor], sensor_shape: Shape) -> Tensor:
    """Returns a (3, height, width) linear scene, 1.5 times the sensor's size, from `sample_photo_crop`.

    Its layout is a screen, an object on a dark background, a sparse scene, or a view wider than the frame.
    """
    scene_shape = (sensor_shape[0] * 3 // 2, sensor_shape[1] * 3 // 2)
    layout = rng.choice([*_LAYOUT_PROBABILITIES], p=[*_LAYOUT_PROBABILITIES.values()])
    if layout == "wide":
        scene = sample_photo_crop(rng, photos, scene_shape)
    elif layout == "sparse":
        scene = crop_or_pad(draw_sparse_scene(rng, sensor_shape), scene_shape)
    else:
        subject = _sample_subject(rng, photos, sensor_shape, is_screen=layout == "screen")
        shift = [int(side * rng.uniform(-0.17, 0.17)) for side in sensor_shape]
        scene = crop_or_pad(subject, scene_shape).roll(shift, (-2, -1))
        if rng.random() < _BACKGROUND_PROBABILITY:
            background = draw_log_uniform(rng, 0.005, 0.15) * sample_photo_crop(rng, photos, scene_shape)
            scene = torch.maximum(scene, background)

    # The illumination has a tint, and is brightest on the axis.
    y, x = make_centred_coordinates(scene_shape)
    squared_radius = (y**2 + x**2) / (max(sensor_shape) / 2) ** 2
    tint = torch.from_numpy(rng.lognormal(0, 0.12, (3, 1, 1))).float()
    falloff = draw_log_uniform(rng, 0.02, 1.0 if layout == "wide" else 0.3)
    return scene * tint * torch.exp(-falloff * squared_radius)


def _sample_subject(rng: Rng, photos: Sequence[Tensor], sensor_shape: Shape, is_screen: bool) -> Tensor:
    """Returns a (3, height, width) photo crop: a rectangular screen, or an irregular object."""
    relative_size = rng.uniform(0.6, 1.15) if is_screen else rng.uniform(0.3, 0.9)
    height, width = (max(8, int(side * relative_size * rng.uniform(0.75, 1.1))) for side in sensor_shape)
    crop = sample_photo_crop(rng, photos, (height, width))
    if is_screen:
        return crop
    y, x = make_centred_coordinates((height, width))
    distance_to_outline = 0.8 - torch.hypot(2 * y / height, 2 * x / width)
    distance_to_outline += 0.2 * draw_smooth_field(rng, (height, width), 7)
    return crop * (distance_to_outline * height / 3).clamp(0, 1)
