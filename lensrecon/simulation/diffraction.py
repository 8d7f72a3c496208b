"""The PSF of a mask's design: by scalar diffraction, or as its geometric shadow."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import crop_or_pad
from lensrecon.physics.operator import next_fast_length
from lensrecon.runtime.errors import LensreconError

COLOUR_WAVELENGTHS = (0.61, 0.54, 0.46)
"""The centres of a typical sensor's red, green and blue bands, in micrometres."""
_WAVELENGTH_OFFSETS = (-0.025, 0.0, 0.025)
"""Each band is sampled at these offsets from its centre, in micrometres."""
MAX_SAMPLE_COUNT = 4096**2
"""Of the wave field before padding. The padded field then takes 0.5 GB."""
_PREFERRED_SAMPLES_PER_PIXEL = 3
"""Along each side of a pixel. A design choice."""
_TRANSFER_ROW_COUNT = 256
"""The transfer function is computed for this many rows at a time, which bounds its memory."""


class MaskGeometry(NamedTuple):
    mask_pitch: float
    """The size of one pixel of the pattern, in micrometres."""
    pixel_pitch: float
    """The size of one pixel of the sensor, in micrometres."""
    distance: float
    """From the mask to the sensor, in millimetres."""
    source_distance: float = math.inf
    """From the point source to the mask, in millimetres."""
    phase: float | None = None
    """For a phase mask, the delay of green light where the pattern is 1, in radians."""

    @property
    def magnification(self) -> float:
        """The size of the mask's shadow over the size of the mask."""
        return 1 + self.distance / self.source_distance

    @property
    def cell_size(self) -> float:
        """The size of the shadow of one pixel of the pattern, in sensor pixels."""
        return self.mask_pitch * self.magnification / self.pixel_pitch


def compute_shadow_psf(pattern: Tensor, geometry: MaskGeometry, sensor_shape: Shape) -> Tensor:
    """Projects a mask onto the sensor along straight rays, and integrates over each pixel.

    Args:
        pattern: (height, width) amplitudes from 0 to 1. The mask is opaque around them.
        geometry: Its `phase` is ignored.
        sensor_shape: The sensor's (height, width).

    Returns:
        (1, height, width) irradiance, where 1 is that of a bare sensor. It covers the sensor and the shadow,
        up to twice the sensor's size.
    """
    height, width = _compute_psf_shape(pattern, geometry, sensor_shape)
    height, width = min(height, 2 * sensor_shape[0]), min(width, 2 * sensor_shape[1])
    return _resample_cells(pattern.square(), geometry.cell_size, (height, width))[None]


def compute_diffraction_psf(pattern: Tensor, geometry: MaskGeometry, sensor_shape: Shape) -> Tensor:
    """Propagates a point source's light from a mask to the sensor.

    By the Fresnel scaling theorem, a spherical wave gives the image of a plane wave at the distance z / M,
    magnified by M. That is paraxial, and needs no samples of the spherical wave, which would alias.

    Args:
        pattern: (height, width) amplitudes or heights from 0 to 1. The mask is opaque around them.
        geometry: The pitches and distances.
        sensor_shape: The sensor's (height, width).

    Returns:
        (3, height, width) RGB irradiance, where 1 is that of a bare sensor. It covers the sensor and the
        mask's shadow, whichever is larger.
    """
    height, width = _compute_psf_shape(pattern, geometry, sensor_shape)
    samples_per_pixel = _select_samples_per_pixel(geometry, (height, width))
    sample_pitch = geometry.pixel_pitch / geometry.magnification / samples_per_pixel
    distance_micrometres = 1000 * geometry.distance / geometry.magnification
    extent = [max(1, round(side * geometry.mask_pitch / sample_pitch)) for side in pattern.shape]
    values = F.interpolate(pattern[None, None], extent, mode="nearest-exact")[0, 0]
    grid_shape = (
        next_fast_length(2 * height * samples_per_pixel),
        next_fast_length(2 * width * samples_per_pixel),
    )
    top, left = (
        grid_side // 2 - side // 2 * samples_per_pixel - samples_per_pixel // 2
        for grid_side, side in zip(grid_shape, (height, width), strict=True)
    )
    window = (slice(top, top + height * samples_per_pixel), slice(left, left + width * samples_per_pixel))
    psf = torch.zeros(len(COLOUR_WAVELENGTHS), height, width)
    for channel, central_wavelength in zip(psf, COLOUR_WAVELENGTHS, strict=True):
        for wavelength in (central_wavelength + offset for offset in _WAVELENGTH_OFFSETS):
            field = crop_or_pad(_compute_transmittance(values, geometry.phase, wavelength), grid_shape)
            field = propagate_field(field, wavelength / sample_pitch, distance_micrometres / sample_pitch)
            channel += F.avg_pool2d(field[window].abs().square_()[None], samples_per_pixel)[0]
    return psf / len(_WAVELENGTH_OFFSETS)


def propagate_field(field: Tensor, wavelength: float, distance: float) -> Tensor:
    """Propagates a periodic (height, width) complex field by its angular spectrum. Lengths are in samples.

    Plane waves that would cross half of the field are dropped, as they alias (Matsushima and Shimobaba 2009).
    """
    height, width = field.shape
    spectrum = torch.fft.fft2(field)
    sines_y = torch.fft.fftfreq(height, dtype=torch.float64)[:, None] * wavelength
    sine_x = torch.fft.fftfreq(width, dtype=torch.float64) * wavelength
    strips = zip(spectrum.split(_TRANSFER_ROW_COUNT), sines_y.split(_TRANSFER_ROW_COUNT), strict=True)
    for rows, sine_y in strips:
        cosine = (1 - sine_y**2 - sine_x**2).relu().sqrt()
        is_kept = distance * sine_y.abs() < cosine * height / 2
        is_kept &= distance * sine_x.abs() < cosine * width / 2
        phase = (cosine - 1) * (math.tau * distance / wavelength)
        rows *= torch.polar(is_kept.double(), phase).to(field.dtype)
    return torch.fft.ifft2(spectrum)


def _compute_transmittance(values: Tensor, phase: float | None, wavelength: float) -> Tensor:
    """Returns the complex transmittance of (height, width) pattern values, at a wavelength in micrometres."""
    if phase is None:
        return values.to(torch.complex64)
    delay = values * (phase * COLOUR_WAVELENGTHS[1] / wavelength)
    return torch.polar(torch.ones_like(values), delay).to(torch.complex64)


def _compute_psf_shape(pattern: Tensor, geometry: MaskGeometry, sensor_shape: Shape) -> Shape:
    """Returns the (height, width) that holds the sensor and the shadow of a (height, width) pattern."""
    height, width = (
        max(sensor_side, int(min(pattern_side * geometry.cell_size, MAX_SAMPLE_COUNT)) + 1)
        for sensor_side, pattern_side in zip(sensor_shape, pattern.shape, strict=True)
    )
    return height, width


def _select_samples_per_pixel(geometry: MaskGeometry, psf_shape: Shape) -> int:
    """Returns the samples along a pixel's side. An odd count keeps the mask's centre on a pixel's centre."""
    required_count = math.ceil(min(1 / geometry.cell_size, MAX_SAMPLE_COUNT)) | 1
    for count in (max(required_count, _PREFERRED_SAMPLES_PER_PIXEL), required_count):
        if math.prod(psf_shape) * count**2 <= MAX_SAMPLE_COUNT:
            return count
    raise LensreconError(
        f"The mask's shadow and the sensor span {psf_shape[0]}x{psf_shape[1]} pixels of {required_count**2} "
        f"samples each, over the limit of {MAX_SAMPLE_COUNT:,} samples.",
        "Check --mask-pitch, --pixel-pitch and --size, or use --shadow.",
    )


def _resample_cells(cells: Tensor, cell_size: float, shape: Shape) -> Tensor:
    """Returns the exact mean over each pixel of (rows, columns) squares that are `cell_size` pixels wide.

    The centre of the squares is the centre of pixel (height // 2, width // 2), and the mean is 0 around them.
    """
    for side in shape:
        cell_count = len(cells)
        pixel_edges = torch.arange(side + 1, dtype=torch.float64) - side // 2 - 0.5
        edges = (pixel_edges / cell_size + cell_count / 2).clamp(0, cell_count)
        indices = edges.long().clamp(max=cell_count - 1)
        remainders = (indices + 1 - edges)[:, None]
        integrals = cells.cumsum(0, dtype=torch.float64)[indices] - remainders * cells[indices]
        cells = (integrals.diff(dim=0) * cell_size).float().T
    return cells.clamp(min=0).contiguous()
