"""Tunes the ADMM blocks, and the physics that they use, without the U-Net. The constants are empirical."""

from collections.abc import Iterable

import numpy as np
import torch

from lensrecon.calibration.optics_setup import StepIterator
from lensrecon.models.trained import TrainedModel
from lensrecon.optim.optimiser import Optimiser
from lensrecon.physics import bands
from lensrecon.physics.measurement import prepare_measurement
from lensrecon.training.data.datasets import Dataset
from lensrecon.training.losses.pixel import compute_pixel_loss
from lensrecon.training.trainers.optimisers import list_camera_groups

COARSE_STEP_COUNT, FINE_STEP_COUNT = 900, 60
SHORT_COARSE_STEP_COUNT = 60
"""For pairs that are small enough for the network's stage to continue tuning the coarse blocks."""
COARSE_TIME_FRACTION = 0.75
"""The fraction of the stage's time for the coarse blocks."""
_FINE_LEARNING_RATE = 0.1


class BlockTuner:
    def __init__(self, model: TrainedModel, dataset: Dataset, seed: int) -> None:
        assert model.calibration is not None and model.calibration.optics is not None
        self._model, self._camera, self._optics = model, model.calibration, model.calibration.optics
        self._dataset, self._rng = dataset, np.random.default_rng(seed)
        self._operator = self._camera.build_operator()

    def tune_blocks(self, iterate_steps: StepIterator) -> None:
        """Tunes the coarse blocks and then, if their gradients fit in memory, the full-resolution ones."""
        model = self._model.train().requires_grad_()
        is_short = model.can_train_end_to_end and not self._camera.is_linear
        coarse_step_count = SHORT_COARSE_STEP_COUNT if is_short else COARSE_STEP_COUNT
        self._tune_coarse_blocks(iterate_steps(coarse_step_count, COARSE_TIME_FRACTION))
        if model.can_train_end_to_end:
            self._tune_fine_blocks(iterate_steps(FINE_STEP_COUNT, 1 - COARSE_TIME_FRACTION))
        model.zero_grad()

    def _tune_coarse_blocks(self, steps: Iterable[float]) -> None:
        optics, operator, dataset = self._optics, self._operator, self._dataset
        optimiser = Optimiser(list_camera_groups(self._camera, 1))
        # The loss is taken at 4/3 of the coarse canvas's resolution.
        height, width = (
            max(8, min(size, size * 4 // (3 * optics.coarse_factor))) for size in dataset.truth_size
        )
        for progress in steps:
            capture, truth = dataset.sample_example(self._rng, min(1.0, 2 * dataset.real_fraction))
            constants = optics.compute_constants()
            measurement = prepare_measurement(operator, (capture[None] - constants.offset) * constants.gain)
            coarse_scenes = optics.solve_coarse(operator, measurement, constants) * measurement.scale
            spectrum = bands.upsample_spectrum(operator.to_spectrum(coarse_scenes), operator.canvas)
            results = self._camera.rendering(operator.crop(operator.to_canvas(spectrum)), (height, width))
            optimiser.step(compute_pixel_loss(results, truth[None]), progress)

    def _tune_fine_blocks(self, steps: Iterable[float]) -> None:
        mmcn, dataset = self._model.mmcn, self._dataset
        optimiser = Optimiser([(mmcn.admm.parameters(), _FINE_LEARNING_RATE)])
        for progress in steps:
            capture, truth = dataset.sample_example(self._rng, dataset.real_fraction)
            with torch.no_grad():
                measurement, guidance = self._model.compute_guidance(self._operator, capture[None])
            iterates = mmcn.compute_guided_iterates(self._operator, measurement, guidance)
            results = self._camera.rendering(iterates.to_scene(iterates.last_iterate), dataset.truth_size)
            optimiser.step(compute_pixel_loss(results, truth[None]), progress)
