"""Recovers a volume from one capture by FISTA (Beck and Teboulle, SIAM J. Imaging Sciences, 2009).

    minimise  ½ |W M (b - Σ Hₖ sₖ)|² + λ |Ψ Σ sₖ|₁ + μ |Σ sₖ|₁  over  sₖ ≥ 0

sₖ is plane k, Hₖ the convolution with its PSF, and Ψ the spatial gradient. `data_term` defines b, W and M.

Both priors act on the sum over the planes, which leaves the depth of smooth regions undetermined. So each
pixel's step is divided among the planes by `plane_weights`, and each iteration moves a small fraction of the
pixel's intensity to the planes that dominate its neighbourhood. The constants below are empirical choices.
"""

from collections.abc import Generator
from typing import Unpack

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.physics.measurement import prepare_measurement
from lensrecon.physics.stack import StackOperator
from lensrecon.runtime.progress import SILENT, Progress
from lensrecon.solvers.fista import generate_momenta
from lensrecon.solvers.options import DEFAULT_VOLUME_ITERATIONS, VolumeOptions
from lensrecon.solvers.priors import make_denoiser_prox, make_total_variation_prox
from lensrecon.solvers.volume.data_term import WhitenedDataTerm
from lensrecon.solvers.volume.plane_weights import (
    CELL_PIXELS,
    estimate_weights_from_edges,
    estimate_weights_from_volume,
)

_DAMPING_FACTOR = 10.0
"""The whitening's damping, over the PSF's power at the frequency where signal and noise are equal."""
_TV_NOISE_FACTOR, _TV_MISFIT_FACTOR = 0.8, 0.25
"""λ, as multiples of the two standard deviations of a `DescentStep`."""
_SPARSITY_FACTOR = 2.2
"""The largest μ, as a multiple of the misfit's standard deviation."""
_SPARSITY_DARKNESS_EXPONENT = 12
"""Switches μ off unless most of the frame is dark."""
_DENOISER_STRENGTH_FACTOR = 2.0
"""A caller's denoiser gets this multiple of λ as its strength."""
_CONCENTRATION_RATE = 0.02
"""The fraction of each pixel's intensity that an iteration moves to the dominant planes."""
_EDGE_WEIGHT_ITERATIONS = 10
"""These first iterations use the weights from edges. Later ones use those from the volume."""
_WEIGHT_UPDATE_INTERVAL = 4
"""In iterations."""
_MAX_MOMENTUM = 0.95
_EPSILON = 1e-12


@torch.no_grad()
def solve_volume(
    stack: StackOperator,
    capture: Tensor,
    saturated: Tensor | None = None,
    progress: Progress = SILENT,
    **options: Unpack[VolumeOptions],
) -> Tensor:
    """Returns the (planes, channels, height, width) volume, in the units of the capture.

    Args:
        stack: The PSFs.
        capture: (channels, height, width), in linear intensity.
        saturated: A boolean mask of the same shape, or None.
        progress: Advances with each iteration.
        options: `iterations`, `regularisation` and `prior`.
    """
    operator = stack.middle_operator
    measurement = prepare_measurement(operator, capture[None])
    damping = _DAMPING_FACTOR * measurement.cutoff_power[0]
    scale = measurement.scale[0]
    data_term = WhitenedDataTerm(operator, stack.mean_power, damping, capture / scale, saturated)

    iteration_count = options.get("iterations") or DEFAULT_VOLUME_ITERATIONS
    iterates = _iterate_volumes(stack, data_term, measurement.spectrum[0], options)
    for iteration in range(iteration_count):
        volume = next(iterates)
        progress.advance((iteration + 1) / iteration_count)
    iterates.close()  # Frees the other volume before the result is allocated.
    return operator.crop(volume.flatten(2, 3)) * scale


def _iterate_volumes(
    stack: StackOperator, data_term: WhitenedDataTerm, capture_spectrum: Tensor, options: VolumeOptions
) -> Generator[Tensor]:
    """Yields each iterate, as (planes, channels, cell rows, CELL_PIXELS, width). Later ones overwrite it.

    `capture_spectrum` is (channels, rows, columns). Names that end in `_point` hold FISTA's extrapolation.
    """
    operator = stack.middle_operator
    regularisation, denoiser = options.get("regularisation", 1), options.get("prior")
    channel_count = len(capture_spectrum)
    height, width = (size + -size % CELL_PIXELS for size in operator.sensor)
    weights = estimate_weights_from_edges(stack, capture_spectrum * data_term.whitening, (height, width))
    sharpened_weights = weights

    volume = weights.new_zeros(stack.plane_count, channel_count, height // CELL_PIXELS, CELL_PIXELS, width)
    volume_point = volume.clone()
    # The scene outside the frame has no depth, and is projected through the middle plane.
    exterior = exterior_point = weights.new_zeros(channel_count, *operator.canvas)
    tv_weight = weights.new_zeros(())
    apply_prior = make_total_variation_prox(tv_weight, is_isotropic=True)

    for iteration, momentum in enumerate(generate_momenta()):
        # 1. A gradient step on the data term.
        projection = stack.compute_capture_spectrum(volume_point.flatten(2, 3))
        projection = projection + operator.apply_transfer(operator.to_spectrum(exterior_point))
        step = data_term.compute_step(projection)
        volume_point.addcmul_(stack.adjoint(step.spectrum, (height, width)).view_as(volume_point), weights)
        scene = exterior_point + operator.to_canvas(step.spectrum * operator.transfer_adjoint)

        # 2. The priors, on the sum over the planes together with the exterior.
        plane_sum = volume_point.sum(dim=0)
        scene[:, :height, :width] = plane_sum.flatten(1, 2)
        deviation = _TV_NOISE_FACTOR * step.noise_deviation + _TV_MISFIT_FACTOR * step.misfit_deviation
        tv_weight.copy_(regularisation * deviation + _EPSILON)
        if denoiser:
            apply_prior = make_denoiser_prox(operator, denoiser, _DENOISER_STRENGTH_FACTOR * tv_weight)
        scene = _apply_sparsity(scene, plane_sum, regularisation * step.misfit_deviation + _EPSILON)
        scene = apply_prior(scene[None])[0]
        target_sum = scene[:, :height, :width].clone().view_as(plane_sum)
        scene[:, :height, :width] = 0

        # 3. The planes are made non-negative, with that sum. A part of it goes to the dominant planes.
        volume_point.addcmul_(weights, target_sum - plane_sum).relu_()
        concentration = _CONCENTRATION_RATE if iteration >= _EDGE_WEIGHT_ITERATIONS else 0
        volume_point.mul_((1 - concentration) * target_sum / volume_point.sum(dim=0).clamp_(min=_EPSILON))
        if concentration:
            if (iteration - _EDGE_WEIGHT_ITERATIONS) % _WEIGHT_UPDATE_INTERVAL == 0:
                weights, sharpened_weights = estimate_weights_from_volume(volume_point)
            volume_point.addcmul_(sharpened_weights, concentration * target_sum)

        # 4. The extrapolation, which reuses the previous iterate's memory.
        extrapolation = 1 + min(momentum, _MAX_MOMENTUM)
        volume, volume_point = volume_point, volume.lerp_(volume_point, extrapolation)
        exterior, exterior_point = scene, exterior.lerp(scene, extrapolation)
        yield volume


def _apply_sparsity(scene: Tensor, plane_sum: Tensor, misfit_deviation: Tensor) -> Tensor:
    """Subtracts μ, which is reweighted to be small beside bright pixels and in a frame that is mostly lit.

    Args:
        scene: (channels, canvas height, canvas width).
        plane_sum: The part of `scene` inside the frame, (channels, ...).
        misfit_deviation: A scalar, in the units of `scene`.
    """
    grey = plane_sum.mean(dim=0).relu()
    dark_fraction = 1 - grey.mean() ** 2 / grey.square().mean().clamp(min=_EPSILON)
    local_mean = F.avg_pool2d(scene.relu().mean(dim=0, keepdim=True), kernel_size=3, stride=1, padding=1)
    max_threshold = _SPARSITY_FACTOR * dark_fraction**_SPARSITY_DARKNESS_EXPONENT * misfit_deviation
    return scene - max_threshold / (1 + local_mean / (2 * misfit_deviation))
