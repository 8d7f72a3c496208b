"""Every model on an accelerator: an imitated one, and CUDA where there is a GPU."""

import numpy as np
import pytest
import torch

import lensrecon
from lensrecon.models.mmcn import binning
from lensrecon.sensor.pictures import read_picture
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.tagged_device import TAGGED_DEVICE, TaggedDeviceMode

PAIRS = TEST_DATA_DIRECTORY / "format-1/pairs"
CAMERA_WEIGHTS = TEST_DATA_DIRECTORY / "format-5/pairs.safetensors"
MODELS = {
    "wiener": {"model": "wiener", "psf": PAIRS / "psf.npy"},
    "admm": {"model": "admm", "psf": PAIRS / "psf.npy"},
    "fista": {"model": "fista", "psf": PAIRS / "psf.npy", "iterations": 5},
    "mmcn": {"model": "mmcn", "psf": PAIRS / "psf.npy"},
    "truth view": {"model": CAMERA_WEIGHTS},
    "scene view": {"model": CAMERA_WEIGHTS, "view": "scene"},
}


@pytest.fixture
def device_mode(monkeypatch):
    for module in ("runtime.devices", "reconstruction.depth.pipeline"):
        monkeypatch.setattr(f"lensrecon.{module}.select_device", lambda *_: TAGGED_DEVICE)
    return TaggedDeviceMode()


@pytest.mark.parametrize("is_saturated", [False, True])
@pytest.mark.parametrize("name", [name for name in MODELS if name != "wiener"])
def test_a_batch_mixes_no_devices_and_synchronises_at_most_twice(
    name, is_saturated, device_mode, monkeypatch
):
    monkeypatch.setattr("lensrecon.reconstruction.batch_solver.MAX_PARALLEL_FRAME_PIXELS", 0)
    monkeypatch.setattr(binning, "MAX_UNBINNED_PIXELS", 0)
    monkeypatch.setattr(binning, "MIN_BINNED_SIDE_PIXELS", 0)
    capture = read_picture(PAIRS / "raw/0000.png", "capture")
    if is_saturated:
        capture = capture.clip(max=np.quantile(capture, 0.97))
    with device_mode:
        reconstructor = lensrecon.Reconstructor(**MODELS[name], focus=1)
        reconstructor(capture)
        device_mode.synchronisations.clear()
        reconstructor(capture)
    assert 1 <= len(device_mode.synchronisations) <= 2, device_mode.synchronisations


def test_depth_mixes_no_devices(device_mode):
    with device_mode:
        lensrecon.depth(PAIRS / "raw/0000.png", PAIRS / "psf.npy", scales=(0.95, 1.05, 3), iterations=2)
    assert any("StackOperator" in name for name in device_mode.tagged_operations)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", MODELS)
def test_a_gpu_gives_the_same_results_as_the_cpu(name):
    on_cpu, on_gpu = (lensrecon.Reconstructor(**MODELS[name], device=device) for device in ("cpu", "cuda"))
    for path in sorted((PAIRS / "raw").iterdir()):
        expected = on_cpu(path)
        assert np.linalg.norm(on_gpu(path) - expected) < 0.01 * np.linalg.norm(expected)
