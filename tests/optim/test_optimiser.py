import pytest
import torch

from lensrecon.optim.optimiser import Optimiser


def test_non_finite_gradient_is_skipped():
    parameter = torch.ones(3, requires_grad=True)
    optimiser = Optimiser([([parameter], 0.1)])
    optimiser.step((parameter * torch.nan).sum(), 0.5)
    assert parameter.tolist() == [1, 1, 1]
    optimiser.step(parameter.sum(), 0.5)
    assert parameter.tolist() == pytest.approx([0.95] * 3)
