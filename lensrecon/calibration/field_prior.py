"""The field terms fₖ, and the Gaussian prior on the field kernels Vₖ. See `models.camera.optics`.

A PSF varies where it is bright, and most at its rim, which the aperture hides or uncovers. A rim that faces
along x depends only on the scene's x, and steeply, so each higher term varies along one axis. The constants
are empirical, from training pairs of DLMD.
"""

import math

import torch
from torch import Tensor

from lensrecon.calibration.psf_estimation import compute_pattern_envelope, compute_smooth_envelope
from lensrecon.models.camera.optics import Optics
from lensrecon.physics import bands
from lensrecon.physics.coarse import downsample_operator
from lensrecon.physics.images import apply_gaussian_blur
from lensrecon.physics.operator import Operator
from lensrecon.physics.parallax import find_aperture

type Degrees = list[tuple[int, int]]
"""The degree of each term along x and along y."""

QUADRATIC_DEGREES: Degrees = [(0, 0), (1, 0), (0, 1), (2, 0), (0, 2), (1, 1)]
PATTERN_DEVIATION, RIM_DEVIATION = 0.3, 2.5
"""A kernel's prior deviation on the PSF's pattern and on its rim, relative to the constant term's."""
RIM_WIDTH_FRACTION = 0.04
"""The standard deviation of the rim's blur, as a fraction of the aperture's width."""
_MAX_COORDINATE = 2.2
"""In standard deviations of the lit area. The terms are constant beyond it."""
_MAX_RELATIVE_POWER = 30
"""Limits the kernels' prior power spectrum, relative to its geometric mean."""
_MIN_TERM_POWER = 0.01
"""The floor on a field term's mean square over the lit area, by which its kernel's variance is divided."""


def choose_degrees(lit_mask: Tensor, term_count: int) -> Degrees:
    """Extends the quadratic terms by those of the longest wavelengths across a (rows, columns) lit area."""
    width, height = (float(lit_mask.amax(dim=axis).sum()) for axis in (0, 1))
    higher = [degrees for degree in range(3, term_count) for degrees in ((degree, 0), (0, degree))]
    higher.sort(key=lambda degrees: degrees[0] * height + degrees[1] * width)
    return [*QUADRATIC_DEGREES, *higher][:term_count]


def compute_field_terms(points: Tensor, lit_mask: Tensor, degrees: Degrees = QUADRATIC_DEGREES) -> Tensor:
    """Returns (terms, 1, rows, columns) values, which are approximately orthogonal over the lit area.

    Args:
        points: (rows, columns, 2): the (x, y) of each pixel.
        lit_mask: (rows, columns), from 0 to 1.
        degrees: Starts with `QUADRATIC_DEGREES`. The further terms are cosines.
    """
    weights = lit_mask[..., None]
    offsets = points - (points * weights).sum(dim=(0, 1)) / weights.sum()
    deviation = ((offsets**2 * weights).sum(dim=(0, 1)) / weights.sum()).sqrt()
    x, y = (offsets / deviation).clamp(-_MAX_COORDINATE, _MAX_COORDINATE).unbind(-1)
    terms = [torch.ones_like(x), x / 2, y / 2, (x * x - 1) / 3, (y * y - 1) / 3, x * y / 3]
    # A uniform area extends √3 standard deviations each way. These angles run from 0 to π across it.
    x_angle, y_angle = (((axis / math.sqrt(3)).clamp(-1, 1) + 1) * (math.pi / 2) for axis in (x, y))
    for x_degree, y_degree in degrees[len(terms) :]:
        terms.append((x_degree * x_angle + y_degree * y_angle).cos() / 2)
    return torch.stack(terms)[:, None]


def set_kernel_spectrum(optics: Optics, operator: Operator) -> None:
    """Gives the kernels' prior the radially averaged amplitude spectrum of the PSF."""
    power = bands.compute_ring_means(downsample_operator(operator, optics.coarse_canvas).transfer_power)
    optics.amplitude.copy_(power.clamp(max=_MAX_RELATIVE_POWER * power.log().mean().exp()).sqrt())


def set_smooth_envelopes(optics: Optics, psf: Tensor) -> None:
    """Gives every kernel's prior the extent of a centred (channels, *canvas) PSF."""
    envelope = torch.fft.ifftshift(compute_smooth_envelope(psf))
    optics.envelope.copy_(envelope[:: optics.coarse_factor, :: optics.coarse_factor])


def set_rim_envelopes(optics: Optics, operator: Operator, lit_mask: Tensor, degrees: Degrees) -> None:
    """Concentrates each kernel's prior on the PSF's pattern, and on the rims that face along its term.

    `lit_mask` and `degrees` are those from which `optics.field` was computed.
    """
    coarse_operator = downsample_operator(operator, optics.coarse_canvas)
    psf = torch.fft.fftshift(coarse_operator.to_canvas(coarse_operator.transfer), dim=(-2, -1))
    aperture = find_aperture(psf.mean(dim=0), 1.0)
    aperture = apply_gaussian_blur(aperture, RIM_WIDTH_FRACTION * math.sqrt(aperture.sum()))
    rims = torch.stack([(aperture.roll(1, axis) - aperture.roll(-1, axis)).square() for axis in (1, 0)])
    x_rim_variance, y_rim_variance = RIM_DEVIATION**2 * rims / rims.max().clamp(min=1e-6)
    pattern_variance = compute_pattern_envelope(psf, 1 / optics.coarse_factor).square()
    variances = [pattern_variance]
    for x_degree, y_degree in degrees[1:]:
        degree = x_degree + y_degree
        rim_variance = x_rim_variance ** (x_degree / degree) * y_rim_variance ** (y_degree / degree)
        variances.append((PATTERN_DEVIATION**2 * pattern_variance + rim_variance) / degree**2)
    term_powers = (optics.field.square() * lit_mask).sum(dim=(1, 2, 3)) / lit_mask.sum()
    envelopes = (torch.stack(variances) / term_powers.clamp(min=_MIN_TERM_POWER)[:, None, None]).sqrt()
    optics.envelope.copy_(torch.fft.ifftshift(envelopes, dim=(-2, -1))[:, None])
