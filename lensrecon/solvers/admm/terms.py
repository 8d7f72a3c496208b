"""The terms of ADMM's objective, and their proximal maps.

The step needs only v - prox(v), the *residual* of a proximal map. For each term here that is a clipped or
shifted v times a gain, which takes fewer passes over the image than prox(v) itself.

A scalar parameter has shape (batch, 1, 1, 1). A parameter for each pixel broadcasts to the canvas.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor


class DataFidelity(NamedTuple):
    """½ Σ w (b - Φ (H s + e))², where e is an optional Gaussian model error that ADMM estimates too."""

    weights: Tensor | None = None
    """w, from 0 to 1 for each pixel. None means 1."""
    error_power: Tensor | None = None
    """The power spectrum of e, over the noise's variance. None means that there is no model error."""

    def compute_gain(self, sensor_mask: Tensor, penalty: Tensor) -> Tensor:
        """Returns g for each pixel, such that v - prox(v) = g (v - b)."""
        return sensor_mask / (1 + (penalty if self.weights is None else penalty / self.weights))


class TotalVariation(NamedTuple):
    """λ Σ |Ψ s|, along each axis."""

    weight: Tensor
    """λ."""
    huber_threshold: Tensor | None = None
    """Smaller differences cost their square (Huber's penalty), so that slopes do not become steps."""
    pixel_weights: Sequence[Tensor] | None = None
    """For the vertical and the horizontal axis: factors of λ and `huber_threshold` for each pixel."""

    def compute_bounds_and_gain(self, penalty: Tensor) -> tuple[list[Tensor], Tensor | None]:
        """Returns a bound for each axis, and g, such that v - prox(v) = g clip(v, ±bound). None means 1."""
        threshold = self.weight / penalty
        bound, gain = threshold, None
        if self.huber_threshold is not None:
            bound = threshold + self.huber_threshold
            gain = threshold / bound
        if self.pixel_weights is None:
            return [bound, bound], gain
        return [bound * weights for weights in self.pixel_weights], gain


class NonNegativity(NamedTuple):
    """The constraint s ≥ 0, with an optional weighted L1 penalty Σ β s."""

    l1_weights: Tensor | None = None
    """β for each pixel."""

    def compute_bound(self, penalty: Tensor) -> Tensor | float:
        """Returns the bound such that v - prox(v) = min(v, bound)."""
        return 0.0 if self.l1_weights is None else self.l1_weights / penalty


def clip_above(values: Tensor, bound: Tensor | float) -> Tensor:
    """Returns min(values, bound), in place unless gradients are needed."""
    if values.requires_grad:  # The gradient of `relu` is faster than that of `clamp`.
        return values - (values - bound).relu_()
    return values.clamp_max_(bound)


def clip_magnitude(values: Tensor, bound: Tensor) -> Tensor:
    """Returns clip(values, -bound, bound), in place unless `bound` needs gradients."""
    if bound.requires_grad:  # The gradient of `hardtanh` is faster than that of `clamp`.
        return F.hardtanh(values / bound) * bound
    # With scalar bounds, two one-sided clamps are faster on a CPU than one two-sided clamp.
    return values.clamp_min_(-bound).clamp_max_(bound)
