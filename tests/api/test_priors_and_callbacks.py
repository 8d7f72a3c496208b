"""A user's denoiser and callback in the iterative solvers."""

import numpy as np
import pytest
import torch
from skimage.restoration import denoise_tv_chambolle

import lensrecon
from tests.support.synthetic import convolve_reference, make_noisy_capture, measure_psnr

each_iterative_model = pytest.mark.parametrize("model", ["admm", "fista"])


def denoise_total_variation(image, sigma):
    return torch.from_numpy(denoise_tv_chambolle(image[0].numpy(), weight=sigma, channel_axis=0))[None]


@each_iterative_model
def test_denoiser_replaces_the_prior(model):
    capture, psf, scene = make_noisy_capture((96, 120), noise=0.02)
    denoised_psnr, identity_psnr = (
        measure_psnr(lensrecon.reconstruct(capture, psf, model, prior=prior), scene)
        for prior in (denoise_total_variation, lambda image, sigma: image)
    )
    assert denoised_psnr > identity_psnr + 2
    assert denoised_psnr > measure_psnr(lensrecon.wiener(capture, psf), scene) + 2
    with pytest.raises(lensrecon.LensreconError, match="Keep the shape"):
        lensrecon.reconstruct(capture, psf, model, prior=lambda image, sigma: image[..., 1:])


@each_iterative_model
def test_callback_receives_each_iterate_and_its_residual(model):
    (capture, psf, _), states = make_noisy_capture((64, 80), noise=0.03), []
    result = lensrecon.reconstruct(capture, psf, model, iterations=30, callback=states.append)
    assert [state.iteration for state in states] == [*range(1, 31)]
    np.testing.assert_allclose(states[-1].scene[0, 0], result, atol=1e-6)
    np.testing.assert_allclose(result, lensrecon.reconstruct(capture, psf, model, iterations=30), atol=1e-6)
    expected = np.linalg.norm(convolve_reference(result, psf) - capture) / np.linalg.norm(capture)
    assert states[-1].residual == pytest.approx(expected, rel=0.25)
