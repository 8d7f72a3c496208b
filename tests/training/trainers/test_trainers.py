import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import lensrecon
from lensrecon.models.storage.weights import load_weights
from lensrecon.training.run.checkpoint import Checkpoint
from lensrecon.training.trainers import factory
from lensrecon.training.trainers.batch import BatchTrainer
from lensrecon.training.trainers.replay import ReplayTrainer
from tests.support.models import PAPER_MODEL_NAMES
from tests.support.training import TINY_NETWORK, TINY_SIZE, interrupt_after, read_log

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("short_calibration")]


@pytest.mark.parametrize("name", PAPER_MODEL_NAMES)
def test_each_paper_model_trains_and_reconstructs_without_a_psf(cli, tiny_pairs, name):
    cli("train", tiny_pairs, "--model", name, "--widths", "4,4", "--epochs", 4, "--loss", "mse")
    checkpoint = Checkpoint.load(Path("pairs.checkpoint"))
    torch.manual_seed(0)
    untrained = type(checkpoint.model).from_architecture(name, (4, 4), checkpoint.camera)
    for (key, before), after in zip(
        untrained.network.named_parameters(), checkpoint.model.network.parameters(), strict=True
    ):
        assert not torch.equal(before, after), key
    assert lensrecon.reconstruct(tiny_pairs / "raw/0000.png", model="pairs.safetensors").shape == (
        *TINY_SIZE,
        3,
    )


def test_paper_schedule_decays_linearly_over_100_epochs(cli, tiny_pairs, monkeypatch):
    learning_rates, take_step = [], torch.optim.Adam.step

    def record_learning_rate(adam):
        learning_rates.extend(
            group["lr"] for group in adam.param_groups if group["params"][0].grad is not None
        )
        return take_step(adam)

    monkeypatch.setattr(torch.optim.Adam, "step", record_learning_rate)
    interrupt_after(monkeypatch, BatchTrainer, "run_cycle", 5)
    notes = cli("train", tiny_pairs, "--model", "unet", "--widths", 2, "--schedule", "paper", status=1).stderr
    assert "after epoch 100" in notes
    np.testing.assert_allclose(learning_rates, np.linspace(1e-4, 1e-6, 101)[:10:2])  # A batch is two epochs.


def test_replay_batches_small_frames_and_reads_each_pair_once_per_epoch(cli, monkeypatch):
    cli("simulate", "--size", "32x40", "--count", 78, "--grey", "-o", "p")
    batches = []

    def record_batch(trainer, rng, positions, simulated_count):
        batches.append((positions, simulated_count))
        return (torch.rand(1, 1, *TINY_SIZE),) * 2

    monkeypatch.setattr(ReplayTrainer, "_load_mixed_batch", record_batch)
    monkeypatch.setattr(ReplayTrainer, "_take_step", lambda _, compute_scenes, *rest: compute_scenes())
    monkeypatch.setattr(
        "lensrecon.training.run.supervised.SupervisedRun._fit_physics",
        lambda run: setattr(run.history, "stage", "network"),
    )
    cli("train", "p", *TINY_NETWORK, "--epochs", 1)
    assert sorted(position for positions, _ in batches for position in positions) == list(range(70))
    assert max(len(positions) + simulated_count for positions, simulated_count in batches) == 2


def test_run_with_gpu_batches_resumes_on_the_cpu(cli, tiny_pairs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(factory, "choose_gpu_batch_size", lambda *_: 3)
        first = lensrecon.train(tiny_pairs, widths=(4, 4), epochs=1)
    assert first.epochs == 1 and load_weights(Path("pairs.checkpoint")).mmcn.unet.head.weight.any()
    assert lensrecon.train(tiny_pairs, epochs=2, resume=True).epochs == 2


def test_contextual_loss_trains_on_unaligned_pairs(cli, tiny_pairs, vgg):
    shutil.copytree(tiny_pairs, "p")
    shutil.copy("p/truth/0000.png", "p/truth/0001.png")
    notes = cli("train", "p", "--model", "le-admm", "--loss", "contextual", "--epochs", 2).stderr
    assert "Training on 2 pairs with the contextual" in notes
    assert Checkpoint.load(Path("p.checkpoint")).history.loss_best == min(
        row["loss"] for row in read_log("p")
    )


def test_adversarial_run_resumes_with_its_discriminator(cli, tiny_pairs, vgg, monkeypatch):
    command = (
        "train",
        tiny_pairs,
        "--model",
        "le-admm",
        "--widths",
        4,
        "--loss",
        "adversarial",
        "--epochs",
        8,
    )
    cli(*command, "-o", "uninterrupted.safetensors")
    with monkeypatch.context() as patch:
        interrupt_after(patch, BatchTrainer, "run_cycle", 3)
        cli(*command, status=1)
    assert "--loss adversarial" in cli("train", tiny_pairs, "--resume", "--loss", "mse", status=1).stderr
    assert "discriminator" in cli("train", tiny_pairs, "--resume", "--epochs", 8).stderr
    resumed, expected = (Checkpoint.load(Path(f"{name}.checkpoint")) for name in ("pairs", "uninterrupted"))
    assert expected.discriminator["optimiser.0.0.step"] == 2
    torch.testing.assert_close(resumed.discriminator, expected.discriminator)
    torch.testing.assert_close(resumed.model.state_dict(), expected.model.state_dict())
