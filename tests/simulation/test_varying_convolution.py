"""The field-dependent convolution, against direct convolutions."""

import numpy as np
import pytest
import torch

from lensrecon.simulation import varying_convolution
from lensrecon.simulation.varying_convolution import EdgePsf, VaryingConvolution
from tests.support.synthetic import convolve_reference, make_speckle_psf

SHAPE = (30, 40)


@pytest.mark.parametrize("max_joint_pixels", [0, 10**6])
@pytest.mark.parametrize(("psf_channel_count", "scene_channel_count"), [(1, 3), (3, 1), (3, 3)])
def test_forward_sums_one_convolution_per_zone(
    monkeypatch, max_joint_pixels, psf_channel_count, scene_channel_count
):
    monkeypatch.setattr(varying_convolution, "MAX_JOINT_CANVAS_PIXELS", max_joint_pixels)
    seeds = np.arange(5 * psf_channel_count).reshape(5, -1)
    psfs = np.array([[make_speckle_psf(SHAPE, seed) for seed in zone_seeds] for zone_seeds in seeds])
    psfs /= psfs.sum(axis=(2, 3), keepdims=True)
    scene = np.random.default_rng(0).random((scene_channel_count, *SHAPE))
    y, x = np.mgrid[-15:15, -20:20] / 20
    edge_weights = np.array([-y, y, -x, x]).clip(0) / (abs(y) + abs(x)).clip(1)
    weights = np.array([1 - edge_weights.sum(axis=0), *edge_weights]) * np.exp(-0.3 * (y * y + x * x))
    expected = np.zeros((3, *SHAPE))
    for zone, channel in np.ndindex(5, 3):
        weighted = scene[channel % scene_channel_count] * weights[zone]
        expected[channel] += convolve_reference(weighted, psfs[zone, channel % psf_channel_count])

    on_axis_psf, *other_psfs = torch.tensor(psfs).float()
    edge_psfs = [EdgePsf(psf, torch.ones(SHAPE), (0, 0), 1) for psf in other_psfs]
    convolution = VaryingConvolution(on_axis_psf, edge_psfs, 0.3, SHAPE, (64, 80))
    np.testing.assert_allclose(convolution.forward(torch.tensor(scene).float()), expected, atol=1e-5)
