"""FISTA (Beck and Teboulle 2009), with total variation and non-negativity, or with a denoiser.

    minimise  ½ |W (b + u - H s)|² + λ |Ψ s|₁  over  s ≥ 0  and  u, the light that the sensor did not measure

A mask passes fine detail a thousand times more weakly than the mean, so plain gradient steps would take a
million iterations to reach it. W² = 1 / (|H|² + δ) whitens the residual. Steps of 1 for s and δ for u are
then exactly those that the Lipschitz constant allows.

The constants are empirical choices.
"""

import math
from collections.abc import Iterator
from typing import Unpack

from torch import Tensor

from lensrecon.physics.measurement import Measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers.iterative import StoppingRule, solve_iteratively
from lensrecon.solvers.options import SolverOptions
from lensrecon.solvers.priors import ProximalMap, make_denoiser_prox, make_total_variation_prox
from lensrecon.solvers.wiener import compute_initial_spectrum

STOPPING_RULE = StoppingRule(min_iterations=15, max_iterations=60, tolerance=0.01)
RELATIVE_DAMPING = 60.0
"""δ over the measurement's `cutoff_power`."""
RELATIVE_TV_WEIGHT = 0.6
"""The automatic λ δ over the product of the measurement's `noise_ratio` and `contrast`."""
DENOISER_STRENGTH = 0.15
"""The standard deviation that a denoiser is given, over that of the noise in its input."""


def solve_fista(operator: Operator, captures: Tensor, **options: Unpack[SolverOptions]) -> Tensor:
    """Reconstructs (batch, channels, *sensor) captures."""
    return solve_iteratively(_generate_scenes, STOPPING_RULE, operator, captures, options)


def generate_momenta() -> Iterator[float]:
    """Yields each iteration's extrapolation, as a fraction of its own step."""
    current = 1.0
    while True:
        previous, current = current, (1 + math.sqrt(1 + 4 * current**2)) / 2
        yield (previous - 1) / current


def _generate_scenes(
    operator: Operator, measurement: Measurement, options: SolverOptions
) -> Iterator[Tensor]:
    """Yields the (batch, channels, *canvas) scene after each iteration, from the Wiener result."""
    damping = RELATIVE_DAMPING * measurement.cutoff_power
    whitening = 1 / (operator.transfer_power + damping)
    light_step = damping * (operator.sensor_mask == 0)
    prox = _make_prox(operator, measurement, options, damping)

    # `light` is b + u, on the canvas.
    scene = extrapolated_scene = operator.to_canvas(compute_initial_spectrum(operator, measurement))
    light = extrapolated_light = measurement.extended
    for momentum in generate_momenta():
        prediction = operator.apply_transfer(operator.to_spectrum(extrapolated_scene))
        residual = (operator.to_spectrum(extrapolated_light) - prediction) * whitening
        next_scene = prox(extrapolated_scene + operator.to_canvas(residual * operator.transfer_adjoint))
        next_light = extrapolated_light - light_step * operator.to_canvas(residual)
        extrapolated_scene = scene.lerp(next_scene, 1 + momentum)
        extrapolated_light = light.lerp(next_light, 1 + momentum)
        scene, light = next_scene, next_light
        yield scene


def _make_prox(
    operator: Operator, measurement: Measurement, options: SolverOptions, damping: Tensor
) -> ProximalMap:
    # At the frequencies that noise dominates, a step of 1 is one of 1 / δ on the plain residual.
    step_size = options.get("regularisation", 1) / damping
    if denoise := options.get("prior"):
        noise = measurement.contrast * (measurement.noise_ratio * step_size).sqrt()
        return make_denoiser_prox(operator, denoise, DENOISER_STRENGTH * noise)
    if (weight := options.get("tv")) is None:
        weight = RELATIVE_TV_WEIGHT * measurement.noise_ratio * measurement.contrast
    return make_total_variation_prox(step_size * weight)
