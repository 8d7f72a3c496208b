"""Keeps the latest simulated examples, so that each is reused in a few batches."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from lensrecon.models.coarse.problem import CoarseProblem
from lensrecon.models.layers.convolution import RGB_CHANNEL_COUNT
from recipes.pretraining.examples import (
    SCENES_PER_CAMERA,
    CoarseTargets,
    Examples,
    Frames,
    simulate_examples,
)
from recipes.pretraining.layouts import LAYOUT_PROBABILITIES, Layout
from recipes.pretraining.sources import SourceImages

STORED_BATCH_COUNT = 12
"""Of each layout."""
COARSE_CAPACITY = 1500
"""Examples on the coarse canvas, at 0.5 MB each."""


class Batch(NamedTuple):
    layout: Layout
    frames: Frames
    coarse_problem: CoarseProblem
    """Its first rows belong to `frames`. Only the coarse solver sees the others."""
    coarse_targets: CoarseTargets


class SimulationStream(IterableDataset):
    """Yields the index of each step's layout, and enough new examples to maintain `reuse_count`."""

    def __init__(
        self, seed: Sequence[int], sources: SourceImages, batch_scale: int, reuse_count: float
    ) -> None:
        self._seed, self._sources = seed, sources
        self._batch_scale, self._reuse_count = batch_scale, reuse_count

    def __iter__(self) -> Iterator[tuple[int, Examples | None]]:
        worker = get_worker_info()
        rng = np.random.default_rng([*self._seed, worker.id if worker else 0])
        layouts = list(LAYOUT_PROBABILITIES)
        pending_counts = [0.0] * len(layouts)
        while True:
            index = int(rng.choice(len(layouts), p=list(LAYOUT_PROBABILITIES.values())))
            layout = layouts[index]
            pending_counts[index] += layout.compute_batch_size(self._batch_scale) / self._reuse_count
            camera_count = max(0, math.ceil(pending_counts[index] / SCENES_PER_CAMERA))
            pending_counts[index] -= camera_count * SCENES_PER_CAMERA
            cameras = [simulate_examples(rng, self._sources, layout) for _ in range(camera_count)]
            yield index, _concatenate_rows(*cameras) if cameras else None


class RingBuffer:
    """Holds the last `capacity` rows of nested tuples of tensors, whose first axis counts rows."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._written_count = capacity, 0
        self._storage: Any = None

    def append_rows(self, rows: Any) -> None:
        if self._storage is None:
            self._storage = tree_map(lambda field: field.new_empty(self._capacity, *field.shape[1:]), rows)
        first_field = tree_leaves(rows)[0]
        offsets = torch.arange(len(first_field), device=first_field.device)
        indices = (offsets + self._written_count) % self._capacity
        tree_map(lambda stored, field: stored.index_put_((indices,), field), self._storage, rows)
        self._written_count += len(first_field)

    def sample_rows(self, rng: np.random.Generator, count: int) -> Any:
        available_count = min(self._written_count, self._capacity)
        choice = rng.choice(available_count, count, replace=available_count < count)
        indices = torch.from_numpy(choice).to(tree_leaves(self._storage)[0].device, non_blocking=True)
        return tree_map(lambda stored: stored[indices], self._storage)


class ReplayBuffer:
    def __init__(
        self,
        seed: Sequence[int],
        sources: SourceImages,
        device: torch.device,
        batch_scale: int,
        reuse_count: float,
        worker_count: int,
    ) -> None:
        """`worker_count` processes simulate. The network sees each example `reuse_count` times on average."""
        self._rng, self._device, self._batch_scale = np.random.default_rng(seed), device, batch_scale
        stream = SimulationStream([1, *seed], sources, batch_scale, reuse_count)
        loader = DataLoader(
            stream,
            batch_size=None,
            num_workers=worker_count,
            pin_memory=device.type == "cuda",
            in_order=False,
        )
        self._stream = iter(loader)
        self._examples = [
            RingBuffer(STORED_BATCH_COUNT * layout.compute_batch_size(batch_scale))
            for layout in LAYOUT_PROBABILITIES
        ]
        self._coarse_examples = RingBuffer(COARSE_CAPACITY)

    def draw_batch(self, extra_coarse_count: int) -> Batch:
        index, new_examples = next(self._stream)
        if new_examples is not None:
            new_examples = tree_map(lambda field: field.to(self._device, non_blocking=True), new_examples)
            self._examples[index].append_rows(new_examples)
            self._coarse_examples.append_rows(new_examples[1:])
        layout = list(LAYOUT_PROBABILITIES)[index]
        examples = self._examples[index].sample_rows(self._rng, layout.compute_batch_size(self._batch_scale))
        extra_examples = self._coarse_examples.sample_rows(self._rng, extra_coarse_count)
        fields = (examples.frames, *_concatenate_rows(examples[1:], extra_examples))
        shift = int(self._rng.integers(RGB_CHANNEL_COUNT))
        return Batch(layout, *tree_map(lambda field: _rotate_colours(field, shift), fields))


def _concatenate_rows(*parts: Any) -> Any:
    return tree_map(lambda *fields: torch.cat(fields), *parts)


def _rotate_colours(field: Tensor, shift: int) -> Tensor:
    is_rgb = field.ndim == 4 and field.shape[1] == RGB_CHANNEL_COUNT
    return field.roll(shift, dims=1) if is_rgb else field
