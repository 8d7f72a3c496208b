"""Autofocus for a capture with too little bandwidth to show a spectral signature.

Such a capture loses nothing on a very small thumbnail, where it is affordable to decode at every scale.
"""

import math

import numpy as np

from lensrecon.physics.magnification import magnify_psf
from lensrecon.reconstruction.autofocus.spectra import ThumbnailGrid

# These are empirical.
_THUMBNAIL_PIXEL_COUNT = 4_000
_LOG_SCALE_STEP = 0.03
"""One step moves the rim of the thumbnail by about a pixel."""
_FLANK_STEP_COUNT = 4
"""The flanks of a peak are this many steps to each side of it."""
_MIN_PROMINENCE = 1.5
"""The peak's sharpness over that of both flanks and of the previous scale."""


class SharpnessScanner:
    def __init__(self, psf: np.ndarray, scale_range: tuple[float, float]) -> None:
        """Takes a (channels, height, width) PSF, and the smallest and largest magnifications to test."""
        self._grid = grid = ThumbnailGrid(psf, _THUMBNAIL_PIXEL_COUNT)
        first_step, last_step = (round(math.log(scale) / _LOG_SCALE_STEP) for scale in scale_range)
        self._log_scales = np.arange(first_step, last_step + 1) * _LOG_SCALE_STEP
        thumbnail = grid.make_thumbnail(psf)
        self._whitened_psfs = [
            grid.compute_signature(magnify_psf(thumbnail, math.exp(log_scale))).whitened
            for log_scale in self._log_scales
        ]

    def __call__(self, image: np.ndarray, previous_scale: float) -> float | None:
        """Returns the scale that decodes a (channels, height, width) capture far sharper than others."""
        whitened = self._grid.analyse_capture(image).whitened
        sharpness = np.array([self._grid.compute_sharpness(whitened, psf) for psf in self._whitened_psfs])
        peak_index = int(sharpness.argmax())
        if not _FLANK_STEP_COUNT <= peak_index < len(sharpness) - _FLANK_STEP_COUNT:
            return None
        previous_sharpness = np.interp(math.log(previous_scale), self._log_scales, sharpness)
        flanks = sharpness[[peak_index - _FLANK_STEP_COUNT, peak_index + _FLANK_STEP_COUNT]]
        if sharpness[peak_index] < _MIN_PROMINENCE * max(previous_sharpness, *flanks):
            return None
        left, centre, right = np.log(sharpness[peak_index - 1 : peak_index + 2])
        offset = (right - left) / (2 * (2 * centre - left - right))  # The vertex of a parabola, in steps.
        return math.exp(self._log_scales[peak_index] + offset * _LOG_SCALE_STEP)
