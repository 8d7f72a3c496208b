"""Detects captures that are paired with the previous or the next truth, as when a slide was missed.

It needs no PSF and no registration. A capture's brightness, colour and centroid follow its scene's, so
across the pairs each of them correlates with the truth's, if the pairing is right.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from lensrecon.io.image_data import SRGB
from lensrecon.io.listing import sort_naturally
from lensrecon.io.pairs import Pair, find_pairs
from lensrecon.runtime.errors import Finding, LensreconError
from lensrecon.sensor.binning import bin_image
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.linearisation import to_linear
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.sensor.pictures import read_truth
from lensrecon.sensor.spectral_signature import compute_thumbnail_factor

MAX_CHECKED_PAIR_COUNT = 400
"""The first pairs in natural order. It bounds the time of the search, which is quadratic in the count."""
# The remaining constants are empirical.
_MIN_PAIR_COUNT = 5
"""Fewer pairs are not tested."""
_MIN_LAGGING_PAIR_COUNT = 2
"""A lag must affect more pairs than this."""
_THUMBNAIL_PIXEL_COUNT = 4_000
_MIN_LOG_LIKELIHOOD_RATIO = 10.0
"""Of a lagged pairing over the given one. `benchmarks/hypotheses.py` measures its error rates."""
_MAX_SQUARED_CORRELATION = 0.99
"""A few pairs may correlate perfectly by chance, so no feature counts for more than this."""


class _Lag(NamedTuple):
    log_likelihood_ratio: float
    start_index: int
    offset: int
    """From `start_index` on, capture `i` shows truth `i + offset`."""


def diagnose_pairs(directory: Path, readout: ReadoutOptions) -> list[Finding]:
    """Returns a finding on a lag, or else one on how well the captures follow their truths."""
    truths = {pair.raw: pair.truth for pair in find_pairs(directory)}
    pairs, features, findings = [], [], []
    for raw in sort_naturally(list(truths))[:MAX_CHECKED_PAIR_COUNT]:
        try:
            truth = _make_thumbnail(read_truth(truths[raw]))
            capture = _make_thumbnail(read_frame(raw, "capture", readout).image)
        except LensreconError as error:
            findings.append(Finding(error.file or str(raw), "unusable", True, error.problem, error.remedy))
            continue
        pairs.append(Pair(raw, truths[raw]))
        features.append([_compute_features(capture), _compute_features(to_linear(truth, SRGB))])
    if len(pairs) < _MIN_PAIR_COUNT:
        return findings

    capture_features, truth_features = np.swapaxes(features, 0, 1)
    lag = _find_lag(capture_features, truth_features)
    if lag.log_likelihood_ratio > _MIN_LOG_LIKELIHOOD_RATIO:
        return [*findings, _describe_lag(directory, pairs, lag)]
    correlation = np.sqrt(_compute_squared_correlations(capture_features, truth_features).max())
    problem = (
        f"{len(pairs)} pairs show no lag. In brightness, colour or position, "
        f"the captures correlate up to {correlation:.2f} with their truths."
    )
    remedy = "Below about 0.8, check that each capture shows its own truth, at a fixed exposure."
    return [*findings, Finding(str(directory), "pairs", False, problem, remedy)]


def _make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Bins a (channels, height, width) image."""
    return bin_image(image, compute_thumbnail_factor(image, _THUMBNAIL_PIXEL_COUNT))


def _compute_features(image: np.ndarray) -> np.ndarray:
    """Returns a (channels, height, width) image's mean, two chromaticities and two centroid coordinates."""
    grey = image.mean(axis=0, dtype=float)
    mean = max(grey.mean(), 1e-12)
    chromaticities = [image[channel].mean(dtype=float) / mean for channel in (0, -1)]
    centroid = [
        (grey.mean(axis=1 - axis) * np.linspace(-1, 1, grey.shape[axis])).mean() / mean for axis in (0, 1)
    ]
    return np.array([mean, *chromaticities, *centroid])


def _compute_squared_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns (features,) from two (pairs, features) arrays. Squaring ignores a flipped or inverted truth."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    variance_products = np.square(first).sum(axis=0) * np.square(second).sum(axis=0)
    return np.square((first * second).sum(axis=0)) / (variance_products + 1e-40)


def _score_pairing(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the log-likelihood ratio of a linear relation between two (pairs, features) arrays to none."""
    squared_correlations = _compute_squared_correlations(first, second).clip(max=_MAX_SQUARED_CORRELATION)
    return float(-(len(first) - 2) / 2 * np.log1p(-squared_correlations).sum())


def _find_lag(capture_features: np.ndarray, truth_features: np.ndarray) -> _Lag:
    """Returns the likeliest lag of one pair, from any index to the end. Both are (pairs, features)."""
    indices = np.arange(len(capture_features))
    lags = []
    for offset in (-1, 1):
        for start_index in range(len(indices) - _MIN_LAGGING_PAIR_COUNT):
            truth_indices = indices + offset * (indices >= start_index)
            is_paired = (truth_indices >= 0) & (truth_indices < len(indices))
            captures = capture_features[is_paired]
            lagged = _score_pairing(captures, truth_features[truth_indices[is_paired]])
            given = _score_pairing(captures, truth_features[is_paired])
            lags.append(_Lag(lagged - given, start_index, offset))
    return max(lags)


def _describe_lag(directory: Path, pairs: list[Pair], lag: _Lag) -> Finding:
    example_index = max(lag.start_index, -lag.offset)
    capture, truth = pairs[example_index].raw, pairs[example_index + lag.offset].truth
    extent = "the captures" if lag.start_index <= 1 else f"from {capture.name} on, the captures"
    direction = "behind" if lag.offset < 0 else "ahead of"
    problem = (
        f"has a lag: {extent} are one slide {direction} their truths. {capture.name} shows {truth.name}."
    )
    remedy = "Rename the captures to match, or extract the pairs again with `lensrecon pair`."
    return Finding(str(directory), "lag", True, problem, remedy)
