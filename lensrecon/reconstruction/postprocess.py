"""Applies the user's options to a result: white balance, flip, crop, exposure and gamma, in that order."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from lensrecon.io.formats.layout import format_size
from lensrecon.io.output.levels import find_lit_region
from lensrecon.reconstruction.batch_solver import Solution
from lensrecon.reconstruction.options import PostprocessOptions
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import Progress

type CropBox = tuple[int, int, int, int]
"""Top, left, height and width, in pixels of the flipped result."""

_FLIP_AXES = {"vertical": (-2,), "horizontal": (-1,), "both": (-2, -1)}
_MAX_UNLIT_PEAK_FRACTION, _MIN_UNLIT_AREA_FRACTION = 0.02, 0.5
"""An image holds only noise if its peak is below the first fraction of the brightest image's, and its box
covers more than the second fraction of the frame. Both are empirical choices."""


class Postprocessor:
    """Post-processes solutions, and resolves the options that are `auto`.

    Images are (channels, height, width), in linear intensity. With `shares_crop`, `--crop auto` uses one box
    for all images of a size. Unless `extend_shared_crop` has set that box, the first lit image does.
    """

    def __init__(self, options: PostprocessOptions, progress: Progress, shares_crop: bool = False) -> None:
        self.options = options
        self._progress = progress
        self._shares_crop = shares_crop
        self._shared_crop_boxes: dict[tuple[int, ...], CropBox] = {}
        """By the height and width of the uncropped result."""
        self._crop_samples: dict[tuple[int, ...], list[tuple[float, CropBox]]] = {}
        """The peak and the box of each image that was given to `extend_shared_crop`, by the same key."""
        self._reported_crop_box: CropBox | None = None

    @property
    def has_automatic_crop(self) -> bool:
        return isinstance(self.options.get("crop"), str)

    def extend_shared_crop(self, image: np.ndarray) -> None:
        """Makes the box that `--crop auto` uses for images of this size hold this one's lit region.

        Unlit images are left out, as their noise would extend the box to the whole frame.
        """
        size = image.shape[1:]
        samples = self._crop_samples.setdefault(size, [])
        samples.append((float(image.max()), _find_crop_box(self.flip_image(image))))
        min_peak = _MAX_UNLIT_PEAK_FRACTION * max(peak for peak, _ in samples)
        max_area = _MIN_UNLIT_AREA_FRACTION * math.prod(size)
        lit_boxes = [box for peak, box in samples if not (peak < min_peak and math.prod(box[2:]) > max_area)]
        self._shared_crop_boxes[size] = functools.reduce(_merge_boxes, lit_boxes)

    @np.errstate(over="ignore", invalid="ignore")
    def process_solution(self, solution: Solution) -> Solution:
        """Returns the solution with its `image` post-processed, and with its `crop_box`."""
        image = solution.image
        _require_finite(image)
        if not self.options:
            return solution
        crop_box = self.select_crop_box(image, solution.capture.name)
        if (gains := self._select_gains(image)) is not None:
            image = image * np.array(gains, np.float32)[:, None, None]
        image = crop_image(self.flip_image(image), crop_box)
        if stops := self.options.get("exposure"):
            image = image * np.float32(2**stops)
        if (gamma := self.options.get("gamma")) and gamma != 1:
            image = image ** np.float32(1 / gamma)
        _require_finite(image)
        return solution._replace(image=image, crop_box=crop_box)

    def flip_image(self, image: np.ndarray) -> np.ndarray:
        """Returns a view of a (..., height, width) array."""
        flip = self.options.get("flip")
        return np.flip(image, _FLIP_AXES[flip]) if flip else image

    def _select_gains(self, image: np.ndarray) -> Sequence[float] | np.ndarray | None:
        """Returns the white balance gain of each channel, or None to leave the image unchanged."""
        gains = self.options.get("white_balance")
        if gains is None or len(image) == 1:
            return None
        if isinstance(gains, str):
            return self._estimate_gains(image)
        if len(gains) != len(image):
            raise LensreconError(
                f"--white-balance has {len(gains)} gains, but the result has {len(image)} channels.",
                "Use --white-balance auto, or drop the option.",
            )
        return gains

    def _estimate_gains(self, image: np.ndarray) -> np.ndarray | None:
        """Returns the grey-world gains, which give all channels the same mean. A black channel gets 0."""
        means = image.mean(axis=(1, 2))
        return means.mean() / np.where(means > 0, means, np.inf)

    def select_crop_box(self, image: np.ndarray, capture_name: str) -> CropBox | None:
        """Takes the image before its flip, and reports an automatic box whenever it changes."""
        option = self.options.get("crop")
        if option is None:
            return None
        if not isinstance(option, str):
            top, left, height, width = map(int, option)
            return top, left, height, width
        if self._shares_crop and image.shape[1:] not in self._shared_crop_boxes and image.any():
            self.extend_shared_crop(image)
        box = self._shared_crop_boxes.get(image.shape[1:]) or _find_crop_box(self.flip_image(image))
        if box != self._reported_crop_box and image.any():
            self._reported_crop_box = box
            self._progress.note(f"{capture_name}: the automatic crop is --crop {','.join(map(str, box))}.")
        return box


def crop_image(image: np.ndarray, box: Sequence[int] | None) -> np.ndarray:
    """Returns a view of a (..., height, width) array. `box` is top, left, height and width."""
    if box is None:
        return image
    top, left, height, width = box
    if top + height > image.shape[-2] or left + width > image.shape[-1]:
        raise LensreconError(
            f"--crop reaches row {top + height} and column {left + width}, but the result is "
            f"{format_size(image.shape)}.",
            "Give it in the result's pixels.",
        )
    return image[..., top : top + height, left : left + width]


def _find_crop_box(image: np.ndarray) -> CropBox:
    """Returns the lit region of a (channels, height, width) image."""
    return find_lit_region(np.moveaxis(image, 0, -1))


def _merge_boxes(first: CropBox, second: CropBox) -> CropBox:
    """Returns the smallest box that contains both."""
    top, left = min(first[0], second[0]), min(first[1], second[1])
    bottom = max(first[0] + first[2], second[0] + second[2])
    right = max(first[1] + first[3], second[1] + second[3])
    return top, left, bottom - top, right - left


def _require_finite(image: np.ndarray) -> None:
    """Takes a non-negative array of any shape."""
    if not np.isfinite(image.max()):
        raise LensreconError(
            "the result overflows float32, and holds NaN or infinity.",
            "Use option values nearer their defaults, or scale the capture so that white is about 1.",
        )
