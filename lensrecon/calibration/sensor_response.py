"""The sensor's radial vignetting and dust, as explicit parameters of the paired fit.

Light from scene position u that the PSF displaces by v reaches the sensor at x = u + v, so

    exp(-k |x|²) = exp(-k |u|²) exp(-k |v|²) exp(-2 k u·v).

The rendering's gain, the PSF and the field kernels can absorb these three factors, and gradient descent lets
them. That explains the pairs, but not a scene outside their screen. So the fit gets two strengths that move
along these directions at no cost:

- `direct` darkens the sensor alone, which suits a measured PSF.
- `compensated` also brightens the scene and the PSF by the first two factors, which suits a PSF that was
  estimated from the same pairs.

Distances are in units of half the frame's longer side. The field kernels would absorb the shadows of dust
likewise, so those get a map with a sparse prior. The constants are empirical.
"""

import torch
from torch import Tensor

from lensrecon.models.camera.model import CameraModel
from lensrecon.optim.optimiser import ParameterGroup
from lensrecon.physics import bands
from lensrecon.physics.images import apply_homography, make_centred_coordinates, make_normalised_grid

_VIGNETTING_LEARNING_RATE, _DUST_LEARNING_RATE = 0.01, 0.003
_DUST_PRIOR_SCALE = 0.001
"""The scale of the Laplace prior on the logarithm of the response."""
_MAX_SQUARED_RADIUS = 2.0
"""The squared radius of a square frame's corners. The factors are constant beyond it."""


class SensorResponseFit:
    """Holds parameters that start at zero, for a camera with optics."""

    def __init__(self, camera: CameraModel, coarse_points: Tensor) -> None:
        """`coarse_points` is (coarse rows, coarse columns, 2): the frame's (x, y) on the coarse canvas."""
        assert camera.optics is not None
        self._camera, self._optics = camera, camera.optics
        self._strengths = coarse_points.new_zeros(2).requires_grad_()
        self._log_dust = coarse_points.new_zeros(coarse_points.shape[:2]).requires_grad_()
        self._half_sides = coarse_points.new_tensor(camera.frame_shape[::-1]) / max(camera.frame_shape)
        self._coarse_squared_radii = self._compute_squared_radii(coarse_points)
        y, x = make_centred_coordinates((camera.psf.shape[1], camera.psf.shape[2]), camera.psf.device)
        psf_squared_radii = (x * x + y * y) * (2 / max(camera.frame_shape)) ** 2
        self._psf_squared_radii = psf_squared_radii.clamp(max=_MAX_SQUARED_RADIUS)

    def list_parameter_groups(self) -> list[ParameterGroup]:
        return [([self._strengths], _VIGNETTING_LEARNING_RATE), ([self._log_dust], _DUST_LEARNING_RATE)]

    def compute_prior_cost(self) -> Tensor:
        """Returns twice the negative logarithm of the dust's prior, which is smoothed near zero."""
        return 2 * ((self._log_dust / _DUST_PRIOR_SCALE).square() + 1).sqrt().sum()

    def compute_coarse_factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the factors on the scene, on the PSF and on the sensor, each on the coarse canvas."""
        direct, compensated = self._strengths
        stride = self._optics.coarse_factor
        psf_squared_radii = torch.fft.ifftshift(self._psf_squared_radii)[::stride, ::stride]
        return (
            (compensated * self._coarse_squared_radii).exp(),
            (compensated * psf_squared_radii).exp(),
            (self._log_dust - (direct + compensated) * self._coarse_squared_radii).exp(),
        )

    @torch.no_grad()
    def apply_to_camera(self) -> None:
        """Moves the three factors into the rendering's gain, the PSF and the flat field."""
        camera, rendering, (direct, compensated) = self._camera, self._camera.rendering, self._strengths
        knot_count, device = rendering.log_gain.shape[-1], camera.psf.device
        knots = make_normalised_grid((knot_count, knot_count), device)
        knots = apply_homography(rendering.homography, knots / knots.amax())
        psf = camera.psf * (compensated * self._psf_squared_radii).exp()
        total = psf.sum(dim=(1, 2), keepdim=True)
        camera.psf = psf / total
        # The scene takes over the PSF's change of scale, and the field kernels follow the PSF.
        rendering.log_gain.sub_(compensated * self._compute_squared_radii(knots) + total.mean().log())
        self._optics.amplitude /= total.mean()
        sensor_squared_radii = self._compute_squared_radii(make_normalised_grid(camera.frame_shape, device))
        canvas = (psf.shape[1], psf.shape[2])
        log_dust = torch.fft.irfft2(
            bands.upsample_spectrum(torch.fft.rfft2(self._log_dust), canvas), s=canvas
        )
        height, width = camera.frame_shape
        self._optics.flat *= ((direct + compensated) * sensor_squared_radii - log_dust[:height, :width]).exp()

    def _compute_squared_radii(self, points: Tensor) -> Tensor:
        """Maps (..., 2) points of the frame to their (...) squared distances from its centre."""
        return (points * self._half_sides).square().sum(dim=-1).clamp(max=_MAX_SQUARED_RADIUS)
