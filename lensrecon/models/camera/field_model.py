"""The variation of a fitted camera's PSF across the field: Σₖ Vₖ * (fₖ s). See `optics.py`."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.physics import bands
from lensrecon.physics.arrays import Shape
from lensrecon.physics.fourier import rfft2


def apply_field_kernels(coarse_scenes: Tensor, field_terms: Tensor, kernel_spectra: Tensor) -> Tensor:
    """Returns the spectrum of Σₖ Vₖ * (fₖ s), of shape (batch, channels, rows, columns // 2 + 1).

    Args:
        coarse_scenes: (batch, channels, rows, columns), on the coarse canvas.
        field_terms: (terms, 1, rows, columns).
        kernel_spectra: (terms, 1, rows, columns // 2 + 1).
    """
    return (rfft2(coarse_scenes[:, None] * field_terms) * kernel_spectra).sum(dim=1)


class FieldModel(NamedTuple):
    """What a coarse solver needs beside the PSF. The shapes are those of `apply_field_kernels`."""

    field_terms: Tensor
    kernel_spectra: Tensor
    support: Tensor
    """(rows, columns): the fraction of its light that a pixel keeps in each projection."""

    def compute_light(self, scenes: Tensor) -> Tensor:
        """Returns the light that (batch, channels, rows, columns) scenes add to a plain convolution."""
        return torch.fft.irfft2(
            apply_field_kernels(scenes * self.support, self.field_terms, self.kernel_spectra)
        )

    def downsample(self, canvas: Shape) -> FieldModel:
        """Returns the model on a smaller canvas of the same area."""
        return FieldModel(
            F.interpolate(self.field_terms, canvas),
            bands.truncate_spectrum(self.kernel_spectra, canvas),
            F.interpolate(self.support[None, None], canvas)[0, 0],
        )
