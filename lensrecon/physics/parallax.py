"""Aperture parallax, the largest error of a convolution model at low frequencies.

An aperture in front of the mask is farther from the sensor, so its shadow moves faster than the mask's
pattern. Off axis it hides one rim of the PSF and uncovers the other. To first order that adds

    parallax · (Vx * (x s) + Vy * (y s))

to the capture of a scene s. Here * is convolution, the kernels Vx and Vy lie on the aperture's rims, and x
and y are 1 at the ends of the frame's longer side.

The constants are empirical choices, and saved weights depend on them.
"""

import math

import torch
from torch import Tensor

from lensrecon.physics import bands
from lensrecon.physics.arrays import Shape, cached
from lensrecon.physics.coarse import compute_frame_coordinates
from lensrecon.physics.images import apply_gaussian_blur, compute_lit_level, compute_orthogonal_hull
from lensrecon.physics.operator import Operator

APERTURE_SHIFT_PER_PARALLAX = 0.1
"""At a parallax of 1 and x = 1, the aperture's shadow moves by this fraction of its width."""
_FINITE_DIFFERENCE_SHIFT = 0.045
"""The shift of the central difference that gives the kernels, as a fraction of the aperture's width."""
_MAX_KERNEL_CANVAS_SIDE = 160
"""The kernels are computed on a canvas of at most so many pixels a side."""
_APERTURE_THRESHOLD = 0.3
"""The aperture is where the blurred PSF exceeds this fraction of its lit level."""
_MAX_FIELD_OFFSET = 1.2
"""The first-order model is not extrapolated beyond this x or y."""
_PATTERN_BLUR_PIXELS, _RIM_BLUR_PIXELS, _LOCAL_MEAN_BLUR_PIXELS = 1.0, 0.5, 3
"""Standard deviations on the kernels' canvas: for the aperture's outline, its rim, and the PSF's mean."""
_MIN_APERTURE_COVERAGE = 0.2
"""Bounds the local mean where the blurred aperture is nearly zero."""


def find_aperture(psf: Tensor, sigma: float) -> Tensor:
    """Returns 1.0 within the outline of a (height, width) PSF. A blur of `sigma` pixels hides its pattern."""
    envelope = apply_gaussian_blur(psf, sigma)
    return compute_orthogonal_hull(envelope > _APERTURE_THRESHOLD * compute_lit_level(envelope))


@cached
def compute_parallax_kernels(operator: Operator, canvas: Shape) -> Tensor:
    """Returns (2, *canvas): Vx and Vy on a coarse canvas, with their origins in its corner."""
    height, width = (min(_MAX_KERNEL_CANVAS_SIDE, size) for size in operator.canvas)
    transfer = bands.truncate_spectrum(operator.transfer, (height, width)).mean(dim=0)
    psf = torch.fft.fftshift(torch.fft.irfft2(transfer))
    aperture = apply_gaussian_blur(find_aperture(psf, _PATTERN_BLUR_PIXELS), _RIM_BLUR_PIXELS)
    # The pattern of an uncovered rim is unknown, so the PSF's local mean replaces it.
    coverage = apply_gaussian_blur(aperture, _LOCAL_MEAN_BLUR_PIXELS).clamp(min=_MIN_APERTURE_COVERAGE)
    local_mean = apply_gaussian_blur(psf, _LOCAL_MEAN_BLUR_PIXELS) / coverage
    aperture_width = (aperture.mean() * math.prod(operator.canvas)).sqrt().clamp(min=1)
    kernels = []
    for axis in (1, 0):
        shift = _FINITE_DIFFERENCE_SHIFT * aperture_width * psf.shape[axis] / operator.canvas[axis]
        forward_change = _shift_image(aperture, shift, axis) - aperture
        backward_change = _shift_image(aperture, -shift, axis) - aperture
        uncovered = local_mean * (forward_change.relu() - backward_change.relu())
        hidden = psf * (forward_change.clamp(max=0) - backward_change.clamp(max=0))
        kernels.append(uncovered + hidden)
    spectra = torch.fft.rfft2(torch.fft.ifftshift(torch.stack(kernels), dim=(1, 2)))
    spectra = spectra * (APERTURE_SHIFT_PER_PARALLAX / _FINITE_DIFFERENCE_SHIFT / 2)
    return torch.fft.irfft2(bands.truncate_spectrum(spectra, canvas))


@cached
def compute_field_offsets(operator: Operator, canvas: Shape) -> Tensor:
    """Returns (2, *canvas): the x and y of the parallax term at each pixel of a coarse canvas."""
    coordinates = compute_frame_coordinates(operator, canvas).permute(2, 0, 1)
    relative_sides = coordinates.new_tensor(operator.sensor[::-1])[:, None, None] / max(operator.sensor)
    return (coordinates * relative_sides).clamp(-_MAX_FIELD_OFFSET, _MAX_FIELD_OFFSET).contiguous()


def compute_parallax_spectrum(scenes: Tensor, offsets: Tensor, kernel_spectra: Tensor) -> Tensor:
    """Returns the spectrum of the light that a parallax of 1 adds to the captures.

    Args:
        scenes: (batch, channels, *canvas). Negative values count as zero.
        offsets: (2, *canvas) from `compute_field_offsets`, with or without a batch axis.
        kernel_spectra: The `rfft2` of `compute_parallax_kernels`, with or without a batch axis.
    """
    x_spectrum, y_spectrum = Operator.to_spectrum(scenes.relu()[:, None] * offsets.unsqueeze(-3)).unbind(1)
    x_kernel, y_kernel = kernel_spectra.split(1, dim=-3)
    return torch.addcmul(x_spectrum * x_kernel, y_spectrum, y_kernel)


def _shift_image(image: Tensor, pixels: Tensor, axis: int) -> Tensor:
    """Shifts a periodic (height, width) image along an axis, by a possibly fractional scalar."""
    frequency = torch.fft.fftfreq(image.shape[axis], device=image.device).unsqueeze(1 - axis)
    phase = torch.exp(-2j * torch.pi * frequency * pixels)
    return torch.fft.ifft(torch.fft.fft(image, dim=axis) * phase, dim=axis).real
