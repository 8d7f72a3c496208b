"""However a run ends, it saves its best weights and says how to continue."""

import itertools
from pathlib import Path

import pytest
import torch

import lensrecon
from lensrecon.models.storage.weights import load_weights
from lensrecon.training.run import supervised
from lensrecon.training.run.budget import MAX_STALE_VALIDATION_COUNT, TrainingBudget
from lensrecon.training.run.checkpoint import Checkpoint
from lensrecon.training.run.coverage import CoverageMonitor
from lensrecon.training.trainers.block_tuner import BlockTuner
from lensrecon.training.trainers.replay import ReplayTrainer
from tests.support.training import TINY_NETWORK, RecordingProgress, interrupt_after


@pytest.fixture
def clock(monkeypatch):
    """Replaces every budget's elapsed time by `clock["seconds"]`."""
    clock = {"seconds": 0.0}
    monkeypatch.setattr(TrainingBudget, "elapsed_seconds", property(lambda _: clock["seconds"]))
    return clock


def set_validation_scores(monkeypatch, scores):
    validate_model = supervised.validate_model
    monkeypatch.setattr(
        supervised,
        "validate_model",
        lambda *arguments: validate_model(*arguments)._replace(psnr=next(scores)),
    )


def assert_equal_weights(first_path, second_path):
    first, second = (load_weights(Path(path)).state_dict() for path in (first_path, second_path))
    torch.testing.assert_close(first, second)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "method_name"), [(supervised.PairedFit, "_fit_flat_field"), (BlockTuner, "_tune_fine_blocks")]
)
def test_timeout_during_calibration_saves_the_calibrated_weights(
    cli, tiny_pairs, short_calibration, monkeypatch, clock, owner, method_name
):
    set_validation_scores(monkeypatch, itertools.count(20))
    monkeypatch.setattr(owner, method_name, lambda *_: clock.update(seconds=1000))
    notes = cli("train", tiny_pairs, *TINY_NETWORK, "--minutes", 1).stderr
    assert "--resume and a larger --minutes" in " ".join(notes.split())
    assert_equal_weights("pairs.safetensors", "pairs.checkpoint")
    checkpoint = Checkpoint.load(Path("pairs.checkpoint"))
    assert checkpoint.camera.optics is not None and checkpoint.history.stage == "blocks"


@pytest.mark.slow
def test_interrupted_run_saves_its_best_and_resumes_exactly(cli, tiny_pairs, short_calibration, monkeypatch):
    command = ("train", tiny_pairs, *TINY_NETWORK, "--epochs", 2, "--resume")
    cli(*command, "-o", "uninterrupted.safetensors")
    set_validation_scores(monkeypatch, itertools.count(20))
    for owner, method_name, call_count in [
        (BlockTuner, "_tune_fine_blocks", 0),
        (ReplayTrainer, "_replay_iterates", 12),
    ]:
        with monkeypatch.context() as patch:
            interrupt_after(patch, owner, method_name, call_count)
            assert "repeat the command with --resume" in " ".join(cli(*command, status=1).stderr.split())
        with pytest.raises(AssertionError):  # The weights are newer than the last checkpoint.
            assert_equal_weights("pairs.safetensors", "pairs.checkpoint")
    assert "Resuming at epoch 1.0" in cli(*command).stderr
    assert_equal_weights("pairs.checkpoint", "uninterrupted.checkpoint")


@pytest.mark.slow
def test_worse_weights_never_replace_the_best(cli, tiny_pairs, short_calibration, monkeypatch):
    set_validation_scores(monkeypatch, itertools.count(30, -1))
    interrupt_after(monkeypatch, ReplayTrainer, "run_cycle", 0)
    assert "validation stops improving" in cli("train", tiny_pairs, *TINY_NETWORK, status=1).stderr
    assert load_weights(Path("pairs.safetensors")).calibration.optics is None


@pytest.mark.slow
@pytest.mark.parametrize(("final_psnr", "expected"), [(24.8, 24.8), (23, 25)])
def test_the_final_weights_win_a_near_tie(
    tiny_pairs, short_calibration, monkeypatch, tmp_path, final_psnr, expected
):
    set_validation_scores(monkeypatch, itertools.chain([20, 22, 25], itertools.repeat(final_psnr)))
    trained = lensrecon.train(tiny_pairs, widths=(4, 4), epochs=1, output=tmp_path / "camera.safetensors")
    assert trained.psnr_after == expected


def test_stalled_validation_starts_a_cooldown(clock):
    open_ended, timed = TrainingBudget(None, None), TrainingBudget(30, None)
    clock["seconds"] = 100
    for budget in (open_ended, timed):
        budget.update_early_stopping(MAX_STALE_VALIDATION_COUNT)
    clock["seconds"] = 125
    assert open_ended.compute_training_progress(0) == pytest.approx(1)
    assert timed.compute_training_progress(0) < 0.1


def test_a_stage_ends_at_its_time_fraction(clock):
    progress_values = []
    for progress in TrainingBudget(10, None).iterate_steps(1000, 0.1, 0):
        progress_values.append(progress)
        clock["seconds"] += 15
    assert progress_values == [0, 0.25, 0.5, 0.75]


def test_a_run_that_cannot_read_all_pairs_estimates_the_time_needed(clock):
    """Here 5 pairs take 10 minutes."""
    progress = RecordingProgress()
    monitor = CoverageMonitor(41, 0, TrainingBudget(None, None), progress)
    for cycle in (1, 2, 3):
        clock["seconds"] = 600 * cycle
        monitor.report_forecast(5 * cycle)
    monitor.report_result(15)
    assert progress.text.count("time for about 15 of the 41 pairs") == 1
    assert "read only 15 of the 41 pairs" in progress.text
    assert "--resume --epochs 3, which would take about 4 hours" in progress.text
