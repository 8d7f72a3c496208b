"""Classical ADMM, with a schedule that follows from the PSF and the capture.

A caller who sets `tv`, `penalties` or `prior` gets exactly that problem, solved at full size. So does a
compact PSF. Otherwise `multiscale` chooses the priors. The constants here are empirical choices.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Unpack

import torch
from torch import Tensor

from lensrecon.physics.measurement import Measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers.admm.multiscale import solve_multiscale
from lensrecon.solvers.admm.step import Penalties, StepParameters, initialise_state, iterate_admm
from lensrecon.solvers.admm.terms import TotalVariation
from lensrecon.solvers.iterative import StoppingRule, solve_iteratively
from lensrecon.solvers.options import SolverOptions
from lensrecon.solvers.priors import ProximalMap, make_denoiser_prox
from lensrecon.solvers.wiener import compute_initial_spectrum

FIRST_FACTORS = (0.22, 0.2, 2.5, 0.4)
LAST_FACTORS = (0.0026, 220.0, 900.0, 0.4)
"""For `StepParameters.from_factors`, at the two ends of the ramp."""
TYPICAL_NOISE_RATIO = 1e-4
NOISE_EXPONENTS = (0.1, -0.55, -0.12, -0.16)
"""Each factor is scaled by (noise ratio / TYPICAL_NOISE_RATIO) to this power.

Because of model error, the best settings depend less on the noise than `from_factors` assumes.
"""
RELATIVE_NOISE_RANGE = (1e-3, 1e2)
"""The bounds of that quotient."""
RELATIVE_HUBER_THRESHOLD = 0.06
"""As a fraction of the scene's contrast. A given `tv` is plain total variation."""
RAMP_ITERATIONS = 10
STOPPING_RULE = StoppingRule(min_iterations=RAMP_ITERATIONS, max_iterations=30, tolerance=0.03)
DENOISER_MIN_ITERATIONS = 20
DENOISER_STRENGTH = 0.2
"""The standard deviation that a denoiser is given, over that of the noise in its input."""
DENOISER_GRADIENT_PENALTY_SCALE = 0.3
"""Scales the gradient's penalty when a denoiser replaces total variation."""


@torch.no_grad()
def solve_admm(operator: Operator, captures: Tensor, **options: Unpack[SolverOptions]) -> Tensor:
    """Reconstructs (batch, channels, *sensor) captures. The result may be slightly negative."""
    is_automatic = all(options.get(name) is None for name in ("tv", "penalties", "prior"))
    if is_automatic and not operator.is_compact:
        return solve_multiscale(operator, captures, options)
    rule = STOPPING_RULE
    if options.get("prior"):
        rule = rule._replace(min_iterations=DENOISER_MIN_ITERATIONS)
    return solve_iteratively(_generate_scenes, rule, operator, captures, options)


def _generate_scenes(
    operator: Operator, measurement: Measurement, options: SolverOptions
) -> Iterator[Tensor]:
    """Yields the (batch, channels, *canvas) scene after each iteration, from the Wiener result."""
    schedule = _generate_schedule(measurement, options)
    priors: Iterable[ProximalMap] = ()
    if denoise := options.get("prior"):
        schedule, prior_schedule = itertools.tee(schedule)
        noise = measurement.contrast * (measurement.noise_ratio * options.get("regularisation", 1)).sqrt()
        penalties = (parameters.penalties.positivity for parameters in prior_schedule)
        sigmas = (DENOISER_STRENGTH * noise / penalty.sqrt() for penalty in penalties)
        priors = (make_denoiser_prox(operator, denoise, sigma) for sigma in sigmas)
    initial_state = initialise_state(operator, compute_initial_spectrum(operator, measurement))
    states = iterate_admm(operator, measurement.extended, initial_state, schedule, priors)
    return (state.scene for state in itertools.islice(states, 1, None))


def _generate_schedule(measurement: Measurement, options: SolverOptions) -> Iterator[StepParameters]:
    """Moves the factors geometrically from their first values to their last, and then holds them."""
    first, last, exponents = measurement.scale.new_tensor([FIRST_FACTORS, LAST_FACTORS, NOISE_EXPONENTS])
    adjustment = (measurement.noise_ratio / TYPICAL_NOISE_RATIO).clamp(*RELATIVE_NOISE_RANGE) ** exponents
    if options.get("prior"):
        adjustment = adjustment * adjustment.new_tensor([1, 1, DENOISER_GRADIENT_PENALTY_SCALE, 0])
    for index in range(RAMP_ITERATIONS):
        factors = first * (last / first) ** (index / (RAMP_ITERATIONS - 1))
        automatic = StepParameters.from_factors(measurement, factors * adjustment)
        parameters = _apply_overrides(automatic, measurement, options)
        yield parameters
    yield from itertools.repeat(parameters)


def _apply_overrides(
    parameters: StepParameters, measurement: Measurement, options: SolverOptions
) -> StepParameters:
    """Applies the options `penalties`, `tv` and `regularisation`."""
    penalties, regularisation = parameters.penalties, options.get("regularisation", 1)
    if (values := options.get("penalties")) is not None:
        penalties = Penalties(*(torch.full_like(measurement.scale, value) for value in values))
    if (weight := options.get("tv")) is not None:
        total_variation = TotalVariation(torch.full_like(measurement.scale, weight * regularisation))
    else:
        total_variation = TotalVariation(
            parameters.total_variation.weight * regularisation,
            RELATIVE_HUBER_THRESHOLD * measurement.contrast,
        )
    return StepParameters(penalties, total_variation)
