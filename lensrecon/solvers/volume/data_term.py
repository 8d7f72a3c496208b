"""The volume solver's data term, ½ |W M (b - y)|².

b is the capture, and y the estimate's forward projection. The window M fades out the sensor's edges and the
saturated samples. The filter W whitens the PSFs' spectrum. The constants below are empirical choices.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.physics.arrays import arange_like, compute_power
from lensrecon.physics.operator import Operator

_FADE_FRACTION = 1 / 9
"""The width of the window's fade, as a fraction of the sensor's shorter side."""
_LEAKAGE_WEIGHT = 3.0
"""Multiplies the window's spectral leakage in the whitening filter."""
_MIN_FINE_GRADIENT_POWER = 0.1
"""Frequencies at which the gradient operator has more power than this count as fine detail."""
_OSCILLATION_THRESHOLD = 0.7
"""Successive changes of the residual oscillate if their correlation is below minus this."""
_STEP_DECAY, _MIN_STEP_SIZE = 0.8, 0.05
"""Each oscillation multiplies the step size, which starts at 1, by the first, down to the second."""
_SECOND_DIFFERENCE_NOISE_GAIN = 6
"""The norm of the kernel [1, -2, 1] ⊗ [1, -2, 1]."""
_EPSILON = 1e-20


class DescentStep(NamedTuple):
    spectrum: Tensor
    """(channels, rows, columns). The operator's adjoint turns it into one gradient-descent step."""
    noise_deviation: Tensor
    """A scalar: the standard deviation that the residual's white noise adds to that step."""
    misfit_deviation: Tensor
    """A scalar: the same for all fine detail of the residual, which includes the errors of the PSFs."""


class WhitenedDataTerm:
    def __init__(
        self, operator: Operator, power: Tensor, damping: Tensor, capture: Tensor, saturated: Tensor | None
    ) -> None:
        """Sets W² to about 1 / (power + damping), so that a step size of 1 suits a PSF of that power.

        Args:
            operator: Provides the canvas and its transforms.
            power: (channels, rows, columns): the PSFs' mean |H|².
            damping: In the units of `power`, with which it broadcasts.
            capture: (channels, height, width), in linear intensity.
            saturated: A boolean mask of the same shape, or None.
        """
        self._operator = operator
        self._capture = capture
        self._window = _make_window(capture, saturated)
        self._window_area = self._window.square().mean(dim=0).sum().clamp(min=1)

        # The window leaks the high power of the lowest frequencies into their neighbours.
        leakage_kernel = operator.to_canvas(self._compute_spectrum(self._window).abs() + 0j)
        leakage_kernel_peak = leakage_kernel[:, :1, :1].clamp(min=_EPSILON)
        autocorrelation = operator.to_canvas(power + 0j) * leakage_kernel / leakage_kernel_peak
        leaked_power = (operator.to_spectrum(autocorrelation).real - power).relu()
        self.whitening = 1 / (power + _LEAKAGE_WEIGHT * leaked_power + damping)
        """W², (channels, rows, columns)."""

        self._noise_gain = (power * self.whitening**2).mean().sqrt()
        self._fine_power = power * (sum(operator.get_gradient_powers()) > _MIN_FINE_GRADIENT_POWER)
        self._step_size = capture.new_ones(())
        self._last_energy = capture.new_zeros(())
        self._last_residual = self._last_whitened = self._last_change = torch.zeros_like(capture)

    def compute_step(self, projection_spectrum: Tensor) -> DescentStep:
        """Takes the (channels, rows, columns) spectrum of y."""
        operator = self._operator
        residual = (self._capture - operator.crop(operator.to_canvas(projection_spectrum))) * self._window
        whitened = operator.crop(operator.to_canvas(self._compute_spectrum(residual) * self.whitening))
        self._update_step_size(residual, whitened)
        spectrum = self._compute_spectrum(whitened * self._window * self._step_size)

        high_pass = residual.diff(2, dim=1).diff(2, dim=2) / _SECOND_DIFFERENCE_NOISE_GAIN
        noise = (high_pass.square().mean(dim=0).sum() / self._window_area).sqrt()
        misfit = ((self._fine_power * compute_power(spectrum)).mean() / self._window_area).sqrt()
        return DescentStep(spectrum, self._step_size * self._noise_gain * noise, misfit)

    def _update_step_size(self, residual: Tensor, whitened: Tensor) -> None:
        """Shortens the step if the (channels, height, width) residual oscillates.

        That happens where one plane's PSF has much more than the mean power.
        """
        change = residual - self._last_residual
        whitened_change = whitened - self._last_whitened
        energy = (change * whitened_change).sum()
        reversal = -(self._last_change * whitened_change).sum()
        norm = torch.maximum(energy, self._last_energy).sqrt() * self._last_energy.sqrt()
        is_oscillating = reversal > _OSCILLATION_THRESHOLD * norm
        step_size = torch.where(is_oscillating, _STEP_DECAY * self._step_size, self._step_size)
        self._step_size = step_size.clamp(min=_MIN_STEP_SIZE)
        self._last_residual, self._last_whitened = residual, whitened
        self._last_change, self._last_energy = change, energy

    def _compute_spectrum(self, image: Tensor) -> Tensor:
        """Takes (channels, height, width) to (channels, rows, columns) on the canvas."""
        return self._operator.to_spectrum(self._operator.pad(image))


def _make_window(capture: Tensor, saturated: Tensor | None) -> Tensor:
    """Returns M, from 0 to 1: (1, height, width), or (channels, height, width) with `saturated`."""
    fade_pixels = max(2, _FADE_FRACTION * min(capture.shape[1:]))
    profiles = []
    for size in capture.shape[1:]:
        indices = arange_like(size, capture)
        edge_distance = torch.minimum(indices + 1, size - indices)
        profiles.append(torch.sin(math.pi / 2 * (edge_distance / fade_pixels).clamp(max=1)) ** 2)
    window = (profiles[0][:, None] * profiles[1])[None]
    if saturated is None:
        return window
    dilated = F.max_pool2d(saturated.to(capture.dtype), kernel_size=9, stride=1, padding=4)
    for _ in range(2):  # Two box filters reach 4 pixels, so every saturated sample keeps a weight of 0.
        dilated = F.avg_pool2d(dilated, kernel_size=5, stride=1, padding=2)
    return window * (1 - dilated)
