"""The base class of the network's training loops."""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lensrecon.models.trained import TrainedModel
from lensrecon.optim.optimiser import Optimiser
from lensrecon.runtime.distributed import ProcessGroup
from lensrecon.training.data.datasets import Dataset
from lensrecon.training.data.simulator import Example
from lensrecon.training.losses.catalogue import Loss


class TrainingTask(NamedTuple):
    model: TrainedModel
    dataset: Dataset
    loss: Loss
    group: ProcessGroup
    seed: int
    pairs_read: int
    """By all processes, before this trainer starts."""


class _StepModule(nn.Module):
    """Gives DistributedDataParallel one `forward` for steps that run different parts of the model."""

    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute_scenes: Callable[[], Tensor], truths: Tensor) -> Tensor:
        return self.model.render_scenes(compute_scenes(), (truths.shape[-2], truths.shape[-1]))


class Trainer(abc.ABC):
    """Works in cycles. Each depends only on the checkpointed state, so a resumed run repeats exactly."""

    def __init__(self, task: TrainingTask, optimiser: Optimiser) -> None:
        self._model, self._dataset, self._loss, self._group, self._seed, self.pairs_read = task
        self.optimiser = optimiser
        assert self._model.calibration is not None
        self._operator = self._model.calibration.build_operator()
        self._model.requires_grad_(False)
        for parameter in optimiser.parameters:
            parameter.requires_grad_()
        self._step_module = self._group.wrap_data_parallel(_StepModule(self._model))

    @property
    def epochs(self) -> float:
        return self.pairs_read / len(self._dataset)

    @abc.abstractmethod
    def run_cycle(self, get_progress: Callable[[float], float], last_epoch: int | None) -> None:
        """`get_progress` maps completed epochs to the completed fraction. At 1, the cycle ends early."""

    def _load_real_batch(self, rng: np.random.Generator, positions: Sequence[int]) -> Example:
        """A position counts pairs from the start of training. Each epoch has its own order."""
        examples = []
        for position in positions:
            epoch, index = divmod(position, len(self._dataset))
            order = np.random.default_rng([self._seed, epoch]).permutation(len(self._dataset))
            examples.append(self._dataset.get_example(rng, int(order[index])))
        captures, truths = map(torch.stack, zip(*examples, strict=True))
        return captures, truths

    def _load_mixed_batch(
        self, rng: np.random.Generator, positions: Sequence[int], simulated_count: int
    ) -> Example:
        """Returns the augmented real pairs at those positions, followed by simulated ones."""
        batches = []
        if positions:
            batches.append(self._dataset.augment_batch(rng, *self._load_real_batch(rng, positions)))
        if simulated_count:
            batches.append(self._dataset.simulate_batch(rng, simulated_count))
        captures, truths = map(torch.cat, zip(*batches, strict=True))
        return captures, truths

    def _take_step(self, compute_scenes: Callable[[], Tensor], truths: Tensor, progress: float) -> None:
        results = self._step_module(compute_scenes, truths)
        self.optimiser.step(self._loss(results, truths, progress), progress)
