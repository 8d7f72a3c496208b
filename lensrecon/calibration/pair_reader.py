"""Reads pairs as tensors, on the device of a camera model."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from lensrecon.io.pairs import Pair
from lensrecon.io.sources import Source, get_path
from lensrecon.models.camera.model import CameraModel
from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import resize_image
from lensrecon.physics.operator import Operator
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.pictures import read_truth
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf
from lensrecon.solvers.saturation import mask_saturated_samples

MIN_BATCH_PAIR_COUNT, MAX_BATCH_PAIR_COUNT = 6, 64
MAX_BATCH_PIXEL_COUNT = 9_000_000
"""Bounds the memory of a batch: about 200 MB for RGB captures and truths."""
_MIN_UNSCALED_RESOLUTION = 0.8
"""A truth keeps its size if the scene has at least this many pixels per pixel of the truth, along an axis."""
_MIN_TRUTH_SIDE_PIXELS = 8
_ASPECT_RATIO_TOLERANCE = 0.01
"""Relative. It allows for sizes that were rounded to whole pixels."""


def require_grey_or_rgb(channel_count: int, file: str | Path) -> None:
    if channel_count not in (1, 3):
        raise LensreconError(
            f"has {channel_count} channels, but train, adapt and calibrate take only grey or RGB images.",
            "Save each channel as a grey image, and run the command once for each.",
            file,
        )


def get_dark_directory(dark: Source | None) -> Path | None:
    """Returns the value of `--dark` if it is a directory of dark frames, and otherwise None."""
    path = get_path(dark)
    return path if path and path.is_dir() else None


def build_training_psf(camera: CameraModel, name: str, dark_directory: Path | None) -> PreparedPsf:
    """Returns the camera's PSF and preprocessing. It stores one dark frame, but not a directory of them."""
    return camera.build_prepared_psf(name, overrides={"dark": dark_directory} if dark_directory else None)


def convert_capture(capture: Capture, operator: Operator) -> Tensor:
    """Returns a (channels, height, width) tensor on the operator's device, with saturated samples filled."""
    image = torch.as_tensor(capture.image, device=operator.device)
    if capture.saturated is None:
        return image
    _, filled = mask_saturated_samples(operator, image[None], capture.saturated)
    return filled[0]


class PairReader:
    """A truth with more resolution than the scene is downsampled to `truth_size`."""

    def __init__(self, prepared_psf: PreparedPsf, camera: CameraModel) -> None:
        self._prepared_psf, self._camera = prepared_psf, camera
        self._truth_channel_count, height, width = camera.rendering.truth_shape
        covered_fraction = float(torch.linalg.det(camera.rendering.homography[:2, :2]).abs())
        resolution = math.sqrt(covered_fraction * math.prod(camera.frame_shape) / (height * width))
        scale = 1 if resolution > _MIN_UNSCALED_RESOLUTION else resolution
        height, width = (max(_MIN_TRUTH_SIDE_PIXELS, round(size * scale)) for size in (height, width))
        self.truth_size: Shape = (height, width)

    @functools.cached_property
    def _operator(self) -> Operator:
        return self._camera.build_operator()

    def read_pair(self, pair: Pair) -> tuple[Tensor, Tensor]:
        """Returns a (channels, height, width) capture and a (channels, *truth_size) truth. White is 1."""
        capture = convert_capture(self._prepared_psf.read_capture(pair.raw), self._operator)
        truth = torch.as_tensor(self._prepared_psf.bin_truth(read_truth(pair.truth)), device=capture.device)
        require_grey_or_rgb(len(truth), pair.truth)
        _check_aspect_ratio(pair, truth, self._camera.rendering.truth_shape[1:])
        if len(truth) > self._truth_channel_count:
            truth = truth.mean(dim=0, keepdim=True)
        truth = resize_image(truth, self.truth_size).expand(self._truth_channel_count, -1, -1)
        return self._camera.match_channels(capture), truth

    def read_batch(
        self, pairs: Sequence[Pair], max_count: int = MAX_BATCH_PAIR_COUNT, memory_factor: int = 1
    ) -> tuple[Tensor, Tensor]:
        """Stacks the captures and the truths of the first pairs. `memory_factor` multiplies both limits."""
        count_in_memory = max(
            MIN_BATCH_PAIR_COUNT, MAX_BATCH_PIXEL_COUNT // math.prod(self._camera.frame_shape)
        )
        count = memory_factor * min(max_count, count_in_memory)
        captures, truths = zip(*map(self.read_pair, pairs[:count]), strict=True)
        return torch.stack(captures), torch.stack(truths)


def resize_truth(pair: Pair, truth: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resizes a (channels, height, width) truth to a (height, width) of the same aspect ratio."""
    _check_aspect_ratio(pair, truth, size)
    return resize_image(truth, (size[0], size[1]))


def _check_aspect_ratio(pair: Pair, truth: Tensor, size: tuple[int, ...]) -> None:
    height, width = truth.shape[-2:]
    if not math.isclose(height * size[1], width * size[0], rel_tol=_ASPECT_RATIO_TOLERANCE):
        raise LensreconError(
            f"is {height}x{width}, but this camera's truths are {size[0]}x{size[1]}.",
            "Save each as it was shown, with the screen's borders, so that all have the same aspect ratio.",
            pair.truth,
        )
