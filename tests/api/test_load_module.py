import numpy as np
import pytest
import torch

import lensrecon
from lensrecon.sensor.pictures import read_picture
from tests.support.paths import TEST_DATA_DIRECTORY

PAIRS = TEST_DATA_DIRECTORY / "format-1/pairs"
PSF_PATH = PAIRS / "psf.npy"
MODELS = [
    ("format-3/general.safetensors", PSF_PATH),
    ("format-3/adapted.safetensors", None),
    ("format-5/pairs.safetensors", None),
    ("format-2/le-admm-u.safetensors", None),
]


@pytest.fixture
def captures():
    return torch.from_numpy(np.stack([read_picture(path, "capture") for path in sorted(PAIRS.glob("raw/*"))]))


@pytest.mark.parametrize(("name", "psf"), MODELS)
def test_a_module_gives_what_reconstruct_gives_and_has_gradients(name, psf, captures):
    results = lensrecon.load_module(TEST_DATA_DIRECTORY / name, psf)(captures.requires_grad_())
    expected = lensrecon.reconstruct(PAIRS / "raw/0001.png", psf, TEST_DATA_DIRECTORY / name)
    np.testing.assert_allclose(results[1].detach().permute(1, 2, 0), expected, atol=2e-3)
    results[1].sum().backward()
    assert captures.grad.isfinite().all()
    assert captures.grad.any(dim=(1, 2, 3)).tolist() == [False, True, False]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "psf"), MODELS[::2])
def test_an_exported_module_gives_the_same_results(name, psf, captures):
    module = lensrecon.load_module(TEST_DATA_DIRECTORY / name, psf)
    exported = torch.export.export(module, (captures[:1],)).module()
    torch.testing.assert_close(exported(captures[1:2]), module(captures[1:2]), atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_scene_view_is_that_of_reconstruct(captures):
    path = TEST_DATA_DIRECTORY / "format-5/pairs.safetensors"
    result = lensrecon.load_module(path, view="scene")(captures[:1])
    expected = lensrecon.reconstruct(PAIRS / "raw/0000.png", model=path, view="scene", focus=1)
    np.testing.assert_allclose(result[0].permute(1, 2, 0), expected, atol=2e-3)


@torch.no_grad()
def test_other_channel_counts_are_solved_channel_by_channel(captures):
    module = lensrecon.load_module("mmcn", PSF_PATH)
    torch.testing.assert_close(module(captures[:, :2])[:, 1:], module(captures[:, 1:2]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("levels", [0.25, (0.5, 0.25, 0.375)])
@torch.no_grad()
def test_the_training_black_level_is_subtracted_from_each_channel(captures, levels):
    module = lensrecon.load_module(TEST_DATA_DIRECTORY / "format-5/pairs.safetensors")
    module.model.calibration.black = 0.0
    expected = module(captures[:1])
    module.model.calibration.black = levels
    result = module(captures[:1] + torch.tensor(levels).reshape(-1, 1, 1))
    torch.testing.assert_close(result, expected, atol=2e-3, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_module_moves_to_a_gpu(captures):
    module = lensrecon.load_module("mmcn", PSF_PATH)
    expected = module(captures)
    torch.testing.assert_close(module.cuda()(captures.cuda()).cpu(), expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["admm", PSF_PATH], "no weights"), (["mmcn"], "PSF"), (["mmcn-diffusercam", PSF_PATH], "own camera")],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(lensrecon.LensreconError, match=message):
        lensrecon.load_module(*arguments)


def test_captures_of_another_shape_are_refused(captures):
    with pytest.raises(lensrecon.LensreconError, match=r"\(batch, channels, "):
        lensrecon.load_module("mmcn", PSF_PATH)(captures[0])
