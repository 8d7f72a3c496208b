"""Scores the origins and flips of a PSF by decoding a capture's thumbnail with each."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lensrecon.physics.magnification import magnify_psf
from lensrecon.reconstruction.autofocus.estimators import ScaleEstimator
from lensrecon.reconstruction.autofocus.spectra import ThumbnailGrid
from lensrecon.sensor.interpretation import Interpretation

# The thresholds are empirical. `benchmarks/hypotheses.py` measures their detections and false positives.
MIN_SIGNIFICANCE = 4.0
"""In standard errors. A PSF whose signature correlates less with a capture's is not supported by it."""
_MIN_MARGIN, _MARGIN_TIMES_SIGNIFICANCE = 0.1, 1.2
"""Another orientation must score higher by max(_MIN_MARGIN, _MARGIN_TIMES_SIGNIFICANCE / significance)."""
_THUMBNAIL_PIXEL_COUNTS = (8_000, 2_500, 30_000)
"""In the order of trial. A compressed video needs a small thumbnail, and a fine mask a large one."""
_SUFFICIENT_SIGNIFICANCE = 8.0
"""In standard errors. Below this, the next thumbnail is tried, and then other magnifications."""
_CONFIRMING_SIGNIFICANCE = 5.0
"""This much is sufficient if the default interpretation scores highest, which keeps clean files quick."""
_MIN_SCALE_SIGNIFICANCE = 4.0
"""Of the best of those magnifications, in standard deviations over all of them."""


class GeometryScore(NamedTuple):
    interpretation: Interpretation
    score: float
    """The logarithm of the decoded thumbnail's kurtosis, plus the correlation of the signatures."""
    significance: float
    """That correlation, in standard errors."""
    grid: ThumbnailGrid
    scale: float
    """The magnification of the PSF with which both were measured, on `grid`."""


def select_geometry(
    psf: np.ndarray, capture: np.ndarray, candidates: Sequence[Interpretation]
) -> GeometryScore:
    """Returns the candidate that the capture clearly favours, or else the first.

    Args:
        psf: (channels, height, width), before any candidate is applied.
        capture: (channels, height, width), with the PSF's pixel size.
        candidates: The default interpretation, and then those that differ from it in origin or flip.
    """
    scores: list[GeometryScore] = []
    for trial in _run_trials(psf, capture, candidates):
        scores = max(trial, scores, key=_get_max_significance)
        is_default_best = scores[0].score == max(scored.score for scored in scores)
        is_default_confirmed = is_default_best and scores[0].significance >= _CONFIRMING_SIGNIFICANCE
        if is_default_confirmed or _get_max_significance(scores) >= _SUFFICIENT_SIGNIFICANCE:
            break
    default = scores[0]
    min_significance = max(MIN_SIGNIFICANCE, default.significance - 1)
    supported = [scored for scored in scores if scored.significance >= min_significance]
    best = max(supported, key=lambda scored: scored.score, default=default)
    margin = max(_MIN_MARGIN, _MARGIN_TIMES_SIGNIFICANCE / max(best.significance, MIN_SIGNIFICANCE))
    # The flips of a symmetric mask differ only by chance. A true flip also beats two of the other three.
    flip_scores = sorted(
        scored.score
        for scored in scores
        if scored.interpretation.psf_origin == default.interpretation.psf_origin
    )
    chance_score = flip_scores[(len(flip_scores) - 1) // 2]
    return best if best.score > max(default.score, chance_score) + margin else default


def _get_max_significance(scores: Sequence[GeometryScore]) -> float:
    return max((scored.significance for scored in scores), default=-math.inf)


def _run_trials(
    psf: np.ndarray, capture: np.ndarray, candidates: Sequence[Interpretation]
) -> Iterator[list[GeometryScore]]:
    """Yields the candidates' scores on thumbnails of several sizes, and then at another focus.

    `psf` and `capture` are (channels, height, width).
    """
    grids = {grid.factor: grid for grid in (ThumbnailGrid(psf, count) for count in _THUMBNAIL_PIXEL_COUNTS)}
    for grid in grids.values():
        yield _score_candidates(psf, capture, candidates, grid, 1.0)

    grid = next(iter(grids.values()))
    psf_thumbnail, capture_thumbnail = grid.make_thumbnail(psf), grid.make_thumbnail(capture)
    # A half turn does not change a signature, so one flip stands for both the horizontal and the vertical.
    for candidate in candidates:
        if candidate is candidates[0] or candidate == Interpretation("centre", "horizontal"):
            estimator = ScaleEstimator(candidate.reorient_psf(psf_thumbnail))
            scale, significance = estimator.propose_scale(capture_thumbnail)
            if significance > _MIN_SCALE_SIGNIFICANCE:
                yield _score_candidates(psf, capture, candidates, grid, scale)


def _score_candidates(
    psf: np.ndarray,
    capture: np.ndarray,
    candidates: Sequence[Interpretation],
    grid: ThumbnailGrid,
    scale: float,
) -> list[GeometryScore]:
    """Scores the candidates on `grid`, with the PSF magnified by `scale`. See `select_geometry`."""
    spectrum, thumbnail = grid.analyse_capture(capture), grid.make_thumbnail(psf)
    signatures = {
        origin: grid.compute_signature(magnify_psf(Interpretation(origin).reorient_psf(thumbnail), scale))
        for origin in {candidate.psf_origin for candidate in candidates}
    }
    scores = []
    for candidate in candidates:
        signature = signatures[candidate.psf_origin]
        whitened = _flip_spectrum(signature.whitened, candidate.psf_flip)
        correlation = spectrum.correlate(_flip_spectrum(signature.log_detail, candidate.psf_flip))
        score = math.log(grid.compute_sharpness(spectrum.whitened, whitened)) + correlation
        scores.append(GeometryScore(candidate, score, correlation / spectrum.correlation_error, grid, scale))
    return scores


def _flip_spectrum(spectrum: np.ndarray, flip: str) -> np.ndarray:
    """Takes a (rows, columns // 2 + 1) real FFT to that of the flipped image, up to a translation."""
    if flip in ("horizontal", "vertical"):
        spectrum = np.roll(spectrum[::-1], 1, axis=0)
    return spectrum.conj() if flip in ("horizontal", "both") else spectrum
