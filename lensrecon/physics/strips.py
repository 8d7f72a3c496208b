"""NumPy's FFTs, in place and in strips, so that a large frame needs little memory and uses every core.

Each transform is divided by its length. NumPy computes an unscaled one in double precision, at twice the
cost.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lensrecon.physics.arrays import Shape

STRIP_SAMPLE_COUNT = 1 << 20
"""The size of one thread's task. An empirical choice."""
_MAX_THREAD_COUNT = 8
"""A design choice."""


def map_strips[Result](
    function: Callable[[slice], Result], line_count: int, sample_count: int
) -> list[Result]:
    """Calls `function` on threads, with slices of an array's rows or columns.

    Args:
        function: Takes one slice.
        line_count: The number of rows, or of columns.
        sample_count: The size of the whole array.
    """
    step = max(1, line_count * STRIP_SAMPLE_COUNT // sample_count)
    strips = [slice(start, min(start + step, line_count)) for start in range(0, line_count, step)]
    if len(strips) == 1:
        return [function(strips[0])]
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)) as executor:
        return list(executor.map(function, strips))


def allocate_spectrum(images: np.ndarray, canvas: Shape) -> np.ndarray:
    """Returns an uninitialised spectrum on `canvas`, for (..., height, width) images."""
    return np.empty((*images.shape[:-2], canvas[0], canvas[1] // 2 + 1), np.result_type(images, 1j))


def transform_columns(spectrum: np.ndarray) -> None:
    """Replaces each column of a complex (..., rows, columns) array with its FFT."""

    def transform_strip(strip: slice) -> None:
        np.fft.fft(spectrum[..., strip], axis=-2, norm="forward", out=spectrum[..., strip])

    map_strips(transform_strip, spectrum.shape[-1], spectrum.size)


def compute_transfer(psf: np.ndarray, canvas: Shape) -> np.ndarray:
    """Returns the spectrum of a (channels, height, width) PSF on `canvas`.

    Each channel is scaled to unit sum, and its pixel (height // 2, width // 2) moves to the canvas's corner.
    """
    height, width = psf.shape[-2:]
    transfer = allocate_spectrum(psf, canvas)
    gain = canvas[0] * canvas[1] / psf.sum(axis=(-2, -1), keepdims=True)

    def transform_rows(strip: slice) -> None:
        rows = psf[:, strip] * gain
        padded = np.zeros((*rows.shape[:2], canvas[1]), rows.dtype)
        padded[..., : width - width // 2] = rows[..., width // 2 :]
        padded[..., canvas[1] - width // 2 :] = rows[..., : width // 2]
        transfer[:, np.arange(strip.start, strip.stop) - height // 2] = np.fft.rfft(padded, norm="forward")

    map_strips(transform_rows, height, psf.size)
    transfer[:, height - height // 2 : canvas[0] - height // 2] = 0
    transform_columns(transfer)
    return transfer
