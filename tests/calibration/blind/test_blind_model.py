import numpy as np
import pytest
import scipy.ndimage
import torch

from lensrecon.calibration.blind.kernel_model import resample_kernels
from lensrecon.calibration.blind.lighting import is_screen
from lensrecon.calibration.blind.parameters import deform_psf, make_zero_parameters
from lensrecon.physics.images import crop_or_pad, make_centred_coordinates
from lensrecon.physics.operator import Operator


def test_stretched_psf_matches_scipy():
    psf = scipy.ndimage.gaussian_filter(np.pad(np.random.default_rng(0).random((24, 24)), 20), 2)
    psf_tensor = torch.tensor(psf[None]).float()
    shape_parameters = make_zero_parameters(1, (8, 8))["shape"]
    shape_parameters[0] = 5
    result = deform_psf(Operator.from_psf(psf_tensor, (32, 32), (64, 64)), psf_tensor, shape_parameters)
    expected = scipy.ndimage.affine_transform(psf, [1.05, 1], [-32 * 0.05, 0])
    np.testing.assert_allclose(result[0], expected / expected.sum(), atol=2e-5)


@pytest.mark.parametrize("grid", [(16, 24), (64, 48), (16, 48)])
def test_resampling_keeps_a_kernels_sum_and_origin(grid):
    y, x = make_centred_coordinates((32, 32))
    kernel = resample_kernels(torch.fft.ifftshift(torch.exp(-(y * y + x * x) / 20)), grid)
    assert kernel.shape == grid and kernel.argmax() == 0
    assert kernel.sum() == pytest.approx(20 * np.pi, rel=1e-3)


def test_only_a_mean_scene_with_a_plateau_is_a_screen():
    y, x = make_centred_coordinates((64, 64))
    assert is_screen(crop_or_pad(torch.ones(30, 40), (64, 64)) * torch.exp(-(y * y + x * x) / 1500))
    assert not is_screen(torch.exp(-(y * y + x * x) / 200))
