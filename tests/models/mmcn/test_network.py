import dataclasses

import pytest
import torch

from lensrecon.models.mmcn.network import Mmcn
from lensrecon.models.mmcn.refinement import ResidualProblem
from lensrecon.models.mmcn.sizes import MmcnSizes
from lensrecon.physics import channels
from lensrecon.physics.images import apply_gaussian_blur
from lensrecon.physics.operator import Operator
from tests.support.networks import FRAME_SHAPE, GENERAL_KINDS, PSF, make_tiny_model
from tests.support.synthetic import make_block_scene, make_speckle_psf


@pytest.mark.parametrize("kind", GENERAL_KINDS)
@torch.no_grad()
def test_an_empty_capture_stays_empty(kind):
    model, operator = make_tiny_model(kind)
    assert not model(operator, torch.zeros(1, 3, *FRAME_SHAPE)).any()


@pytest.mark.parametrize("kind", GENERAL_KINDS)
@pytest.mark.parametrize("shape", [FRAME_SHAPE, (41, 35)])
@torch.no_grad()
def test_channels_that_are_solved_in_turn_give_the_same_scene(kind, shape, monkeypatch):
    model, _ = make_tiny_model(kind)
    colour_psf = torch.from_numpy(make_speckle_psf(shape)).float() ** torch.tensor([1, 1.1, 1.2]).view(
        3, 1, 1
    )
    operator, captures = Operator.from_psf(colour_psf), torch.rand(2, 3, *shape)
    expected = model(operator, captures)
    monkeypatch.setattr(channels, "MAX_JOINT_CANVAS_PIXELS", 0)
    assert expected.shape == captures.shape
    torch.testing.assert_close(model(operator, captures), expected, atol=2e-3, rtol=1e-3)


@torch.no_grad()
def test_only_frames_whose_noise_hides_the_finest_detail_are_binned():
    torch.manual_seed(0)
    shape = (300, 320)
    operator = Operator.from_psf(
        apply_gaussian_blur(torch.from_numpy(make_speckle_psf(shape)[None]).float(), 1.5)
    )
    noiseless = operator(torch.from_numpy(make_block_scene(shape)).float())
    captures = noiseless + torch.tensor([1e-6, 1e-2]).view(2, 1, 1, 1) * torch.randn(shape)
    operator = dataclasses.replace(
        operator, valid_mask=operator.pad(torch.ones_like(captures, dtype=torch.bool))
    )
    network = Mmcn(MmcnSizes((8,), block_count=1)).eval()
    results = {}
    for network.binning in ("never", "always", "auto"):
        results[network.binning] = network(operator, captures)
    expected = torch.stack([results["never"][0], results["always"][1]])
    torch.testing.assert_close(results["auto"], expected, atol=2e-3, rtol=0)
    network.freeze_binning_mode(operator, captures[[0, 1, 1]])
    assert network.binning == "always"


def test_the_decoded_residual_is_the_light_that_the_scene_lacks():
    operator = Operator.from_psf(PSF.double())
    scene = torch.from_numpy(make_block_scene(FRAME_SHAPE))[None, None]
    bead = torch.zeros_like(scene)
    bead[..., 20, 26] = 0.02
    negligible = torch.tensor(1e-12)
    problem = ResidualProblem(operator, operator(scene + bead), operator.pad(scene), negligible, negligible)
    torch.testing.assert_close(problem.decode_residual(scene, 1, 1), bead, atol=1e-3, rtol=0)
