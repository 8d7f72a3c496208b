"""LPIPS, against its authors' package."""

import hashlib
import runpy
import sys

import imageio.v3 as iio
import numpy as np
import pytest
import skimage.data
import torch

import lensrecon
from lensrecon.evaluation import lpips
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")


@pytest.fixture
def image_batches():
    """Two (2, 3, 64, 64) batches. The second pair differs more than the first."""
    image = torch.from_numpy(skimage.data.astronaut()[::8, ::8]).permute(2, 0, 1) / 255
    return torch.stack([image, image.flip(-1)]), torch.stack([image.roll(1, -1) ** 1.3, image])


@pytest.fixture
def build_reference(monkeypatch):
    """Builds the `lpips` package's model with an untrained backbone and the published heads."""
    # Importing torchvision fails if its compiled operators are missing, though LPIPS uses none.
    monkeypatch.setattr(torch.library, "register_fake", lambda _: lambda function: function)
    reference_package = pytest.importorskip("lpips")
    load_published_heads = runpy.run_path(REPOSITORY_ROOT / "recipes/lpips_heads.py")["load_published_heads"]

    def build_model(network):
        reference = reference_package.LPIPS(net=network, pnet_rand=True, pretrained=False)
        reference.load_state_dict(load_published_heads(network), strict=False)
        return reference

    return build_model


def test_pickle_with_an_unexpected_digest_is_not_loaded(tmp_path):
    class CreatesFileOnLoad:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    torch.save(CreatesFileOnLoad(), tmp_path / "a.pth")
    with pytest.raises(lensrecon.LensreconError, match="not the published file"):
        lpips.load_verified(tmp_path / "a.pth", "0" * 64)
    assert not (tmp_path / "created").exists()


def test_alexnet_download_prints_nothing(tmp_path, monkeypatch, capsys):
    source = tmp_path / "alex.pth"
    torch.save({"x": torch.ones(1)}, source)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    monkeypatch.setitem(lpips.WEIGHTS_URLS, "alex", source.as_uri())
    monkeypatch.setattr(lpips, "_ALEXNET_SHA256", hashlib.sha256(source.read_bytes()).hexdigest())
    assert lpips.load_pretrained_weights("alex") == {"x": 1}
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_vgg_distance_matches_the_reference(vgg, build_reference, image_batches):
    reference, weights = build_reference("vgg"), lpips.load_pretrained_weights("vgg")
    for name, parameter in reference.net.named_parameters():
        parameter.data = weights["features." + name.partition(".")[2]]
    expected = reference(*image_batches, normalize=True).flatten()
    torch.testing.assert_close(vgg(*image_batches), expected, atol=1e-4, rtol=1e-4)
    assert 0.05 < expected[0] < expected[1] < 0.8


@pytest.mark.slow
def test_alexnet_distance_matches_the_reference(monkeypatch, build_reference, image_batches):
    """Both use the same untrained backbone, so that this test downloads nothing."""
    reference = build_reference("alex")
    weights = {
        "features." + name.partition(".")[2]: value for name, value in reference.net.state_dict().items()
    }
    monkeypatch.setattr(lpips, "load_pretrained_weights", lambda _: weights)
    expected = reference(*image_batches, normalize=True).flatten()
    torch.testing.assert_close(lpips.Lpips("alex")(*image_batches), expected)


@pytest.mark.slow
def test_evaluate_reports_the_distance_and_its_network(cli, pairs, vgg):
    assert "LPIPS (vgg)" in cli("evaluate", pairs, "--model", "wiener", "--profile", "--lpips").stdout
    (score,) = lensrecon.evaluate(pairs, models="wiener", lpips="vgg")
    result = lensrecon.wiener(pairs / "raw/0000.png", pairs / "psf.npy").clip(0, 1)
    truth = iio.imread(pairs / "truth/0000.png") / 255
    expected = vgg(*(torch.from_numpy(image).float().permute(2, 0, 1)[None] for image in (result, truth)))
    assert score.lpips_network == "vgg"
    assert score.per_image[0].lpips == pytest.approx(expected.item(), abs=2e-3)
    zone_areas = [9, 7, 5, 3, 1]
    assert np.average(score.lpips_profile, weights=zone_areas) == pytest.approx(score.lpips, abs=0.01)


@pytest.mark.parametrize("command", ["evaluate --lpips vgg", "train --loss lpips"])
def test_missing_extra_is_named(cli, pairs, monkeypatch, short_calibration, command):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "Install the lpips extra" in cli(*command.split(), pairs, status=1).stderr
