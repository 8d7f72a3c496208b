"""Computes the gradients of a batch. On a GPU it replays a CUDA graph, as kernel launches limit the rate."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from lensrecon.models.mmcn.network import Mmcn
from recipes.pretraining.layouts import Layout
from recipes.pretraining.loss import compute_general_loss
from recipes.pretraining.replay_buffer import Batch


class BatchGradients(NamedTuple):
    scores: dict[str, Tensor]
    """Those of `compute_general_loss`."""
    gradients: Sequence[Tensor]
    """In the order of the network's parameters."""


def compute_gradients(mmcn: Mmcn, batch: Batch) -> BatchGradients:
    """It leaves the parameters' `grad` unchanged, so several threads may call it at once."""
    scores = compute_general_loss(mmcn, batch)
    gradients = torch.autograd.grad(scores["loss"], list(mmcn.parameters()), materialize_grads=True)
    return BatchGradients(tree_map(Tensor.detach, scores), gradients)


class _CapturedStep(NamedTuple):
    """A graph, with the tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    batch: Batch
    outputs: BatchGradients


class GraphedGradients:
    """Runs `compute_gradients` through one CUDA graph for each layout. The graphs share their memory."""

    def __init__(self) -> None:
        self._steps: dict[Layout, _CapturedStep] = {}
        self._memory_pool = torch.cuda.graph_pool_handle()

    def __call__(self, mmcn: Mmcn, batch: Batch) -> BatchGradients:
        if batch.layout not in self._steps:
            self._steps[batch.layout] = self._capture_step(mmcn, batch)
        step = self._steps[batch.layout]
        tree_map(Tensor.copy_, step.batch[1:], batch[1:])
        step.graph.replay()
        return tree_map(Tensor.clone, step.outputs)

    def _capture_step(self, mmcn: Mmcn, batch: Batch) -> _CapturedStep:
        compute_gradients(mmcn, batch)  # Plans the FFTs and convolutions, which a capture cannot do.
        graph = torch.cuda.CUDAGraph()
        # The data loader's thread pins memory meanwhile, which the global error mode forbids.
        with torch.cuda.graph(graph, self._memory_pool, capture_error_mode="thread_local"):
            outputs = compute_gradients(mmcn, batch)
        return _CapturedStep(graph, batch, outputs)
