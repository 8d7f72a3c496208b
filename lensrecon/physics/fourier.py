"""Torch's real 2-D FFTs, with a faster gradient and a faster inverse for large images."""

from typing import Any

import torch
from torch import Tensor

_STRIP_COLUMN_COUNT = 256
"""Columns of a spectrum that a CPU can transpose within its cache. An empirical choice."""


class _RealTransform(torch.autograd.Function):
    """`rfft2`, whose gradient is a real FFT too. Torch's own takes a complex one, at three times the cost."""

    @staticmethod
    def forward(context: Any, image: Tensor) -> Tensor:
        context.size = image.shape[-2:]
        return torch.fft.rfft2(image)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        width = context.size[1]
        # The inverse transform counts twice each column whose mirror image is not stored.
        weights = torch.ones(gradient.shape[-1], device=gradient.device)
        weights[1 : (width + 1) // 2] = 0.5
        gradient = gradient * weights
        if not gradient.is_cpu:
            gradient = project_hermitian(gradient, width)
        return torch.fft.irfft2(gradient, s=context.size, norm="forward")


def project_hermitian(spectrum: Tensor, width: int) -> Tensor:
    """Returns the spectrum of a real image that is nearest to a (..., rows, width // 2 + 1) array.

    On any other array, the inverse transforms of the CPU and CUDA differ.
    """
    self_mirrored_columns = slice(None, None, width if width % 2 else width // 2)
    columns = spectrum[..., self_mirrored_columns]
    projected = spectrum.clone()
    projected[..., self_mirrored_columns] = (columns + columns.flip(-2).roll(1, -2).conj()) / 2
    return projected


def rfft2(image: Tensor) -> Tensor:
    """Returns the (..., height, width // 2 + 1) spectrum of a (..., height, width) image."""
    return _RealTransform.apply(image) if image.requires_grad else torch.fft.rfft2(image)


def unscaled_irfft2(amplitudes: Tensor, width: int) -> Tensor:
    """Returns the (..., rows, width) image of (..., rows, width // 2 + 1) amplitudes."""
    row_count, column_count = amplitudes.shape[-2:]
    if column_count <= 2 * _STRIP_COLUMN_COUNT or amplitudes.requires_grad or not amplitudes.is_cpu:
        return torch.fft.irfft2(amplitudes, s=(row_count, width), norm="forward")
    row_spectra = torch.empty_like(amplitudes)
    for start in range(0, column_count, _STRIP_COLUMN_COUNT):
        strip = slice(start, start + _STRIP_COLUMN_COUNT)
        row_spectra[..., strip] = torch.fft.ifft(amplitudes[..., strip], dim=-2, norm="forward")
    return torch.fft.irfft(row_spectra, n=width, norm="forward")
