"""A run preserves earlier weights, and resumes only with its own pairs and options."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import lensrecon
from lensrecon.models.storage.weights import load_weights
from lensrecon.training.run.checkpoint import Checkpoint
from lensrecon.training.run.supervised import SupervisedRun
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.training import TINY_NETWORK, TINY_SIZE, interrupt_after

WITHOUT_TRAINING = (*TINY_NETWORK, "--minutes", 0.001)
pytestmark = pytest.mark.usefixtures("short_calibration")


def read_all_files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.slow
def test_resuming_requires_the_same_pairs_and_options(cli, tiny_pairs):
    shutil.copytree(tiny_pairs, "p")
    lensrecon.simulate("other", size=TINY_SIZE, count=3, seed=5)
    np.save("dark.npy", np.zeros((*TINY_SIZE, 3)))
    cli("train", "p", *WITHOUT_TRAINING, "--seed", 3, "--black-level", 1)
    files, resume_options = read_all_files(), ("--resume", "--minutes", 0.001, "-o", "p.safetensors")
    for arguments, message in [
        ("other", "other pairs"),
        ("p --psf other/psf.npy", "another --psf"),
        ("p --psf gone.npy", "gone.npy: no such file"),
        ("p --black-level 2", "with --black-level 1"),
        ("p --downsample 2", "with --downsample 1"),
        ("p --seed 0", "with --seed 3"),
        ("p --widths 8,16", "with --widths 4,4"),
        ("p --dark dark.npy", "--dark"),
        ("p --bayer RGGB", "without --bayer"),
        ("p --model unet", "another --model"),
    ]:
        assert message in cli("train", *arguments.split(), *resume_options, status=1).stderr
        assert read_all_files() == files
    for arguments in ("", "--psf p/psf.npy --black-level 1 --downsample 1 --seed 3 --widths 4,4"):
        assert "Resuming" in cli("train", "p", *arguments.split(), *resume_options).stderr

    Path("p.safetensors").unlink()  # As after a kill between the first checkpoint and the first weights.
    cli("train", "p", *resume_options)
    assert load_weights(Path("p.safetensors")).widths == (4, 4)
    shutil.copy(TEST_DATA_DIRECTORY / "format-1/pairs.safetensors", "p.safetensors")
    assert "not from this run" in cli("train", "p", *resume_options, status=1).stderr
    shutil.copy("other/psf.npy", "p")
    assert "another PSF" in cli("train", "p", *resume_options, status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("format_version", [1, 2, 3])
def test_checkpoint_without_fingerprints_is_checked_against_its_camera(cli, format_version):
    shutil.copytree(TEST_DATA_DIRECTORY / f"format-{format_version}", ".", dirs_exist_ok=True)
    pairs = TEST_DATA_DIRECTORY / "format-1/pairs"
    lensrecon.simulate("other", size=np.load(pairs / "psf.npy").shape[:2], count=3, seed=5)
    files, options = read_all_files(), ("--resume", "--minutes", 0.001, "-o", "pairs.safetensors")
    assert "other pairs" in cli("train", "other", *options, status=1).stderr
    assert "another --psf" in cli("train", pairs, "--psf", "other/psf.npy", *options, status=1).stderr
    assert "without --black-level" in cli("train", pairs, "--black-level", 9, *options, status=1).stderr
    assert "Resuming" in cli("train", pairs, "--psf", pairs / "psf.npy", *options).stderr
    assert read_all_files() == files


@pytest.mark.slow
def test_overwrite_replaces_valid_weights_only_with_trained_ones(cli, tiny_pairs, monkeypatch):
    for suffix in ("safetensors", "checkpoint"):
        shutil.copy(TEST_DATA_DIRECTORY / f"format-1/pairs.{suffix}", ".")
    files = read_all_files()
    with monkeypatch.context() as patch:
        interrupt_after(patch, SupervisedRun, "calibrate_camera", 0)
        cli("train", tiny_pairs, *WITHOUT_TRAINING, "--overwrite", status=1)
    assert (
        "pairs.safetensors is unchanged" in cli("train", tiny_pairs, *WITHOUT_TRAINING, "--overwrite").stderr
    )
    assert read_all_files() == files
    assert "--model pairs.safetensors" in cli("train", tiny_pairs, "--resume", "--epochs", 1).stdout
    assert load_weights(Path("pairs.safetensors")).widths == (4, 4)
    assert Checkpoint.load(Path("pairs.checkpoint")).history.pairs_read == 2
    assert len(list(Path().iterdir())) == 4


def test_existing_weights_are_replaced_only_with_overwrite(cli, tiny_pairs):
    Path("pairs.safetensors").write_bytes(b"existing")
    for options in ([], ["--resume"], ["--overwrite", "--model", "pairs.safetensors"]):
        cli("train", tiny_pairs, "--epochs", 1, *options, status=1)
    assert Path("pairs.safetensors").read_bytes() == b"existing"
    cli("train", tiny_pairs, *WITHOUT_TRAINING, "--overwrite")
    assert load_weights(Path("pairs.safetensors")).widths == (4, 4)


def test_concurrent_run_with_the_same_output_is_refused(cli, tiny_pairs, monkeypatch):
    errors = []

    def start_second_runs(_):
        for flag in ("--overwrite", "--resume"):
            errors.append(cli("train", tiny_pairs, *WITHOUT_TRAINING, flag, status=1).stderr)

    monkeypatch.setattr(SupervisedRun, "calibrate_camera", start_second_runs)
    lensrecon.train(tiny_pairs, widths=(4, 4), minutes=0.001)
    assert ["is writing it" in error for error in errors] == [True, True]


def test_only_an_earlier_runs_sheet_is_replaced(cli, tiny_pairs):
    Path("pairs.comparison.png").write_bytes(b"unrelated")
    assert (
        "pairs.comparison.png: already exists" in cli("train", tiny_pairs, *WITHOUT_TRAINING, status=1).stderr
    )
    cli("train", tiny_pairs, *WITHOUT_TRAINING, "--overwrite")
    Path("pairs.safetensors").unlink()
    Path("pairs.checkpoint").unlink()
    cli("train", tiny_pairs, *WITHOUT_TRAINING)
