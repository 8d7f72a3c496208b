"""Files that a release has written must open, whole, in every later one. Never regenerate tests/data."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import lensrecon
from lensrecon.training.run.budget import TrainingBudget
from lensrecon.training.run.checkpoint import Checkpoint
from tests.support.models import PAPER_MODEL_NAMES

DATA = Path(__file__).parents[2] / "data"
PAIRS = DATA / "format-1" / "pairs"


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ("format-1/pairs.safetensors", "format-1/expected.npy"),
        ("format-2/pairs.safetensors", "format-2/expected.npy"),
        *(
            (f"format-2/{name}.safetensors", f"format-2/expected-{name}.npy")
            for name in ("general", *PAPER_MODEL_NAMES)
        ),
        ("format-3/pairs.safetensors", "format-3/expected.npy"),
        ("format-4/pairs.safetensors", "format-4/expected.npy"),
        ("format-5/pairs.safetensors", "format-5/expected.npy"),
        ("format-6/pairs.safetensors", "format-6/expected.npy"),
        ("format-6/general.safetensors", "format-6/expected-general.npy"),
        ("format-7/pairs.safetensors", "format-7/expected.npy"),
        *(
            (f"format-3/{name}.safetensors", f"format-3/expected-{name}.npy")
            for name in ("general", "adapted")
        ),
    ],
)
def test_weights_give_the_same_picture(weights, expected):
    result = lensrecon.reconstruct(PAIRS / "raw/0000.png", PAIRS / "psf.npy", DATA / weights)
    np.testing.assert_allclose(result, np.load(DATA / expected), atol=2e-3)


@pytest.mark.parametrize(("version", "epoch"), [(1, 40), (2, 10), (3, 10), (4, 10), (5, 10)])
def test_a_checkpoint_resumes(cli, version, epoch):
    shutil.copytree(DATA / f"format-{version}", ".", dirs_exist_ok=True)
    notes = cli("train", PAIRS, "--resume", "--epochs", epoch + 1).stderr
    assert f"Resuming at epoch {epoch}.0" in notes and f"Epoch {epoch + 1}.0" in notes


def test_a_checkpoint_of_adapt_resumes(tmp_path, monkeypatch):
    path, calls = Path(shutil.copy(DATA / "format-3/adapted.checkpoint", tmp_path)), itertools.count()
    before = Checkpoint.load(path).history
    monkeypatch.setattr(
        TrainingBudget, "compute_training_progress", lambda *_: 0.5 if next(calls) < 4 else 1.0
    )
    output = path.with_suffix(".safetensors")
    assert lensrecon.adapt(DATA / "format-3/captures", PAIRS / "psf.npy", output=output, resume=True).helped
    after = Checkpoint.load(path).history
    assert after.pairs_read > before.pairs_read
    assert after.log[-1]["simulated_psnr"] > before.psnr_best - 1


@pytest.mark.parametrize("name", ["format-1/pairs", "format-3/pairs", "format-3/adapted"])
def test_a_checkpoint_keeps_its_momentum(name):
    path = DATA / f"{name}.checkpoint"
    old, new = safetensors.torch.load_file(path), Checkpoint.load(path).optimiser
    before, after = (
        torch.cat(
            [
                value.ravel()
                for name, value in tensors.items()
                if name.endswith(("exp_avg", "momentum_buffer"))
            ]
        )
        for tensors in (old, new)
    )
    torch.testing.assert_close(before[before != 0].sort().values, after[after != 0].sort().values)
