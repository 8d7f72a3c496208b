"""Models that another package declares."""

import os
import sys
from pathlib import Path

import pytest

import lensrecon
from lensrecon.models import registry
from lensrecon.models.storage.weights import save_weights
from tests.support.networks import make_tiny_model

PLUGIN_SOURCE = """
import os, torch, lensrecon

class Backprojection(torch.nn.Module):
    def __init__(self, operator, channels, widths):
        super().__init__()
        self.filter = torch.nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, operator, captures):
        return self.filter(operator.adjoint(captures)) / operator.norm() ** 2

MODEL = lensrecon.Model("Mine.", network=Backprojection)
SHIPPED = MODEL._replace(weights=os.path.abspath("pairs.safetensors"))
SOLVER = lensrecon.Model("Plain.", solver=lambda operator, captures: operator.adjoint(captures))
"""


@pytest.mark.slow
def test_entry_point_models_work_by_name(cli, pairs, identity_registration, monkeypatch, request):
    Path("their_models.py").write_text(PLUGIN_SOURCE)
    Path("theirs-1.dist-info").mkdir()
    Path("theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    entry_points = "mine = their_models:MODEL\nshipped = their_models:SHIPPED\nplain = their_models:SOLVER"
    Path("theirs-1.dist-info/entry_points.txt").write_text(
        f"[lensrecon.models]\n{entry_points}\nbroken = gone:X\n"
    )
    request.addfinalizer(registry._load_entry_points.cache_clear)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(os.getcwd())  # noqa: PTH109
        registry._load_entry_points.cache_clear()
        cli("train", pairs, "--model", "mine", "--epochs", 3)
        assert all(word in cli("models").stdout for word in ("Mine.", "Plain.", "fails to load"))
        by_file, by_name, _ = lensrecon.evaluate(pairs, models=["pairs.safetensors", "shipped", "plain"])
        assert by_file.psnr == by_name.psnr
        assert cli("reconstruct", pairs / "raw/0000.png", "--model", "shipped").stdout == "0000.shipped.png\n"
    registry._load_entry_points.cache_clear()
    monkeypatch.delitem(sys.modules, "their_models")
    Path("theirs-1.dist-info/entry_points.txt").unlink()
    assert "needs the model mine" in cli("evaluate", pairs, "--model", "pairs.safetensors", status=1).stderr
    assert "their_models" not in sys.modules


def test_weights_without_a_card_are_listed_with_the_summary_of_their_model(cli, monkeypatch):
    model, _ = make_tiny_model("camera")
    save_weights(path := Path("bare.safetensors").absolute(), model)
    monkeypatch.setitem(registry.MODELS, "bare", lensrecon.Model("No card.", weights=path))
    assert "No card." in cli("models").stdout
