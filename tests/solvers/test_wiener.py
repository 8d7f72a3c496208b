"""Wiener deconvolution, against a dense solve."""

import numpy as np
import pytest
import torch

from lensrecon.physics import strips
from lensrecon.physics.measurement import prepare_measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers.wiener import compute_wiener_spectrum, solve_wiener
from tests.support.dense import DenseProblem


def test_wiener_matches_a_dense_solve():
    problem = DenseProblem((6, 7))
    operator, h, psi = problem.numpy_operator, problem.convolution, problem.gradient
    measurement = prepare_measurement(operator, problem.captures.numpy())
    normal_matrix = h.T @ h + 0.02 * psi.T @ psi + 0.003 * np.eye(len(h))
    expected = np.linalg.solve(normal_matrix, h.T @ measurement.extended.ravel())
    result = operator.to_canvas(compute_wiener_spectrum(operator, measurement, 0.02, 0.003))
    np.testing.assert_allclose(result.ravel(), expected, atol=1e-10)


@pytest.mark.parametrize("strip_size", [200, strips.STRIP_SAMPLE_COUNT])
@pytest.mark.parametrize(("psf_shape", "sensor"), [((1, 16, 19), (16, 19)), ((3, 41, 30), (33, 24))])
def test_wiener_is_the_same_in_numpy_and_torch(monkeypatch, strip_size, psf_shape, sensor):
    monkeypatch.setattr(strips, "STRIP_SAMPLE_COUNT", strip_size)
    rng = np.random.default_rng(0)
    psf, captures = rng.random(psf_shape) ** 6, rng.random((2, 3, *sensor)) * [[[[1e-3]]], [[[50]]]]
    np.testing.assert_allclose(
        solve_wiener(Operator.from_psf(psf, sensor), captures),
        solve_wiener(Operator.from_psf(torch.from_numpy(psf), sensor), torch.from_numpy(captures)),
        atol=1e-8,
    )
