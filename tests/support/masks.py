"""Cameras whose masks need more than a convolution with the PSF."""

import numpy as np
import scipy.ndimage

from tests.support.synthetic import convolve_reference


def make_overfilled_camera(background=0):
    """Returns the 96x128 PSF, capture and scene of a mask whose shadow is twice the sensor's size.

    The scene is a patch of 1 on a `background` that fills the field.
    """
    rng, sensor = np.random.default_rng(0), np.s_[48:144, 64:192]
    shadow = scipy.ndimage.gaussian_filter((rng.random((192, 256)) < 0.04).astype(float), 0.7)
    scene = np.zeros(shadow.shape)
    scene[sensor] = background
    scene[86:104, 120:140] = 1
    capture = convolve_reference(scene, shadow)[sensor]
    return shadow[sensor], capture + rng.normal(0, 0.003 * capture.mean(), capture.shape), scene[sensor]


def make_tiled_mask(period, shape):
    """Returns a random binary tile of 2x2-pixel cells, repeated over `shape`."""
    tile = np.kron(np.random.default_rng(0).random((period // 2, period // 2)) < 0.5, np.ones((2, 2)))
    return np.tile(tile, (shape[0] // period + 1, shape[1] // period + 1))[: shape[0], : shape[1]]
