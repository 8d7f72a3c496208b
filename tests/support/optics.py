"""A synthetic camera at several distances, computed without lensrecon."""

import numpy as np
import scipy.ndimage

from tests.support.synthetic import convolve_reference, make_block_scene, make_speckle_psf

SHAPE = (120, 150)
PSF, SCENE = make_speckle_psf(SHAPE), make_block_scene(SHAPE)


def magnify_reference(psf, scale):
    """Magnifies a (height, width) PSF about its centre with a cubic spline, which lensrecon does not use."""
    centre = np.array(psf.shape) // 2
    return scipy.ndimage.affine_transform(psf, np.eye(2) / scale, centre - centre / scale).clip(0)


def simulate_capture(psf=PSF, scale=1, scene=SCENE, noise=0.003, seed=0):
    """Returns a (height, width) capture. `noise` is a standard deviation over the capture's mean."""
    capture = convolve_reference(scene, psf if scale == 1 else magnify_reference(psf, scale))
    return capture + np.random.default_rng(seed).normal(0, noise * capture.mean(), capture.shape)


def to_counts(image, peak, black_level=0):
    """Returns the counts of a 12-bit sensor, unscaled in 16 bits."""
    return (image.clip(0) / image.max() * peak + black_level).round().clip(0, 4095).astype(np.uint16)


CLIPPED_PSF = to_counts(PSF * np.random.default_rng(0).normal(1, 0.05, SHAPE), 30000)
"""With noise, because the symmetric spots of `PSF` repeat each level, which would hide a plateau."""
