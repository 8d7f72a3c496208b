"""The standard training loop: each step takes a new batch through the whole network."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lensrecon.optim.optimiser import Optimiser
from lensrecon.training.trainers.base import Trainer, TrainingTask


class BatchPlan(NamedTuple):
    """The counts are for one process."""

    steps_per_cycle: int
    real_count: int
    simulated_count: int | None = None
    """None also leaves the real pairs without augmentation."""


class BatchTrainer(Trainer):
    def __init__(self, task: TrainingTask, optimiser: Optimiser, plan: BatchPlan) -> None:
        super().__init__(task, optimiser)
        self._plan = plan

    def run_cycle(self, get_progress: Callable[[float], float], last_epoch: int | None) -> None:
        plan, group = self._plan, self._group
        self._model.train()
        for _ in range(plan.steps_per_cycle):
            if (progress := group.broadcast_value(get_progress(self.epochs))) >= 1:
                break
            first_position = self.pairs_read + plan.real_count * group.rank
            positions = range(first_position, first_position + plan.real_count)
            rng = np.random.default_rng([self._seed, first_position])
            if plan.simulated_count is None:
                captures, truths = self._load_real_batch(rng, positions)
            else:
                captures, truths = self._load_mixed_batch(rng, positions, plan.simulated_count)
            self._take_step(
                functools.partial(self._model.reconstruct_scenes, self._operator, captures), truths, progress
            )
            self.pairs_read += plan.real_count * group.world_size
        if last_epoch is not None:
            self.pairs_read = min(self.pairs_read, last_epoch * len(self._dataset))
