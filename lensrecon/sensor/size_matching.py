"""Matches a PSF to the size of its captures."""

import math
from typing import NamedTuple

import numpy as np

from lensrecon.io.formats.layout import format_size
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.binning import bin_image, find_integer_factor
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.pedestal import find_cropped_pedestal
from lensrecon.sensor.spectral_signature import SignatureMatcher

SAME_MODE_REMEDY = "Take both with the same sensor mode and crop"

_MIN_SIGNIFICANCE = 3.0
"""Of a spectral signature's correlation, in standard errors: the usual three-sigma rule."""
_ASPECT_RATIO_TOLERANCE = 0.01
"""Relative. It allows for sensor modes whose sides are rounded."""
_MIN_BORDER_FRACTION = 0.1
"""A cropped PSF's outer eighth has at least this fraction of its mean intensity. Empirical."""


class MatchedPsf(NamedTuple):
    psf: np.ndarray
    """(channels, height, width). Its pixels are at least as large as the capture's."""
    capture_factor: int = 1
    """The binning factor that gives the capture the PSF's pixel size."""
    note: str = ""
    """What was changed, for the user."""
    is_padded: bool = False


def describe_size_mismatch(
    capture_name: str, capture_size: tuple[int, ...], psf_name: str, psf_size: tuple[int, ...]
) -> str:
    return f"{capture_name}: is {format_size(capture_size)}, but {psf_name} is for {format_size(psf_size)}."


def match_psf_size(psf: Frame, capture: Frame, is_sensor_cropped: bool) -> MatchedPsf:
    """Bins or pads a PSF to fit a capture. With `is_sensor_cropped`, the PSF may stay the larger one."""
    height, width = capture_size = capture.image.shape[1:]
    image = psf.image
    if capture.padding_columns and image.shape[1:] == (height, width + capture.padding_columns):
        image = image[..., :width]
    elif psf.padding_columns:
        image = psf.restore_padding(capture_size).image
    psf_height, psf_width = psf_size = image.shape[1:]
    if capture_size == psf_size or (is_sensor_cropped and height <= psf_height and width <= psf_width):
        return MatchedPsf(image)

    mismatch = describe_size_mismatch(capture.name, capture_size, psf.name, psf_size)
    if factor := find_integer_factor(psf_size, capture_size):
        return MatchedPsf(bin_image(image, factor), 1, f"{mismatch} Binning the PSF by {factor} to match.")
    if (height < psf_height or width < psf_width) and not is_sensor_cropped:
        is_transposed = capture_size == psf_size[::-1]
        hint = ", or give --cropped-sensor if the capture is a part of the PSF's frame"
        raise LensreconError(f"{mismatch} {SAME_MODE_REMEDY}{'' if is_transposed else hint}.")
    return _match_smaller_psf(image, capture, is_sensor_cropped, mismatch)


def _match_smaller_psf(psf: np.ndarray, capture: Frame, is_sensor_cropped: bool, mismatch: str) -> MatchedPsf:
    """Decides whether a (channels, height, width) PSF smaller than the capture is cropped or binned."""
    capture_size, psf_size = capture.image.shape[1:], psf.shape[1:]
    note = f"{mismatch} Taking the PSF as cropped to its pattern."
    padded = MatchedPsf(_pad_psf(psf, capture_size), 1, note, is_padded=True)
    if factor := find_integer_factor(capture_size, psf_size):
        matcher = SignatureMatcher(bin_image(padded.psf, factor), psf)
        cropped_significance, binned_significance = matcher(bin_image(capture.image, factor))
        if cropped_significance >= max(binned_significance, 0) + _MIN_SIGNIFICANCE:
            return padded
        return MatchedPsf(psf, factor, f"{mismatch} Binning the capture by {factor} to match.")

    # A PSF of the capture's aspect ratio, or with dark margins, may be from another sensor mode.
    has_same_aspect_ratio = math.isclose(
        capture_size[0] / psf_size[0], capture_size[1] / psf_size[1], rel_tol=_ASPECT_RATIO_TOLERANCE
    )
    is_cropped = is_sensor_cropped or (not has_same_aspect_ratio and _has_lit_borders(psf, capture_size))
    if not is_cropped and SignatureMatcher(padded.psf)(capture.image)[0] < _MIN_SIGNIFICANCE:
        remedy = f"{SAME_MODE_REMEDY}, or pad a PSF that was cropped to the captures' size."
        raise LensreconError(f"{mismatch} {remedy}")
    return padded


def _has_lit_borders(psf: np.ndarray, size: tuple[int, ...]) -> bool:
    """Whether a (channels, height, width) PSF is lit near both ends of each axis that is short of `size`."""
    intensity = (psf - psf.min()).mean(axis=0)
    border_means = []
    for axis in (0, 1):
        if intensity.shape[axis] < size[axis]:
            profile = intensity.mean(axis=1 - axis)
            border_means += [profile[: len(profile) // 8 + 1].mean(), profile[-len(profile) // 8 :].mean()]
    return all(border_mean > _MIN_BORDER_FRACTION * intensity.mean() > 0 for border_mean in border_means)


def _pad_psf(psf: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Pads a (channels, height, width) PSF with its pedestal to at least `size`, around its origin."""
    margins = [(0, 0)]
    for length, psf_length in zip(size, psf.shape[1:], strict=True):
        before = length // 2 - psf_length // 2
        margins.append((before, length - psf_length - before) if length > psf_length else (0, 0))
    pedestal = find_cropped_pedestal(psf)
    return np.pad(psf - pedestal, margins) + pedestal
