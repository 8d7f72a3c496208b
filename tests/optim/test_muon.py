"""Muon on CPUs with and without bfloat16 instructions."""

import pytest
import torch

from lensrecon.optim.muon import Muon


@pytest.mark.parametrize("max_isa", ["AVX2", "ALL"])
@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (12, 5, 1, 1)])
def test_muon_matches_torch_in_float32_and_bfloat16(monkeypatch, max_isa, shape):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", max_isa)
    kernel, *gradients = torch.randn(4, *shape, generator=torch.manual_seed(0))
    matrix = kernel.flatten(1).clone()
    optimiser, reference = (
        Muon([kernel], 0.1),
        torch.optim.Muon([matrix], 0.1, 0.02, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in gradients:
        kernel.grad, matrix.grad = gradient, gradient.flatten(1)
        optimiser.step()
        reference.step()
    torch.testing.assert_close(kernel.flatten(1), matrix, atol=5e-3, rtol=0)
