"""The errors of a camera model that captures alone can reveal.

Each parameter is stored in units of about its prior standard deviation. Those units are empirical.
"""

import torch
from torch import Tensor

from lensrecon.models.camera.optics import BLIND_FIELD_TERM_COUNT
from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import (
    apply_gaussian_blur,
    compute_lit_level,
    make_centred_coordinates,
    warp_image,
)
from lensrecon.physics.operator import Operator

type Parameters = dict[str, Tensor]
"""See `make_zero_parameters` for the names and shapes."""

GLOBAL_PARAMETER_NAMES = ("shape", "parallax", "haze", "gain", "tint", "black")
PER_PIXEL_PARAMETER_NAMES = ("kernels", "dust")
GAIN_UNIT, TINT_UNIT, DUST_UNIT = 0.2, 0.01, 0.002
"""In the logarithm of the sensor's response."""
BLACK_UNIT = 0.01
"""Relative to a typical capture's mean."""
KERNEL_UNIT = 0.1
"""Relative to the PSF's amplitude spectrum."""
_AFFINE_UNIT = 0.01
"""Pixels of displacement per pixel of distance from the PSF's centre."""
_WARP_UNIT_PIXELS = 0.15
_EXPONENT_UNIT = 0.1
"""A change in the exponent of the response curve with which the PSF was recorded."""
_HAZE_UNIT = 0.05
"""A fraction of the PSF's total light."""
_WARP_KNOT_COUNT = 5
_DISPLACEMENT_COUNT = 2 + _WARP_KNOT_COUNT**2
"""For each axis: two affine terms, and the knots of the warp."""
_HAZE_SIGMA_FRACTIONS = (0.06, 0.2, 0.6)
"""The standard deviations of the haze's blurs, as fractions of the PSF's support radius."""
_GAIN_DEGREES = [(x, total - x) for total in range(1, 7) for x in range(total + 1)]
_GAIN_TERM_SCALES = (0.1, 0.05, 0.015)
"""For the degrees 1 to 2, 3 to 4 and 5 to 6. The two vignetting terms, x² and y², have the scale 1."""


def make_zero_parameters(channel_count: int, grid: Shape, device: torch.device | None = None) -> Parameters:
    shapes = {
        "shape": [2 * _DISPLACEMENT_COUNT + 1],  # The PSF's displacements along y and x, and its exponent.
        "parallax": [2],
        "haze": [len(_HAZE_SIGMA_FRACTIONS) + 1],
        "gain": [len(_GAIN_DEGREES)],
        "tint": [channel_count, len(_GAIN_DEGREES)],
        "black": [channel_count],
        "kernels": [BLIND_FIELD_TERM_COUNT, 1, *grid],
        "dust": [*grid],
    }
    return {name: torch.zeros(shape, device=device) for name, shape in shapes.items()}


def compute_gain_terms(points: Tensor) -> Tensor:
    """Returns (terms, height, width) scaled Legendre polynomials at (height, width, 2) points."""
    x, y = points.unbind(-1)
    legendre = torch.special.legendre_polynomial_p
    terms = []
    for x_degree, y_degree in _GAIN_DEGREES:
        is_vignetting = {x_degree, y_degree} == {0, 2}
        scale = 1 if is_vignetting else _GAIN_TERM_SCALES[(x_degree + y_degree - 1) // 2]
        terms.append(scale * legendre(x, x_degree) * legendre(y, y_degree))
    return torch.stack(terms)


def compute_log_response(parameters: Parameters, gain_terms: Tensor) -> Tensor:
    """Returns the (channels, height, width) logarithm of the sensor's smooth response."""
    coefficients = GAIN_UNIT * parameters["gain"] + TINT_UNIT * parameters["tint"]
    return torch.einsum("ck,khw->chw", coefficients, gain_terms)


def compute_haze_kernels(kernel: Tensor, radius_pixels: float) -> Tensor:
    """Returns the (4, rows, columns) light that one unit of each kind of scattering adds to a kernel."""
    blurred = [apply_gaussian_blur(kernel, radius_pixels * fraction) for fraction in _HAZE_SIGMA_FRACTIONS]
    return _HAZE_UNIT * torch.stack([*blurred, torch.full_like(kernel, 1 / kernel.numel())])


def compute_displacement_profiles(operator: Operator, grid: Shape) -> tuple[Tensor, Tensor]:
    """Returns (terms, rows) and (terms, columns) profiles for a centred PSF on a grid that spans the canvas.

    Each term's outer product is a displacement, in pixels of the frame.
    """
    radius = max(operator.support_radius)
    axes = zip(make_centred_coordinates(grid, operator.device), operator.canvas, grid, strict=True)
    y, x = (axis.flatten() * (length / count / radius) for axis, length, count in axes)
    knots = torch.arange(_WARP_KNOT_COUNT, device=operator.device)[:, None]
    y_hats, x_hats = (
        (1 - ((axis.clamp(-1, 1) + 1) * (_WARP_KNOT_COUNT - 1) / 2 - knots).abs()).relu() for axis in (y, x)
    )
    y_warp = (_WARP_UNIT_PIXELS * y_hats).repeat_interleave(_WARP_KNOT_COUNT, 0)
    y_profiles = [_AFFINE_UNIT * radius * y, torch.ones_like(y), *y_warp]
    x_profiles = [torch.ones_like(x), _AFFINE_UNIT * radius * x, *x_hats.repeat(_WARP_KNOT_COUNT, 1)]
    return torch.stack(y_profiles), torch.stack(x_profiles)


def deform_psf(operator: Operator, psf: Tensor, shape_parameters: Tensor) -> Tensor:
    """Warps a centred (channels, *canvas) PSF, raises it to a power, and normalises its sum to 1."""
    y_profiles, x_profiles = compute_displacement_profiles(operator, operator.canvas)
    y_shift, x_shift = (
        (y_profiles.T * weights) @ x_profiles for weights in shape_parameters[:-1].view(2, -1)
    )
    psf = warp_image(psf, y_shift, x_shift)
    psf = psf * (compute_exponent_derivative(psf) * shape_parameters[-1]).exp()
    return psf / psf.sum(dim=(1, 2), keepdim=True)


def compute_exponent_derivative(psf: Tensor) -> Tensor:
    """Returns what one unit of the response's exponent adds to the logarithm of a PSF, per pixel."""
    return _EXPONENT_UNIT * (psf / compute_lit_level(psf) + 1e-6).log()
