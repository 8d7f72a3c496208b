"""Chooses the training loop for a model, a schedule and a device. The constants are empirical."""

import math

import torch

from lensrecon.models.trained import TrainedModel
from lensrecon.runtime.devices import get_free_memory_bytes
from lensrecon.training.trainers.base import Trainer, TrainingTask
from lensrecon.training.trainers.batch import BatchPlan, BatchTrainer
from lensrecon.training.trainers.optimisers import build_adam_optimiser, build_mmcn_optimiser
from lensrecon.training.trainers.replay import ReplayTrainer

PAPER_BATCH_SIZE, PAPER_EPOCH_COUNT = 4, 100
"""From Zeng and Lam 2021."""
_MAX_ADAM_PAIRS_PER_CYCLE = 96
"""For each process."""
_MAX_GPU_BATCH_SIZE = 32
_GPU_BYTES_PER_PIXEL = 6000
"""A generous bound on the memory for backpropagating through one frame."""
_GPU_STEPS_PER_CYCLE = 40
_GPU_LEARNING_RATE_SCALE = 2.5
_GPU_SIMULATION_FACTOR = 10
"""Multiplies the simulated frames per real one, because a GPU would overfit the real ones."""


def choose_gpu_batch_size(model: TrainedModel, device: torch.device) -> int | None:
    """Returns None on the CPU, and on a GPU that cannot backpropagate through two frames at once."""
    assert model.calibration is not None
    if device.type == "cpu":
        return None
    frame_count = get_free_memory_bytes(device) // (
        math.prod(model.calibration.frame_shape) * _GPU_BYTES_PER_PIXEL
    )
    return min(frame_count, _MAX_GPU_BATCH_SIZE) if frame_count > 1 else None


def create_trainer(task: TrainingTask, schedule: str, is_aligned: bool) -> Trainer:
    """Only aligned pairs train the camera. `mmcn` has the same optimiser state on every device."""
    model, dataset, group = task.model, task.dataset, task.group
    if schedule == "paper" or not model.is_mmcn:
        pairs_per_cycle = min(len(dataset) / group.world_size, _MAX_ADAM_PAIRS_PER_CYCLE)
        plan = BatchPlan(math.ceil(pairs_per_cycle / PAPER_BATCH_SIZE), PAPER_BATCH_SIZE)
        return BatchTrainer(task, build_adam_optimiser(model, is_aligned and model.is_mmcn, schedule), plan)
    batch_size = group.broadcast_value(choose_gpu_batch_size(model, group.device))
    if batch_size is None:
        return ReplayTrainer(task, build_mmcn_optimiser(model, is_aligned))
    simulated_per_real = _GPU_SIMULATION_FACTOR * (1 / dataset.real_fraction - 1)
    real_count = min(len(dataset), math.ceil(batch_size / (1 + simulated_per_real)))
    plan = BatchPlan(_GPU_STEPS_PER_CYCLE, real_count, batch_size - real_count if simulated_per_real else 0)
    return BatchTrainer(task, build_mmcn_optimiser(model, is_aligned, _GPU_LEARNING_RATE_SCALE), plan)
