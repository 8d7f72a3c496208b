"""ADMM unrolled into blocks with learned parameters."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lensrecon.physics import bands
from lensrecon.physics.measurement import Measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers.admm.step import AdmmState, Mismatch, StepParameters, initialise_state, iterate_admm
from lensrecon.solvers.priors import ProximalMap
from lensrecon.solvers.wiener import compute_wiener_spectrum

CONDITION_COUNT = 4
"""A condition is a per-frame statistic that the learned parameters depend on; see `compute_conditions`."""
CONDITION_LIMIT = 2.5
"""Conditions are clamped to plus or minus this, the range that training covers."""
_TYPICAL_LOG_NOISE_RATIO, _LOG_NOISE_RATIO_SPREAD = -9.5, 3
"""They standardise the first condition. Saved weights depend on them."""
_WIENER_FACTOR_COUNT, _BLOCK_FACTOR_COUNT = 2, 4
_FIRST_BLOCK_LOG_FACTORS, _LAST_BLOCK_LOG_FACTORS = (-2.0, -0.5, 1.0, -0.5), (-5.0, 4.0, 6.0, -0.5)
"""Empirical initial values, in the order of `StepParameters.from_factors`."""


def compute_conditions(measurement: Measurement) -> Tensor:
    """Returns (batch, 1, 1, 4): the noise, the PSF's sharpness, the scene's contrast and the model error."""
    noise = (measurement.noise_ratio.log() - _TYPICAL_LOG_NOISE_RATIO) / _LOG_NOISE_RATIO_SPREAD
    sharpness = (measurement.cutoff_power / measurement.noise_ratio).log()
    mismatch = torch.zeros_like(noise) if measurement.mismatch is None else 2 * measurement.mismatch
    conditions = torch.cat([noise, sharpness, measurement.contrast.log(), mismatch], dim=-1)
    return conditions.clamp(-CONDITION_LIMIT, CONDITION_LIMIT)


class Guidance(NamedTuple):
    """Extra inputs to the ADMM blocks, from the coarse solver or a fitted camera."""

    priors: Sequence[ProximalMap] = ()
    """One proximal map for each block; see `iterate_admm`."""
    mismatch: Mismatch | None = None
    prior_mean: Tensor | None = None
    """The narrow spectrum of a coarse scene. The Wiener start shrinks towards it, instead of zero."""
    support: Tensor | None = None
    """The fraction of its light that each pixel of the canvas may keep. It replaces `priors`."""
    warm_start: Callable[[AdmmState], AdmmState] | None = None
    """Improves the Wiener start."""


NO_GUIDANCE = Guidance()


def make_support_projection(support: Tensor) -> ProximalMap:
    """Returns the map that clips scenes at zero and scales them by `support`, of the canvas's shape."""
    return lambda scenes: scenes.relu() * support


class UnrolledAdmm(nn.Module):
    """Learns the logarithms of the Wiener start's two factors, and of each block's four.

    `adaptation` shifts them linearly with the conditions.
    """

    def __init__(self, block_count: int) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.zeros(_WIENER_FACTOR_COUNT))
        first, last = torch.tensor(_FIRST_BLOCK_LOG_FACTORS), torch.tensor(_LAST_BLOCK_LOG_FACTORS)
        self.blocks = nn.Parameter(first.lerp(last, torch.linspace(0, 1, block_count)[:, None]))
        self.adaptation = nn.Parameter(
            torch.zeros(CONDITION_COUNT, _WIENER_FACTOR_COUNT + _BLOCK_FACTOR_COUNT)
        )

    def forward(
        self, operator: Operator, measurement: Measurement, guidance: Guidance = NO_GUIDANCE
    ) -> Iterator[Tensor]:
        """Yields the Wiener start and then each block's iterate, as (batch, channels, *canvas)."""
        shifts = compute_conditions(measurement) @ self.adaptation / 4
        start_shift, block_shift = shifts.split([_WIENER_FACTOR_COUNT, _BLOCK_FACTOR_COUNT], dim=-1)
        start_factors = (self.start + start_shift).exp()
        start_spectrum = _solve_start(operator, measurement, start_factors, guidance.prior_mean)
        state = initialise_state(operator, start_spectrum)
        if guidance.warm_start:
            state = guidance.warm_start(state)

        priors = guidance.priors
        if guidance.support is not None:
            priors = [make_support_projection(guidance.support)] * len(self.blocks)
        block_factors = (self.blocks[:, None, None, None] + block_shift).exp()
        schedule = [StepParameters.from_factors(measurement, factors) for factors in block_factors]
        states = iterate_admm(operator, measurement.extended, state, schedule, priors, guidance.mismatch)
        return (state.scene for state in states)


def _solve_start(
    operator: Operator, measurement: Measurement, factors: Tensor, prior_mean: Tensor | None
) -> Tensor:
    """Returns the Wiener start's spectrum, for (batch, 1, 1, 2) factors of the smoothness and the ridge."""
    smoothness, ridge = factors.split(1, dim=-1)
    if prior_mean is not None:
        residual = bands.add_narrow_spectrum(measurement.spectrum, -operator.apply_transfer(prior_mean))
        measurement = dataclasses.replace(measurement, spectrum=residual)
    spectrum = compute_wiener_spectrum(
        operator, measurement, smoothness * measurement.noise_ratio, ridge * measurement.cutoff_power
    )
    return spectrum if prior_mean is None else bands.add_narrow_spectrum(spectrum, prior_mean)
