"""A few ADMM iterations on a grey thumbnail, in NumPy, to measure how well a PSF can explain a capture.

    minimise  ½ |C H s - b|² + τ |D s|₁  over a scene s ≥ 0

H convolves with the PSF on a periodic canvas, C keeps the measured pixels, and D takes differences. The
splitting is that of Antipa et al., "DiffuserCam", Optica 2018. `solvers/admm` cannot be used, because
`wiener` and `check` must not import torch.
"""

from typing import NamedTuple

import numpy as np

from lensrecon.physics.operator import next_fast_length
from lensrecon.sensor.spectral_signature import compute_frequencies

# The settings are empirical. They separate the hypotheses well; they do not give the best picture.
_ITERATION_COUNT = 15
_CANVAS_PADDING = 1.5
"""The canvas's size over the thumbnail's."""
_REFERENCE_BAND = (0.15, 0.35)
"""In cycles per pixel. The penalties below are multiples of the PSF's mean power in this band."""
_GRADIENT_PENALTY, _POSITIVITY_PENALTY = 3.0, 1.0
_DATA_PENALTY = 0.2
"""Relative to the weight of a measured pixel."""
_GRADIENT_THRESHOLD = 0.4
"""τ over the gradient's penalty, as a fraction of the capture's mean."""
_MARGIN_LEVEL = 0.4
"""The first guess of the capture far outside the sensor, as a fraction of its mean at the border."""


class Fit(NamedTuple):
    residual: float
    """The standard deviation of `C H s - b` over that of `b`."""
    gradient_density: float
    """The mean of `|D s|` over its root mean square. Sparse edges give a low value."""


def fit_thumbnail(psf: np.ndarray, capture: np.ndarray, is_measured: np.ndarray) -> Fit:
    """Solves for the scene, and returns the statistics of the solution.

    Args:
        psf: (height, width), at least the capture's size, with a positive sum and a central origin.
        capture: (height, width), with a positive mean.
        is_measured: Of the capture's shape, and False where it is saturated.
    """
    height, width = capture.shape
    canvas = (
        next_fast_length(psf.shape[0] + int(height * (_CANVAS_PADDING - 1))),
        next_fast_length(psf.shape[1] + int(width * (_CANVAS_PADDING - 1))),
    )
    sensor = np.s_[:height, :width]
    capture = (capture / capture.mean()).astype(np.float32)
    transfer = _compute_transfer(psf, canvas)
    transfer_power = np.square(np.abs(transfer))

    vertical, horizontal = compute_frequencies(canvas)
    frequency = np.hypot(vertical, horizontal)
    is_in_band = (frequency > _REFERENCE_BAND[0]) & (frequency < _REFERENCE_BAND[1])
    reference_power = transfer_power[is_in_band].mean()
    gradient_penalty = _GRADIENT_PENALTY * reference_power
    positivity_penalty = _POSITIVITY_PENALTY * reference_power
    laplacian = 4 * (np.sin(np.pi * vertical) ** 2 + np.sin(np.pi * horizontal) ** 2).astype(np.float32)
    inverse_normal = 1 / (transfer_power + gradient_penalty * laplacian + positivity_penalty + 1e-12)
    data_weights = is_measured / np.float32(1 + _DATA_PENALTY)

    # Each constraint has a target (its split variable minus its scaled dual) and that dual.
    data_target, data_dual = _extend_capture(capture, canvas), np.zeros_like(capture)
    prior_term, positivity_dual = np.zeros(canvas, np.float32), np.zeros(canvas, np.float32)
    gradient_dual = np.zeros((2, *canvas), np.float32)
    for _ in range(_ITERATION_COUNT):
        # 1. The scene, by least squares in the Fourier domain.
        spectra = np.fft.rfft2(np.stack([data_target, prior_term]), norm="ortho")
        scene_spectrum = (transfer.conj() * spectra[0] + spectra[1]) * inverse_normal
        scene, prediction = np.fft.irfft2([scene_spectrum, transfer * scene_spectrum], canvas, norm="ortho")
        residual = prediction[sensor] - capture

        # 2. The data constraint, which moves the measured pixels towards the capture.
        shifted_prediction = prediction[sensor] + data_dual
        data_dual = data_weights * (shifted_prediction - capture)
        data_target = prediction
        data_target[sensor] = shifted_prediction - 2 * data_dual

        # 3. Total variation, by soft thresholding.
        gradient = np.stack([np.roll(scene, -1, axis) - scene for axis in (0, 1)]) + gradient_dual
        gradient_dual = gradient.clip(-_GRADIENT_THRESHOLD, _GRADIENT_THRESHOLD)
        gradient_target = gradient - 2 * gradient_dual
        divergence = sum(np.roll(part, 1, axis) - part for axis, part in enumerate(gradient_target))

        # 4. Non-negativity.
        shifted_scene = scene + positivity_dual
        positivity_dual = shifted_scene.clip(max=0)
        prior_term = gradient_penalty * divergence + positivity_penalty * np.abs(shifted_scene)

    edges = np.hypot(np.diff(scene[sensor], axis=0)[:, 1:], np.diff(scene[sensor], axis=1)[1:])
    return Fit(
        float(residual[is_measured].std() / capture[is_measured].std()),
        float(edges.mean() / np.sqrt(np.square(edges).mean())),
    )


def _compute_transfer(psf: np.ndarray, canvas: tuple[int, int]) -> np.ndarray:
    """Returns the real FFT on the canvas of a (height, width) PSF, scaled to unit sum."""
    height, width = psf.shape
    kernel = np.zeros(canvas, np.float32)
    kernel[:height, :width] = psf / psf.sum()
    return np.fft.rfft2(np.roll(kernel, (-(height // 2), -(width // 2)), axis=(0, 1)))


def _extend_capture(capture: np.ndarray, canvas: tuple[int, int]) -> np.ndarray:
    """Places a (height, width) capture at the canvas's corner, with ramps from its edges into the margin."""
    margins = [
        ((length - size) // 2, (length - size + 1) // 2)
        for length, size in zip(canvas, capture.shape, strict=True)
    ]
    border_mean = np.concatenate([capture[0], capture[-1], capture[:, 0], capture[:, -1]]).mean()
    padded = np.pad(capture, margins, mode="linear_ramp", end_values=_MARGIN_LEVEL * border_mean)
    return np.roll(padded, (-margins[0][0], -margins[1][0]), axis=(0, 1))
