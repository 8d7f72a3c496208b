"""The forward model, against direct convolution."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.physics.operator import Operator, next_fast_length
from tests.support.synthetic import convolve_reference

sides, seeds = st.integers(8, 41), st.integers(0, 1000)


@given(sides, sides, st.sampled_from([1, 3]), st.sampled_from([np.asarray, torch.from_numpy]), seeds)
def test_adjoint_on_odd_and_even_sizes(height, width, channels, convert, seed):
    rng = np.random.default_rng(seed)
    operator = Operator.from_psf(convert(rng.random((channels, height, width))))
    scene, capture = convert(rng.normal(size=(2, 3, height, width)))
    assert float((operator(scene) * capture).sum()) == pytest.approx(
        float((scene * operator.adjoint(capture)).sum())
    )


@given(sides, sides, seeds)
def test_forward_is_a_linear_convolution(height, width, seed):
    psf, scene = np.random.default_rng(seed).random((2, height, width))
    operator = Operator.from_psf(psf[None])
    np.testing.assert_allclose(operator(operator.pad(scene))[0], convolve_reference(scene, psf), atol=1e-12)


def test_a_small_psf_gets_a_small_canvas():
    psf = np.zeros((1, 200, 300))
    psf[0, 90:110, 130:170] = 1
    assert Operator.from_psf(psf).canvas == (216, 320)


@given(st.integers(1, 20_000))
def test_fast_lengths_have_small_factors_and_little_padding(length):
    remainder = next_fast_length(length)
    assert length <= remainder <= 1.15 * length + 8
    for prime in (2, 3, 5, 7):
        while remainder % prime == 0:
            remainder //= prime
    assert remainder == 1


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_single_precision_spectra_stay_single_and_match_double(convert):
    psf, scene = np.random.default_rng(0).random((2, 1, 30, 41))
    single, double = Operator.from_psf(convert(psf.astype(np.float32))), Operator.from_psf(psf)
    capture = np.asarray(single(single.pad(convert(scene.astype(np.float32)))))
    assert capture.dtype == np.float32
    np.testing.assert_allclose(capture, double(double.pad(scene)), atol=1e-6)
