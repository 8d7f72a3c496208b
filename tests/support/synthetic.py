"""Synthetic PSFs, scenes and captures, computed without lensrecon."""

import numpy as np
import scipy.ndimage
import scipy.signal


def convolve_reference(scene, psf):
    """Linearly convolves two (height, width) arrays. The PSF gets unit sum, and its origin is its centre."""
    full = scipy.signal.convolve(scene, psf / psf.sum())
    top, left = psf.shape[0] // 2, psf.shape[1] // 2
    return full[top : top + scene.shape[0], left : left + scene.shape[1]]


def make_speckle_psf(shape, seed=0):
    """Returns a (height, width) PSF of blurred random points, in the central three fifths of the frame."""
    rng = np.random.default_rng(seed)
    psf = np.zeros(shape)
    interior = psf[shape[0] // 5 : -shape[0] // 5, shape[1] // 5 : -shape[1] // 5]
    interior[...] = rng.random(interior.shape) < 0.03
    return scipy.ndimage.gaussian_filter(psf, 0.6)


def make_block_scene(shape, seed=0):
    """Returns a (height, width) scene of random 8x8 blocks from 0 to 1, with a black border."""
    rng = np.random.default_rng(seed)
    scene = np.zeros(shape)
    interior = scene[shape[0] // 5 : -shape[0] // 5, shape[1] // 5 : -shape[1] // 5]
    interior[...] = np.kron(rng.random(shape), np.ones((8, 8)))[: interior.shape[0], : interior.shape[1]]
    return scene


def make_noisy_capture(shape, noise=0.01):
    """Returns a capture, its PSF and its scene. `noise` is a standard deviation over the capture's mean."""
    psf, scene = make_speckle_psf(shape), make_block_scene(shape)
    capture = convolve_reference(scene, psf)
    return capture + np.random.default_rng(0).normal(0, noise * capture.mean(), shape), psf, scene


def to_mosaic(image, pattern):
    """Samples a (height, width, 3) image to (height, width) with a Bayer `pattern`, such as "RGGB"."""
    y, x = np.indices(image.shape[:2])
    tile = np.reshape(["RGB".index(colour) for colour in pattern], (2, 2))
    return image[y, x, tile[y % 2, x % 2]]


def measure_psnr(result, truth):
    """Returns the PSNR in dB of two arrays of one shape, for a peak of 1."""
    return -10 * np.log10(np.mean((result - truth) ** 2))
