"""Finds the verified pairs and the display model, from thumbnails of a recording's captures."""

from typing import NamedTuple

import numpy as np

from lensrecon.io.image_data import SRGB
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.linearisation import to_linear
from lensrecon.slideshow.display import NOMINAL_GAMMA, Display, list_aspect_ratios, measure_tone_curve
from lensrecon.slideshow.linear_camera import LinearCamera, split_bands
from lensrecon.slideshow.matching import MIN_PAIR_COUNT, Matching, SlideFeatures, match_captures, verify_pairs
from lensrecon.slideshow.slide_set import SlideSet
from lensrecon.slideshow.stability import find_change_point, is_displaced

# The thresholds are empirical choices, checked by benchmarks/pairing.py.
_COARSE_GAMMAS, _GAMMA_STEPS = (1.0, 1.6, 2.2, 2.8), (0.3, 0.1)
"""The best of the coarse gammas is refined by each step in turn."""
_COMPARED_BAND_COUNT = 4
"""Hypotheses are compared on the coarse bands, which the camera predicts well."""
_TONE_TOLERANCE = 0.15
"""A measured tone curve is used unless a power law lowers the log error by more than this."""
_CLEAR_IMPROVEMENT = 0.4
"""The fall in log error that shows auto-exposure, or an undeclared transfer curve."""
_EXPOSURE_EXPONENTS = (0.5, 1.0)
"""Auto-exposure is modelled as a gain of (mean light + `_EXPOSURE_FLOOR` x its median) ** -exponent."""
_EXPOSURE_FLOOR = 0.15

_MIN_BRIGHTNESS_VARIATION = 0.25
"""At a fixed exposure, the captures' brightness varies more than this, relative to their pattern."""
_MIN_RELATIVE_CHANGE = 0.002
"""A recording that varies by less than this fraction of its brightness shows no slideshow."""
_MIN_MATCHED_FRACTION = 0.5
"""Of the captures of several frames. With fewer, the matches could be chance."""

_AUTO_EXPOSURE_MESSAGE = (
    "its brightness does not follow the slides', so auto-exposure or an adaptive screen was on.",
    "Fix the exposure and the gain (with rpicam, give --shutter and --gain), turn off the screen's automatic "
    "brightness, and record again.",
)


class Captures(NamedTuple):
    """The averaged runs of a recording, in order."""

    thumbnails: np.ndarray
    """(captures, channels, height, width) linear light."""
    frame_counts: np.ndarray
    """(captures,) the length of each run."""
    first_frames: np.ndarray
    """(captures,) the index of each run's first frame."""
    is_clipped: np.ndarray
    """(captures,) whether many pixels are saturated."""


class Pairing(NamedTuple):
    capture_of_slide: dict[int, int]
    """The capture index of each verified slide index."""
    display: Display
    is_tone_measured: bool
    """Whether the tone curve comes from uniform slides. Otherwise it is a fitted power law."""
    is_srgb: bool
    """Whether the recording was read as linear, and proves to be sRGB."""


def pair_captures(captures: Captures, slides: SlideSet, name: str, may_be_srgb: bool) -> Pairing:
    """Matches captures with slides, fits the display, and verifies each pair.

    Args:
        captures: The recording's runs.
        slides: What the screen showed.
        name: Names the recording in messages.
        may_be_srgb: Whether the recording may have a transfer curve that it does not declare.

    Raises:
        LensreconError: The recording does not show the slides, or the geometry or the exposure changed.
    """
    bands = split_bands(captures.thumbnails)
    display, matching = _match_with_nominal_displays(bands, captures, slides, name)
    display, is_tone_measured, error = _fit_display(bands, captures, slides, matching, display)
    fixed_exposure_error = _compute_error(bands, display.compute_features(slides), matching, first_band=1)
    auto_exposure_error = _compute_auto_exposure_error(bands, slides, matching, display)
    if auto_exposure_error < fixed_exposure_error - _CLEAR_IMPROVEMENT:
        raise LensreconError(*_AUTO_EXPOSURE_MESSAGE, name)
    is_srgb = False
    if may_be_srgb:
        decoded = captures._replace(thumbnails=to_linear(captures.thumbnails, SRGB))
        decoded_bands = split_bands(decoded.thumbnails)
        srgb_display, is_srgb_tone_measured, srgb_error = _fit_display(
            decoded_bands, decoded, slides, matching, display
        )
        is_srgb = srgb_error < error - _CLEAR_IMPROVEMENT
        if is_srgb:
            captures, bands = decoded, decoded_bands
            display, is_tone_measured = srgb_display, is_srgb_tone_measured

    features = display.compute_features(slides)
    matching = match_captures(bands, captures.frame_counts, features, matching.slide_indices) or matching
    _require_fixed_geometry(captures, slides, matching, name)
    is_verified = verify_pairs(matching.camera, captures.frame_counts, features)
    verified = matching.camera.capture_indices[is_verified]
    verified = verified[matching.slide_indices[verified] >= 0]
    if len(verified) < MIN_PAIR_COUNT:
        raise _make_mismatch_error(bands, captures, slides, name)
    capture_of_slide = dict(zip(matching.slide_indices[verified].tolist(), verified.tolist(), strict=True))
    return Pairing(capture_of_slide, display, is_tone_measured, is_srgb)


def _match_with_nominal_displays(
    bands: list[np.ndarray], captures: Captures, slides: SlideSet, name: str
) -> tuple[Display, Matching]:
    """Returns the best matching for a display that is sRGB or linear. `bands` are those of `captures`."""
    best_count, best = 0, None
    has_several_frames = captures.frame_counts > 1
    for aspect_ratio in list_aspect_ratios(slides):
        for gamma in (NOMINAL_GAMMA, 1.0):
            display = Display(aspect_ratio, (gamma,))
            matching = match_captures(bands, captures.frame_counts, display.compute_features(slides))
            if matching is None:
                continue
            is_matched = matching.slide_indices >= 0
            if has_several_frames.sum() >= MIN_PAIR_COUNT:
                is_matched = is_matched[has_several_frames]
            if is_matched.mean() >= _MIN_MATCHED_FRACTION and is_matched.sum() > best_count:
                best_count, best = int(is_matched.sum()), (display, matching)
        if best is not None:
            return best
    raise _make_mismatch_error(bands, captures, slides, name)


def _fit_display(
    bands: list[np.ndarray], captures: Captures, slides: SlideSet, matching: Matching, display: Display
) -> tuple[Display, bool, float]:
    """Returns the display that predicts the captures best, whether its tone is measured, and its error."""

    def select_best_display(candidates: list[Display]) -> tuple[Display, float]:
        features = (candidate.compute_features(slides) for candidate in candidates)
        errors = [_compute_error(bands, slide_features, matching) for slide_features in features]
        return candidates[int(np.argmin(errors))], min(errors)

    if len(aspect_ratios := list_aspect_ratios(slides)) > 1:
        display, _ = select_best_display([display._replace(aspect_ratio=ratio) for ratio in aspect_ratios])
    display, error = select_best_display(
        [Display(display.aspect_ratio, (gamma,)) for gamma in _COARSE_GAMMAS]
    )
    for step in _GAMMA_STEPS:
        gammas = (round(display.exponents[0] + offset, 1) for offset in (-step, step))
        neighbours = [display._replace(exponents=(gamma,)) for gamma in gammas]
        display, error = min((display, error), select_best_display(neighbours), key=lambda fit: fit[1])
    camera = matching.camera
    codes = slides.uniform_codes[camera.slide_indices]
    is_usable = np.isfinite(codes) & ~captures.is_clipped[camera.capture_indices]
    levels = captures.thumbnails[camera.capture_indices[is_usable]].mean(axis=(1, 2, 3))
    # An OLED screen dims large bright areas, so its uniform slides can misrepresent its pictures.
    if measured := measure_tone_curve(display, codes[is_usable], levels):
        _, measured_error = select_best_display([measured])
        if measured_error < error + _TONE_TOLERANCE:
            return measured, True, measured_error
    return display, False, error


def _compute_error(
    bands: list[np.ndarray],
    slides: SlideFeatures,
    matching: Matching,
    first_band: int = 0,
    gains: np.ndarray | None = None,
) -> float:
    """Returns the mean over bands of the log of the median squared prediction error over the variance.

    Args:
        bands: `split_bands` of all captures.
        slides: The slides, as one display shows them.
        matching: Gives the pairs.
        first_band: The index of the lowest band in the mean.
        gains: (pairs,) the exposure of each paired capture, or None for a fixed exposure.
    """
    capture_indices, slide_indices = matching.camera.capture_indices, matching.camera.slide_indices
    gains = np.ones(len(capture_indices)) if gains is None else gains
    bands = [band[:, capture_indices] for band in bands[:_COMPARED_BAND_COUNT]]
    corrected_bands = [band / gains[:, None] for band in bands]
    camera = LinearCamera(corrected_bands, slides.bands, np.arange(len(gains)), slide_indices)
    errors = np.zeros((len(bands), len(gains)))
    for model in camera.models:
        errors[model.band_index] += np.square(camera.compute_residuals(model)).sum(axis=1) * gains**2
    variances = np.array([band.var(axis=1).sum() for band in bands])
    relative_errors = np.median(errors, axis=1) / (variances + 1e-30)
    return float(np.log(relative_errors[first_band:] + 1e-12).mean())


def _compute_auto_exposure_error(
    bands: list[np.ndarray], slides: SlideSet, matching: Matching, display: Display
) -> float:
    """Returns the least `_compute_error` if the exposure fell as the slides got brighter.

    The mean is left out, as it holds the black level, which has no gain.
    """
    errors = []
    for candidate in (display, Display(display.aspect_ratio), Display(display.aspect_ratio, (1.0,))):
        features = candidate.compute_features(slides)
        light = features.bands[0][:, matching.camera.slide_indices, 0].mean(axis=0)
        light = light / np.median(light) + _EXPOSURE_FLOOR
        errors += [
            _compute_error(bands, features, matching, 1, light**-power) for power in _EXPOSURE_EXPONENTS
        ]
    return min(errors)


def _require_fixed_geometry(captures: Captures, slides: SlideSet, matching: Matching, name: str) -> None:
    """Raises an error if the residuals change abruptly, or two captures of one picture are displaced."""
    moved_index = find_change_point(matching.camera, captures.thumbnails.shape[2:])
    first_capture_of_group: dict[int, int] = {}
    for capture_index, slide_index in enumerate(matching.slide_indices.tolist()):
        is_picture = slide_index >= 0 and np.isnan(slides.uniform_codes[slide_index])
        if not is_picture or captures.frame_counts[capture_index] < 2:
            continue
        first_index = first_capture_of_group.setdefault(slides.group_indices[slide_index], capture_index)
        first, current = captures.thumbnails[[first_index, capture_index]]
        if moved_index is None and is_displaced(first, current):
            moved_index = capture_index
    if moved_index is not None:
        raise LensreconError(
            f"the camera or the screen moved, or the room light changed, "
            f"by frame {captures.first_frames[moved_index]}.",
            "Fix both in position, start the slides without touching them, and record again.",
            name,
        )


def _make_mismatch_error(
    bands: list[np.ndarray], captures: Captures, slides: SlideSet, name: str
) -> LensreconError:
    """Returns the error that names the most likely reason for too few matches."""
    brightness = bands[0].mean(axis=0)
    pattern = np.hstack([band.mean(axis=0) for band in bands[1:3]])
    brightness_variation, pattern_variation = _measure_variation(brightness), _measure_variation(pattern)
    if max(brightness_variation, pattern_variation) <= _MIN_RELATIVE_CHANGE * np.abs(brightness).mean():
        return LensreconError(
            "hardly changes, so it shows no slideshow.", "Point the camera at the screen.", name
        )
    if brightness_variation < _MIN_BRIGHTNESS_VARIATION * pattern_variation:
        return LensreconError(*_AUTO_EXPOSURE_MESSAGE, name)
    return LensreconError(
        f"too few of its {len(captures.thumbnails)} steady scenes match the slides in {slides.path}.",
        "Check that these slides were shown in order and filled much of the view, that the camera and the "
        "screen did not move, and that auto-exposure was off.",
        name,
    )


def _measure_variation(features: np.ndarray) -> float:
    """Returns the median distance of (captures, coefficients) rows from their median."""
    return float(np.median(np.linalg.norm(features - np.median(features, axis=0), axis=1)))
