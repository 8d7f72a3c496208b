"""The real FFTs, against NumPy's."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.physics import fourier

sides, seeds = st.integers(8, 41), st.integers(0, 1000)


@given(sides, sides, seeds)
def test_hermitian_projection_matches_a_numpy_round_trip(height, width, seed):
    spectrum = torch.randn(height, width // 2 + 1, dtype=torch.complex128, generator=torch.manual_seed(seed))
    expected = np.fft.rfft2(np.fft.irfft2(spectrum.numpy(), (height, width)))
    np.testing.assert_allclose(fourier.project_hermitian(spectrum, width), expected, atol=1e-12)


@given(sides, sides, seeds)
def test_inverse_in_strips_recovers_the_image(height, width, seed):
    image = np.random.default_rng(seed).random((2, height, width))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fourier, "_STRIP_COLUMN_COUNT", 2)
        result = fourier.unscaled_irfft2(torch.from_numpy(np.fft.rfft2(image, norm="forward")), width)
    np.testing.assert_allclose(result, image, atol=1e-12)
