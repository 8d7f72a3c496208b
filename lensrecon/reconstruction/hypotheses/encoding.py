"""Scores the transfer curves of a PSF and a capture by solving a thumbnail under each."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from lensrecon.physics.magnification import magnify_psf
from lensrecon.reconstruction.hypotheses.geometry import GeometryScore
from lensrecon.reconstruction.hypotheses.thumbnail_solver import fit_thumbnail
from lensrecon.sensor.binning import bin_image
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.interpretation import Interpretation, convert_encoding
from lensrecon.sensor.pedestal import find_pedestal
from lensrecon.sensor.spectral_signature import SIGNATURE_PIXEL_COUNT, compute_thumbnail_factor

# The weights and margins are empirical. `benchmarks/hypotheses.py` measures the decisions that they give.
_SOLVED_PIXEL_COUNT = 4_000
"""The size of the thumbnail that is solved."""
_CORRELATION_WEIGHT, _DENSITY_WEIGHT = 4.0, 0.5
"""The weights in `_score_encoding`, relative to that of the logarithm of the residual."""
_LIKELY_SRGB_MARGIN, _DEFAULT_MARGIN, _FALSE_TAG_MARGIN = 0.0, 0.3, 0.45
"""The score by which a curve must beat the stated one: for untagged 8-bit files, others, and tagged files.

They are unequal because vignetting and the PSF's errors lower the score of sRGB. A truly linear
file typically loses 1 or more under it, so equal scores are already evidence for sRGB.
"""
_MIN_SPOT_COUNT, _SPARSE_PSF_MARGIN = 20, 0.6
"""A PSF of a few spots images almost like a lens. The sRGB curve narrows the spots, and so fits better."""
_AMBIGUOUS_SCORE_GAP = 0.25
"""If sRGB loses by less than this, the result is marked as ambiguous."""
_BLACK_LEVEL_FRACTION, _DARK_QUANTILE = 0.9, 0.05
"""A black level is at most this fraction of a capture's darkest part, and this quantile of its PSF."""
_MAX_SATURATED_FRACTION = 0.25
"""A capture with more saturated pixels is not tested."""
_MAX_8_BIT_LEVEL_COUNT = 256


class _Candidate(NamedTuple):
    interpretation: Interpretation
    margin: float


def has_uncertain_encoding(frame: Frame) -> bool:
    """Raw sensor data is always linear and a JPEG never is. Other files may be untagged or falsely tagged."""
    is_raw = frame.bayer_pattern or frame.candidate_patterns or frame.has_known_black_level
    return not (is_raw or frame.is_jpeg) and frame.image.max() <= 1


def select_encoding(
    psf: Frame, capture: Frame, default: Interpretation, geometry: GeometryScore
) -> Interpretation:
    """Returns `default` with the transfer curves that the capture clearly favours.

    Args:
        psf: One channel of the PSF, reoriented by `default`, with the capture's pixel size.
        capture: One channel of the capture.
        default: The interpretation that takes the curves from the files.
        geometry: Gives the magnification and the thumbnail grid at which the PSF fits the capture.
    """
    candidates = _list_candidates(psf, capture, default)
    is_overexposed = capture.saturated is not None and capture.saturated.mean() > _MAX_SATURATED_FRACTION
    if not candidates or is_overexposed:
        return default
    scores = {
        candidate: _score_encoding(psf, capture, candidate.interpretation, geometry) - candidate.margin
        for candidate in candidates
    }
    best = max(scores, key=scores.__getitem__)
    default_score = _score_encoding(psf, capture, default, geometry)
    if best.interpretation.psf_encoding == "srgb" and _estimate_spot_count(psf.image) < _MIN_SPOT_COUNT:
        default_score += _SPARSE_PSF_MARGIN
    if best.interpretation.encoding == "srgb" and scores[best] > default_score - _AMBIGUOUS_SCORE_GAP:
        # The sRGB curve suppresses a black level, and must not win for that reason alone.
        default_score = max(default_score, _score_without_black_level(psf, capture, default, geometry))
    if scores[best] > default_score:
        return best.interpretation
    is_ambiguous = best.margin == _LIKELY_SRGB_MARGIN and scores[best] > default_score - _AMBIGUOUS_SCORE_GAP
    return dataclasses.replace(default, is_encoding_ambiguous=is_ambiguous)


def _list_candidates(psf: Frame, capture: Frame, default: Interpretation) -> list[_Candidate]:
    """Returns the alternatives to `default`.

    Files with the same white level and gamma share a curve. Otherwise a tagged or 8-bit file is tested alone.
    """
    psf_encoding, capture_encoding = ("srgb" if frame.is_linear else "linear" for frame in (psf, capture))
    both = dataclasses.replace(default, psf_encoding=psf_encoding, encoding=capture_encoding)
    if (psf.white_level, psf.gamma) == (capture.white_level, capture.gamma):
        is_uncertain = has_uncertain_encoding(psf) and has_uncertain_encoding(capture)
        return [_Candidate(both, max(_get_margin(psf), _get_margin(capture)))] if is_uncertain else []
    candidates = [
        _Candidate(interpretation, max(_get_margin(frame), _DEFAULT_MARGIN))
        for frame, interpretation in (
            (psf, dataclasses.replace(default, psf_encoding=psf_encoding)),
            (capture, dataclasses.replace(default, encoding=capture_encoding)),
        )
        if has_uncertain_encoding(frame) and (_is_8_bit(frame) or not frame.is_linear)
    ]
    if len(candidates) == 2 and psf_encoding == capture_encoding:
        candidates.append(_Candidate(both, max(_get_margin(psf), _get_margin(capture))))
    return candidates


def _estimate_spot_count(psf: np.ndarray) -> float:
    """Returns the lit area of a (1, height, width) PSF over the area of its finest detail.

    For a Gaussian spot h of deviation s, sum(h)² / sum(h²) is 4πs², and sum(h²) / sum(|∇h|²) is s².
    """
    thumbnail = bin_image(psf, compute_thumbnail_factor(psf, SIGNATURE_PIXEL_COUNT))[0].astype(float)
    pattern = (thumbnail - np.median(thumbnail)).clip(0)
    energy = np.square(pattern).sum()
    gradient_energy = sum(np.square(np.diff(pattern, axis=axis)).sum() for axis in (0, 1))
    return float(pattern.sum() ** 2 * gradient_energy / (4 * math.pi * energy**2 or 1))


def _is_8_bit(frame: Frame) -> bool:
    """An 8-bit file may have been divided by 255."""
    return frame.white_level == 255 or (frame.white_level == 1 and frame.level_count < _MAX_8_BIT_LEVEL_COUNT)


def _get_margin(frame: Frame) -> float:
    if frame.is_linear:
        return _LIKELY_SRGB_MARGIN if _is_8_bit(frame) else _DEFAULT_MARGIN
    return _DEFAULT_MARGIN if frame.is_gamma_guessed else _FALSE_TAG_MARGIN


def _score_without_black_level(
    psf: Frame, capture: Frame, default: Interpretation, geometry: GeometryScore
) -> float:
    """Returns `_score_encoding` of a linear capture after its largest plausible black level is subtracted."""
    factor = compute_thumbnail_factor(capture.image, _SOLVED_PIXEL_COUNT)
    black_level = _BLACK_LEVEL_FRACTION * float(bin_image(capture.image, factor).min())
    if psf.is_linear and psf.white_level == capture.white_level:  # Then the PSF has the same level.
        black_level = min(black_level, float(np.quantile(bin_image(psf.image, factor), _DARK_QUANTILE)))
    return _score_encoding(psf, capture._replace(image=capture.image - black_level), default, geometry)


def _score_encoding(
    psf: Frame, capture: Frame, interpretation: Interpretation, geometry: GeometryScore
) -> float:
    """Returns a score that is higher for a better fit. The arguments are those of `select_encoding`."""
    psf = convert_encoding(psf, interpretation.psf_encoding)
    capture = convert_encoding(capture, interpretation.encoding)
    grid = geometry.grid
    signature = grid.compute_signature(magnify_psf(grid.make_thumbnail(psf.image), geometry.scale))
    correlation = grid.analyse_capture(capture.image).correlate(signature.log_detail)

    factor = compute_thumbnail_factor(capture.image, _SOLVED_PIXEL_COUNT)
    psf_thumbnail = bin_image(psf.image, factor)
    psf_thumbnail = magnify_psf(psf_thumbnail - find_pedestal(psf_thumbnail), geometry.scale)[0]
    capture_thumbnail = bin_image(capture.image, factor)[0]
    is_measured = np.ones(capture_thumbnail.shape, bool)
    if capture.saturated is not None:
        is_measured = bin_image(capture.saturated.astype(np.float32), factor)[0] < 0.5
    has_signal = capture_thumbnail.mean() > 0 and capture_thumbnail[is_measured].std() > 0
    if not (has_signal and psf_thumbnail.sum() > 0):
        return -math.inf
    fit = fit_thumbnail(psf_thumbnail, capture_thumbnail, is_measured)
    return (
        _CORRELATION_WEIGHT * correlation
        - math.log(fit.residual)
        - _DENSITY_WEIGHT * math.log(fit.gradient_density)
    )
