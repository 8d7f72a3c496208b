"""One black level for all frames of a movie, or all stills of a directory.

The level belongs to the camera. Estimated from each frame alone, it would follow the scene: an unlit frame
would keep all of it, and a fading one would drift.
"""

import dataclasses
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np

from lensrecon.reconstruction.optics import Optics
from lensrecon.sensor.binning import bin_image
from lensrecon.sensor.black_level import BlackLevel
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf

# For sources that cannot be sampled in advance. Both are empirical choices.
_MAX_LIVE_SAMPLE_COUNT = 16
"""The estimate is final once it has this many samples."""
_MIN_NEW_CONTRAST_RATIO = 1.5
"""A frame is a new sample if its contrast is outside the range of the earlier ones by this factor."""

# For recognising an unlit frame without a lit one to compare it with. All are empirical choices.
_UNLIT_CELL_SIZE_PIXELS = 4
_MAX_UNLIT_NOISE_RATIO = 1.3
"""The standard deviation of the cells' means, over that which white noise would give."""
_MAX_UNLIT_LEVEL = 0.25
"""Of full scale. A brighter uniform frame is lit or saturated."""


class BinnedFrame(NamedTuple):
    """A frame, or one of its independent channels, before its black level is removed."""

    frame: Frame
    channel_index: int
    optics: Optics
    image: np.ndarray
    """(channels, height, width), binned, where white is 1."""
    saturated: np.ndarray | None

    def build_capture(self, focused_psf: PreparedPsf, black_level: BlackLevel) -> Capture:
        capture = focused_psf.build_capture(self.frame, self.image, self.saturated, black_level)
        return capture._replace(planes=self.optics.planes)


@dataclasses.dataclass
class _Estimate:
    """The samples of one sensor mode and channel, and the level that they give."""

    first_frame: Frame
    images: list[np.ndarray] = dataclasses.field(default_factory=list)
    contrasts: list[float] = dataclasses.field(default_factory=list)
    level: BlackLevel | None = None
    is_final: bool = False


class SharedBlackLevel:
    """Estimates the level when a frame first needs it. It may be used from several threads.

    Args:
        read_samples: Yields frames from all over the source. With None, for a live source, the level comes
            from the first frame, and is revised when frames of other brightness show it better.
    """

    def __init__(self, read_samples: Callable[[], Iterable[BinnedFrame]] | None) -> None:
        self._read_samples = read_samples
        self._estimates: dict[Hashable, _Estimate] = {}
        self._lock = threading.Lock()

    def get_level(self, binned: BinnedFrame) -> BlackLevel:
        prepared_psf = binned.optics.prepared_psf
        if not prepared_psf.needs_black_level(binned.frame):
            return BlackLevel()
        with self._lock:
            if read_samples := self._read_samples:
                self._read_samples = None
                for sample in read_samples():
                    self._add_sample(sample).is_final = True
            estimate = self._estimates.get(_get_key(binned))
            if estimate is None or _is_new_sample(binned.image, estimate):
                estimate = self._add_sample(binned)
            level = estimate.level = estimate.level or _estimate_level(estimate, binned.optics)
        if level.level and not level.is_present_in(binned.image):  # This capture was corrected already.
            return prepared_psf.estimate_black_level(binned.frame, binned.image)
        return level

    def _add_sample(self, sample: BinnedFrame) -> _Estimate:
        estimate = self._estimates.setdefault(_get_key(sample), _Estimate(sample.frame))
        estimate.images.append(sample.image)
        estimate.contrasts.append(measure_contrast(sample.image))
        estimate.level = None
        return estimate


def _get_key(binned: BinnedFrame) -> Hashable:
    frame = binned.frame
    return frame.sensor_mode, frame.has_known_black_level, len(binned.image), binned.channel_index


def _is_new_sample(image: np.ndarray, estimate: _Estimate) -> bool:
    if estimate.is_final:
        return False
    contrast, ratio = measure_contrast(image), _MIN_NEW_CONTRAST_RATIO
    return not min(estimate.contrasts) / ratio <= contrast <= max(estimate.contrasts) * ratio


def measure_contrast(image: np.ndarray) -> float:
    """Returns a (channels, height, width) image's standard deviation, which ignores the black level."""
    return float(image[:, ::4, ::4].std(axis=(1, 2)).mean())


def _is_uniform_noise(image: np.ndarray) -> bool:
    """Returns whether a (channels, height, width) image is only noise about a low, positive level."""
    mean = float(image.mean(dtype=float))
    if not (0 < mean < _MAX_UNLIT_LEVEL and BlackLevel(mean).is_present_in(image)):
        return False
    cell_deviation = bin_image(image, _UNLIT_CELL_SIZE_PIXELS).std(axis=(1, 2)).mean()
    expected_deviation = image.std(axis=(1, 2)).mean() / _UNLIT_CELL_SIZE_PIXELS
    return bool(cell_deviation < _MAX_UNLIT_NOISE_RATIO * expected_deviation)


def _estimate_level(estimate: _Estimate, optics: Optics) -> BlackLevel:
    images = estimate.images
    prepared_psf = optics.focus_psf(images[int(np.argmax(estimate.contrasts))])
    level = prepared_psf.estimate_shared_black_level([estimate.first_frame] * len(images), images)
    may_be_unlit = not estimate.is_final and level.origin in ("none", "undecided", "solve")
    if may_be_unlit and all(map(_is_uniform_noise, images)):
        channel_means = np.mean([image.mean(axis=(1, 2), dtype=float) for image in images], axis=0)
        level = BlackLevel(tuple(channel_means.tolist()), "unlit")
    if estimate.is_final or len(images) >= _MAX_LIVE_SAMPLE_COUNT:
        estimate.is_final, estimate.images = True, []
    return level
