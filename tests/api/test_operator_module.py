"""`lensrecon.Operator`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lensrecon
from tests.support.synthetic import convolve_reference

sides, seeds = st.integers(8, 33), st.integers(0, 1000)


@given(sides, sides, seeds)
def test_operator_is_a_cropped_convolution_with_an_exact_adjoint(height, width, seed):
    psf, scene, capture = np.random.default_rng(seed).random((3, height, width, 3))
    operator = lensrecon.Operator(psf)
    x, y = (torch.from_numpy(image).permute(2, 0, 1)[None] for image in (scene, capture))
    expected = [convolve_reference(scene[..., colour], psf[..., colour]) for colour in range(3)]
    np.testing.assert_allclose(operator(x)[0], expected, atol=1e-12)
    assert float((operator(x) * y).sum()) == pytest.approx(float((x * operator.adjoint(y)).sum()))


def test_operator_norm_matches_the_matrix_norm():
    operator = lensrecon.Operator(np.random.default_rng(0).random((9, 10)) ** 8)
    matrix = operator(torch.eye(90).view(90, 1, 9, 10)).flatten(1)
    assert operator.norm() == pytest.approx(np.linalg.norm(matrix, 2), rel=1e-4)


@pytest.mark.parametrize("method", ["forward", "adjoint"])
def test_the_operator_is_differentiable_in_scene_and_psf(method):
    psf, scene = (
        torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in [(8, 9), (2, 1, 8, 9)]
    )
    assert torch.autograd.gradcheck(
        lambda h, x: getattr(lensrecon.Operator(h), method)(x), (psf, scene), fast_mode=True
    )


def test_operator_reflects_psf_updates_and_trains_after_inference(pairs):
    operator, scene = lensrecon.Operator(pairs / "psf.npy"), torch.rand(1, 3, 64, 80, requires_grad=True)
    with torch.inference_mode():
        before = operator(scene)
    operator(scene).sum().backward()
    operator.psf.copy_(operator.psf.flip(-1))
    assert scene.grad.any() and not torch.allclose(operator(scene), before)
    assert len(list(lensrecon.Operator(torch.nn.Parameter(torch.rand(8, 8))).parameters())) == 1
