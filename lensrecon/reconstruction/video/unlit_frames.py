"""Recognises the frames of a movie in which the light is off, as when an LED blinks."""

from collections.abc import Callable, Iterable

import numpy as np

from lensrecon.reconstruction.shared_black_level import BinnedFrame, measure_contrast

_MIN_CONTRAST_RATIO = 3
"""A frame is unlit if a brighter one has this many times its contrast. The value is an empirical choice."""


class UnlitFrameDetector:
    """Compares each frame with the frame of the highest contrast that is known in its channel.

    Args:
        read_samples: Yields frames from all over the movie. It is None for a live source.
    """

    def __init__(self, read_samples: Callable[[], Iterable[BinnedFrame]] | None) -> None:
        self._read_samples = read_samples
        self._references: dict[int, tuple[float, float]] = {}
        """The contrast and mean of that frame, by the index of the independent channel."""

    def add_frame(self, part: BinnedFrame) -> None:
        levels = _measure_levels(part.image)
        self._references[part.channel_index] = max(levels, self._references.get(part.channel_index, levels))

    def add_samples(self) -> None:
        """Adds frames from all over the movie. Only the first call reads them."""
        read_samples, self._read_samples = self._read_samples, None
        for sample in read_samples() if read_samples else ():
            self.add_frame(sample)

    def is_unlit(self, part: BinnedFrame) -> bool:
        """A saturated frame has no contrast either, but its mean is higher."""
        contrast, mean = _measure_levels(part.image)
        reference_contrast, reference_mean = self._references.get(part.channel_index, (contrast, mean))
        return reference_contrast > _MIN_CONTRAST_RATIO * contrast and reference_mean > mean


def _measure_levels(image: np.ndarray) -> tuple[float, float]:
    """Returns the contrast and the mean of a (channels, height, width) image, from a subsample."""
    return measure_contrast(image), float(image[:, ::4, ::4].mean())
