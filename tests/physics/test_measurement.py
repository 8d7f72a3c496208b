"""The noise estimate."""

import numpy as np
import pytest
import torch

from lensrecon.physics.measurement import prepare_measurement
from lensrecon.physics.operator import Operator
from tests.support.synthetic import convolve_reference, make_block_scene, make_speckle_psf


@pytest.mark.parametrize("noise", [0.01, 0.03, 0.1])
def test_the_noise_estimate_is_within_a_factor_of_two(noise):
    psf = make_speckle_psf((160, 200))
    clean = convolve_reference(make_block_scene(psf.shape), psf)
    capture = clean / clean.mean() + np.random.default_rng(0).normal(0, noise, psf.shape)
    result = prepare_measurement(Operator.from_psf(psf[None]), capture[None, None])
    assert noise / 2 < (result.contrast * np.sqrt(result.noise_ratio)).item() < noise * 2


def test_numpy_and_torch_measurements_agree():
    psf, captures = make_speckle_psf((40, 52))[None], np.random.default_rng(0).random((1, 1, 40, 52))
    first, second = (
        prepare_measurement(Operator.from_psf(convert(psf)), convert(captures))
        for convert in (np.asarray, torch.from_numpy)
    )
    np.testing.assert_allclose(second.noise_ratio, first.noise_ratio)
    np.testing.assert_allclose(second.extended, first.extended, atol=1e-9)
