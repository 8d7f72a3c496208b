"""A camera at half its resolution, against torch's resampling and the full-size operator."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from lensrecon.models.layers.packing import pack_blocks, unpack_blocks
from lensrecon.physics import bands
from lensrecon.physics.half_resolution import bin_images, bin_operator, bin_spectrum, upsample_bicubic
from lensrecon.physics.images import apply_gaussian_blur
from lensrecon.physics.operator import Operator
from tests.support.synthetic import make_speckle_psf

sides = st.integers(4, 23)


def draw_images(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(sides, sides)
def test_resampling_matches_torch(height, width):
    images = draw_images(2, 3, height, width)
    torch.testing.assert_close(bin_images(images), F.avg_pool2d(images, 2))
    expected = F.interpolate(images, scale_factor=2, mode="bicubic")
    torch.testing.assert_close(upsample_bicubic(images, (2 * height + 1, 2 * width))[..., :-1, :], expected)


@pytest.mark.parametrize("shape", [(64, 80), (61, 75)])
def test_the_binned_operator_predicts_the_binned_capture(shape):
    operator = Operator.from_psf(torch.from_numpy(make_speckle_psf(shape)[None].astype(np.float64)))
    scene = apply_gaussian_blur(draw_images(1, 1, *operator.canvas) - 0.5, 3)
    expected = bin_images(operator(scene))
    assert (bin_operator(operator)(bin_images(scene)) - expected).abs().max() < 1e-3 * expected.abs().max()


def test_a_bin_counts_only_if_all_its_pixels_do():
    valid_mask = torch.ones(1, 1, 16, 16, dtype=torch.bool)
    valid_mask[..., 5, 2] = 0
    binned = bin_operator(Operator.periodic(torch.ones(1, 16, 9, dtype=torch.complex64), valid_mask))
    assert (binned.sensor_mask[0, 0] != 1).nonzero().tolist() == [[2, 1]] and binned.sensor_mask.min() == 0


def test_a_smooth_spectrum_is_binned_without_a_shift():
    narrow = bands.upsample_spectrum(
        torch.fft.rfft2(apply_gaussian_blur(draw_images(1, 1, 16, 16), 1)), (128, 160)
    )
    expected = bin_images(torch.fft.irfft2(narrow, s=(128, 160)))
    result = torch.fft.irfft2(bin_spectrum(narrow, (128, 160)), s=(64, 80))
    torch.testing.assert_close(result, expected, atol=1e-6, rtol=0)


def test_packing_matches_pixel_unshuffle():
    image = draw_images(2, 3, 4, 7)[..., 1:].requires_grad_()
    assert torch.equal(pack_blocks(image), F.pixel_unshuffle(image, 2))
    assert torch.equal(unpack_blocks(F.pixel_unshuffle(image, 2)), image)
    assert torch.autograd.gradcheck(lambda values: unpack_blocks(pack_blocks(values).flip(1) ** 2), image)
