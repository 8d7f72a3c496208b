"""The training data of `adapt`, all of which the fitted camera simulates. The constants are empirical."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lensrecon.physics.images import resize_image
from lensrecon.runtime.progress import Progress
from lensrecon.simulation.scenes import sample_scene
from lensrecon.training.data.datasets import PICTURE_GAMMA, Dataset
from lensrecon.training.data.simulator import Example, PairSimulator, SimulatorState

FRAMES_PER_EPOCH = 32
_MOSAIC_TILES_PER_SIDE = 3
_MAX_PICTURE_SIDE_PIXELS = 256
_WHITE_QUANTILE = 0.995


def encode_pictures(scenes: Sequence[Tensor]) -> Tensor:
    """Converts linear (channels, height, width) scenes of one size to a batch of small 8-bit pictures."""
    height, width = scenes[0].shape[-2:]
    scale = min(1, _MAX_PICTURE_SIDE_PIXELS / max(height, width))
    size = (max(1, round(height * scale)), max(1, round(width * scale)))
    resized = torch.stack([resize_image(scene, size) for scene in scenes]).relu()
    white_levels = resized.flatten(1).quantile(_WHITE_QUANTILE, dim=1).clamp(min=1e-30)[:, None, None, None]
    return ((resized / white_levels).clamp(max=1) ** (1 / PICTURE_GAMMA) * 255).round().byte()


class SimulatedDataset(Dataset):
    """A reconstruction is blurrier than its scene was, so the camera's own are used small, in mosaics."""

    def __init__(
        self,
        state: SimulatorState,
        pictures: Tensor,
        is_screen: bool,
        photos: Sequence[Path],
        progress: Progress,
    ) -> None:
        """`pictures` is from `encode_pictures`. With `is_screen`, all scenes fill the lit area."""
        frame_shape = state.calibration.frame_shape
        self._pair_simulator = PairSimulator(state, frame_shape)
        # A real fraction of 1 makes the trainers take every frame from `get_example`.
        super().__init__(frame_shape, self._pair_simulator, 1.0, photos, state.lighting.device, progress)
        self._pictures, self._is_screen = pictures, is_screen

    def __len__(self) -> int:
        return FRAMES_PER_EPOCH

    def get_example(self, rng: np.random.Generator, index: int) -> Example:
        return self._simulate_example(rng)

    def sample_example(self, rng: np.random.Generator, real_probability: float) -> Example:
        return self._simulate_example(rng)

    def simulate_batch(self, rng: np.random.Generator, count: int) -> Example:
        if self._is_screen:
            views = self._sample_views(rng, count)
        else:
            picture_lists = ([picture.cpu() for picture in self._sample_pictures(rng)] for _ in range(count))
            views = torch.stack([sample_scene(rng, pictures, self.truth_size) for pictures in picture_lists])
        return self._pair_simulator.simulate_linear_pairs(rng, views.to(self._device), self._is_screen)

    def _get_scene_picture(self, index: int) -> Tensor:
        shape = (_MOSAIC_TILES_PER_SIDE, _MOSAIC_TILES_PER_SIDE)
        tile_indices = np.random.default_rng(index).integers(len(self._pictures), size=shape)
        tiles = self._pictures[torch.from_numpy(tile_indices)] / 255
        return tiles.permute(2, 0, 3, 1, 4).flatten(3, 4).flatten(1, 2)
