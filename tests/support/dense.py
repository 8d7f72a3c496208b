"""A tiny camera as explicit matrices, built without FFTs: an independent reference for the solvers."""

import numpy as np
import torch

from lensrecon.physics.operator import Operator


class DenseProblem:
    """`convolution` (H), `crop` (Φ) and `gradient` (Ψ) act on a flattened canvas. `data` has unit mean."""

    def __init__(self, shape):
        rng = np.random.default_rng(1)
        psf = rng.random(shape) ** 6
        self.numpy_operator = Operator.from_psf(psf[None])
        self.operator = Operator.from_psf(torch.from_numpy(psf[None]))
        height, width = self.operator.canvas

        def make_shift(down, right):
            return np.kron(np.roll(np.eye(height), down, 0), np.roll(np.eye(width), right, 0))

        self.convolution = sum(
            value * make_shift(y - shape[0] // 2, x - shape[1] // 2)
            for (y, x), value in np.ndenumerate(psf / psf.sum())
        )
        self.crop = np.kron(np.eye(shape[0], height), np.eye(shape[1], width))
        identity = make_shift(0, 0)
        self.gradient = np.vstack([make_shift(-1, 0) - identity, make_shift(0, -1) - identity])
        scene = np.zeros((height, width))
        scene[1:4, 1:3] = 3
        data = self.crop @ self.convolution @ scene.ravel() + rng.normal(0, 0.03, psf.size)
        self.data = data / np.abs(data).mean()
        self.captures = torch.from_numpy(self.data.reshape(1, 1, *shape))
