"""Real pairs, streamed from disk, mixed with simulated ones. The constants are empirical."""

import abc
import math
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lensrecon.calibration.initialisation import format_mismatch_note
from lensrecon.calibration.matching import PairMatcher
from lensrecon.calibration.pair_reader import PairReader
from lensrecon.io.pairs import Pair
from lensrecon.models.camera.rendering import Rendering
from lensrecon.physics.arrays import Shape
from lensrecon.runtime.devices import get_free_memory_bytes
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import Progress
from lensrecon.simulation.scenes import DRAWING_PROBABILITY, sample_photo_crop
from lensrecon.training.data.photos import load_photo
from lensrecon.training.data.simulator import Example, PairSimulator, find_lit_box

BALANCED_PAIR_COUNT = 13
"""With this many real pairs, half of the frames of a one-minute run are simulated."""
MIN_REAL_FRACTION = 0.2
PICTURE_GAMMA = 2.05
"""Encodes the camera's own scenes as pictures. It is the mean of the gammas with which those are decoded."""
_MIN_DECODING_GAMMA = 1.7
_VERTICAL_FLIP_PROBABILITY = 0.2
_MAX_DRAWINGS_PER_BATCH = 0.7
"""On average. Drawing runs on the CPU, and would stall a GPU."""
_CPU_CACHE_BYTES = 1 << 29
_GPU_CACHE_FRACTION = 0.1
"""The fraction of the GPU's free memory that the cache may use."""


def choose_real_fraction(pair_count: int, minutes: float) -> float:
    """Returns the fraction of real frames. They teach more than simulated ones, until a long run overfits."""
    return max(MIN_REAL_FRACTION, pair_count / (pair_count + BALANCED_PAIR_COUNT * math.sqrt(minutes)))


class Dataset(abc.ABC):
    """Its length is that of an epoch. Single examples have no batch axis."""

    def __init__(
        self,
        truth_size: Shape,
        simulator: PairSimulator | None,
        real_fraction: float,
        photos: Sequence[Path],
        device: torch.device,
        progress: Progress,
    ) -> None:
        """The simulator images the photos and the camera's own scenes. Without one, all frames are real."""
        self.truth_size = truth_size
        self.real_fraction = 1.0 if simulator is None else real_fraction
        self._simulator, self._photos, self._device, self._progress = simulator, photos, device, progress
        self._cache: dict[Hashable, Sequence[Tensor]] = {}
        self._free_cache_bytes: float = _CPU_CACHE_BYTES
        if device.type != "cpu":
            self._free_cache_bytes = _GPU_CACHE_FRACTION * get_free_memory_bytes(device)
        self._skipped: set[Pair | Path] = set()

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def get_example(self, rng: np.random.Generator, index: int) -> Example:
        """Returns the example at an index of the epoch."""

    @abc.abstractmethod
    def sample_example(self, rng: np.random.Generator, real_probability: float) -> Example:
        """Returns a random example, which is real with the given probability."""

    @abc.abstractmethod
    def _get_scene_picture(self, index: int) -> Tensor | None:
        """Returns one of the camera's own scenes as a gamma-encoded (channels, height, width) picture."""

    def augment_batch(self, rng: np.random.Generator, captures: Tensor, truths: Tensor) -> Example:
        """Adds simulated light to a random number of the first examples of a batch."""
        if self._simulator is None or not (count := int(rng.binomial(len(truths), 1 - self.real_fraction))):
            return captures, truths
        overlaid = self._simulator.overlay_pairs(
            rng, self._sample_views(rng, count), captures[:count], truths[:count]
        )
        return torch.cat([overlaid[0], captures[count:]]), torch.cat([overlaid[1], truths[count:]])

    def simulate_batch(self, rng: np.random.Generator, count: int) -> Example:
        assert self._simulator is not None
        return self._simulator.simulate_pairs(rng, self._sample_views(rng, count))

    def _simulate_example(self, rng: np.random.Generator) -> Example:
        captures, truths = self.simulate_batch(rng, 1)
        return captures[0], truths[0]

    def _sample_views(self, rng: np.random.Generator, count: int) -> Tensor:
        """Returns (count, 3, *view_shape) linear images."""
        assert self._simulator is not None
        drawing_probability = min(DRAWING_PROBABILITY, _MAX_DRAWINGS_PER_BATCH / count)
        views = []
        for _ in range(count):
            pictures = self._sample_pictures(rng)
            view = sample_photo_crop(
                rng, pictures, self._simulator.view_shape, _MIN_DECODING_GAMMA, drawing_probability
            )
            if rng.random() < _VERTICAL_FLIP_PROBABILITY:
                view = view.flip(-2)
            views.append(view.to(self._device))
        return torch.stack(views)

    def _sample_pictures(self, rng: np.random.Generator) -> Sequence[Tensor]:
        """Returns a list of one (3, height, width) 8-bit picture, or an empty list if it is unreadable."""
        index = int(rng.integers(len(self._photos) + len(self)))
        if index in self._cache:
            return self._cache[index]
        if index < len(self._photos):
            picture = self._read_photo(self._photos[index])
        else:
            picture = self._get_scene_picture(index - len(self._photos))
        if picture is None:
            return []
        pictures = [(picture.expand(3, -1, -1).clamp(0, 1) * 255).round().byte().to(self._device)]
        self._cache_tensors(index, pictures)
        return pictures

    def _read_photo(self, path: Path) -> Tensor | None:
        if path in self._skipped:
            return None
        try:
            return load_photo(path)
        except LensreconError as error:
            self._progress.note(f"{error} It is skipped.")
            self._skipped.add(path)
            return None

    def _cache_tensors(self, key: Hashable, tensors: Sequence[Tensor]) -> None:
        """Does nothing once the cache is full."""
        byte_count = sum(tensor.nbytes for tensor in tensors)
        if byte_count <= self._free_cache_bytes:
            self._cache[key] = tensors
            self._free_cache_bytes -= byte_count


class PairDataset(Dataset):
    """An epoch is one pass over the real pairs."""

    def __init__(
        self,
        reader: PairReader,
        pairs: Sequence[Pair],
        matcher: PairMatcher | None,
        rendering: Rendering,
        simulator: PairSimulator | None,
        real_fraction: float,
        photos: Sequence[Path],
        progress: Progress,
    ) -> None:
        """Any `matcher` checks each pair when it is first read. `rendering` linearises the truths."""
        super().__init__(
            reader.truth_size, simulator, real_fraction, photos, rendering.homography.device, progress
        )
        self._reader, self._pairs, self._matcher, self._rendering = reader, pairs, matcher, rendering

    def __len__(self) -> int:
        return len(self._pairs)

    def get_example(self, rng: np.random.Generator, index: int) -> Example:
        return self._read_pair(self._pairs[index]) or self.sample_example(rng, 1)

    def sample_example(self, rng: np.random.Generator, real_probability: float) -> Example:
        if self._simulator is not None and rng.random() > real_probability:
            return self._simulate_example(rng)
        while (example := self._read_pair(self._pairs[int(rng.integers(len(self._pairs)))])) is None:
            if self._skipped.issuperset(self._pairs):
                raise LensreconError(
                    "no training pair is readable any more.", file=self._pairs[0].raw.parents[1]
                )
        return example

    def _read_pair(self, pair: Pair) -> Example | None:
        """Reports an unreadable or mismatched pair once and returns None, so that the run continues."""
        if pair in self._skipped:
            return None
        if cached := self._cache.get(pair):
            return cached[0], cached[1]
        try:
            example = self._reader.read_pair(pair)
            if self._matcher is None or self._matcher.is_match(*example):
                self._cache_tensors(pair, example)
                return example
            self._progress.note(format_mismatch_note(pair))
        except LensreconError as error:
            self._progress.note(f"{error} It is skipped.")
        self._skipped.add(pair)
        return None

    def _get_scene_picture(self, index: int) -> Tensor | None:
        if (example := self._read_pair(self._pairs[index])) is None:
            return None
        linear = self._rendering.invert_tone_curve(example[1]).detach().relu()
        return linear[:, *find_lit_box(linear)] ** (1 / PICTURE_GAMMA)
