"""A camera's field kernels on a small grid, as a linear function of the blind parameters."""

import copy
import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.calibration.blind.parameters import (
    BLACK_UNIT,
    DUST_UNIT,
    KERNEL_UNIT,
    Parameters,
    compute_displacement_profiles,
    compute_exponent_derivative,
    compute_gain_terms,
    compute_haze_kernels,
    compute_log_response,
    deform_psf,
)
from lensrecon.models.camera.model import CameraModel
from lensrecon.models.camera.optics import BLIND_FIELD_TERM_COUNT, Optics
from lensrecon.physics import bands
from lensrecon.physics.arrays import Shape, compute_power
from lensrecon.physics.coarse import compute_frame_coordinates, downsample_operator
from lensrecon.physics.fourier import rfft2
from lensrecon.physics.images import apply_filter, make_normalised_grid
from lensrecon.physics.operator import Operator
from lensrecon.physics.parallax import compute_parallax_kernels

_MAX_PARALLAX_SIDE_PIXELS = 160
"""The largest grid on which `compute_parallax_kernels` works."""
_INVERSE_FILTER_RIDGE = 0.3
"""Relative to the PSF's radially averaged power. An empirical choice."""
_PSEUDOINVERSE_TOLERANCE = 1e-3
"""Relative to the largest singular value. An empirical choice."""
_STRIP_ROW_COUNT = 64
"""The gain terms are evaluated in strips, to bound the memory."""


def resample_kernels(kernels: Tensor, grid: Shape) -> Tensor:
    """Fourier-resamples periodic (..., rows, columns) kernels to a grid, and keeps their sums and origin."""
    common_grid = (min(grid[0], kernels.shape[-2]), min(grid[1], kernels.shape[-1]))
    for shape, resize in ((common_grid, bands.truncate_spectrum), (grid, bands.pad_spectrum)):
        if shape != kernels.shape[-2:]:
            kernels = torch.fft.irfft2(resize(torch.fft.rfft2(kernels), shape), s=shape)
    return kernels


def resample_images(images: Tensor, grid: Shape) -> Tensor:
    """Fourier-resamples periodic (..., rows, columns) images to a grid, and keeps their means."""
    return resample_kernels(images, grid) * (math.prod(grid) / math.prod(images.shape[-2:]))


class KernelModel:
    """Works on the optics' coarse canvas, subsampled by `stride`.

    Captures cannot distinguish a brighter, shifted or sharper scene from a PSF with the same effect. Those
    components are projected out of the kernels, so that results stay registered to the capture.

    Attributes:
        factor: Pixels of the frame per pixel of the grid.
        frame_shape: The frame's size on the grid.
        parallax_kernels, shape_kernels, haze_kernels: (parameters, grid pixels): the derivatives of the
            kernels with respect to each parameter. `linearise` sets the last two.
    """

    def __init__(self, initial_camera: CameraModel, operator: Operator, stride: int) -> None:
        optics = initial_camera.optics
        assert optics is not None
        self._initial_camera, self._operator = initial_camera, operator
        self.grid = grid = (optics.coarse_canvas[0] // stride, optics.coarse_canvas[1] // stride)
        self.factor = optics.coarse_factor * stride
        height, width = (math.ceil(size / self.factor) for size in operator.sensor)
        self.frame_shape = (height, width)
        self.taper = bands.compute_taper(grid, operator.device)
        self.field_terms = optics.field[..., ::stride, ::stride].contiguous()
        self.gain_terms = compute_gain_terms(compute_frame_coordinates(operator, grid)[:height, :width])
        self.transfer = downsample_operator(operator, grid).transfer
        coarse_power = downsample_operator(operator, optics.coarse_canvas).transfer_power
        self.ring_power = bands.crop_spectrum(bands.compute_ring_means(coarse_power), grid)
        self.max_power = optics.amplitude.max() ** 2
        self.amplitude = bands.crop_spectrum(optics.amplitude, grid) * (KERNEL_UNIT / math.prod(grid) ** 0.5)
        self._envelope = optics.envelope[0, 0, ::stride, ::stride]
        self._initial_psf = torch.fft.irfft2(self.transfer)
        self.parallax_kernels = self._compute_parallax_kernels()
        self._ambiguous_basis, self._dual_basis = self._compute_ambiguous_bases()

    def linearise(self, parameters: Parameters) -> None:
        """Deforms the PSF exactly, and computes its derivatives at these parameters."""
        operator = self._operator
        self._shape_parameters = parameters["shape"]
        self._deformed_psf = deform_psf(operator, self._initial_camera.psf, self._shape_parameters)
        self._deformed_grid_psf = self._downsample_psf(self._deformed_psf)
        grey_psf = self._deformed_psf.mean(dim=0)
        # The products below double the bandwidth, so they are taken on a grid that is twice as fine.
        rows, columns = (
            min(2 * size, length) for size, length in zip(self.grid, operator.canvas, strict=True)
        )
        spectrum = bands.crop_spectrum(torch.fft.rfft2(torch.fft.ifftshift(grey_psf)), (rows, columns))
        y_frequency = torch.fft.fftfreq(rows, device=operator.device)[:, None] * (rows / operator.canvas[0])
        x_frequency = torch.fft.rfftfreq(columns, device=operator.device) * (columns / operator.canvas[1])
        y_profiles, x_profiles = compute_displacement_profiles(operator, (rows, columns))
        derivatives = []
        for frequency in (y_frequency, x_frequency):
            gradient = torch.fft.fftshift(torch.fft.irfft2(spectrum * frequency * (2j * math.pi)))
            derivatives.append(self._downsample_psf(gradient * y_profiles[..., None] * x_profiles[:, None]))
        derivatives.append(self._downsample_psf(grey_psf * compute_exponent_derivative(grey_psf))[None])
        self.shape_kernels = torch.cat(derivatives).flatten(1)
        radius = max(operator.support_radius) / self.factor
        self.haze_kernels = compute_haze_kernels(self._deformed_grid_psf.mean(dim=0), radius).flatten(1)

    def compute_kernels(self, parameters: Parameters) -> Tensor:
        """Returns the (terms, 1, *grid) kernels that each field term adds to the initial PSF."""
        per_pixel = torch.fft.irfft2(rfft2(parameters["kernels"]) * self.amplitude) * self._envelope
        constant = (parameters["shape"] - self._shape_parameters) @ self.shape_kernels
        constant = constant + parameters["haze"] @ self.haze_kernels
        constant = constant + (self._deformed_grid_psf - self._initial_psf).mean(dim=0).flatten()
        parametric = torch.cat([constant[None], parameters["parallax"][:, None] * self.parallax_kernels])
        parametric = F.pad(parametric, (0, 0, 0, BLIND_FIELD_TERM_COUNT - len(parametric)))
        return self.remove_ambiguity(per_pixel.flatten(1) + parametric)[:, None]

    def remove_ambiguity(self, kernels: Tensor) -> Tensor:
        """Projects (count, grid pixels) kernels, and returns them as (count, *grid)."""
        return (kernels - kernels @ self._dual_basis.T @ self._ambiguous_basis).unflatten(1, self.grid)

    def build_camera(self, parameters: Parameters) -> CameraModel:
        """Returns a copy of the initial camera with these parameters applied."""
        self.linearise(parameters)
        camera, operator = copy.deepcopy(self._initial_camera), self._operator
        optics = camera.optics
        assert optics is not None
        kernels = self.compute_kernels(parameters)
        # The PSF takes its low frequencies from the grid, and the rest from the scaled deformed PSF.
        target = torch.fft.rfft2(kernels[0] + self._initial_psf)
        deformed = torch.fft.rfft2(self._deformed_grid_psf)
        correlation = ((target * deformed.conj()).real / self.ring_power).sum()
        scale = correlation / (compute_power(deformed) / self.ring_power).sum()
        correction = bands.pad_spectrum((target - scale * deformed) * self.taper, operator.canvas)
        psf = scale * self._deformed_psf + torch.fft.fftshift(operator.to_canvas(correction), dim=(-2, -1))
        totals = psf.sum(dim=(1, 2), keepdim=True)
        camera.psf = psf / totals
        kernels[0] = 0
        if self.grid != optics.coarse_canvas:
            kernels = resample_kernels(apply_filter(kernels, self.taper.sqrt()), optics.coarse_canvas)
        optics.set_kernels(kernels / totals.mean())
        self._set_sensor_response(optics, parameters)
        return camera

    def _set_sensor_response(self, optics: Optics, parameters: Parameters) -> None:
        operator = self._operator
        log_dust = operator.crop(resample_images(DUST_UNIT * parameters["dust"], operator.canvas))
        strips = make_normalised_grid(operator.sensor, operator.device).split(_STRIP_ROW_COUNT)
        log_grey = [compute_log_response(parameters, compute_gain_terms(strip)).mean(0) for strip in strips]
        optics.flat.copy_((-torch.cat(log_grey) - log_dust).exp())
        knot_count = optics.log_gain.shape[-1]
        knots = make_normalised_grid((knot_count, knot_count), operator.device)
        log_response = compute_log_response(parameters, compute_gain_terms(knots))
        optics.log_gain.copy_(log_response.mean(dim=0) - log_response)
        optics.offset.copy_(BLACK_UNIT * parameters["black"][:, None, None])

    def _compute_parallax_kernels(self) -> Tensor:
        """Rescales the kernels of `physics.parallax` from its x and y to the linear field terms."""
        rows, columns = (min(size, _MAX_PARALLAX_SIDE_PIXELS) for size in self.grid)
        kernels = resample_kernels(compute_parallax_kernels(self._operator, (rows, columns)), self.grid)
        term_steps = torch.stack(
            [self.field_terms[1].diff(dim=-1).max(), self.field_terms[2].diff(dim=-2).max()]
        )
        coordinate_step = 2 * self.factor / max(self._operator.sensor)
        return kernels.flatten(1) * (coordinate_step / term_steps)[:, None]

    def _compute_ambiguous_bases(self) -> tuple[Tensor, Tensor]:
        """Returns the nine one-pixel shifts of the PSF and their dual basis, each (9, grid pixels)."""
        transfer = self.transfer.mean(dim=0)
        inverse = transfer / (compute_power(transfer) + _INVERSE_FILTER_RIDGE * self.ring_power) * self.taper
        shifts = list(itertools.product((-1, 0, 1), repeat=2))
        basis, matched_filters = (
            torch.stack([kernel.roll(shift, (0, 1)).flatten() for shift in shifts])
            for kernel in (self._initial_psf.mean(0), torch.fft.irfft2(inverse))
        )
        inverse_gram = torch.linalg.pinv(matched_filters @ basis.T, rtol=_PSEUDOINVERSE_TOLERANCE)
        return basis, inverse_gram @ matched_filters

    def _downsample_psf(self, centred: Tensor) -> Tensor:
        """Maps centred (..., rows, columns) kernels to (..., *grid), with the origin at the first pixel."""
        return resample_kernels(torch.fft.ifftshift(centred, dim=(-2, -1)), self.grid)
