"""Draws the calibration slides, and orders them with the uniform slides and the marker."""

import colorsys
import string
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

UNIFORM_CODES = (0, 255, 128, 192, 64, 224, 160, 96, 0)
"""The 8-bit codes of the uniform slides. Black gives the dark frame, and the greys the tone curve."""
MARKER_REPEAT_COUNT = 2
"""How often the first picture is shown again. Its captures differ only if the camera or screen moved."""

# The counts and ranges are empirical choices, for contrast at every scale.
_LEAF_COUNT = 1200
_BACKGROUND_LEAF_COUNT = 40
_LEAF_RADIUS_RANGE = (0.003, 0.3)
"""As fractions of the longer side. The smallest leaf is one or two pixels of a typical reconstruction."""
_RADIUS_EXPONENT = 1.5
"""The number of leaves above a radius r is proportional to r to the power of minus this."""
_WORD_COUNT = 3
_GOLDEN_RATIO_CONJUGATE = 0.618034
"""A hue step that keeps any few consecutive hues far apart."""


def draw_slide(rng: np.random.Generator, index: int, size: tuple[int, int]) -> np.ndarray:
    """Draws a dead-leaves picture: occluding shapes with a power-law size distribution.

    Such pictures have edges at all scales, and a photograph's spectrum. Each slide has its own tint and
    black area, so that the mean colours of a recording identify the slides.

    Args:
        rng: The source of all random draws.
        index: The slide's index, which sets its dominant hue.
        size: The (width, height) in pixels.

    Returns:
        (height, width, 3) 8-bit sRGB codes.
    """
    tint = np.array(colorsys.hsv_to_rgb(index * _GOLDEN_RATIO_CONJUGATE % 1, rng.uniform(0.1, 0.45), 1))
    black_probability = rng.uniform(0.05, 0.5)

    def draw_colour() -> tuple[int, ...]:
        if rng.random() < black_probability:
            return 0, 0, 0
        colour = tint * colorsys.hsv_to_rgb(rng.random(), rng.random() ** 2, 1)
        return tuple(round(value) for value in 255 * rng.random() ** 0.25 * colour / colour.max())

    picture = Image.new("RGB", size, draw_colour())
    canvas = ImageDraw.Draw(picture)
    for radius in _draw_radii(rng) * max(size):
        x, y = rng.random(2) * size
        colour = draw_colour()
        if rng.random() < 0.5:
            canvas.circle((x, y), radius, colour)
        else:
            side_count, angle = int(rng.integers(3, 6)), rng.uniform(0, 360)
            canvas.regular_polygon((x, y, float(radius)), side_count, angle, colour)
    for _ in range(_WORD_COUNT):
        word = "".join(rng.choice(list(string.ascii_letters + string.digits), 5))
        font_size = max(6, round(min(size) * rng.uniform(0.08, 0.3)))
        canvas.text(tuple(rng.random(2) * size), word, draw_colour(), anchor="mm", font_size=font_size)
    return (np.asarray(picture) * _draw_illumination(rng, size)).round().astype(np.uint8)


def _draw_illumination(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Returns a smooth (height, width, 1) gain from 0 to 1, which adds shading and dark regions."""
    knots = Image.fromarray(rng.normal(0.85, rng.uniform(0.1, 0.5), (3, 4)).astype(np.float32))
    return np.asarray(knots.resize(size, Image.Resampling.BICUBIC)).clip(0, 1)[..., None]


def _draw_radii(rng: np.random.Generator) -> np.ndarray:
    """Returns (leaves,) radii as fractions of the longer side, largest first. Their density is r^-2.5."""
    smallest, largest = _LEAF_RADIUS_RANGE
    smallest *= rng.uniform(1, 4)
    leaf_count = round(_LEAF_COUNT * (_LEAF_RADIUS_RANGE[0] / smallest) ** _RADIUS_EXPONENT)
    radius_powers = rng.uniform(largest**-_RADIUS_EXPONENT, smallest**-_RADIUS_EXPONENT, leaf_count)
    radii = radius_powers ** (-1 / _RADIUS_EXPONENT)
    background_radii = largest * 0.1 ** rng.random(_BACKGROUND_LEAF_COUNT)
    return np.sort(np.concatenate([radii, background_radii]))[::-1]


def count_slides(picture_count: int) -> int:
    """Returns how many slides `add_reference_slides` yields for `picture_count` pictures."""
    return picture_count + len(UNIFORM_CODES) + MARKER_REPEAT_COUNT


def add_reference_slides(pictures: Iterator[np.ndarray], picture_count: int) -> Iterator[np.ndarray]:
    """Yields (height, width, 3) 8-bit pictures, with the uniform slides and the marker spread among them.

    `picture_count` must be at least `len(UNIFORM_CODES)`. Then no two uniform slides are adjacent, which a
    recording could not distinguish from flicker.
    """
    uniform_indices = np.linspace(0, picture_count - 1, len(UNIFORM_CODES)).round().astype(int)
    uniform_codes = dict(zip(uniform_indices.tolist(), UNIFORM_CODES, strict=True))
    marker_indices = {
        round(picture_count * (k + 1) / MARKER_REPEAT_COUNT) - 1 for k in range(MARKER_REPEAT_COUNT)
    }
    for index, picture in enumerate(pictures):
        if index == 0:
            marker = picture
        yield picture
        if index in marker_indices:
            yield marker
        if index in uniform_codes:
            yield np.full_like(picture, uniform_codes[index])
