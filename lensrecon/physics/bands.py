"""Resamples spectra between a fine and a coarse canvas, without aliasing.

Both canvases cover the same area, their first pixels coincide, and their sides are even.
"""

import math

import torch
from torch import Tensor

from lensrecon.physics.arrays import Shape
from lensrecon.physics.fourier import project_hermitian
from lensrecon.physics.images import compute_radial_frequency

_TAPER_BAND_FRACTION = 0.4
"""The top fraction of the coarse band over which the taper falls to zero. An empirical choice."""
_RING_COUNT = 24
"""Rings of `compute_ring_means`, evenly spaced in the square root of the frequency. An empirical choice."""


def get_canvas(spectrum: Tensor) -> Shape:
    """Returns the canvas of a (..., rows, columns) spectrum that is not narrow."""
    return spectrum.shape[-2], (spectrum.shape[-1] - 1) * 2


def crop_spectrum(spectrum: Tensor, coarse: Shape) -> Tensor:
    """Returns the frequencies of a (..., rows, columns) spectrum that the canvas `coarse` holds."""
    half_height, column_count = coarse[0] // 2, coarse[1] // 2 + 1
    positive_rows = spectrum[..., :half_height, :column_count]
    negative_rows = spectrum[..., -half_height:, :column_count]
    return torch.cat([positive_rows, negative_rows], dim=-2)


def truncate_spectrum(spectrum: Tensor, coarse: Shape) -> Tensor:
    """Returns `crop_spectrum`, with the Nyquist frequencies made those of a real image."""
    return project_hermitian(crop_spectrum(spectrum, coarse), coarse[1])


def pad_spectrum(spectrum: Tensor, fine: Shape) -> Tensor:
    """Returns a coarse (..., rows, columns) spectrum as a narrow one on the canvas `fine`.

    The frequencies that it lacks are zero, and so are its own Nyquist frequencies.
    """
    half_height, column_count = spectrum.shape[-2] // 2, spectrum.shape[-1] - 1
    padded = spectrum.new_zeros(*spectrum.shape[:-2], fine[0], column_count)
    padded[..., :half_height, :] = spectrum[..., :half_height, :column_count]
    padded[..., 1 - half_height :, :] = spectrum[..., 1 - half_height :, :column_count]
    return padded


def downsample_spectrum(spectrum: Tensor, coarse: Shape) -> Tensor:
    """Takes an image's (..., rows, columns) spectrum to the canvas `coarse`. The image keeps its mean."""
    if coarse == get_canvas(spectrum):
        return spectrum
    area_ratio = math.prod(coarse) / math.prod(get_canvas(spectrum))
    return crop_spectrum(spectrum, coarse) * (compute_taper(coarse, spectrum.device) * area_ratio)


def compute_taper(coarse: Shape, device: torch.device) -> Tensor:
    """Returns the (rows, columns) raised-cosine response that keeps a downsampled image from ringing."""

    def compute_response(frequency: Tensor) -> Tensor:
        distance_to_nyquist = (1 - 2 * frequency.abs()) / _TAPER_BAND_FRACTION
        return torch.sin(math.pi / 2 * distance_to_nyquist.clamp(max=1)) ** 2

    vertical = compute_response(torch.fft.fftfreq(coarse[0], device=device))
    horizontal = compute_response(torch.fft.rfftfreq(coarse[1], device=device))
    return vertical[:, None] * horizontal


def upsample_spectrum(spectrum: Tensor, fine: Shape) -> Tensor:
    """Takes an image's (..., rows, columns) spectrum to a narrow one on `fine`. The image keeps its mean."""
    if fine == get_canvas(spectrum):
        return spectrum
    area_ratio = math.prod(fine) / math.prod(get_canvas(spectrum))
    return pad_spectrum(spectrum * area_ratio, fine)


def add_narrow_spectrum(spectrum: Tensor, narrow: Tensor) -> Tensor:
    """Adds a (..., rows, fewer columns) narrow spectrum to a (..., rows, columns) one."""
    overlap, remainder = spectrum.tensor_split([narrow.shape[-1]], dim=-1)
    return torch.cat([overlap + narrow, remainder], dim=-1)


def compute_ring_means(powers: Tensor) -> Tensor:
    """Averages a (..., rows, columns) power spectrum over its leading axes and over rings of frequency.

    Returns:
        (rows, columns): at each frequency, the mean of its ring.
    """
    frequency = compute_radial_frequency(get_canvas(powers), powers.device)
    ring_indices = (frequency.sqrt() * _RING_COUNT).long()
    mean_powers = powers.reshape(-1, ring_indices.numel()).mean(dim=0)
    totals = powers.new_zeros(_RING_COUNT).index_add(0, ring_indices.ravel(), mean_powers)
    counts = torch.bincount(ring_indices.ravel(), minlength=_RING_COUNT)
    return (totals / counts)[ring_indices]
