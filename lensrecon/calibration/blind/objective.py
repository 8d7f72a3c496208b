"""The negative log-posterior of a camera and its scenes, given the captures.

    ½ |W (capture - camera(scene))|² + Σ log(1 + |∇scene|² / ε²) + penalties on negative and off-support light

A wrong camera leaves ghosts of each edge, which cost more than the edge alone. The weights `W` whiten each
capture's noise, plus a model error with the PSF's spectrum. The constants are empirical, and apply to
captures of unit mean.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.calibration.blind.coarse_captures import CoarseCaptures
from lensrecon.calibration.blind.kernel_model import KernelModel
from lensrecon.calibration.blind.parameters import (
    BLACK_UNIT,
    DUST_UNIT,
    GAIN_UNIT,
    TINT_UNIT,
    Parameters,
    compute_log_response,
)
from lensrecon.models.camera.field_model import apply_field_kernels
from lensrecon.physics import bands
from lensrecon.physics.arrays import compute_power
from lensrecon.physics.fourier import rfft2
from lensrecon.physics.images import compute_lit_level
from lensrecon.physics.operator import compute_gradient_powers, next_fast_length

MODEL_ERROR_AMPLITUDE = 0.1
"""Relative to the PSF's amplitude spectrum."""
EDGE_WEIGHT, EDGE_SCALE = 0.5, 0.1
"""The weight of the edge prior, and its ε."""
NEGATIVE_LIGHT_WEIGHT, OFF_SUPPORT_WEIGHT = 10.0, 7.5
PRIOR_WEIGHT_PER_PLANE = 3.0
"""The scene prior biases the following parameters in every plane, so their own prior grows with the count."""
_BIASED_PARAMETER_NAMES = ("haze", "gain", "tint", "black")
_FIXED_PRIOR_WEIGHTS = {"shape": 2.0, "parallax": 2.0, "kernels": 0.5}
_REFERENCE_PIXEL_COUNT = 2000
"""On a smaller grid, the prior weight per plane falls in proportion."""
_CURVATURE_RIDGE, _CURVATURE_SENSOR_FRACTION = 2.0, 0.7
"""These affect only the preconditioner."""
_DUST_PRIOR_SMOOTHING = 0.25
"""The δ in √(dust² + δ), in squared `DUST_UNIT`s."""
_LOW_PASS_DIVISOR = 16
"""The radius of the low-pass box filter is the frame's shorter side over this."""


class Objective:
    """Holds weights that are computed for one value of the parameters, and suit values near it."""

    def __init__(
        self,
        model: KernelModel,
        captures: CoarseCaptures,
        parameters: Parameters,
        support: Tensor,
        level: Tensor,
    ) -> None:
        """`support` is a 0-or-1 mask on the model's grid. `level` is a typical capture's mean."""
        self._model = model
        self._black_units = BLACK_UNIT * level / captures.means
        (height, width), grid, device = model.frame_shape, model.grid, support.device
        spectra = bands.crop_spectrum(captures.spectra, grid) * (model.taper / model.factor**2)
        images = torch.fft.irfft2(spectra)[..., :height, :width]
        # The gain is fitted to the low-pass part only. On the detail, it would merely dim the scenes' edges.
        self._low_pass = images
        side = min(height, width) // _LOW_PASS_DIVISOR * 2 + 1
        for _ in range(2):
            self._low_pass = F.avg_pool2d(self._low_pass, side, 1, side // 2, count_include_pad=False)
        log_response = compute_log_response(parameters, model.gain_terms)
        self._high_pass = (images - self._low_pass) * (-log_response).exp()
        lit_level = compute_lit_level(captures.scenes.mean(dim=(0, 1)).relu())
        self._off_support_weights = OFF_SUPPORT_WEIGHT * (1 - support) / lit_level**2

        # The misfit weighs the residual's gradient by frequency, and its mean separately.
        self._gradient_power = sum(compute_gradient_powers(grid, images), images.new_zeros(()))
        error_power = MODEL_ERROR_AMPLITUDE**2 * model.ring_power.clamp(max=model.max_power)
        weights = 1 / (error_power + captures.noise_variances / model.factor**2 * self._gradient_power)
        self._precision = weights * self._gradient_power.clamp(min=self._gradient_power[0, 1])
        self._mean_weight = self._precision[..., 0, 0] * (height * width)
        # `_compute_misfit` loses one pixel at each edge, and one more to the finite differences.
        self._window = torch.outer(_make_window(height - 3, device), _make_window(width - 3, device))
        self._padded_shape = (next_fast_length(height - 3), next_fast_length(width - 3))
        rows = (torch.fft.fftfreq(self._padded_shape[0], device=device) * grid[0]).round().long()
        columns = (torch.fft.rfftfreq(self._padded_shape[1], device=device) * grid[1]).round().long()
        self._gradient_weights = weights[..., rows[:, None], columns, None] / math.prod(self._padded_shape)
        self._gradient_weights[..., 1:-1, :] *= 2  # These columns also stand for their conjugates.

        size_factor = min(1, height * width / _REFERENCE_PIXEL_COUNT)
        biased_weight = PRIOR_WEIGHT_PER_PLANE * size_factor * captures.means.numel()
        self._prior_weights = dict.fromkeys(_BIASED_PARAMETER_NAMES, biased_weight) | _FIXED_PRIOR_WEIGHTS

    def compute_costs(self, parameters: Parameters, scene_spectra: Tensor) -> Tensor:
        """Returns the (batch, channels) costs of (batch, channels, rows, columns // 2 + 1) scene spectra."""
        model, (height, width) = self._model, self._model.frame_shape
        scenes = torch.fft.irfft2(scene_spectra)
        kernel_spectra = rfft2(model.compute_kernels(parameters))
        variation = apply_field_kernels(scenes, model.field_terms[1:], kernel_spectra[1:])
        predicted = torch.fft.irfft2(scene_spectra * (model.transfer + kernel_spectra[0]) + variation)
        log_response = compute_log_response(parameters, model.gain_terms)
        log_response = log_response + DUST_UNIT * parameters["dust"][:height, :width]
        black_level = parameters["black"][:, None, None] * self._black_units
        low_pass = (self._low_pass - black_level) * (-log_response).exp()
        misfit = self._compute_misfit(predicted[..., :height, :width] - self._high_pass - low_pass)

        squared_gradient = (scenes - scenes.roll(1, -1)).square() + (scenes - scenes.roll(1, -2)).square()
        edge_costs = EDGE_WEIGHT * torch.log1p(squared_gradient / EDGE_SCALE**2)
        light_costs = scenes.square() * (self._off_support_weights + NEGATIVE_LIGHT_WEIGHT * (scenes < 0))
        return misfit + (edge_costs + light_costs).sum(dim=(2, 3))

    def compute_prior_cost(self, parameters: Parameters) -> Tensor:
        """Dust is sparse, so its prior is a smoothed L1 norm. The other priors are Gaussian."""
        cost = (parameters["dust"].square() + _DUST_PRIOR_SMOOTHING).sqrt().sum()
        for name, weight in self._prior_weights.items():
            cost = cost + weight * parameters[name].square().sum()
        return cost

    def estimate_scene_curvature(self) -> Tensor:
        """Returns the approximate second derivative of the cost for each frequency of each scene."""
        data_curvature = _CURVATURE_SENSOR_FRACTION * compute_power(self._model.transfer) * self._precision
        return data_curvature + EDGE_WEIGHT / EDGE_SCALE**2 * self._gradient_power + _CURVATURE_RIDGE

    def estimate_parameter_curvatures(self, scenes: Tensor) -> Parameters:
        """Returns the approximate second derivatives of the cost, at (batch, channels, *grid) scenes.

        A global parameter has one for each element, and a per-pixel parameter has one for each frequency.
        """
        model = self._model
        term_powers = compute_power(torch.fft.rfft2(scenes[:, None] * model.field_terms))
        term_powers = _CURVATURE_SENSOR_FRACTION * (term_powers * self._precision[:, None]).sum(dim=(0, 2))

        def compute_kernel_curvatures(kernels: Tensor, power: Tensor) -> Tensor:
            kernel_power = compute_power(torch.fft.rfft2(model.remove_ambiguity(kernels)))
            return (kernel_power * power).sum(dim=(1, 2)) * (2 / math.prod(model.grid))

        gain = torch.stack(
            [2 * self._compute_misfit(self._low_pass * term).sum() for term in model.gain_terms]
        )
        data_curvatures = {
            "shape": compute_kernel_curvatures(model.shape_kernels, term_powers[0]),
            "parallax": compute_kernel_curvatures(model.parallax_kernels, term_powers[1:3]),
            "haze": compute_kernel_curvatures(model.haze_kernels, term_powers[0]),
            "gain": gain * GAIN_UNIT**2,
            "tint": gain * TINT_UNIT**2 / scenes.shape[1],
            "black": (self._mean_weight * self._black_units[..., 0, 0] ** 2).sum(dim=0),
            "kernels": (term_powers * model.amplitude**2 / 2)[:, None],
            "dust": self._precision.sum(dim=(0, 1)) * DUST_UNIT**2,
        }
        return {name: value + 2 * self._prior_weights.get(name, 1) for name, value in data_curvatures.items()}

    def _compute_misfit(self, residuals: Tensor) -> Tensor:
        """Returns ½ |W r|², of shape (batch, channels), for (batch, channels, height, width) residuals."""
        interior = residuals[..., 1:-1, 1:-1]  # The outermost pixels are mixed with the edge extension.
        origin = interior[..., :-1, :-1]
        gradients = torch.stack([interior[..., 1:, :-1] - origin, interior[..., :-1, 1:] - origin])
        gradients = gradients * self._window
        padding = (0, self._padded_shape[1] - origin.shape[-1], 0, self._padded_shape[0] - origin.shape[-2])
        spectra = torch.view_as_real(rfft2(F.pad(gradients, padding)))
        gradient_misfit = (spectra.square() * self._gradient_weights).sum(dim=(0, 3, 4, 5))
        return (gradient_misfit + self._mean_weight * interior.mean(dim=(2, 3)).square()) / 2


def _make_window(length: int, device: torch.device) -> Tensor:
    """Returns a trapezoid that rises over three samples at each end."""
    indices = torch.arange(length, device=device)
    return ((indices.minimum(indices.flip(0)) + 1) / 3).clamp(max=1)
