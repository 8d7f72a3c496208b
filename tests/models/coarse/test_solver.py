import dataclasses

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.models.coarse.evidence import _compute_asinh, regress_gradients
from lensrecon.models.coarse.problem import build_coarse_problem
from lensrecon.physics.measurement import prepare_measurement
from tests.support.networks import FRAME_SHAPE, make_tiny_model


@given(st.integers(0, 1000))
def test_the_regression_is_least_squares_on_the_gradients(seed):
    rng = np.random.default_rng(seed)
    image, pattern = rng.normal(size=(2, 3, 6, 7))
    image += 0.5 * pattern
    image_gradient, pattern_gradient = (
        np.concatenate([np.diff(array, axis=axis).ravel() for axis in (1, 2)]) for array in (image, pattern)
    )
    expected = np.linalg.lstsq(pattern_gradient[:, None], image_gradient)[0]
    result = regress_gradients(torch.tensor(image)[None], torch.tensor(pattern)[None, None])
    np.testing.assert_allclose(result[0], expected, rtol=1e-6)


@torch.no_grad()
def test_a_saturated_patch_changes_only_its_own_frame():
    model, operator = make_tiny_model("general")
    measurement = prepare_measurement(operator, operator(torch.rand(2, 3, *FRAME_SHAPE)))
    is_valid = torch.ones(2, 3, *FRAME_SHAPE, dtype=torch.bool)
    is_valid[1, 0, 10:20, 10:30] = False
    masked_operator = dataclasses.replace(operator, valid_mask=operator.pad(is_valid))
    fractions = build_coarse_problem(masked_operator, measurement).saturated_fractions
    assert fractions.sum((1, 2, 3)).tolist() == [0, 200]
    clean, masked = (model.mmcn.coarse(variant, measurement).scene for variant in (operator, masked_operator))
    torch.testing.assert_close(masked[0], clean[0])
    assert not torch.allclose(masked[1], clean[1], atol=1e-2)


def test_the_fast_asinh_has_torchs_values_and_gradients():
    values = torch.tensor([-1e6, -3, -1e-3, 0, 0.5, 1e6], requires_grad=True)
    actual, expected = _compute_asinh(values), values.asinh()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), values) for result in (actual, expected)))
