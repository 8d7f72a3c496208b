"""Renders a depth map as a colour picture with a legend."""

from collections.abc import Sequence

import numpy as np

_RAMP_COLOURS = np.array(
    [(90, 90, 255), (0, 200, 255), (40, 230, 70), (255, 230, 0), (255, 120, 0), (255, 40, 90)]
)
"""From the first plane to the last. All are bright, because the scene's intensity dims them."""
_LEGEND_HEIGHT_PIXELS, _MIN_LEGEND_WIDTH_PIXELS, _LEGEND_MARGIN_PIXELS = 44, 200, 20
_TITLE_ROW, _RAMP_TOP_ROW, _RAMP_BOTTOM_ROW, _LABEL_ROW = 2, 16, 26, 30
"""Within the legend."""
_TICK_COUNT = 5


def colour_depth_map(plane_indices: np.ndarray, brightness: np.ndarray, plane_count: int) -> np.ndarray:
    """Returns a uint8 picture, (3, height, width).

    Args:
        plane_indices: (height, width), from 0 to `plane_count - 1`. NaN becomes black.
        brightness: (height, width), uint8.
        plane_count: The number of planes.
    """
    colours = _interpolate_ramp(np.nan_to_num(plane_indices) / max(plane_count - 1, 1))
    return (colours * (brightness / 255 * np.isfinite(plane_indices))).astype(np.uint8)


def append_depth_legend(picture: np.ndarray, title: str, plane_labels: Sequence[str]) -> np.ndarray:
    """Returns a (3, height, width) `picture` above a colour ramp, with ticks from `plane_labels`."""
    from PIL import Image, ImageDraw

    width = max(picture.shape[2], _MIN_LEGEND_WIDTH_PIXELS)
    left, right = _LEGEND_MARGIN_PIXELS, width - _LEGEND_MARGIN_PIXELS
    last_plane = len(plane_labels) - 1
    ramp = _interpolate_ramp(np.linspace(0, min(last_plane, 1), right - left))
    pixels = np.zeros((_LEGEND_HEIGHT_PIXELS, width, 3), np.uint8)
    pixels[_RAMP_TOP_ROW:_RAMP_BOTTOM_ROW, left:right] = ramp.T

    legend = Image.fromarray(pixels)
    draw = ImageDraw.Draw(legend)
    draw.text((width / 2, _TITLE_ROW), title, "white", anchor="ma")
    for plane in {round(last_plane * tick / (_TICK_COUNT - 1)) for tick in range(_TICK_COUNT)}:
        column = left + (right - 1 - left) * plane / max(last_plane, 1)
        draw.line([column, _RAMP_BOTTOM_ROW, column, _LABEL_ROW - 1], "white")
        draw.text((column, _LABEL_ROW), plane_labels[plane], "white", anchor="ma")
    padded = np.pad(picture, [(0, 0), (0, 0), (0, width - picture.shape[2])])
    return np.concatenate([padded, np.moveaxis(np.asarray(legend), -1, 0)], axis=1)


def _interpolate_ramp(fractions: np.ndarray) -> np.ndarray:
    """Takes values from 0 to 1, of any shape, to (3, ...) colours from 0 to 255."""
    knots = np.linspace(0, 1, len(_RAMP_COLOURS))
    return np.stack([np.interp(fractions, knots, channel) for channel in _RAMP_COLOURS.T])
