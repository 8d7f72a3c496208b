"""Restricts results to the field that a tiled mask can resolve.

A mask that repeats one tile, such as a MURA mosaic, casts almost the same shadow for sources one period
apart. A solver therefore gives each source weaker copies at that spacing. A window of one period holds one
copy of each source, so the result is kept only in the window that holds the most energy.

The constants are empirical choices.
"""

import math

import numpy as np

from lensrecon.physics.arrays import Array, arange_like, cached, compute_power, get_namespace, to_numpy
from lensrecon.physics.operator import Operator

_MIN_PERIOD_CORRELATION = 0.65
"""Between the PSF's pattern and its shifted copy, where they overlap. A lattice of cells gives up to 0.5."""
_MAX_SHORT_LAG_RATIO = 0.8
"""If a shorter lag has this fraction of that correlation, the mask is a lattice, such as a lenslet array."""
_MIN_PERIOD_PIXELS = 16
_PERIOD_RANGE = (0.25, 0.75)
"""As fractions of the PSF's extent."""
_MIN_FILL_FRACTION = 0.05
"""A sparser PSF is a few spots, whose finite number does resolve a wider field."""
_OFF_CENTRE_DISCOUNT = 0.2
"""A window's energy counts this much less for each period of its distance from the frame's centre."""


def restrict_to_resolved_field(operator: Operator, scenes: Array) -> Array:
    """Zeroes (batch, channels, *sensor) scenes outside one period of the mask, if the mask repeats."""
    xp = get_namespace(scenes)
    for axis, period in zip((2, 3), find_mask_periods(operator), strict=True):
        if period is None:
            continue
        size = scenes.shape[axis]
        other_axis = 3 if axis == 2 else 2
        cumulative_energy = (scenes.clip(0) ** 2).sum(axis=(1, other_axis)).cumsum(-1)
        starts = arange_like(size - period, scenes) + 1
        discount = 1 - _OFF_CENTRE_DISCOUNT * abs(starts - (size - period) / 2) / period
        window_energy = cumulative_energy[:, period:] - cumulative_energy[:, :-period]
        best_index = (window_energy * discount).argmax(-1)
        offsets = arange_like(size, scenes) - starts[best_index][:, None]
        is_inside = xp.logical_and(offsets >= 0, offsets < period)
        scenes = scenes * (is_inside[:, None, :, None] if axis == 2 else is_inside[:, None, None, :])
    return scenes


@cached
def find_mask_periods(operator: Operator) -> tuple[int | None, ...]:
    """Returns the vertical and the horizontal period of the PSF in pixels, or None where it has none."""
    if operator.is_compact:
        return None, None
    power = to_numpy(compute_power(operator.transfer[len(operator.transfer) // 2]))
    extents = [2 * radius for radius in operator.support_radius]
    sum_of_squares = 2 * power.sum() / math.prod(operator.canvas)  # By Parseval's theorem.
    if sum_of_squares * math.prod(extents) * _MIN_FILL_FRACTION > 1:
        return None, None

    # The autocorrelation of the PSF's mixed difference has no contribution from its outline or its haze.
    vertical_power, horizontal_power = map(to_numpy, operator.get_gradient_powers())
    vertical_power = vertical_power[:, 0]
    # A two-pixel difference weights the highest frequencies less, where a measured PSF is mostly noise.
    vertical_power = vertical_power * (4 - vertical_power)
    horizontal_power = horizontal_power * (4 - horizontal_power)
    autocorrelations = (
        np.fft.ifft(vertical_power * (power @ horizontal_power)).real,
        np.fft.irfft(horizontal_power * (vertical_power @ power), operator.canvas[1]),
    )
    return tuple(map(_find_period, autocorrelations, extents, operator.sensor, strict=True))


def _find_period(autocorrelation: np.ndarray, extent: int, sensor_size: int) -> int | None:
    """Takes a periodic 1-D autocorrelation, and the PSF's and the sensor's size along that axis."""
    min_lag = max(_MIN_PERIOD_PIXELS, int(_PERIOD_RANGE[0] * extent))
    # A lag beyond half of the canvas is the mirror image of a shorter one.
    lag_count = min(int(_PERIOD_RANGE[1] * extent), len(autocorrelation) // 2, sensor_size)
    if lag_count <= min_lag or not autocorrelation[0] > 0:
        return None
    overlaps = 1 - np.arange(lag_count) / extent
    correlations = autocorrelation[:lag_count] / (autocorrelation[0] * overlaps)
    # Of the multiples of a period, the first has the highest correlation before the division by the overlap.
    is_candidate = correlations[min_lag:] > _MIN_PERIOD_CORRELATION
    if not is_candidate.any():
        return None
    period = min_lag + int(np.argmax(autocorrelation[min_lag:lag_count] * is_candidate))
    central_peak_end = int(np.argmax(correlations < 0))
    short_lag_correlation = correlations[central_peak_end:min_lag].max(initial=0)
    return period if short_lag_correlation < _MAX_SHORT_LAG_RATIO * correlations[period] else None
