"""The periodic difference and its adjoint."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.solvers.differences import apply_difference, apply_difference_adjoint

sides, seeds = st.integers(8, 41), st.integers(0, 1000)


@given(sides, sides, st.sampled_from([-1, -2]), seeds)
def test_difference_adjoint(height, width, axis, seed):
    a, b = torch.from_numpy(np.random.default_rng(seed).normal(size=(2, height, width)))
    assert float((apply_difference(a, axis) * b).sum()) == pytest.approx(
        float((a * apply_difference_adjoint(b, axis)).sum())
    )


@given(sides, sides, st.sampled_from([-1, -2]), seeds)
def test_differences_and_their_gradients_match_a_roll(height, width, axis, seed):
    image, weights = torch.from_numpy(np.random.default_rng(seed).normal(size=(2, height, width)))
    image = image.clone().requires_grad_()
    for operator, shift in ((apply_difference, -1), (apply_difference_adjoint, 1)):
        results = operator(image, axis), image.roll(shift, axis) - image
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(result, image, weights) for result in results))


@pytest.mark.parametrize("axis", [-2, -1])
@pytest.mark.parametrize("shape", [(2, 3, 4), (1, 1, 2)])
def test_differences_and_their_gradients_match_numpy(shape, axis):
    image = torch.rand(shape, dtype=torch.float64, generator=torch.manual_seed(0))
    np.testing.assert_allclose(apply_difference(image, axis), np.roll(image, -1, axis) - image.numpy())
    for function in (apply_difference, apply_difference_adjoint):
        assert torch.autograd.gradcheck(function, (image.requires_grad_(), axis))
