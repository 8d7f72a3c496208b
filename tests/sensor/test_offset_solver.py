import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.sensor.offset_solver import OffsetSolver, refine_offset, solve_non_negative
from tests.support.synthetic import convolve_reference, make_noisy_capture

SHAPE = (96, 128)
CAPTURE, PSF, SCENE = make_noisy_capture(SHAPE)


@given(st.integers(0, 999))
def test_the_active_set_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    matrix, measured = rng.normal(size=(40, 15)), rng.normal(size=40)
    expected = scipy.optimize.nnls(matrix, measured)[0]
    np.testing.assert_allclose(solve_non_negative(matrix.T @ matrix, measured @ matrix), expected, atol=1e-9)


def test_the_coarse_fit_is_exact_for_a_smooth_scene():
    capture = convolve_reference(np.outer(np.linspace(1, 2, 96), np.linspace(2, 1, 128)), PSF) + 0.7
    cells = capture.reshape(1, 24, 4, 32, 4).mean(axis=(2, 4))
    assert OffsetSolver(PSF[None], SHAPE, 4).estimate_offset(cells).level == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize("margin", [0, 10])
def test_the_refinement_is_within_2_percent_of_the_signal(margin):
    capture = CAPTURE[margin : SHAPE[0] - margin, margin : SHAPE[1] - margin]
    assert refine_offset(PSF[None], capture[None] + 0.3) == pytest.approx(0.3, abs=0.02 * capture.mean())
