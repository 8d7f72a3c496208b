"""Selects the interpretation of a camera's files that a capture supports. See `docs/hypotheses.md`."""

import dataclasses

import numpy as np

from lensrecon.reconstruction.autofocus.spectra import MIN_THUMBNAIL_SIDE_PIXELS
from lensrecon.reconstruction.hypotheses.encoding import select_encoding
from lensrecon.reconstruction.hypotheses.geometry import MIN_SIGNIFICANCE, select_geometry
from lensrecon.sensor.binning import bin_image
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.interpretation import FLIP_AXES, Interpretation
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.sensor.size_matching import match_psf_size
from lensrecon.sensor.spectral_signature import compute_thumbnail_factor

_MAX_CONVERTED_PIXEL_COUNT = 300_000
"""A larger frame is binned before a transfer curve is tried on it, which bounds the cost. A design choice."""
_OTHER_ORIGIN = {"centre": "corner", "corner": "centre"}


def select_interpretation(psf: Frame, capture: Frame, readout: ReadoutOptions) -> Interpretation:
    """Tests the origins, flips and transfer curves that `readout` leaves open.

    The result goes to `PreparedPsf.from_psf`. It is the default unless the capture clearly favours
    another. If it is not `is_conclusive`, a capture with more detail may still decide.
    """
    default = Interpretation.from_options(psf, readout, capture)
    centred_psf = Interpretation(default.psf_origin).convert_psf(psf)
    matched = match_psf_size(centred_psf, capture, readout.get("cropped_sensor", False))
    capture_size = [side // matched.capture_factor for side in capture.image.shape[1:]]
    if min(capture_size) < MIN_THUMBNAIL_SIDE_PIXELS:
        return default

    # No score depends on a shift of the PSF by part of a pixel, so it is binned like an image.
    factor = min(
        compute_thumbnail_factor(matched.psf, _MAX_CONVERTED_PIXEL_COUNT),
        min(capture_size) // MIN_THUMBNAIL_SIDE_PIXELS,
    )
    psf = psf._replace(image=bin_image(matched.psf, factor), saturated=None)
    capture = _bin_frame(capture, factor * matched.capture_factor)
    if not (psf.image.max() > psf.image.min() and capture.image.max() > capture.image.min()):
        return dataclasses.replace(default, is_conclusive=False)

    # Here an origin of "corner" means the other one than the default, which has been corrected already.
    can_shift = readout.get("psf_origin", "auto") == "auto" and not matched.is_padded
    flips = FLIP_AXES if readout.get("psf_flip", "auto") == "auto" else []
    candidates = [
        Interpretation(origin, flip)
        for origin in (("centre", "corner") if can_shift else ("centre",))
        for flip in dict.fromkeys([default.psf_flip, *flips])
    ]
    geometry = select_geometry(psf.image, capture.image, candidates)
    is_shifted = geometry.interpretation.psf_origin == "corner"
    selected = Interpretation(
        _OTHER_ORIGIN[default.psf_origin] if is_shifted else default.psf_origin,
        geometry.interpretation.psf_flip,
        is_conclusive=geometry.significance >= MIN_SIGNIFICANCE,
    )
    if not selected.is_conclusive or readout.get("encoding") or readout.get("pixel_format"):
        return selected

    psf = psf._replace(image=geometry.interpretation.reorient_psf(psf.image))
    psf, capture = _select_brightest_channel(psf), _select_brightest_channel(capture)
    return select_encoding(psf, capture, selected, geometry)


class InterpretationSelector:
    """Selects one camera's interpretation from its first capture that is conclusive.

    A movie may open on a blank scene. So until then, captures 1, 2, 4, 8 and so on are tested.
    """

    def __init__(self, psf: Frame, readout: ReadoutOptions) -> None:
        self._psf, self._readout = psf, readout
        self._interpretation = Interpretation(is_conclusive=False)
        self._capture_count = 0

    def __call__(self, capture: Frame) -> Interpretation:
        """Takes the captures of one sensor mode, one at a time."""
        if self._interpretation.is_conclusive:
            return self._interpretation
        if self._capture_count and capture.image.max() <= 0:  # Later black frames are not counted.
            return self._interpretation
        is_power_of_two = (self._capture_count + 1).bit_count() == 1
        if is_power_of_two:
            self._interpretation = select_interpretation(self._psf, capture, self._readout)
        self._capture_count += 1
        return self._interpretation


def _bin_frame(frame: Frame, factor: int) -> Frame:
    saturated = (
        None if frame.saturated is None else bin_image(frame.saturated.astype(np.float32), factor) > 0.5
    )
    return frame._replace(image=bin_image(frame.image, factor), saturated=saturated, dark_frame=None)


def _select_brightest_channel(frame: Frame) -> Frame:
    """A transfer curve applies to each channel, and not to their mean."""
    channel = frame.select_channel(int(frame.image[:, ::3, ::3].mean(axis=(1, 2)).argmax()))
    return channel._replace(bayer_pattern=frame.bayer_pattern)
