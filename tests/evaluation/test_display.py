"""The display fit, on results that were made from their truths by a known mapping."""

import numpy as np
import pytest
import scipy.ndimage
import torch

from lensrecon.evaluation.display import fit_display
from lensrecon.evaluation.metrics import compute_psnr


def make_truths(count, channel_count):
    """Returns smooth (count, channel_count, 32, 40) images with values from 0.1 to 0.9."""
    noise = np.random.default_rng(0).normal(size=(count, channel_count, 32, 40))
    images = scipy.ndimage.gaussian_filter(noise, (0, 0, 2, 2))
    return 0.5 + 0.4 * np.tanh(images / images.std())


@pytest.mark.slow
@pytest.mark.parametrize(("channel_count", "zoom", "gamma"), [(3, 1.3, 2.2), (1, 2.6, 1 / 2.2)])
def test_fit_recovers_geometry_colour_and_tone(channel_count, zoom, gamma):
    """The last pair is not in the fit. The results are upside down, off centre and on arbitrary scales."""
    truths = make_truths(5, channel_count)
    colour_matrix = 0.8 * np.eye(channel_count) + 0.1
    results = np.einsum("ij,njhw->nihw", colour_matrix, truths**gamma) * np.linspace(0.8, 1.2, 40)
    results = scipy.ndimage.zoom(results, (1, 1, zoom, zoom), order=3, mode="nearest", grid_mode=True)
    results = np.pad(results[:, :, ::-1], [(0, 0), (0, 0), (6, 14), (16, 5)], mode="edge")
    results *= np.random.default_rng(1).uniform(100, 900, (5, channel_count, 1, 1))
    results, truths = torch.from_numpy(results).float(), torch.from_numpy(truths).float()

    model = fit_display(results[:4], truths[:4], region=(2, 3, 28, 34))
    scored_truth = truths[4, :, 2:30, 3:37]
    assert compute_psnr(model.render_result(results[4], scored_truth), scored_truth) > 33
    assert model.log_gamma.exp().item() == pytest.approx(1 / gamma, rel=0.2)
    assert model.render_result(torch.zeros_like(results[4]), scored_truth).isfinite().all()
