"""Fixtures and settings for all tests."""

import os

import pytest
import threadpoolctl
import torch
from click.testing import CliRunner
from hypothesis import settings

import lensrecon
from lensrecon.cli import main
from lensrecon.evaluation.lpips import Lpips
from lensrecon.training.run.budget import TrainingBudget
from tests.support.paths import SHARED_DATA_DIRECTORY

# Each pytest worker uses one thread, and so does each subprocess that it starts.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
torch.set_num_threads(1)
threadpoolctl.threadpool_limits(1)
# In seconds. A very large timeout inherited from the environment would overflow in httpcore2.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"


settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """A directory of six simulated 64x80 RGB pairs and psf.npy. Tests must not modify it."""
    return lensrecon.simulate(tmp_path_factory.mktemp("camera") / "pairs", size=(64, 80), count=6, mismatch=1)


@pytest.fixture(scope="session")
def shared():
    """The directory of real captures."""
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("needs the real captures in ../shared")
    return SHARED_DATA_DIRECTORY


@pytest.fixture
def identity_registration(monkeypatch):
    """Replaces the registration search with the identity homography."""
    monkeypatch.setattr("lensrecon.calibration.initialisation.register_truths", lambda *_: torch.eye(3))


@pytest.fixture
def short_calibration(monkeypatch, identity_registration):
    """Limits each calibration stage to 3 steps, for tests that do not depend on its quality."""
    iterate_steps = TrainingBudget.iterate_steps
    monkeypatch.setattr(TrainingBudget, "iterate_steps", lambda self, _, *rest: iterate_steps(self, 3, *rest))


@pytest.fixture(scope="session")
def vgg():
    """LPIPS with VGG-16. Skips the test if the weights cannot be downloaded."""
    try:
        return Lpips("vgg")
    except lensrecon.LensreconError as error:
        pytest.skip(str(error))


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Changes to an empty directory. Returns a function that runs a command and asserts its exit `status`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run_command
