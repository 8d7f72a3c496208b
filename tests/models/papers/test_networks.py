"""The papers' networks."""

import numpy as np
import pytest
import torch

from lensrecon.models.camera.model import CameraModel
from lensrecon.models.papers.flatnet import pad_with_window
from lensrecon.models.registry import PUBLISHED_WIDTHS
from lensrecon.models.storage import weights
from lensrecon.models.trained import TrainedModel
from tests.support.models import PAPER_MODEL_NAMES, move_to_meta_device
from tests.support.synthetic import make_block_scene, make_speckle_psf

SIZE = (37, 51)


def build_model(name, widths=(4, 6, 6, 8, 8), channel_count=3):
    torch.manual_seed(0)
    psf = torch.from_numpy(make_speckle_psf(SIZE)).float()[None]
    camera = CameraModel(psf, (channel_count, *SIZE), 1, (channel_count, *SIZE), channel_count)
    return TrainedModel.from_architecture(name, widths, camera), camera.build_operator()


@pytest.mark.parametrize("name", PAPER_MODEL_NAMES)
@pytest.mark.parametrize("channel_count", [1, 3])
def test_gradients_reach_every_parameter_and_stay_finite(name, channel_count):
    model, operator = build_model(name, channel_count=channel_count)
    exposures = torch.rand(3, channel_count, 1, 1) * torch.tensor([1, 1e-4, 0]).view(3, 1, 1, 1)
    scenes = torch.from_numpy(make_block_scene(SIZE)).float() * exposures
    model(operator, operator(operator.pad(scenes))).square().mean().backward()
    for key, parameter in model.network.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), key
        assert parameter.grad.all() or key not in ("admm.start", "admm.blocks", "prior"), key


@pytest.mark.parametrize("name", PAPER_MODEL_NAMES)
def test_saved_model_gives_equal_results_and_follows_the_device(name, tmp_path):
    model, operator = build_model(name, (4, 6))
    captures = torch.rand(2, 3, *SIZE)
    model(operator, captures)  # Updates the batch normalisation's statistics.
    weights.save_weights(tmp_path / "a.safetensors", model)
    loaded = weights.load_weights(tmp_path / "a.safetensors")
    assert torch.equal(loaded(operator, captures), model.eval()(operator, captures))
    assert loaded.to("meta")(move_to_meta_device(operator), captures.to("meta")).is_meta


@pytest.mark.parametrize(
    ("name", "expected_usage"),
    [
        ("mmcn-paper", [1, 1, 1, 1, 1, 1]),
        ("multi-branch", [1, 1, 1, 1, 1, 1]),
        ("mmcn-dg", [0, 0, 0, 0, 0, 1]),
        ("le-admm-u", [0, 0, 0, 0, 0, 1]),
        ("unet", [1, 0, 0, 0, 0, 0]),
    ],
)
def test_each_network_uses_its_published_inputs(name, expected_usage):
    """The inputs are the capture and five iterates."""
    images = torch.rand(6, 2, 3, *SIZE, requires_grad=True)
    build_model(name)[0].network.enhance_estimates(images[0], list(images[1:])).square().sum().backward()
    assert images.grad.flatten(1).any(dim=1).tolist() == expected_usage


def test_ablation_has_the_published_networks_parameters():
    full, ablated = (build_model(name, PUBLISHED_WIDTHS)[0].network for name in ("mmcn-paper", "mmcn-dg"))
    assert [value.shape for value in full.parameters()] == [value.shape for value in ablated.parameters()]
    assert [block[0][0].out_channels for block in full.unet.encoder] == [24, 64, 128, 256, 512]
    assert len(full.admm.blocks) == 5


def test_flatnet_pads_by_replication_under_a_gaussian_window():
    operator, capture = build_model("flatnet")[1], torch.rand(*SIZE)
    padded, window = pad_with_window(capture, operator), pad_with_window(torch.ones(SIZE), operator)
    margins = [
        ((length - size + 1) // 2, (length - size) // 2)
        for size, length in zip(SIZE, operator.canvas, strict=True)
    ]
    expected = np.roll(np.pad(capture, margins, "edge"), [-before for before, _ in margins], (0, 1))
    np.testing.assert_allclose(padded / window, expected, rtol=1e-5)
    assert operator.crop(window).eq(1).all() and window.min() < 0.03
