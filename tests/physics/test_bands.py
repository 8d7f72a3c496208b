"""Resampling of spectra, against SciPy."""

import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.physics import bands
from lensrecon.physics.fourier import rfft2
from lensrecon.physics.images import apply_gaussian_blur
from lensrecon.physics.operator import Operator


@pytest.mark.parametrize("shape", [(6, 8), (5, 7), (4, 9)])
def test_rfft2_gradient_matches_finite_differences(shape):
    assert torch.autograd.gradcheck(rfft2, torch.randn(2, *shape, dtype=torch.float64, requires_grad=True))


@given(*[st.integers(3, 9)] * 4)
def test_upsampling_is_fourier_resampling(height, width, extra_rows, extra_columns):
    image = apply_gaussian_blur(torch.randn(2 * height, 2 * width, generator=torch.manual_seed(0)), 1.5)
    fine = (2 * (height + extra_rows), 2 * (width + extra_columns))
    expected = scipy.signal.resample(scipy.signal.resample(image.numpy(), fine[0]), fine[1], axis=1)
    canvas = Operator.periodic(rfft2(torch.ones(fine)))
    np.testing.assert_allclose(
        canvas.to_canvas(bands.upsample_spectrum(rfft2(image), fine)), expected, atol=1e-4
    )


def test_downsampling_keeps_low_frequencies_and_does_not_alias():
    def make_cosine(cycles, length):
        return torch.cos(torch.arange(length) * (2 * np.pi * cycles / length)).expand(length, -1)

    downsampled = torch.fft.irfft2(
        bands.downsample_spectrum(rfft2(make_cosine(2, 60) + make_cosine(17, 60)), (16, 16))
    )
    torch.testing.assert_close(downsampled, make_cosine(2, 16), atol=1e-5, rtol=0)
