"""The *pattern model*, for a mask whose shadow overfills the sensor.

The PSF is then only the part of the shadow that the sensor saw. A convolution with it predicts a dark band
along the sensor's edge for each off-axis source, which the capture does not have, and a solver explains the
difference with large false structures. The pattern model continues the PSF beyond the frame at its mean
level. It also divides the PSF and the capture by their smooth envelopes, so that only the pattern is fitted.

It also applies to a PSF of very low contrast, such as one computed from a zone plate's design. There, any
error in the PSF's outline outweighs the whole pattern.

The constants are empirical choices.
"""

import dataclasses
import enum
import math
from typing import NamedTuple

import numpy as np

from lensrecon.physics.arrays import Array, Shape, cached, convert_like, get_namespace, to_numpy
from lensrecon.physics.extension import blend_capture
from lensrecon.physics.measurement import MIN_SCALE, Measurement, fit_power_spectrum
from lensrecon.physics.operator import Operator

_MIN_SENSOR_SIDE_PIXELS = 48
"""On a smaller sensor the edge levels are too noisy to compare."""
_MIN_SUPPORT_FRACTION = 0.8
"""The pattern model is considered only if the PSF's support covers this fraction of each side."""
_EDGE_STRIP_FRACTION = 1 / 32
"""The width of the strips that give an edge level, as a fraction of the side."""
_MIN_PSF_EDGE_LEVEL = 0.6
"""Above this edge level, the frame cuts the PSF off."""
_MIN_EDGE_LEVEL_RATIO = 0.78
"""The capture's edge level over the PSF's: near 1 if the mask overfills the sensor, and 0.5 if not."""
_MIN_UNIFORMITY = 0.9
"""A PSF has very low contrast if mean² / mean square exceeds this within its support."""
_INNER_SUPPORT_FRACTION = 0.88
"""The part of such a PSF's support that is used, along each axis."""
_ENVELOPE_DEGREE = 2
"""Of the envelope's polynomial in each coordinate."""
_COARSE_PATTERN_DEGREE, _MAX_COARSE_CONTRAST = 7, 0.22
"""The pattern's coarse part is its fit of this degree, minus the envelope. If its RMS exceeds this fraction
of the mean, as behind a radial mask, the polynomial would fit the pattern, so the envelope is constant."""
_MIN_ENVELOPE = 0.2
"""As a fraction of the mean. It bounds the gain in dark corners."""
_TAPER_FRACTION = 0.08
"""The width of the window's taper, as a fraction of each side."""


class PatternKind(enum.IntEnum):
    FINE = 0
    COARSE = 1
    """It has strong features that are as wide as an envelope's."""
    LOW_CONTRAST = 2


class _PatternRegion(NamedTuple):
    """The part of the frame, about its centre, that the pattern model uses."""

    margins: Shape
    """In pixels, on each side."""
    min_edge_level: float | None
    """The pattern model applies to captures above this edge level, or with None to all."""


def choose_pattern_model(operator: Operator, captures: Array) -> list[bool]:
    """Returns whether the pattern model fits each of (batch, channels, *sensor) captures.

    Where the frame cuts the PSF off, the choice takes one host synchronisation.
    """
    region = _find_pattern_region(operator)
    if region is None or region.min_edge_level is None:
        return [region is not None] * len(captures)
    edge_levels = _compute_edge_level(captures.mean(axis=(1, 3)), captures.mean(axis=(1, 2)))
    return (edge_levels > region.min_edge_level).tolist()


def prepare_pattern_measurement(operator: Operator, captures: Array) -> tuple[Operator, Measurement]:
    """Returns the pattern model's operator, and its measurement of (batch, channels, *sensor) captures."""
    xp, pattern_operator = get_namespace(captures), _build_pattern_operator(operator)
    scale = abs(captures).mean(axis=(1, 2, 3), keepdims=True).clip(MIN_SCALE)
    flattened, means = _remove_envelope(operator, captures / scale)
    prediction = means * xp.ones(operator.canvas, dtype=means.dtype, device=means.device)
    extended = blend_capture(pattern_operator, prediction, flattened)
    spectrum = operator.to_spectrum(extended)
    if operator.valid_mask is not None:
        valid_mask = pattern_operator.sensor_mask * operator.valid_mask
        pattern_operator = dataclasses.replace(pattern_operator, valid_mask=valid_mask)
    statistics = fit_power_spectrum(pattern_operator, spectrum)
    return pattern_operator, Measurement(scale, extended, spectrum, *statistics)


@cached
def make_pattern_window(operator: Operator) -> Array:
    """Returns (*sensor): 1 inside the pattern region, falling smoothly to 0 at its edges."""
    profiles = []
    for size, region in zip(operator.sensor, _get_region_slices(operator), strict=True):
        distance = np.minimum(np.arange(size) - region.start + 1, region.stop - np.arange(size))
        ramp = distance / (_TAPER_FRACTION * (region.stop - region.start))
        profiles.append(np.sin(np.pi / 2 * ramp.clip(0, 1)) ** 2)
    return convert_like(np.outer(*profiles), operator.transfer.real)


@cached
def compute_psf_edge_level(operator: Operator) -> float:
    """Returns the PSF's brightness along the edges of its frame, over that near its centre."""
    fft = get_namespace(operator.transfer).fft
    profiles = []
    row_sums = fft.ifft(operator.transfer[:, :, 0].mean(axis=0)).real
    column_sums = fft.irfft(operator.transfer[:, 0].mean(axis=0), operator.canvas[1])
    for sums, size in zip((row_sums, column_sums), operator.field, strict=True):
        profiles.append(np.roll(to_numpy(sums), size // 2)[:size])
    return float(_compute_edge_level(*profiles))


def _compute_edge_level(row_means: Array, column_means: Array) -> Array:
    """Takes (..., height) and (..., width) profiles. Returns the mean of their ends over their middles."""
    level = 0
    for profile in (row_means, column_means):
        size = profile.shape[-1]
        strip_width = max(1, int(size * _EDGE_STRIP_FRACTION))
        ends = profile[..., :strip_width].mean(axis=-1) + profile[..., -strip_width:].mean(axis=-1)
        middle = profile[..., size // 4 : size - size // 4].mean(axis=-1)
        # A PSF may be brighter at its edges, or even dark in its middle.
        reference = get_namespace(profile).maximum(middle, profile.mean(axis=-1)).clip(MIN_SCALE)
        level = level + ends / 4 / reference
    return level


@cached
def _find_pattern_region(operator: Operator) -> _PatternRegion | None:
    """Returns None for a camera that never needs the pattern model."""
    support = [
        min(2 * radius, size) for radius, size in zip(operator.support_radius, operator.sensor, strict=True)
    ]
    coverage = min(extent / size for extent, size in zip(support, operator.sensor, strict=True))
    is_small = min(operator.sensor) < _MIN_SENSOR_SIDE_PIXELS
    if is_small or operator.field != operator.sensor or coverage < _MIN_SUPPORT_FRACTION:
        return None
    if (edge_level := compute_psf_edge_level(operator)) > _MIN_PSF_EDGE_LEVEL:
        return _PatternRegion((0, 0), _MIN_EDGE_LEVEL_RATIO * edge_level)
    # By Parseval's theorem. The first column of a half spectrum has no mirror image.
    power = operator.transfer_power.mean(axis=0)
    sum_of_squares = float(2 * power.sum() - power[:, 0].sum()) / math.prod(operator.canvas)
    if 1 / (sum_of_squares * math.prod(support)) < _MIN_UNIFORMITY:
        return None
    top, left = (
        round((size - _INNER_SUPPORT_FRACTION * extent) / 2)
        for size, extent in zip(operator.sensor, support, strict=True)
    )
    return _PatternRegion((top, left), None)


@cached
def _build_pattern_operator(operator: Operator) -> Operator:
    """Returns the continued PSF's operator. Its `valid_mask` marks a region smaller than the sensor."""
    xp, (height, width) = get_namespace(operator.transfer), operator.sensor
    flattened, means = _remove_envelope(operator, _compute_centred_psf(operator))
    continued = operator.pad(flattened - means) + means
    transfer = operator.to_spectrum(xp.roll(continued, (-(height // 2), -(width // 2)), (-2, -1)))
    valid_mask = None
    if (region := _get_region_slices(operator)) != (slice(0, height), slice(0, width)):
        valid_mask = xp.zeros_like(continued[:1])
        valid_mask[..., *region] = 1
    return dataclasses.replace(operator, transfer=transfer, valid_mask=valid_mask, cache={})


def _compute_centred_psf(operator: Operator) -> Array:
    """Returns (1 or channels, *sensor)."""
    shifts = tuple(size // 2 for size in operator.sensor)
    return operator.crop(
        get_namespace(operator.transfer).roll(operator.to_canvas(operator.transfer), shifts, (-2, -1))
    )


@cached
def classify_pattern(operator: Operator) -> PatternKind:
    if (region := _find_pattern_region(operator)) and region.min_edge_level is None:
        return PatternKind.LOW_CONTRAST
    psf = _compute_centred_psf(operator).mean(axis=0)[_get_region_slices(operator)]
    coarse_part = _fit_polynomial(operator, psf, _COARSE_PATTERN_DEGREE) - _fit_polynomial(
        operator, psf, _ENVELOPE_DEGREE
    )
    is_coarse = (coarse_part**2).mean() ** 0.5 > _MAX_COARSE_CONTRAST * psf.mean()
    return PatternKind.COARSE if is_coarse else PatternKind.FINE


def _get_region_slices(operator: Operator) -> tuple[slice, slice]:
    region = _find_pattern_region(operator)
    top, left = region.margins if region else (0, 0)
    height, width = operator.sensor
    return slice(top, height - top), slice(left, width - left)


def _remove_envelope(operator: Operator, images: Array) -> tuple[Array, Array]:
    """Divides (..., *sensor) images by their polynomial fit within the pattern region.

    Returns:
        The images, which keep their mean in the region and equal it outside; and that (..., 1, 1) mean.
    """
    xp, region = get_namespace(images), _get_region_slices(operator)
    inner = images[..., *region]
    degree = 0 if classify_pattern(operator) is PatternKind.COARSE else _ENVELOPE_DEGREE
    envelope = _fit_polynomial(operator, inner, degree)
    means = inner.mean(axis=(-2, -1), keepdims=True).clip(MIN_SCALE)
    flattened = xp.ones_like(images) * means
    flattened[..., *region] = inner / (envelope / means).clip(_MIN_ENVELOPE)
    return flattened, means


def _fit_polynomial(operator: Operator, images: Array, degree: int) -> Array:
    """Returns the least-squares fit to (..., height, width) images, of `degree` in each coordinate."""
    vertical, horizontal = (_make_polynomial_basis(operator, size, degree) for size in images.shape[-2:])
    return vertical @ (vertical.T @ images @ horizontal) @ horizontal.T


@cached
def _make_polynomial_basis(operator: Operator, size: int, degree: int) -> Array:
    """Returns (size, degree + 1) orthonormal columns."""
    basis, _ = np.linalg.qr(np.vander(np.linspace(-1, 1, size), degree + 1))
    return convert_like(basis, operator.transfer.real)
