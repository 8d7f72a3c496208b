"""Proximal maps of scene priors."""

from collections.abc import Callable

import torch
from torch import Tensor

from lensrecon.physics.operator import Operator
from lensrecon.runtime.errors import LensreconError
from lensrecon.solvers.differences import IMAGE_AXES, apply_difference, apply_difference_adjoint

type ProximalMap = Callable[[Tensor], Tensor]
"""Takes a (batch, channels, *canvas) scene to a more probable one."""
type Denoiser = Callable[[Tensor, float], Tensor]
"""Takes a (batch, channels, height, width) image in the range 0 to 1, and its noise's standard deviation."""

_DUAL_STEP_COUNT = 3
"""For each call of the total variation's proximal map. An empirical choice."""
_ANISOTROPIC_DUAL_STEP, _ISOTROPIC_DUAL_STEP = 0.24, 0.17
"""Empirical step sizes, below the stability limit 2 / ‖Ψ‖² = 0.25."""


def make_denoiser_prox(operator: Operator, denoise: Denoiser, sigma: Tensor) -> ProximalMap:
    """Returns a plug-and-play prior, which denoises the frame and keeps the whole canvas non-negative.

    `sigma` has one element: the noise's standard deviation, on the scene's scale.
    """

    def apply_denoiser(scene: Tensor) -> Tensor:
        frame, result = operator.crop(scene), scene.clone()
        peak = float(frame.max().clamp(min=1e-20))
        denoised = torch.as_tensor(denoise(frame / peak, float(sigma) / peak), device=scene.device)
        if denoised.shape != frame.shape:
            problem = f"The prior took an image of shape {tuple(frame.shape)} to {tuple(denoised.shape)}."
            raise LensreconError(problem, "Keep the shape.")
        operator.crop(result).copy_(denoised * peak)
        return result.relu_()

    return apply_denoiser


def make_total_variation_prox(weight: Tensor, is_isotropic: bool = False) -> ProximalMap:
    """Returns the proximal map of `weight` |Ψ s|₁ over s ≥ 0, by projected gradient ascent on its dual.

    Each call continues from the duals of the previous one. `weight` broadcasts to the scene, and may be
    modified in place between calls.
    """
    duals: list[Tensor] = []
    step_size = _ISOTROPIC_DUAL_STEP if is_isotropic else _ANISOTROPIC_DUAL_STEP

    def compute_primal(scene: Tensor) -> Tensor:
        vertical, horizontal = map(apply_difference_adjoint, duals, IMAGE_AXES, strict=True)
        return (scene - vertical.add_(horizontal)).relu_()

    def project_duals() -> None:
        if is_isotropic:
            excess = (duals[0].square().addcmul_(duals[1], duals[1]) / weight**2).clamp_(min=1).sqrt_()
            for dual in duals:
                dual.div_(excess)
        else:
            for dual in duals:
                dual.clamp_min_(-weight).clamp_max_(weight)

    def apply_prox(scene: Tensor) -> Tensor:
        if not duals:
            duals.extend(torch.zeros_like(scene) for _ in IMAGE_AXES)
        for _ in range(_DUAL_STEP_COUNT):
            primal = compute_primal(scene)
            for dual, axis in zip(duals, IMAGE_AXES, strict=True):
                dual.add_(apply_difference(primal, axis), alpha=step_size)
            project_duals()
        return compute_primal(scene)

    return apply_prox
