"""The base class of the runs of `train` and `adapt`."""

import abc
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lensrecon.calibration.optics_setup import StepIterator
from lensrecon.runtime.distributed import ProcessGroup
from lensrecon.runtime.progress import Progress
from lensrecon.training.data.datasets import Dataset
from lensrecon.training.losses.catalogue import Loss, needs_aligned_pairs
from lensrecon.training.run.budget import TrainingBudget
from lensrecon.training.run.checkpoint import Checkpoint
from lensrecon.training.run.output_paths import OutputPaths
from lensrecon.training.trainers.base import TrainingTask
from lensrecon.training.trainers.block_tuner import BlockTuner
from lensrecon.training.trainers.factory import choose_gpu_batch_size, create_trainer

_GPU_TUNING_TIME_SCALE = 0.1
"""Block tuning takes single frames, which cost a GPU as much as whole batches. An empirical choice."""


class RunContext(NamedTuple):
    """What a run needs beyond its checkpoint and its captures."""

    photos: Sequence[Path]
    dark_directory: Path | None
    """Holds one dark frame for each capture."""
    outputs: OutputPaths
    budget: TrainingBudget
    group: ProcessGroup
    progress: Progress


class StagedRun(abc.ABC):
    """Takes a checkpoint through its remaining stages: physics, blocks and network."""

    def __init__(self, checkpoint: Checkpoint, context: RunContext, pair_count: int = 0) -> None:
        """`pair_count` is the length of an epoch, which sets the stages' step counts under `--epochs`."""
        self.checkpoint, self.history, self._pair_count = checkpoint, checkpoint.history, pair_count
        self._photos, self._outputs, self._budget = context.photos, context.outputs, context.budget
        self._group, self._progress = context.group, context.progress
        checkpoint.model.to(self._group.device)

    @abc.abstractmethod
    def _save_if_best(self) -> None:
        """Scores the current model, and writes the weights file if it is the best so far."""

    @contextlib.contextmanager
    def save_on_interrupt(self) -> Iterator[None]:
        """Saves the best weights on Ctrl-C. The last checkpoint is kept, so that resuming repeats exactly."""
        try:
            yield
        except KeyboardInterrupt:
            if self._group.is_primary:
                self._progress.note("Interrupted. Saving the best weights; press Ctrl-C again to skip that.")
                self._save_if_best()
                self._progress.note(
                    f"{self._outputs.weights} has the best weights so far. "
                    "To continue, repeat the command with --resume."
                )
            raise

    def broadcast_checkpoint(self) -> None:
        """Sends the primary process's checkpoint to the others, which call `receive_checkpoint`."""
        if self._group.world_size > 1:
            self._group.broadcast_value(self.checkpoint.to_bytes())

    def save_checkpoint(self) -> None:
        self.history.seconds = self._budget.elapsed_seconds
        self._outputs.write_checkpoint(self.checkpoint.to_bytes())

    def _report_timeout(self) -> None:
        self._progress.note(
            f"The time limit was reached before the network was trained. {self._outputs.weights} has the "
            "best weights so far. To continue, repeat the command with --resume and a larger --minutes."
        )

    def _make_step_iterator(self, stage_time_fraction: float) -> StepIterator:
        """Returns the step iterator of a stage that may take the given fraction of the run."""

        def iterate_steps(step_count: int, time_fraction: float) -> Iterator[float]:
            time_fraction *= stage_time_fraction
            for progress in self._budget.iterate_steps(step_count, time_fraction, self._pair_count):
                self._progress.advance(self._budget.compute_run_progress(0))
                yield progress

        return iterate_steps

    def _run_block_tuner(self, dataset: Dataset, time_fraction: float) -> None:
        """If the run's deadline cuts the stage short, a resumed run continues it."""
        model = self.checkpoint.model
        if choose_gpu_batch_size(model, self._group.device):
            time_fraction *= _GPU_TUNING_TIME_SCALE
        BlockTuner(model, dataset, self.history.seed).tune_blocks(self._make_step_iterator(time_fraction))
        if not self._budget.is_expired:
            self.history.stage = "network"

    def _run_cycles(self, dataset: Dataset, loss: Loss, cycles_per_yield: int = 1) -> Iterator[None]:
        """Trains the network until the budget ends. The checkpoint object is up to date at each yield."""
        checkpoint, history, budget, group = self.checkpoint, self.history, self._budget, self._group
        if history.pairs_read == 0:
            history.calibration_seconds = budget.elapsed_seconds
        budget.calibration_seconds = history.calibration_seconds
        task = TrainingTask(checkpoint.model, dataset, loss, group, history.seed, history.pairs_read)
        trainer = create_trainer(task, history.schedule, needs_aligned_pairs(history.loss))
        trainer.optimiser.load_state_dict(checkpoint.optimiser)

        def get_progress(completed_epochs: float) -> float:
            self._progress.advance(budget.compute_run_progress(completed_epochs))
            return budget.compute_training_progress(completed_epochs)

        def is_complete() -> bool:
            return group.broadcast_value(budget.compute_training_progress(trainer.epochs)) >= 1

        while not is_complete():
            for cycle_index in range(cycles_per_yield):
                if cycle_index and is_complete():
                    break
                trainer.run_cycle(get_progress, budget.epochs)
            history.pairs_read = trainer.pairs_read
            checkpoint.optimiser, checkpoint.discriminator = trainer.optimiser.state_dict(), loss.state_dict()
            yield


def receive_checkpoint(group: ProcessGroup) -> Checkpoint:
    """Blocks until the primary process calls `StagedRun.broadcast_checkpoint`."""
    return Checkpoint.from_bytes(group.broadcast_value(b""))
