"""The quick way to train `mmcn` on a CPU.

A cycle first passes a few new frames through the ADMM blocks, some of them with gradients. It then replays
their iterates through the U-Net several times, which needs no FFT. The constants are empirical.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lensrecon.models.mmcn.iterates import AdmmIterates
from lensrecon.training.trainers.base import Trainer

MIN_BATCHES_PER_CYCLE, MAX_BATCHES_PER_CYCLE = 4, 32
PIXELS_PER_CYCLE = 4_200_000
PIXELS_PER_BATCH, MAX_FRAMES_PER_BATCH = 24_000, 8
"""Small frames are batched, because a step has a fixed overhead."""
REPLAY_SCHEDULE, EXPENSIVE_REPLAY_SCHEDULE = (2, 2), (3, 4)
"""The replays of each batch, and the interval of the batches that train the whole network."""
BATCHES_PER_REPLAY_STEP = 2


class ReplayTrainer(Trainer):
    def run_cycle(self, get_progress: Callable[[float], float], last_epoch: int | None) -> None:
        model, group = self._model, self._group
        is_large = not model.can_train_end_to_end
        replay_count, gradient_interval = (
            EXPENSIVE_REPLAY_SCHEDULE if is_large or model.mmcn.coarse else REPLAY_SCHEDULE
        )
        batch_size, frame_count, real_count = self._plan_cycle(last_epoch)
        rng = np.random.default_rng([self._seed, self.pairs_read, group.rank])
        # The frames numbered below `real_count` are real, and the others are simulated.
        batches = list(itertools.batched(rng.permutation(frame_count).tolist(), batch_size, strict=False))
        replay_order = np.concatenate([rng.permutation(len(batches)) for _ in range(replay_count)])
        replay_steps = list(
            itertools.batched(replay_order, 1 if is_large else BATCHES_PER_REPLAY_STEP, strict=False)
        )
        first_position = self.pairs_read + real_count * group.rank
        step_count = len(batches) + len(replay_steps)
        model.train()
        stored: list[tuple[AdmmIterates, Tensor]] = []
        for step in range(step_count):
            pairs_read = self.pairs_read + real_count * group.world_size * step / step_count
            epochs = pairs_read / len(self._dataset)
            if last_epoch is not None:
                epochs = min(epochs, last_epoch - 1e-6)  # The last cycle may overshoot, and must complete.
            if (progress := group.broadcast_value(get_progress(epochs))) >= 1:
                break
            if step >= len(batches):
                self._replay_iterates(
                    [stored[index] for index in replay_steps[step - len(batches)]], progress
                )
                continue
            positions = [first_position + frame for frame in batches[step] if frame < real_count]
            captures, truths = self._load_mixed_batch(rng, positions, len(batches[step]) - len(positions))
            if is_large or step % gradient_interval:
                with torch.no_grad():
                    iterates = model.compute_iterates(self._operator, captures)
            else:
                iterates = self._train_end_to_end(captures, truths, progress)
            stored.append((iterates.detach(), truths))
        self.pairs_read += math.ceil(real_count * len(stored) / len(batches)) * group.world_size

    def _plan_cycle(self, last_epoch: int | None) -> tuple[int, int, int]:
        """Returns the batch size, and this process's counts of all frames and of real frames."""
        dataset, pixel_count = self._dataset, math.prod(self._operator.sensor)
        batch_size = min(
            MAX_FRAMES_PER_BATCH, PIXELS_PER_BATCH // pixel_count, len(dataset) // MAX_BATCHES_PER_CYCLE
        )
        batch_size = max(1, batch_size)
        batch_count = min(MAX_BATCHES_PER_CYCLE, max(MIN_BATCHES_PER_CYCLE, PIXELS_PER_CYCLE // pixel_count))
        max_frame_count = batch_size * batch_count
        real_count = min(len(dataset), max(1, round(max_frame_count * dataset.real_fraction)))
        if last_epoch is not None:
            remaining_count = last_epoch * len(dataset) - self.pairs_read
            real_count = min(real_count, math.ceil(remaining_count / self._group.world_size))
        return batch_size, min(max_frame_count, round(real_count / dataset.real_fraction)), real_count

    def _train_end_to_end(self, captures: Tensor, truths: Tensor, progress: float) -> AdmmIterates:
        """Takes a step for the whole network, and returns the iterates of its forward pass."""
        computed: list[AdmmIterates] = []

        def compute_scenes() -> Tensor:
            computed.append(self._model.compute_iterates(self._operator, captures))
            return self._model.mmcn.refine_iterates(computed[0])

        self._take_step(compute_scenes, truths, progress)
        return computed[0]

    def _replay_iterates(self, batches: list[tuple[AdmmIterates, Tensor]], progress: float) -> None:
        iterates, truths = zip(*batches, strict=True)
        joined = AdmmIterates.concatenate(iterates)
        self._take_step(lambda: self._model.mmcn.refine_iterates(joined), torch.cat(truths), progress)
