"""Detects cuts: frames that show a different scene from the frame before."""

import numpy as np

from lensrecon.io.similarity import compute_cosine_similarity
from lensrecon.sensor.binning import bin_image
from lensrecon.sensor.spectral_signature import compute_thumbnail_factor

# A change is 1 minus the cosine similarity of two thumbnails' gradients. A pan of four pixels a frame makes
# about 0.01. The values are empirical choices.
_THUMBNAIL_PIXEL_COUNT = 1000
_CERTAIN_CUT_CHANGE = 0.06
_MIN_CUT_CHANGE = 0.01
_CUT_CHANGE_RATIO = 8
"""Between those two limits, a cut is a change of at least this many times the previous frame's."""


class CutDetector:
    def __init__(self) -> None:
        self._previous_gradients = np.empty(0)
        self._previous_change = 0.0

    def detect_cut(self, image: np.ndarray) -> bool:
        """Takes the next (channels, height, width) capture. The first, or one of a new shape, is a cut."""
        thumbnail = bin_image(image, compute_thumbnail_factor(image, _THUMBNAIL_PIXEL_COUNT)).astype(float)
        gradients = np.concatenate([np.diff(thumbnail, axis=axis).ravel() for axis in (1, 2)])
        previous_gradients, self._previous_gradients = self._previous_gradients, gradients
        if previous_gradients.shape != gradients.shape:
            return True
        threshold = min(_CERTAIN_CUT_CHANGE, max(_MIN_CUT_CHANGE, _CUT_CHANGE_RATIO * self._previous_change))
        self._previous_change = 1 - compute_cosine_similarity(previous_gradients, gradients)
        return self._previous_change > threshold
