"""What the paired and the blind fit share: new optics, the fixed-pattern estimate, and their time limit."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from lensrecon.models.camera.model import CameraModel
from lensrecon.models.camera.optics import BLIND_FIELD_TERM_COUNT, Optics
from lensrecon.physics import bands
from lensrecon.physics.images import apply_gaussian_blur, crop_or_pad
from lensrecon.physics.operator import compute_support_radius, next_fast_length
from lensrecon.runtime.isolation import use_seed

COARSE_SIDE_PIXELS = 90
"""The target for the geometric mean of the frame's sides on the coarse canvas. An empirical choice."""
SCENE_MARGIN_FRACTION = 0.1
"""The scene can extend past the frame by this fraction of it without wrapping around the canvas."""
_PATTERN_SIGMA_COARSE_PIXELS, _MAX_PATTERN_AMPLITUDE = 2.0, 0.5
"""The fixed pattern is finer than this Gaussian blur, and at most this fraction of the signal. Empirical."""

type StepIterator = Callable[[int, float], Iterable[float]]
"""Takes a step count and a fraction of the stage's time. Yields the progress (0 to 1) before each step."""


def add_optics(camera: CameraModel, seed: int, term_count: int = BLIND_FIELD_TERM_COUNT) -> Optics:
    """Pads the camera's PSF to a canvas, and gives it optics that are initially a plain convolution."""
    frame_shape = camera.frame_shape
    factor = max(1, round(math.sqrt(math.prod(frame_shape)) / COARSE_SIDE_PIXELS))
    factor = next_fast_length(8 * factor) // 8  # It divides the canvas's sides, which must suit the FFT.
    lengths = []
    for size, radius in zip(frame_shape, compute_support_radius(camera.psf.numpy(force=True)), strict=True):
        min_length = max(size, radius) * (1 + SCENE_MARGIN_FRACTION) + radius
        lengths.append(next_fast_length(math.ceil(2 * min_length / factor)) // 2 * factor)
    canvas = (lengths[0], lengths[1])
    psf = crop_or_pad(camera.psf, canvas)
    camera.psf = psf / psf.sum(dim=(1, 2), keepdim=True)
    with use_seed(seed):
        camera.optics = Optics(camera.scene_channels, frame_shape, canvas, factor, term_count).to(psf.device)
    return camera.optics


def correct_fixed_pattern(optics: Optics, relative_residuals: Tensor) -> None:
    """Divides the flat field by the fine pattern that two disjoint sets of captures have in common.

    `relative_residuals` is (2, height, width): each set's residual over its signal. Their cross-spectrum
    gives a Wiener filter for the pattern.
    """
    sigma = _PATTERN_SIGMA_COARSE_PIXELS * optics.coarse_factor
    high_pass = relative_residuals - apply_gaussian_blur(relative_residuals, sigma)
    spectra = torch.fft.rfft2(high_pass)
    mean_spectrum = spectra.mean(dim=0)
    pattern_power = bands.compute_ring_means((spectra[0] * spectra[1].conj()).real)
    total_power = bands.compute_ring_means(mean_spectrum.abs() ** 2)
    wiener_filter = (pattern_power / total_power).nan_to_num().clamp(0, 1)
    pattern = torch.fft.irfft2(mean_spectrum * wiener_filter, s=optics.frame_shape)
    optics.flat /= 1 + pattern.clamp(-_MAX_PATTERN_AMPLITUDE, _MAX_PATTERN_AMPLITUDE)
