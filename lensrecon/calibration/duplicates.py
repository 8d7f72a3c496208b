"""Detects pairs that show the same scene."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from lensrecon.calibration.pair_reader import require_grey_or_rgb
from lensrecon.io.pairs import Pair
from lensrecon.physics.images import resize_image
from lensrecon.sensor.pictures import read_truth

_THUMBNAIL_SIDE_PIXELS = 32
_MAX_DUPLICATE_DIFFERENCE = 0.03
"""Between any two pixels of thumbnails with a peak of 1. An empirical allowance for noise."""
_MAX_SEARCHED_PAIR_COUNT = 256
"""Bounds the time spent on a large directory."""


def load_thumbnail(pair: Pair) -> Tensor:
    """Returns the truth as a (3, 32, 32) image."""
    truth = torch.from_numpy(read_truth(pair.truth))
    require_grey_or_rgb(len(truth), pair.truth)
    return resize_image(truth, (_THUMBNAIL_SIDE_PIXELS, _THUMBNAIL_SIDE_PIXELS)).expand(3, -1, -1)


def is_duplicate(thumbnail: Tensor, others: Iterable[Tensor]) -> bool:
    """Whether a (3, 32, 32) thumbnail equals one of the others, apart from exposure and noise."""
    normalised = _normalise_peak(thumbnail)
    return any(
        (normalised - _normalise_peak(other)).abs().max() < _MAX_DUPLICATE_DIFFERENCE for other in others
    )


def select_distinct_pairs(pairs: Sequence[Pair], max_count: int) -> list[Pair]:
    """Returns the first pair of each scene, up to `max_count` pairs."""
    thumbnails: dict[Pair, Tensor] = {}
    for pair in pairs[:_MAX_SEARCHED_PAIR_COUNT]:
        thumbnail = load_thumbnail(pair)
        if not is_duplicate(thumbnail, thumbnails.values()):
            thumbnails[pair] = thumbnail
        if len(thumbnails) == max_count:
            break
    return list(thumbnails)


def _normalise_peak(image: Tensor) -> Tensor:
    return image / image.max().clamp(min=1e-20)
