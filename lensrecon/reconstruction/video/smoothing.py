"""Temporal smoothing of the exposure and white balance of a movie's pictures."""

import math

import numpy as np

from lensrecon.io.output.levels import DisplayLevels, estimate_display_levels

# These four are empirical choices.
_SMOOTHING_RATE = 0.06
"""The fraction of the distance to the target, in the log domain, that is covered in one frame."""
_LARGE_LOG_RATIO = math.log(4)
"""The part of that distance that exceeds this counts as a large change."""
_LARGE_CHANGE_RATE = 0.25
"""The additional fraction of a large change that is covered in one frame."""
_METERING_INTERVAL_FRAMES = 4
"""The target levels are estimated at this interval."""


class ExponentialSmoother:
    """An exponential moving average in the log domain. It starts at its first input."""

    def __init__(self) -> None:
        self._log_values: np.ndarray | None = None

    def update(self, targets: np.ndarray) -> np.ndarray:
        """Takes a vector of positive values, and returns the smoothed vector."""
        log_targets = np.log(targets, dtype=float)
        log_values = log_targets if self._log_values is None else self._log_values
        distance = log_targets - log_values
        excess = distance - distance.clip(-_LARGE_LOG_RATIO, _LARGE_LOG_RATIO)
        self._log_values = log_values + _SMOOTHING_RATE * distance + _LARGE_CHANGE_RATE * excess
        return np.exp(self._log_values)


class AutoExposure:
    """Chooses the black and white display levels of each frame. A black frame does not change the target."""

    def __init__(self) -> None:
        self._smoother = ExponentialSmoother()
        self._frames_until_metering = 0
        self._targets: np.ndarray | None = None
        """White, and 1 + black / white, which is positive even if black is 0."""

    def update(self, image: np.ndarray) -> DisplayLevels:
        """Takes the next (1 or 3, height, width) linear image."""
        self._frames_until_metering -= 1
        if self._frames_until_metering <= 0 and image.max() > 0:
            black, white, _ = estimate_display_levels(np.moveaxis(image, 0, -1))
            self._targets = np.array([white, 1 + black / white])
            self._frames_until_metering = _METERING_INTERVAL_FRAMES
        if self._targets is None:
            return DisplayLevels(0.0, 1.0, 0.0)
        white, shifted_ratio = self._smoother.update(self._targets).tolist()
        return DisplayLevels((shifted_ratio - 1) * white, white, 0.0)
