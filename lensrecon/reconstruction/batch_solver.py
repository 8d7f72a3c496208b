"""Runs one model on one device, in batches."""

import copy
import functools
import itertools
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lensrecon.models.registry import MODELS, Model, resolve_callable
from lensrecon.physics.arrays import Array, to_numpy
from lensrecon.physics.operator import Operator
from lensrecon.physics.tiled_mask import restrict_to_resolved_field
from lensrecon.reconstruction.autofocus.selection import compute_cache_capacity
from lensrecon.reconstruction.channels import get_saturation_mask, list_channel_captures
from lensrecon.runtime.errors import LensreconError, OutOfMemoryError
from lensrecon.runtime.isolation import isolate_torch_state
from lensrecon.runtime.memory import get_physical_memory_bytes, raise_mmap_threshold, release_freed_memory
from lensrecon.runtime.progress import Progress
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf
from lensrecon.solvers.options import SolverOptions
from lensrecon.solvers.saturation import mask_saturated_samples

if TYPE_CHECKING:
    import torch

    from lensrecon.models.camera.model import CameraModel
    from lensrecon.models.trained import TrainedModel

# Pixels are counted after binning, and for one channel. All limits are empirical choices.
LARGE_FRAME_PIXELS = 6_000_000
"""A larger frame gets all the memory: nothing is read ahead, and freed blocks are returned to the system."""
MAX_BATCH_FRAME_COUNT = 128
MAX_ACCELERATOR_BATCH_PIXELS = 16_000_000
_ACCELERATOR_BYTES_PER_PIXEL = 1500
"""A generous estimate for an RGB frame, with its padded canvas and a network's activations."""
CPU_BATCH_PIXELS = 1_100_000
"""For each worker, with a network or `admm`. It amortises the overhead of small operators."""
_PHYSICAL_BYTES_PER_BATCH_PIXEL = 16_000
"""A worker's batch has at most one pixel for so many bytes of the computer's memory."""
MAX_PARALLEL_FRAME_PIXELS = 600_000
"""Up to this size, each worker thread solves its own frames. A larger frame alone keeps all cores busy."""
_MIN_BYTES_PER_SAMPLE = 60
"""The working memory of the least demanding model."""


class Solution(NamedTuple):
    capture: Capture
    image: np.ndarray
    """(channels, height, width), non-negative: the result."""
    scene: np.ndarray
    """(channels, height, width), linear and registered to the capture, even where `image` is not."""
    seconds: float
    """The time in the solver, without the preparation of the PSF. A batch's time is divided evenly."""
    crop_box: tuple[int, int, int, int] | None = None
    """The top, left, height and width to which `image` was cropped."""


class BatchSolver:
    """Loads a model, and solves captures with it. A model that runs on NumPy does not import torch.

    Args:
        model: A solver, or a network with weights.
        options: Those that the model takes.
        device_name: The value of `--device`.
        progress: Receives a note if an accelerator cannot be used.
        view: The value of `--view`. None is the default that trained weights store.
    """

    @isolate_torch_state()
    def __init__(
        self,
        model: Model,
        options: SolverOptions,
        device_name: str,
        progress: Progress,
        view: str | None = None,
    ) -> None:
        self._device = _select_device(model, device_name, progress)
        self._is_accelerator = self._device is not None and self._device.type != "cpu"
        self._options: dict[str, Any] = dict(options)
        self._has_user_callbacks = "prior" in options or "callback" in options
        self._trained_model: TrainedModel | None = None
        self.calibration: CameraModel | None = None
        self.is_scene_view = False
        self._solve_scenes: Callable[[Operator, Array], Array]
        if model.weights is None:
            self._solve_scenes = functools.partial(resolve_callable(model.solver), **options)
            is_thread_safe = model in MODELS.values()  # Another package's solver may not be.
        else:
            from lensrecon.models.storage.general import load_general_model
            from lensrecon.models.storage.weights import load_weights

            self._trained_model = load_weights(Path(model.weights)).to(self._device).requires_grad_(False)
            self.calibration = camera = self._trained_model.calibration
            if camera and (view or camera.default_view) == "scene":
                self.is_scene_view = True
                self._trained_model = load_general_model().to(self._device).requires_grad_(False)
            elif camera and options:
                problem = "was trained for one camera, so --regularisation does not apply."
                raise LensreconError(problem, "Drop it, or use --view scene.", model.weights)
            elif camera:
                camera.freeze_constants()
            self._solve_scenes = functools.partial(self._trained_model.reconstruct_scenes, **self._options)
            is_thread_safe = self._trained_model.is_mmcn

        is_torch_on_cpu = self._device is not None and not self._is_accelerator
        self._uses_workers = is_torch_on_cpu and is_thread_safe and not self._has_user_callbacks
        if self._device is not None and self._is_accelerator:
            from lensrecon.runtime.devices import get_free_memory_bytes

            affordable_pixels = get_free_memory_bytes(self._device) // _ACCELERATOR_BYTES_PER_PIXEL
            self._batch_pixels = min(MAX_ACCELERATOR_BATCH_PIXELS, affordable_pixels)
        else:
            max_pixels = get_physical_memory_bytes() / _PHYSICAL_BYTES_PER_BATCH_PIXEL
            is_batched = model.weights or model == MODELS["admm"]
            self._batch_pixels = int(min(CPU_BATCH_PIXELS, max_pixels)) if is_batched else 0
        self._operators: dict[Hashable, Operator] = {}
        self._operator_lock = threading.Lock()
        raise_mmap_threshold()

    def specialise_for_movie(self) -> BatchSolver:
        """Returns a solver whose network uses bfloat16 where that is faster."""
        solver = copy.copy(self)
        if self._trained_model:
            model = self._trained_model.to_half_precision()
            solver._solve_scenes = functools.partial(model.reconstruct_scenes, **self._options)
        return solver

    def get_batch_size(self, capture: Capture) -> int:
        """Returns how many captures like this one are best solved together."""
        if self._has_user_callbacks:
            return 1
        frames_per_worker = min(MAX_BATCH_FRAME_COUNT, self._batch_pixels // capture.image[0].size)
        return max(1, frames_per_worker) * self.count_workers(capture)

    def solve_captures(self, captures: Sequence[Capture]) -> list[Solution]:
        """Returns a solution for each capture, in order."""
        channels_by_capture = [list_channel_captures(capture) for capture in captures]
        solutions = iter(self._solve_by_psf(list(itertools.chain.from_iterable(channels_by_capture))))
        return [
            _merge_channel_solutions(capture, list(itertools.islice(solutions, len(channels))))
            for capture, channels in zip(captures, channels_by_capture, strict=True)
        ]

    def _solve_by_psf(self, captures: Sequence[Capture]) -> list[Solution]:
        """Takes grey or RGB captures. Those with the same PSF share batches, even if not adjacent."""
        indices_by_key: dict[Hashable, list[int]] = defaultdict(list)
        for index, capture in enumerate(captures):
            indices_by_key[capture.prepared_psf, len(capture.image)].append(index)
        solutions: dict[int, Solution] = {}
        for indices in indices_by_key.values():
            group = [captures[index] for index in indices]
            solutions.update(zip(indices, self._solve_group(group), strict=True))
        return [solutions[index] for index in range(len(captures))]

    def _solve_group(self, captures: Sequence[Capture]) -> list[Solution]:
        """Takes captures with one operator. Halves the batch size whenever memory runs out."""
        first = captures[0]
        if (
            not self._is_accelerator
            and first.image.size * _MIN_BYTES_PER_SAMPLE > get_physical_memory_bytes()
        ):
            raise OutOfMemoryError(first.name)
        solutions: list[Solution] = []
        while len(solutions) < len(captures):
            batch = captures[len(solutions) : len(solutions) + self.get_batch_size(first)]
            try:
                solutions += self._solve_batch(batch)
            except OutOfMemoryError as error:
                if len(batch) == 1:
                    raise OutOfMemoryError(batch[0].name) from error
                self._batch_pixels = len(batch) // 2 * first.image[0].size
                self._uses_workers = False
        return solutions

    def _solve_batch(self, batch: Sequence[Capture]) -> list[Solution]:
        first = batch[0]
        with self._operator_lock, self._enter_inference_mode():
            operator = self._get_operator(first.prepared_psf, len(first.image))
        start_time = time.perf_counter()
        worker_count = min(len(batch), self.count_workers(first))
        if worker_count == 1:
            results = self._run_model(operator, batch)
        else:
            from lensrecon.reconstruction.worker_pool import map_parallel

            chunks = itertools.batched(batch, math.ceil(len(batch) / worker_count), strict=False)
            chunk_results = map_parallel(functools.partial(self._run_model, operator), chunks)
            results = list(itertools.chain.from_iterable(chunk_results))
        seconds = (time.perf_counter() - start_time) / len(batch)
        if first.image[0].size > LARGE_FRAME_PIXELS:
            release_freed_memory()
        return [
            Solution(capture, image, scene, seconds)
            for capture, (image, scene) in zip(batch, results, strict=True)
        ]

    def _run_model(self, operator: Operator, batch: Sequence[Capture]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns the `image` and the `scene` of each capture's solution."""
        with self._enter_inference_mode():
            captures = self._upload_array(_stack_images([capture.image for capture in batch]))
            masked_operator = operator
            if any(capture.saturated is not None for capture in batch):
                saturated = _stack_images([get_saturation_mask(capture) for capture in batch])
                masked_operator, captures = mask_saturated_samples(operator, captures, saturated)
            if self.calibration and self.is_scene_view:
                from lensrecon.models.camera.scene_view import correct_scene_captures

                focus = batch[0].prepared_psf.focus or 1
                captures = correct_scene_captures(operator, self.calibration, captures, focus)
            scenes = self._solve_scenes(masked_operator, captures)
            if self.calibration is None or self.is_scene_view:
                results = scenes = restrict_to_resolved_field(operator, scenes)
            else:
                results = self.calibration.rendering(scenes)
            images = to_numpy(results.clip(0))
            return list(zip(images, images if results is scenes else to_numpy(scenes), strict=True))

    def count_workers(self, capture: Capture) -> int:
        if not self._uses_workers or capture.image[0].size > MAX_PARALLEL_FRAME_PIXELS:
            return 1
        from lensrecon.reconstruction.worker_pool import get_worker_count

        return get_worker_count()

    def _get_operator(self, prepared_psf: PreparedPsf, channel_count: int) -> Operator:
        """Caches the most recently used operators, as each capture may have its own focus."""
        key = (prepared_psf, channel_count)
        operator = self._operators.pop(key, None)
        while len(self._operators) >= compute_cache_capacity(prepared_psf):
            del self._operators[next(iter(self._operators))]
        self._operators[key] = operator or self._build_operator(prepared_psf, channel_count)
        return self._operators[key]

    def _build_operator(self, prepared_psf: PreparedPsf, channel_count: int) -> Operator:
        if self.calibration and self.is_scene_view:
            from lensrecon.models.camera.scene_view import build_scene_operator

            return build_scene_operator(self.calibration, prepared_psf.focus or 1)
        if self.calibration is not None:
            return self.calibration.build_operator()
        psf = self._upload_array(prepared_psf.get_psf(channel_count))
        return Operator.from_psf(psf, prepared_psf.binned_size)

    def _upload_array(self, array: np.ndarray) -> Array:
        """Returns an array of any shape as a tensor on the device, or unchanged for a NumPy model."""
        if self._device is None:
            return array
        import torch

        return torch.as_tensor(array).to(self._device, non_blocking=True)

    @contextmanager
    def _enter_inference_mode(self) -> Iterator[None]:
        with isolate_torch_state(), ExitStack() as stack:
            if self._device is not None:
                import torch

                # A user's prior may enable gradients, which inference mode forbids.
                stack.enter_context(torch.inference_mode(not self._has_user_callbacks))
                stack.enter_context(torch.no_grad())
            yield


def _select_device(model: Model, device_name: str, progress: Progress) -> torch.device | None:
    """Returns None for NumPy."""
    if model.takes_numpy and device_name == "cpu":
        return None
    from lensrecon.runtime.devices import select_device

    device = select_device(device_name, progress)
    return None if model.takes_numpy and device.type == "cpu" else device


def _merge_channel_solutions(capture: Capture, solutions: Sequence[Solution]) -> Solution:
    if not capture.channel_captures:
        return solutions[0]
    image = np.concatenate([solution.image for solution in solutions])
    return Solution(capture, image, image, sum(solution.seconds for solution in solutions))


def _stack_images(images: Sequence[np.ndarray]) -> np.ndarray:
    """Stacks (channels, height, width) images on a batch axis. A single one is not copied."""
    return images[0][None] if len(images) == 1 else np.stack(images)
