"""Scenes with layers at several depths, and a camera with one PSF for each depth."""

import math
import string

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from lensrecon.physics.arrays import Shape
from lensrecon.simulation.camera import SimulatedCamera
from lensrecon.simulation.scenes import to_tensor

Rng = np.random.Generator

_LETTER_ROWS = (0.3, 0.7)
"""The centres of the two rows of letters, as fractions of the height."""


class LayeredCamera:
    """A `SimulatedCamera` for each plane of a PSF stack. All planes have the same faults."""

    def __init__(self, rng: Rng, psfs: Tensor, mismatch: float, relative_throughput: float = 1.0) -> None:
        """Takes the true (planes, channels, height, width) PSFs. The rest is as for `SimulatedCamera`."""
        self._rng, self._psfs = rng, psfs
        self._mismatch, self._relative_throughput = mismatch, relative_throughput
        self._fault_seed = int(rng.integers(2**32))
        self.plane_count = len(psfs)
        self.sensor_shape = (psfs.shape[2], psfs.shape[3])

    def compute_calibration_psfs(self) -> Tensor:
        """Returns the (planes, channels, height, width) PSFs as a user would measure them."""
        return torch.stack([self._build_camera(index).calibration_psf for index in range(self.plane_count)])

    def capture(self, scene: Tensor, plane_indices: Tensor, noise: float) -> Tensor:
        """Returns the (channels, height, width) sum of the captures of a scene's layers.

        Args:
            scene: (channels, height, width) linear light.
            plane_indices: (height, width) the plane of each pixel.
            noise: As for `SimulatedCamera.capture`. Each layer adds variance in proportion to its light.
        """
        total = torch.zeros(max(len(scene), self._psfs.shape[1]), *self.sensor_shape)
        for plane_index in plane_indices[scene.amax(dim=0) > 0].unique().long().tolist():
            layer = scene * (plane_indices == plane_index)
            layer_noise = noise * math.sqrt(scene.sum() / layer.sum())
            total += self._build_camera(plane_index).capture(layer, layer_noise)
        return total

    def _build_camera(self, plane_index: int) -> SimulatedCamera:
        bit_generator = np.random.PCG64(self._fault_seed)
        rng = np.random.Generator(bit_generator)
        psf = self._psfs[plane_index]
        camera = SimulatedCamera(rng, psf, self.sensor_shape, self._mismatch, self._relative_throughput)
        bit_generator.advance(int(self._rng.integers(2**62)))  # The faults repeat, but the noise must not.
        return camera


def draw_depths(rng: Rng, shape: Shape, plane_count: int, layer_count: int) -> Tensor:
    """Returns (height, width) plane indices: vertical strips, one from each equal part of the stack."""
    plane_ranges = np.array_split(np.arange(plane_count), layer_count)
    layer_planes = rng.permutation([rng.choice(plane_range) for plane_range in plane_ranges])
    column_layers = np.arange(shape[1]) * layer_count // shape[1]
    return torch.from_numpy(layer_planes[column_layers]).float().expand(*shape)


def draw_letters(rng: Rng, shape: Shape, layer_count: int) -> Tensor:
    """Returns a (3, height, width) scene with two bright letters on black in each strip of `draw_depths`."""
    picture = Image.new("RGB", shape[::-1])
    canvas = ImageDraw.Draw(picture)
    strip_width = shape[1] / layer_count
    for layer_index in range(layer_count):
        for row in _LETTER_ROWS:
            tint = 0.3 + rng.random(3)
            colour = tuple(int(value) for value in 255 * tint / tint.max())
            centre = ((layer_index + 0.5) * strip_width, (row + rng.uniform(-0.06, 0.06)) * shape[0])
            letter = rng.choice(list(string.ascii_uppercase))
            font_size = max(6, int(min(strip_width, shape[0] / 2.5) * rng.uniform(0.6, 0.9)))
            canvas.text(centre, letter, colour, anchor="mm", font_size=font_size)
    return to_tensor(picture)
