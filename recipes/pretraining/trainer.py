"""The training loop of the general weights. All parts of the network learn together."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from lensrecon.models.layers.convolution import split_parameters
from lensrecon.models.mmcn.network import Mmcn
from lensrecon.models.storage import weights
from lensrecon.models.trained import TrainedModel
from lensrecon.optim.optimiser import Optimiser
from lensrecon.reconstruction.worker_pool import map_parallel
from recipes.pretraining.gradients import BatchGradients, GraphedGradients, compute_gradients
from recipes.pretraining.replay_buffer import ReplayBuffer
from recipes.pretraining.sources import SourceImages

EXTRA_COARSE_COUNT = 3
"""Examples that only the coarse solver sees, in each batch at `batch_scale=1`. They cost little."""
CHECKPOINT_INTERVAL_SECONDS = 120
# Peak learning rates for one batch at `batch_scale=1`. They are design choices.
KERNEL_LEARNING_RATE = 4e-4
HEAD_LEARNING_RATE = 2.5e-4
PENALTY_LEARNING_RATE = 0.01


class TrainingPlan(NamedTuple):
    """A run ends after `steps` or `minutes`, whichever comes first. Its learning rates fall to zero."""

    steps: int
    minutes: float = math.inf
    batch_scale: int = 1
    """Multiplies the batch size."""
    batch_count: int = 1
    """Batches in each step, which a CPU's threads share. The learning rates grow with both factors."""
    reuse_count: float = 2.0
    worker_count: int = 0
    seed: int = 0


def train_general_weights(
    model: TrainedModel,
    sources: SourceImages,
    checkpoint_path: Path,
    plan: TrainingPlan,
    device: torch.device,
    report_step: Callable[[int, dict[str, Tensor]], None],
) -> TrainedModel:
    """Trains `model`, or resumes from `checkpoint_path` if that exists."""
    state = weights.TrainingState({}, {"step": 0, "seconds": 0})
    if checkpoint_path.exists():
        model, state = weights.load_checkpoint(checkpoint_path)
    mmcn = model.mmcn.to(device).train()
    optimiser = _make_optimiser(mmcn, plan.batch_scale * plan.batch_count)
    optimiser.load_state_dict(state.tensors)
    step = state.metadata["step"]
    buffer_settings = (sources, device, plan.batch_scale, plan.reuse_count, plan.worker_count)
    buffers = [ReplayBuffer([plan.seed, step, index], *buffer_settings) for index in range(plan.batch_count)]
    checkpoint_time = time.monotonic()
    start_time = checkpoint_time - state.metadata["seconds"]

    def compute_progress() -> float:
        return max(step / plan.steps, (time.monotonic() - start_time) / (60 * plan.minutes))

    backpropagate = GraphedGradients() if device.type == "cuda" else compute_gradients
    map_buffers = map_parallel if device.type == "cpu" else map

    def process_batch(buffer: ReplayBuffer) -> BatchGradients:
        return backpropagate(mmcn, buffer.draw_batch(EXTRA_COARSE_COUNT * plan.batch_scale))

    progress = compute_progress()
    while progress < 1:
        scores, gradients = tree_map(_compute_mean, *map_buffers(process_batch, buffers))
        for parameter, gradient in zip(mmcn.parameters(), gradients, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(gradient)  # Fused Adam needs equal strides.
        optimiser.update(progress)
        step += 1
        report_step(step, scores)
        progress = compute_progress()
        if progress >= 1 or time.monotonic() - checkpoint_time > CHECKPOINT_INTERVAL_SECONDS:
            checkpoint_time = time.monotonic()
            metadata = {"step": step, "seconds": checkpoint_time - start_time}
            weights.save_weights(
                checkpoint_path, model, weights.TrainingState(optimiser.state_dict(), metadata)
            )
    return model.eval()


def _compute_mean(first: Tensor, *others: Tensor) -> Tensor:
    return sum(others, first) / (1 + len(others))


def _make_optimiser(mmcn: Mmcn, batch_scale: int) -> Optimiser:
    """Uses Muon for the hidden convolutions, and Adam for the rest."""
    assert mmcn.coarse is not None and mmcn.refinement is not None
    kernels, heads = [], []
    for network in (mmcn.coarse.network, mmcn.unet, mmcn.refinement.unet):
        network_kernels, network_heads = split_parameters(network)
        kernels += network_kernels
        heads += network_heads
    solvers = (mmcn.coarse, mmcn.admm, mmcn.refinement)
    penalties = [parameter for solver in solvers for parameter in solver.parameters(recurse=False)]
    groups = [(heads, HEAD_LEARNING_RATE * batch_scale**0.25), (penalties, PENALTY_LEARNING_RATE)]
    return Optimiser(groups, (kernels, KERNEL_LEARNING_RATE * batch_scale**0.5))
