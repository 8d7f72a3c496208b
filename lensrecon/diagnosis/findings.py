"""The rules that detect faults in a PSF or a capture. A serious finding is one that spoils the picture."""

from collections.abc import Iterator

import numpy as np

from lensrecon.diagnosis.mismatch import diagnose_mismatch
from lensrecon.diagnosis.similarity import compare_spectra
from lensrecon.reconstruction.autofocus.selection import describe_focus
from lensrecon.runtime.errors import Finding
from lensrecon.sensor.binning import estimate_cutoff_frequency
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf

# Every threshold is an empirical choice. `docs/capturing.md` lists them for users.
_MAX_PSF_CLIPPED_FRACTION, _MAX_PSF_CLIPPED_INTENSITY = 0.001, 0.1
"""Clipping is serious above this fraction of a PSF's pixels, or of its total intensity."""
_MAX_CAPTURE_CLIPPED_FRACTION = 0.02
"""Clipping is serious above this fraction of a capture's pixels."""
_LOW_LEVEL_COUNT, _SERIOUS_LEVEL_COUNT = 48, 16
"""Quantisation steps between black and the peak, for a note and for a warning."""
_HIGH_NOISE, _SERIOUS_NOISE = 0.15, 0.5
"""A pixel's standard deviation as a fraction of the capture's mean, for a note and for a warning."""
_LOW_PSF_PEAK, _SERIOUS_PSF_PEAK = 0.25, 0.05
"""As fractions of full scale, for a note and for a warning."""
_UNSCALED_WHITE_LEVELS = (255, 1023, 4095, 16383)
"""A 16-bit file may hold the counts of a sensor with fewer bits, unscaled."""
_MIN_UNSCALED_PEAK = 0.4
"""A peak of at least this fraction of such a range is taken as a good exposure of that sensor."""
_MIN_PEDESTAL_FRACTION = 0.02
"""A pedestal is reported if its sum exceeds this fraction of the PSF's."""
_MAX_BORDER_INTENSITY = 0.25
"""A PSF is cut off where its outer 2% has more than this fraction of the pattern's intensity."""
_BORDER_WIDTH_DIVISOR = 50
"""That border is the side's length divided by this."""
_MAX_CONTRAST_RATIO = 2.0
"""A capture with more than this many times its PSF's contrast is reported as swapped with it."""
_MIN_BRIGHTNESS_RATIO, _MAX_BRIGHTNESS_RATIO = 0.3, 10
"""Of a capture's mean over that of the training captures."""
_MAX_PSF_PLATEAU_FRACTION, _MAX_CAPTURE_PLATEAU_FRACTION = 0.9, 0.5
"""A frame with more of its pixels at its peak level is blank. A drawn mask may be half open."""
_UNIFORM_FRACTION = 0.98
"""So is a frame in which this fraction of the pixels reach this fraction of the peak."""
_SAMPLED_SIDE_PIXELS = 64
"""Those fractions are measured on a subsample of about this height and width."""


def diagnose_psf(psf: Frame, prepared_psf: PreparedPsf) -> Iterator[Finding]:
    """Yields the findings on a PSF, given as it was read (`psf`) and as it was prepared."""
    if psf.saturated is not None:
        clipped_fraction = _compute_clipped_fraction(psf.saturated)
        clipped_intensity = psf.image[psf.saturated].sum(dtype=float) / psf.image.sum(dtype=float)
        is_serious = (
            clipped_fraction > _MAX_PSF_CLIPPED_FRACTION or clipped_intensity > _MAX_PSF_CLIPPED_INTENSITY
        )
        problem = (
            f"the PSF is clipped: {clipped_fraction:.2%} of its pixels are saturated, "
            "and those carry its detail."
        )
        remedy = "Take it again with a shorter exposure or a dimmer light"
        remedy += ", and not as JPEG." if psf.is_jpeg else "."
        yield Finding(psf.name, "clipped", bool(is_serious), problem, remedy)
    elif _is_blank(psf, _MAX_PSF_PLATEAU_FRACTION):
        yield _describe_blank_frame(psf, "PSF")
    elif psf.level_count >= _SERIOUS_LEVEL_COUNT:  # Otherwise `diagnose_frame` warns, or it is a drawn mask.
        yield from _diagnose_psf_exposure(psf)
    yield from diagnose_frame(psf, "PSF")

    pedestal_sum = prepared_psf.pedestal * prepared_psf.psf.size
    if pedestal_sum > _MIN_PEDESTAL_FRACTION * prepared_psf.psf.sum() * prepared_psf.gain:
        has_counts = psf.is_linear and prepared_psf.interpretation.psf_encoding is None
        amount = f" of about {prepared_psf.pedestal * psf.white_level:.4g}" if has_counts else ""
        problem = f"the PSF has a pedestal{amount}, which is removed."
        yield Finding(
            psf.name, "pedestal", False, problem, "If it is stray light, take the PSF in a darker room."
        )
    if borders := _list_lit_borders(prepared_psf.psf):
        problem = f"the PSF is cut off by the sensor ({', '.join(borders)}), which can leave coloured clouds."
        remedy = "Centre the light, use a smaller aperture, or `train` on pairs."
        yield Finding(psf.name, "cut-off", False, problem, remedy)


def describe_resolution(prepared_psf: PreparedPsf) -> Finding:
    """Returns the size of the finest detail that a PSF transmits, as a finding that is never serious."""
    detail_pixels = max(1.0, 0.5 / estimate_cutoff_frequency(prepared_psf.psf))
    height, width = (round(size / detail_pixels) for size in prepared_psf.binned_size)
    problem = (
        f"the PSF supports a resolution of about {height}x{width}, "
        f"with detail {detail_pixels * prepared_psf.downsample:.1f} pixels wide."
    )
    remedy = "For more, move the mask to where the PSF is sharpest, and use a smaller light."
    return Finding(prepared_psf.name, "resolution", False, problem, remedy)


def diagnose_capture(frame: Frame, capture: Capture, is_autofocused: bool = False) -> Iterator[Finding]:
    """Yields the findings on a capture, given as it was read (`frame`) and as it was prepared.

    `is_autofocused` is whether `--focus` was `auto`.
    """
    prepared_psf = capture.prepared_psf
    yield from _describe_selected_depth(capture, is_autofocused)
    if frame.saturated is None and _is_blank(frame, _MAX_CAPTURE_PLATEAU_FRACTION):
        yield _describe_blank_frame(frame, "capture")
        return
    if prepared_psf.channel_count:  # Weights read a mosaic as their training did.
        frame = frame._replace(candidate_patterns=())
    if prepared_psf.interpretation.encoding:  # A hypothesis test has replaced the assumed curve.
        frame = frame._replace(is_gamma_guessed=False)

    similarity = compare_spectra(capture)
    is_swapped = similarity.contrast_ratio > max(_MAX_CONTRAST_RATIO, similarity.noise / _SERIOUS_NOISE)
    findings = [
        *_diagnose_capture_clipping(frame),
        *diagnose_frame(frame, "capture", 0 if is_swapped else similarity.noise),
        *_describe_black_level(capture),
        *_diagnose_brightness(frame, capture),
    ]
    yield from findings
    if is_swapped:
        problem = f"is sharper than {prepared_psf.name}, so the capture and the PSF are probably swapped."
        yield Finding(frame.name, "swapped", True, problem, "Give the point source's frame as --psf.")
    elif mismatch := diagnose_mismatch(capture, similarity, is_autofocused):
        has_other_cause = any(finding.serious for finding in findings)
        if not (mismatch.topic == "other-camera" and has_other_cause):
            yield mismatch


def diagnose_frame(frame: Frame, role: str, noise: float = 0.0) -> Iterator[Finding]:
    """Finds the faults that a PSF and a capture can both have. `noise` is a fraction of the frame's mean."""
    if frame.candidate_patterns:
        first, second = frame.candidate_patterns
        problem = f"the {role} is a Bayer mosaic, and is read as grey."
        remedy = f"For colour, give --bayer {first} or --bayer {second}; the wrong one swaps red and blue."
        yield Finding(frame.name, "mosaic", True, problem, remedy)

    # A frame of two levels is a drawing of a mask, not an underexposed picture.
    if 1 < frame.level_count < _LOW_LEVEL_COUNT or noise > _HIGH_NOISE:
        if noise > _HIGH_NOISE:
            problem = f"the {role} is underexposed: it has noise of {noise:.0%} of its signal."
        else:
            problem = f"the {role} is underexposed: it spans only {frame.level_count:.0f} levels."
        is_serious = 1 < frame.level_count < _SERIOUS_LEVEL_COUNT or noise > _SERIOUS_NOISE
        remedy = "Expose for longer, add light, or save more bits."
        yield Finding(frame.name, "underexposed", is_serious, problem, remedy)

    if frame.hot_pixel_count:
        problem = f"the {role} has hot pixels ({frame.hot_pixel_count}), which are left out."
        yield Finding(frame.name, "hot-pixels", False, problem, "A shorter exposure has fewer.")
    if frame.is_channel_axis_guessed and role == "capture":
        problem = "the pages are read as channels, but tifffile gives that label to any unnamed axis."
        yield Finding(frame.name, "channels", False, problem, "If they are a movie, give --channels 1.")
    if frame.is_gamma_guessed:
        problem = f"the {role} is a video that states no transfer curve, and is taken for sRGB."
        yield Finding(frame.name, "untagged", False, problem, "If it is linear, give --encoding linear.")
    if frame.is_jpeg:
        problem = f"the {role} is a JPEG, so it is only roughly linear."
        yield Finding(frame.name, "jpeg", False, problem, "Save RAW, PNG or TIFF.")


def _diagnose_psf_exposure(psf: Frame) -> Iterator[Finding]:
    """Finds a peak that is far below full scale, which is unknown in a float or 32-bit file."""
    peak = float(psf.image.max())
    if not (1 < psf.white_level <= 65535 and peak < _LOW_PSF_PEAK):
        return
    if psf.white_level == 65535 and psf.is_linear:
        counts = np.rint(psf.image[:, ::3, ::3] * psf.white_level)
        uses_lowest_bit = (counts % 2).any()
        unscaled_peaks = [round(peak * psf.white_level) / level for level in _UNSCALED_WHITE_LEVELS]
        # A black level that has been subtracted took up part of that range.
        min_peak = _LOW_PSF_PEAK if psf.has_known_black_level else _MIN_UNSCALED_PEAK
        if uses_lowest_bit and any(min_peak <= fraction <= 1 for fraction in unscaled_peaks):
            return
    problem = f"the PSF is underexposed: its peak is {peak:.1%} of its file's full scale."
    remedy = "Expose so that the peak reaches about 80% of the sensor's range."
    yield Finding(psf.name, "underexposed", peak < _SERIOUS_PSF_PEAK, problem, remedy)


def _diagnose_capture_clipping(frame: Frame) -> Iterator[Finding]:
    if frame.saturated is not None:
        fraction = _compute_clipped_fraction(frame.saturated)
        problem = f"the capture is clipped: {fraction:.2%} of its pixels are saturated, and are left out."
        remedy = "Shorten the exposure, or lower the gain."
        yield Finding(frame.name, "clipped", fraction > _MAX_CAPTURE_CLIPPED_FRACTION, problem, remedy)


def _describe_black_level(capture: Capture) -> Iterator[Finding]:
    if capture.black.origin != "none":
        note_has_remedy = capture.black.origin in ("undecided", "solve")
        remedy = "" if note_has_remedy else "--black-level sets another, and 0 keeps it."
        yield Finding(capture.name, "pedestal", False, capture.black_level_note, remedy)


def _describe_selected_depth(capture: Capture, is_autofocused: bool) -> Iterator[Finding]:
    prepared_psf = capture.prepared_psf
    if prepared_psf.plane is None and is_autofocused and prepared_psf.focus not in (None, 1):
        remedy = "For the sharpest result, take the PSF at the subject's distance."
        yield Finding(capture.name, "out-of-focus", False, describe_focus(prepared_psf), remedy)
    elif prepared_psf.plane is not None and prepared_psf.focus is None:
        remedy = "--psf-plane chooses another, and `lensrecon depth` uses them all."
        yield Finding(capture.name, "plane", False, describe_focus(prepared_psf), remedy)


def _diagnose_brightness(frame: Frame, capture: Capture) -> Iterator[Finding]:
    """Finds a capture that is saved on another scale than those that the weights were trained on."""
    prepared_psf = capture.prepared_psf
    if prepared_psf.training_mean is None:
        return
    ratio = float(capture.image.mean()) / prepared_psf.training_mean
    # Dark scenes are common. But only samples that are aligned lower also have a finer quantisation step.
    max_step = _MIN_BRIGHTNESS_RATIO * (prepared_psf.training_quantisation_step or 0)
    is_aligned_lower = ratio < _MIN_BRIGHTNESS_RATIO and 0 < (frame.quantisation_step or 0) < max_step
    if ratio > _MAX_BRIGHTNESS_RATIO or is_aligned_lower:
        problem = f"is {ratio:.2g} times as bright as the captures that {prepared_psf.name} was trained on."
        yield Finding(
            frame.name, "scale", True, problem, "Save it with their bit depth, alignment and exposure."
        )


def _is_blank(frame: Frame, max_plateau_fraction: float) -> bool:
    """Whether too many pixels are at their channel's peak, or nearly all are close to it."""
    row_stride, column_stride = (max(1, size // _SAMPLED_SIDE_PIXELS) | 1 for size in frame.image.shape[1:])
    samples = frame.image[:, ::row_stride, ::column_stride]
    peaks = samples.max(axis=(1, 2), keepdims=True)
    has_plateau = np.mean(samples >= peaks) > max_plateau_fraction
    is_uniform = np.mean(samples >= _UNIFORM_FRACTION * peaks) > _UNIFORM_FRACTION
    return bool(has_plateau or is_uniform)


def _describe_blank_frame(frame: Frame, role: str) -> Finding:
    problem = f"the {role} shows no pattern: it is clipped, or one level all over."
    remedy = "If it is white, shorten the exposure. Otherwise check the light, the mask and the export."
    return Finding(frame.name, "clipped", True, problem, remedy)


def _compute_clipped_fraction(saturated: np.ndarray) -> float:
    """Takes a (channels, height, width) mask. A pixel counts if any of its channels is saturated."""
    return float(np.count_nonzero(saturated.any(axis=0)) / saturated[0].size)


def _list_lit_borders(psf: np.ndarray) -> list[str]:
    """Returns the sides, such as "top", at which a (channels, height, width) PSF reaches its frame."""
    grey, borders = psf.mean(axis=0), []
    for names, profile in [(("top", "bottom"), grey.mean(axis=1)), (("left", "right"), grey.mean(axis=0))]:
        border_width = max(1, len(profile) // _BORDER_WIDTH_DIVISOR)
        pattern_intensity = (profile**2).sum() / profile.sum()
        for name, border in zip(names, (profile[:border_width], profile[-border_width:]), strict=True):
            if border.mean() > _MAX_BORDER_INTENSITY * pattern_intensity:
                borders.append(name)
    return borders
