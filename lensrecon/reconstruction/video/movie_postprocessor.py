"""Post-processing whose automatic settings do not flicker from frame to frame."""

import numpy as np

from lensrecon.reconstruction.options import PostprocessOptions
from lensrecon.reconstruction.postprocess import Postprocessor
from lensrecon.reconstruction.video.smoothing import ExponentialSmoother
from lensrecon.runtime.progress import Progress


class MoviePostprocessor(Postprocessor):
    """Takes the frames of one movie, in order, as (channels, height, width) images."""

    def __init__(self, options: PostprocessOptions, progress: Progress, shares_crop: bool = False) -> None:
        super().__init__(options, progress, shares_crop)
        self._gain_smoothers: dict[int, ExponentialSmoother] = {}
        """By the number of channels."""

    def _estimate_gains(self, image: np.ndarray) -> np.ndarray | None:
        gains = super()._estimate_gains(image)
        if gains is None or not (gains > 0).all():
            return None
        return self._gain_smoothers.setdefault(len(image), ExponentialSmoother()).update(gains)
