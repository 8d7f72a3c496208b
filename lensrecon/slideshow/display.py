"""The screen that showed the slides: its tone curve and its aspect ratio."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lensrecon.slideshow.linear_camera import split_bands
from lensrecon.slideshow.matching import SlideFeatures
from lensrecon.slideshow.slide_set import SlideSet, resize_to_screen

NOMINAL_GAMMA = 2.2
"""That of an sRGB display."""
# The thresholds and sizes are empirical choices.
BLACK_CODE = 0.02
"""A uniform slide up to this code, where white is 1, counts as black."""
SCREEN_ASPECT_RATIOS = (16 / 9, 20 / 9, 16 / 10, 3 / 2, 4 / 3, 1, 3 / 4, 9 / 16, 9 / 20)
"""Width over height, of common monitors, tablets and phones."""
_THUMBNAIL_SIDE = 48
"""The longer side of a slide's thumbnail, in pixels."""
_MARGIN = 0.25
"""The black surround of a screen, whose edge the camera sees too, as a fraction of the screen's size."""
_MIN_LEVEL_COUNT = 3
"""The uniform slides other than black that a tone curve needs."""
_ASPECT_TOLERANCE = 0.02
"""Aspect ratios that differ by less than this fraction count as equal."""


class Display(NamedTuple):
    """Emits `code ** exponent`, where the exponent is interpolated between those of a few codes."""

    aspect_ratio: float
    exponents: Sequence[float] = (NOMINAL_GAMMA,)
    codes: Sequence[float] = (0.5,)
    """Increasing, from 0 to 1."""

    def to_light(self, codes: np.ndarray) -> np.ndarray:
        """Maps codes of any shape, from 0 to 1, to float32 linear light, where white is 1."""
        exponents = np.interp(codes, self.codes, self.exponents) if len(self.codes) > 1 else self.exponents[0]
        return (codes.clip(0, 1) ** exponents).astype(np.float32)

    def compute_shape(self, longer_side: int) -> tuple[int, int]:
        """Returns the screen's (height, width) in pixels, if its longer side has `longer_side`."""
        shorter_side = max(1, round(longer_side * min(self.aspect_ratio, 1 / self.aspect_ratio)))
        return (shorter_side, longer_side) if self.aspect_ratio >= 1 else (longer_side, shorter_side)

    def compute_features(self, slides: SlideSet) -> SlideFeatures:
        """Returns the frequency bands of the light that this display emits for each slide."""
        light_by_code = self.to_light(np.arange(256) / 255)
        shape = self.compute_shape(_THUMBNAIL_SIDE)
        thumbnails = np.stack(
            [resize_to_screen(light_by_code[preview], shape) for preview in slides.previews]
        )
        return SlideFeatures(
            split_bands(thumbnails, _MARGIN), slides.group_indices, np.isfinite(slides.uniform_codes)
        )


def list_aspect_ratios(slides: SlideSet) -> Sequence[float]:
    """Returns the screen's possible aspect ratios. They matter only if the slides' own ratios differ."""
    ratios = [width / height for height, width in slides.shapes]
    return ratios[:1] if max(ratios) / min(ratios) < 1 + _ASPECT_TOLERANCE else SCREEN_ASPECT_RATIOS


def measure_tone_curve(display: Display, codes: np.ndarray, levels: np.ndarray) -> Display | None:
    """Returns `display` with the tone curve through the uniform slides.

    Args:
        display: Gives the aspect ratio and, if white was missed, the light of the brightest grey.
        codes: (slides,) the distinct codes of the uniform slides, from 0 to 1.
        levels: (slides,) the mean of each one's unclipped capture.

    Returns:
        None unless black and at least three other levels were captured, in increasing order of light.
    """
    order = np.argsort(codes)
    codes, levels = codes[order], levels[order]
    if len(codes) <= _MIN_LEVEL_COUNT or codes[0] > BLACK_CODE or (np.diff(levels) <= 0).any():
        return None
    light = (levels[1:-1] - levels[0]) / (levels[-1] - levels[0]) * display.to_light(codes[-1:])
    exponents = np.log(light) / np.log(codes[1:-1])
    return display._replace(exponents=tuple(exponents.tolist()), codes=tuple(codes[1:-1].tolist()))
