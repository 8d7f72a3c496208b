"""Explains why a capture does not fit its PSF. Another camera is the last explanation that is considered."""

from lensrecon.diagnosis.similarity import Similarity
from lensrecon.physics.arrays import cached
from lensrecon.reconstruction.autofocus.estimators import ScaleEstimator
from lensrecon.reconstruction.hypotheses.geometry import select_geometry
from lensrecon.runtime.errors import Finding
from lensrecon.sensor.interpretation import FLIP_AXES, FLIP_DESCRIPTIONS, Interpretation
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf

# The thresholds are empirical. `benchmarks/hypotheses.py` measures the rate of `other-camera`.
_MIN_CONTRAST_RATIO = 0.004
"""Of the capture to the PSF. Below this, the only detail above the noise is dust on the sensor."""
_MIN_CORRELATION = 0.14
"""A capture is suspect if its correlation is below this even with two standard errors added."""
_MIN_SHARPNESS_RATIO = 0.82
"""It is also suspect if the PSF, turned by 180 degrees, decodes it this much better."""
_MIN_TRACE_SIGNIFICANCE = 3.0
"""In standard errors. A correlation that reaches this on any thumbnail shows that it is the same camera."""
_MIN_DEFOCUS = 0.02
"""The least relative error of scale that is reported as the cause."""


def diagnose_mismatch(capture: Capture, similarity: Similarity, is_autofocused: bool) -> Finding | None:
    """Returns a finding of the topic `out-of-focus`, `turned` or `other-camera`, or None."""
    optimistic_correlation = (
        similarity.correlation + 2 * similarity.uncertainty + (similarity.sharpness_ratio - 1) / 2
    )
    is_uncorrelated = (
        optimistic_correlation < _MIN_CORRELATION and similarity.contrast_ratio > _MIN_CONTRAST_RATIO
    )
    if not (is_uncorrelated or similarity.sharpness_ratio < _MIN_SHARPNESS_RATIO):
        return None

    prepared_psf = capture.prepared_psf
    was_searched = is_autofocused and prepared_psf.focus is not None and prepared_psf.plane is None
    if is_uncorrelated and not was_searched:
        scale = _make_scale_estimator(prepared_psf)(capture.image)
        if scale != 1:
            return _describe_defocus(capture, scale)

    candidates = [Interpretation(psf_flip=flip) for flip in FLIP_AXES]
    geometry = select_geometry(prepared_psf.psf, capture.image, candidates)
    if geometry.interpretation.psf_flip != "none":
        return _describe_flip(capture, geometry.interpretation.psf_flip)
    if not is_uncorrelated:
        return None
    if geometry.significance >= _MIN_TRACE_SIGNIFICANCE:
        is_defocused = not was_searched and abs(geometry.scale - 1) > _MIN_DEFOCUS
        return _describe_defocus(capture, geometry.scale) if is_defocused else None
    problem = f"shows no trace of the PSF in {prepared_psf.name}, which probably belongs to another camera."
    remedy = "Use this camera's PSF, taken from the scene's distance, and shade light from outside the frame."
    return Finding(capture.name, "other-camera", True, problem, remedy)


def _describe_defocus(capture: Capture, relative_scale: float) -> Finding:
    prepared_psf = capture.prepared_psf
    scale = relative_scale * (prepared_psf.focus or 1)
    problem = (
        f"is out of focus: it fits the PSF in {prepared_psf.name} when that is magnified {scale:.3f} times."
    )
    if prepared_psf.channel_count and prepared_psf.focus is None:  # Trained weights, under --view truth.
        remedy = "Put the subject where it was for training, or use --view scene."
    else:
        remedy = f"Use --focus {scale:.3f} with that one PSF, or take it at the subject's distance."
    return Finding(capture.name, "out-of-focus", True, problem, remedy)


def _describe_flip(capture: Capture, relative_flip: str) -> Finding:
    prepared_psf = capture.prepared_psf
    problem = f"fits {prepared_psf.name} better when one of them is {FLIP_DESCRIPTIONS[relative_flip]}."
    if prepared_psf.channel_count:
        remedy = "Save captures with the flips that the training captures had."
    else:
        axes = set(FLIP_AXES[relative_flip]) ^ set(FLIP_AXES[prepared_psf.interpretation.psf_flip])
        flip = next(name for name, flipped_axes in FLIP_AXES.items() if set(flipped_axes) == axes)
        remedy = f"Give --psf-flip {flip}."
    return Finding(capture.name, "turned", True, problem, remedy)


@cached
def _make_scale_estimator(prepared_psf: PreparedPsf) -> ScaleEstimator:
    return ScaleEstimator(prepared_psf.psf)
