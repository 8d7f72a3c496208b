"""Muon (Jordan et al. 2024) for convolution kernels.

`torch.optim.Muon` accepts only matrices and always computes in bfloat16, which many CPUs emulate slowly.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from lensrecon.runtime.devices import has_fast_bfloat16

MOMENTUM = 0.95
"""The default of `torch.optim.Muon`, as are the Newton-Schulz constants."""
WEIGHT_DECAY = 0.02
"""Per unit of learning rate. An empirical choice."""
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
_UPDATE_RMS = 0.2
"""The typical root mean square of an Adam update, so that both optimisers take the same learning rates."""


class Muon(torch.optim.Optimizer):
    """Treats each (outputs, inputs, height, width) kernel as a matrix with one row per output channel."""

    def __init__(self, kernels: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__(kernels, {"lr": learning_rate})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            gradient = kernel.grad.movedim(1, -1)  # In channels-last memory, flattening this copies nothing.
            gradient_matrix = gradient.flatten(1)
            state = self.state[kernel]
            if not state:
                state["momentum_buffer"] = torch.zeros_like(gradient_matrix)
            momentum = state["momentum_buffer"].lerp_(gradient_matrix, 1 - MOMENTUM)
            update = orthogonalise_matrix(gradient_matrix.lerp(momentum, MOMENTUM))  # Nesterov momentum.
            kernel.mul_(1 - group["lr"] * WEIGHT_DECAY)
            kernel.add_(update.reshape(gradient.shape).movedim(-1, 1), alpha=-group["lr"])


def orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Approximately equalises the singular values of a (rows, columns) matrix, and scales it to RMS 0.2."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise_matrix(matrix.mT).mT
    result = matrix / matrix.norm().clamp(min=1e-7)
    if has_fast_bfloat16(matrix.device):
        result = result.bfloat16()
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = result @ result.mT
        polynomial = gram.addmm(gram, gram, beta=cubic, alpha=quintic)
        result = result.addmm(polynomial, result, beta=linear)
    return result.to(matrix.dtype) * (_UPDATE_RMS * matrix.shape[1] ** 0.5)
