"""Averages frames as they are stored, so that only their mean is linearised and demosaiced."""

import numpy as np

from lensrecon.io.image_data import DecodedImage
from lensrecon.io.sources import MovieFrame


class FrameAverage:
    """The running mean of frames of one scene, which differ too little for a transfer curve to matter."""

    def __init__(self, first: DecodedImage) -> None:
        """Takes a result of `read_image`, and copies its samples."""
        self._header = first._replace(samples=np.empty(0))
        self._total = first.samples.copy()
        self.shape, self.frame_count = first.samples.shape, 1

    def add_frame(self, decoded: DecodedImage) -> None:
        """Takes a result of `read_image` with the same (channels, height, width) `shape`."""
        self._total += decoded.samples
        self.frame_count += 1

    def to_source(self, name: str, index: int = 0) -> MovieFrame:
        """Returns the mean as a source for `read_frame`. Messages call it frame `index` of `name`."""
        mean = self._total / self.frame_count
        decoded = self._header._replace(samples=mean, averaged_frame_count=self.frame_count)
        return to_source(decoded, name, index)


def to_source(decoded: DecodedImage, name: str, index: int = 0) -> MovieFrame:
    """Wraps a result of `read_image`, so that `read_frame` takes it without decoding it again."""
    return MovieFrame(name, index, lambda: decoded._replace(is_unpacked=True))
