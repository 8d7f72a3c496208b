"""Magnifies a PSF. A mask's shadow grows as the source comes nearer, so one PSF gives other depths' too."""

import numpy as np

_LANCZOS_LOBE_COUNT = 4
"""On each side of the kernel. A cubic kernel would blur a sharp PSF."""


def magnify_psf(psf: np.ndarray, scale: float) -> np.ndarray:
    """Magnifies a (..., height, width) PSF about pixel (height // 2, width // 2), within its own frame."""
    if scale == 1:
        return psf
    for _ in range(2):  # Each pass resamples the rows, and then transposes.
        tap_indices, tap_weights = _compute_lanczos_taps(psf.shape[-2], scale)
        resampled = np.zeros(psf.shape, psf.dtype)
        for rows, weights in zip(tap_indices, tap_weights.astype(psf.dtype), strict=True):
            resampled += psf.take(rows, axis=-2) * weights[:, None]
        psf = np.ascontiguousarray(resampled.mT)
    return psf


def _compute_lanczos_taps(size: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (taps, size) source indices and weights. Below a `scale` of 1 the kernel is widened."""
    source_positions = (np.arange(size) - size // 2) / scale + size // 2
    kernel_width = max(1, 1 / scale)
    radius = int(np.ceil(_LANCZOS_LOBE_COUNT * kernel_width))
    indices = np.floor(source_positions).astype(int) + np.arange(1 - radius, radius + 1)[:, None]
    distances = ((indices - source_positions) / kernel_width).clip(-_LANCZOS_LOBE_COUNT, _LANCZOS_LOBE_COUNT)
    weights = np.sinc(distances) * np.sinc(distances / _LANCZOS_LOBE_COUNT)
    is_inside = (indices >= 0) & (indices < size)
    return indices.clip(0, size - 1), weights / weights.sum(axis=0) * is_inside
