"""Which pairs a run trains on, validates on and skips."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import lensrecon
from lensrecon.calibration.initialisation import initialise_camera_model
from lensrecon.sensor.pictures import read_picture
from lensrecon.training.run import initial_model
from lensrecon.training.run.supervised import SupervisedRun
from tests.support.training import TINY_NETWORK

pytestmark = pytest.mark.usefixtures("identity_registration")
WITHOUT_TRAINING = (*TINY_NETWORK, "--minutes", 0.001)


def test_copies_of_one_pair_are_refused(cli, tiny_pairs):
    shutil.copytree(tiny_pairs, "p", ignore=shutil.ignore_patterns("*.png"))
    rng = np.random.default_rng(0)
    for index in range(8):
        for subdirectory in ("raw", "truth"):
            image = read_picture(tiny_pairs / subdirectory / "0000.png", "")
            np.save(f"p/{subdirectory}/{index}.npy", image + rng.normal(0, 0.002, image.shape))
    assert "repeat a scene" in cli("calibrate", "p", status=1).stderr
    assert "of different scenes" in cli("train", "p", *WITHOUT_TRAINING, status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("mismatched", "does not show the same scene"),
        ("black", "is black"),
        ("repeated", "repeats a held-out"),
    ],
)
def test_validation_pair_is_valid_and_never_fitted(cli, monkeypatch, fault, message):
    lensrecon.simulate("p", size=(64, 80), count=10)
    stems = [f"{index:04}" for index in np.random.default_rng(0).permutation(10)]
    for subdirectory in ("raw", "truth"):
        first = Path("p", subdirectory, f"{stems[0]}.png")
        if fault == "repeated":
            shutil.copy(first, first.with_stem(stems[5]))
        elif fault == "black":
            np.save(first.with_suffix(".npy"), read_picture(first, "") * 1e-3)
            first.unlink()
        elif subdirectory == "truth":
            shutil.copy(first.with_stem(stems[5]), first)
    fitted_pairs, runs = [], []

    def record_fitted_pairs(pairs, *arguments):
        fitted_pairs[:] = pairs
        return initialise_camera_model(pairs, *arguments)

    monkeypatch.setattr(initial_model, "initialise_camera_model", record_fitted_pairs)
    monkeypatch.setattr(SupervisedRun, "calibrate_camera", lambda run: runs.append(run))
    assert cli("train", "p", *WITHOUT_TRAINING).stderr.count(message) == 1
    held_out, skipped = (stems[0], stems[5]) if fault == "repeated" else (stems[1], stems[0])
    assert [pair.raw.stem for pair in runs[0].validation_pairs] == [held_out]
    for pairs in (fitted_pairs, runs[0].training_pairs):
        assert {pair.raw.stem for pair in pairs} == set(stems) - {held_out, skipped}
