"""Decides which frames MMCN solves on 2x2 bins, at under half the cost."""

import dataclasses
import math
from typing import Literal

from torch import Tensor

from lensrecon.models.layers.unrolled_admm import Guidance
from lensrecon.physics.half_resolution import bin_images, bin_operator, bin_spectrum
from lensrecon.physics.measurement import Measurement, estimate_truncation_error
from lensrecon.physics.operator import Operator

type BinningMode = Literal["never", "always", "auto"]

MAX_UNBINNED_PIXELS = 90_000
MIN_BINNED_SIDE_PIXELS = 128
"""A frame with fewer pixels, or a shorter side, is quick at full size. Both are empirical."""
MAX_TRUNCATION_ERROR = 0.005
"""The fraction by which dropping the finest detail may raise a Wiener result's squared error. Empirical."""
BINNED_BAND_LIMIT = 0.2
"""In cycles per unbinned pixel: the band that bins keep, a little under their Nyquist frequency of 0.25."""
SAMPLES_PER_BIN = 4


def is_large_frame(operator: Operator) -> bool:
    return math.prod(operator.sensor) > MAX_UNBINNED_PIXELS and min(operator.sensor) >= MIN_BINNED_SIDE_PIXELS


def is_detail_below_noise(operator: Operator, binned_noise_ratio: Tensor) -> Tensor:
    """Returns (batch,) booleans, for the (batch, 1, 1, 1) noise ratios of binned captures."""
    errors = estimate_truncation_error(operator, SAMPLES_PER_BIN * binned_noise_ratio, BINNED_BAND_LIMIT)
    return errors.flatten() < MAX_TRUNCATION_ERROR


def bin_guided_problem(
    operator: Operator, measurement: Measurement, guidance: Guidance
) -> tuple[Operator, Measurement, Guidance]:
    """Returns the same problem on 2x2 bins."""
    binned_operator = bin_operator(operator)
    extended = bin_images(measurement.extended)
    binned_measurement = dataclasses.replace(
        measurement,
        extended=extended,
        spectrum=binned_operator.to_spectrum(extended),
        noise_ratio=measurement.noise_ratio / SAMPLES_PER_BIN,
    )
    support, prior_mean = guidance.support, guidance.prior_mean
    binned_guidance = Guidance(
        support=None if support is None else bin_images(support),
        prior_mean=None if prior_mean is None else bin_spectrum(prior_mean, operator.canvas),
    )
    return binned_operator, binned_measurement, binned_guidance
