"""The split into training and validation pairs, and the scores on the latter."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lensrecon.calibration.duplicates import is_duplicate, load_thumbnail
from lensrecon.calibration.pair_reader import PairReader
from lensrecon.evaluation.scores import compute_rms_level, mark_blank_truths, score_image
from lensrecon.evaluation.thumbnails import make_thumbnail
from lensrecon.io.pairs import Pair
from lensrecon.models.trained import TrainedModel
from lensrecon.runtime.progress import Progress
from lensrecon.training.losses.catalogue import Loss

PAIRS_PER_VALIDATION_PAIR, MAX_VALIDATION_PAIR_COUNT = 10, 32
PRECHECKED_PAIR_COUNT = 256
"""This many of the shuffled pairs are checked before training. The others are checked as they are read."""
_SHEET_ROW_COUNT = 4


class ValidationResult(NamedTuple):
    psnr: float
    """In dB. This and the next two are means over the pairs."""
    ssim: float
    loss: float | None
    thumbnails: dict[str, Tensor]
    """The (rows, channels, height, width) columns `capture`, `after` and `truth` of the comparison sheet."""


def shuffle_pairs(pairs: Sequence[Pair], seed: int) -> list[Pair]:
    return [pairs[index] for index in np.random.default_rng(seed).permutation(len(pairs)).tolist()]


def count_validation_pairs(pair_count: int) -> int:
    return min(max(1, round(pair_count / PAIRS_PER_VALIDATION_PAIR)), MAX_VALIDATION_PAIR_COUNT)


def split_pairs(shuffled_pairs: Sequence[Pair]) -> tuple[list[Pair], list[Pair]]:
    """Returns the validation pairs, which are the first ones, and the training pairs."""
    count = count_validation_pairs(len(shuffled_pairs))
    return list(shuffled_pairs[:count]), list(shuffled_pairs[count:])


def remove_biasing_pairs(pairs: Sequence[Pair], validation_count: int, progress: Progress) -> list[Pair]:
    """Removes black truths from the first `validation_count` pairs, and later duplicates of those pairs."""
    thumbnails = [load_thumbnail(pair) for pair in pairs]
    blank_flags = mark_blank_truths([compute_rms_level(thumbnail) for thumbnail in thumbnails])
    retained: dict[Pair, Tensor] = {}
    for pair, thumbnail, is_blank in zip(pairs, thumbnails, blank_flags, strict=True):
        if is_blank and len(retained) < validation_count:
            progress.note(f"{pair.truth}: is black and cannot validate the weights, so it is skipped.")
        elif is_duplicate(thumbnail, list(retained.values())[:validation_count]):
            progress.note(f"{pair.truth}: repeats a held-out scene, so it is skipped.")
        else:
            retained[pair] = thumbnail
    return list(retained)


@torch.no_grad()
def validate_model(
    model: TrainedModel, reader: PairReader, pairs: Sequence[Pair], loss: Loss
) -> ValidationResult:
    assert model.calibration is not None
    operator, size = model.calibration.build_operator(), reader.truth_size
    scores, losses = [], []
    columns: dict[str, list[Tensor]] = {"capture": [], "after": [], "truth": []}
    model.eval()
    for capture, truth in map(reader.read_pair, pairs):
        result = model(operator, capture[None], size)[0]
        scores.append(score_image(result, truth))
        if (pair_loss := loss.compute_validation_loss(result[None], truth[None])) is not None:
            losses.append(pair_loss.item())
        if len(scores) <= _SHEET_ROW_COUNT:
            columns["capture"].append(make_thumbnail(capture, size, auto_expose=True))
            columns["after"].append(make_thumbnail(result.nan_to_num(), size))
            columns["truth"].append(make_thumbnail(truth, size))
    psnr, ssim = map(statistics.fmean, zip(*scores, strict=True))
    thumbnails = {title: torch.stack(column) for title, column in columns.items()}
    return ValidationResult(psnr, ssim, statistics.fmean(losses) if losses else None, thumbnails)
