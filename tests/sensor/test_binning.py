import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.sensor.binning import bin_image, select_binning_factor


@given(st.integers(8, 30), st.integers(8, 30), st.integers(1, 5))
def test_binning_averages_blocks(height, width, factor):
    image = np.random.default_rng(0).random((3, height, width))
    rows, columns = height // factor, width // factor
    blocks = image[:, : rows * factor, : columns * factor].reshape(3, rows, factor, columns, factor)
    np.testing.assert_allclose(bin_image(image, factor), blocks.mean(axis=(2, 4)))


@pytest.mark.parametrize(
    ("shape", "blur", "factor"),
    [((1200, 1600), 0, 1), ((1200, 1600), 1.8, 2), ((1200, 1600), 5, 4), ((625, 800), 5, 1)],
)
def test_automatic_binning_follows_sharpness(shape, blur, factor):
    dots = (np.random.default_rng(0).random(shape) < 0.002).astype(np.float32)
    assert select_binning_factor(scipy.ndimage.gaussian_filter(dots, blur)[None]) == factor
