import json

import pytest
import safetensors.torch
import torch

import lensrecon
from lensrecon.models.storage.weights import load_weights, save_weights
from tests.support.networks import FRAME_SHAPE, MODEL_KINDS, make_tiny_model


@pytest.mark.parametrize("kind", MODEL_KINDS)
@torch.no_grad()
def test_a_weights_file_alone_rebuilds_its_model(kind, tmp_path):
    model, operator = make_tiny_model(kind)
    save_weights(tmp_path / "first.safetensors", model)
    loaded = load_weights(tmp_path / "first.safetensors")
    captures = torch.rand(2, 3, *FRAME_SHAPE)
    assert torch.equal(loaded(operator, captures), model(operator, captures))
    assert loaded.card == model.card
    save_weights(tmp_path / "second.safetensors", loaded)
    assert (tmp_path / "first.safetensors").read_bytes() == (tmp_path / "second.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "newer lensrecon"),
        ({"widths": [10**6] * 3}, "damaged"),
        ({"refinement_widths": [10**6]}, "damaged"),
        ({"coarse_stage_count": 10**9}, "damaged"),
        ({"block_count": 0}, "damaged"),
        ({"camera": 3}, "damaged"),
        ({"camera": {"capture_shape": [3, 10**5, 10**5], "downsample": 1}}, "damaged"),
    ],
)
@pytest.mark.parametrize("kind", ["general", "camera"])
def test_wrong_metadata_is_refused(kind, tmp_path, change, message):
    path = tmp_path / "model.safetensors"
    save_weights(path, make_tiny_model(kind)[0])
    with safetensors.safe_open(path, "pt") as file:
        metadata = json.loads(file.metadata()["lensrecon"]) | change
    tensors = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(tensors, path, {"lensrecon": json.dumps(metadata)})
    with pytest.raises(lensrecon.LensreconError, match=message):
        load_weights(path)


@pytest.mark.parametrize(
    "change", [{"warm_start_count": 10**9}, {"mismatch_interval": 0}, {"block_count": 2.5}]
)
def test_a_schedule_out_of_range_is_refused(tmp_path, change):
    model, _ = make_tiny_model("camera")
    model.calibration.optics.schedule = model.calibration.optics.schedule._replace(**change)
    save_weights(tmp_path / "model.safetensors", model)
    with pytest.raises(lensrecon.LensreconError, match="out of range"):
        load_weights(tmp_path / "model.safetensors")


def test_foreign_pickled_and_non_finite_weights_are_refused(tmp_path):
    path = tmp_path / "model.safetensors"
    model, _ = make_tiny_model("general")
    model.mmcn.admm.start.data[0] = torch.nan
    for write_file, message in [
        (lambda: safetensors.torch.save_file({"x": torch.zeros(1)}, path), "not lensrecon weights"),
        (lambda: torch.save({}, path), "not a safetensors file"),
        (lambda: save_weights(path, model), "NaN"),
    ]:
        write_file()
        with pytest.raises(lensrecon.LensreconError, match=message):
            load_weights(path)
