import numpy as np
import pytest
import scipy.spatial
import skimage.data
import torch

from lensrecon.runtime.distributed import ProcessGroup
from lensrecon.training.losses.catalogue import create_loss
from lensrecon.training.losses.contextual import compute_contextual_loss
from lensrecon.training.losses.discriminator import Discriminator
from lensrecon.training.losses.pixel import compute_pixel_loss

SINGLE_PROCESS = ProcessGroup(torch.device("cpu"))


def test_overshoot_is_free_only_where_the_truth_is_clipped():
    truth = torch.tensor([1.0, 0.5]).expand(1, 1, 2, 2)
    exact, above_clipped, below_clipped, above_unclipped = (
        float(compute_pixel_loss(torch.tensor(row).expand(1, 1, 2, 2), truth))
        for row in ([1.0, 0.5], [3.0, 0.5], [0.9, 0.5], [1.0, 0.6])
    )
    assert exact == above_clipped < below_clipped == pytest.approx(above_unclipped, abs=1e-3)


def test_contextual_loss_follows_its_definition():
    results, truths = np.random.default_rng(0).normal(size=(2, 12, 30))
    mean_feature = truths.mean(axis=1, keepdims=True)
    distances = scipy.spatial.distance.cdist((results - mean_feature).T, (truths - mean_feature).T, "cosine")
    affinities = np.exp((1 - distances / (distances.min(axis=1, keepdims=True) + 1e-5)) / 0.5)
    expected = -np.log((affinities / affinities.sum(axis=1, keepdims=True)).max(axis=0).mean())
    feature_maps = (torch.from_numpy(features).view(1, 12, 5, 6) for features in (results, truths))
    assert compute_contextual_loss(*feature_maps).item() == pytest.approx(expected)


@pytest.mark.slow
def test_contextual_loss_tolerates_a_shift_that_mse_does_not(vgg):
    picture = torch.from_numpy(skimage.data.astronaut()[::3, ::3]).permute(2, 0, 1)[None] / 255
    truth, shifted = picture[..., :150, :150], picture[..., 7:157, 10:160]
    blurred = torch.nn.functional.avg_pool2d(truth, 9, 1, 4, count_include_pad=False)
    mse, contextual = (create_loss(name, "vgg", 3, SINGLE_PROCESS, 0) for name in ("mse", "contextual"))
    assert mse(shifted, truth, 1) > 3 * mse(blurred, truth, 1)
    assert contextual(shifted, truth, 1) < 0.5 * contextual(blurred, truth, 1)


@pytest.mark.slow
def test_lpips_is_added_halfway_with_the_papers_weight(vgg):
    results, truths = torch.rand(2, 2, 3, 32, 32)
    loss, mse = create_loss("lpips", "vgg", 3, SINGLE_PROCESS, 0), (results - truths).square().mean()
    assert loss(results, truths, 0.49) == pytest.approx(mse)
    assert loss(results, truths, 0.5) == pytest.approx(mse + 1.2 * vgg(results, truths).mean())


def test_discriminator_learns_and_backpropagates_only_to_the_results():
    torch.manual_seed(0)
    discriminator, truths = Discriminator(1, SINGLE_PROCESS, 0), torch.rand(4, 1, 32, 32)
    results = (0.5 + 0.1 * torch.randn_like(truths)).requires_grad_()
    losses = [discriminator(results, truths) for _ in range(15)]
    losses[-1].backward()
    assert losses[-1] > losses[0] + 0.1 and results.grad.any()
    assert all(parameter.grad is None for parameter in discriminator.network.parameters())
