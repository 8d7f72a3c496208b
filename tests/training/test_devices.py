"""`train`, `adapt` and `calibrate` keep their tensors on the chosen device."""

import importlib

import pytest
import torch

import lensrecon
from lensrecon.calibration import psf_estimation
from lensrecon.calibration.blind import fit
from lensrecon.training.adaptation import blind_run
from lensrecon.training.losses.pixel import compute_pixel_loss
from lensrecon.training.run.budget import TrainingBudget
from lensrecon.training.trainers import factory
from tests.support.tagged_device import TAGGED_DEVICE, TaggedDeviceMode

pytestmark = pytest.mark.slow


@pytest.fixture
def device_mode(monkeypatch, tmp_path, identity_registration):
    """Also cuts each stage to one step, and the network's training to one batch."""
    monkeypatch.chdir(tmp_path)
    for name in ("train", "adapt", "calibrate"):
        monkeypatch.setattr(
            importlib.import_module(f"lensrecon.api.{name}"), "select_device", lambda *_: TAGGED_DEVICE
        )
    monkeypatch.setattr(TrainingBudget, "iterate_steps", lambda *_: [0.5])
    monkeypatch.setattr(TrainingBudget, "compute_training_progress", lambda _, epochs: float(epochs > 0))
    monkeypatch.setattr(factory, "choose_gpu_batch_size", lambda *_: 2)
    return TaggedDeviceMode()


@pytest.fixture(scope="module")
def grey_pairs(tmp_path_factory):
    return lensrecon.simulate(tmp_path_factory.mktemp("grey") / "pairs", size=(40, 48), count=7, grey=True)


def test_train_stays_on_the_device(tiny_pairs, device_mode):
    with device_mode:
        lensrecon.train(tiny_pairs, widths=(4, 4))
    assert {"PairedFit._refine_psf", "PairSimulator._simulate_captures"} <= device_mode.tagged_operations


def test_adapt_stays_on_the_device(grey_pairs, device_mode, monkeypatch):
    monkeypatch.setattr(fit, "ITERATIONS_PER_STEP", 1)
    monkeypatch.setattr(blind_run.statistics, "median_low", lambda _: 1)
    monkeypatch.setattr(blind_run, "MIN_SAVING", -10)
    monkeypatch.setattr(blind_run, "MIN_ESTIMATED_GAIN_DB", -100)
    monkeypatch.setattr(blind_run, "_GAIN_PAIR_COUNT", 1)
    monkeypatch.setattr(blind_run, "_VALIDATION_PAIR_COUNT", 1)
    with device_mode:
        lensrecon.adapt(grey_pairs / "raw", grey_pairs / "psf.npy", photos=grey_pairs / "truth")
    assert {"Objective.compute_costs", "compute_pixel_loss"} <= device_mode.tagged_operations


def test_calibrate_stays_on_the_device(grey_pairs, device_mode, monkeypatch):
    monkeypatch.setattr("lensrecon.calibration.paired_fit.STEPS_PER_PHASE", 1)
    monkeypatch.setattr("lensrecon.calibration.dehazing.HAZE_FRACTIONS", (0.1,))
    monkeypatch.setattr(psf_estimation, "_THUMBNAIL_ITERATIONS", 20)
    with device_mode:
        lensrecon.calibrate(grey_pairs)
    assert {"estimate_psf", "PairedFit._refine_psf"} <= device_mode.tagged_operations


def test_tagged_device_detects_mixed_operands():
    with TaggedDeviceMode(), pytest.raises(AssertionError, match="mixes devices"):
        compute_pixel_loss(torch.rand(1, 1, 4, 4).to(TAGGED_DEVICE), torch.rand(1, 1, 4, 4))
