"""PSNR, SSIM and their profile."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import structural_similarity

from lensrecon.evaluation import metrics
from lensrecon.evaluation.scores import compute_image_score


@given(st.integers(1, 5), st.integers(7, 20), st.integers(7, 20), st.integers(0, 100))
def test_ssim_matches_scikit_image(channel_count, height, width, seed):
    generator = torch.Generator().manual_seed(seed)
    truth, noise = torch.rand(2, channel_count, height, width, dtype=torch.float64, generator=generator)
    result = 0.7 * truth + 0.2 * noise
    expected = structural_similarity(result.numpy(), truth.numpy(), data_range=1, channel_axis=0)
    assert metrics.compute_ssim(result, truth).item() == pytest.approx(expected)


def test_ssim_gradient_matches_finite_differences():
    result, truth = torch.rand(2, 2, 9, 10, dtype=torch.float64, generator=torch.manual_seed(0))
    assert torch.autograd.gradcheck(lambda image: metrics.compute_ssim(image, truth), result.requires_grad_())


def test_profile_runs_from_the_edge_to_the_centre():
    errors = torch.zeros(3, 40, 60)
    for zone in range(5):
        errors[:, 4 * zone : 40 - 4 * zone, 6 * zone : 60 - 6 * zone] = 0.5 / 10 ** (zone / 2)
    profile = compute_image_score("", errors, torch.zeros_like(errors), 0, None).psnr_profile
    assert profile == pytest.approx([6.02, 16.02, 26.02, 36.02, 46.02], abs=0.01)
