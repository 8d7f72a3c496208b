"""Draws a labelled scale bar in the lower right corner of a picture."""

import functools
import math

import numpy as np

from lensrecon.io.metadata import ImageMetadata
from lensrecon.runtime.errors import LensreconError

_MAX_LENGTH_FRACTION = 0.3
"""Of the picture's width."""
_FONT_SIZE_FRACTION, _MIN_FONT_SIZE_PIXELS = 0.05, 10
"""The fraction is of the picture's shorter side."""
_MICROMETRES_PER_LABEL_UNIT = {"m": 1e6, "mm": 1e3, "um": 1.0, "nm": 1e-3}


def draw_scale_bar(picture: np.ndarray, metadata: ImageMetadata) -> None:
    """Modifies a uint8 picture, (channels, height, width), whose pixel size `metadata` gives."""
    if metadata.pixel_size_um is None:
        remedy = "Give --pixel-size. A result in the geometry of a ground truth has no known pixel size."
        raise LensreconError("--scale-bar needs a pixel size, and the capture states none.", remedy)
    rows, columns, values, opacities = _render_overlay(picture.shape[1:], metadata.pixel_size_um[1])
    picture[:, rows, columns] = np.rint(picture[:, rows, columns] * (1 - opacities) + values * opacities)


def choose_bar_length_um(max_length_um: float) -> float:
    """Returns the largest length of 1, 2 or 5 times a power of ten that is at most `max_length_um`."""
    power = 10.0 ** math.floor(math.log10(max_length_um))
    return next((digit * power for digit in (5, 2) if digit * power <= max_length_um), power)


@functools.lru_cache(maxsize=4)
def _render_overlay(size: tuple[int, int], pixel_width_um: float) -> tuple[np.ndarray, ...]:
    """Returns the row, column, value and opacity of each pixel of a white bar and label with outlines."""
    from PIL import Image, ImageDraw

    height, width = size
    length_um = choose_bar_length_um(_MAX_LENGTH_FRACTION * width * pixel_width_um)
    units = _MICROMETRES_PER_LABEL_UNIT
    unit = next((name for name, factor in units.items() if length_um >= factor), "nm")
    font_size = max(_MIN_FONT_SIZE_PIXELS, round(_FONT_SIZE_FRACTION * min(size)))
    right, bottom = width - font_size // 2, height - font_size // 2
    left, top = right - max(1, round(length_um / pixel_width_um)), bottom - font_size // 4

    overlay = Image.new("LA", (width, height))
    draw = ImageDraw.Draw(overlay)
    white, black = (255, 255), (0, 255)
    label = f"{length_um / units[unit]:g} {unit}"
    draw.text(
        (right, top - 3), label, white, anchor="rs", font_size=font_size, stroke_width=1, stroke_fill=black
    )
    draw.rectangle((left - 1, top - 1, right, bottom), fill=white, outline=black)
    values, alpha = np.moveaxis(np.asarray(overlay), -1, 0)
    rows, columns = alpha.nonzero()
    return rows, columns, values[rows, columns], alpha[rows, columns] / 255
