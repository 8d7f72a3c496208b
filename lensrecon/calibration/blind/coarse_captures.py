"""Captures on the coarse canvas. One channel constrains the camera nearly as well as a whole capture."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lensrecon.physics import bands
from lensrecon.physics.arrays import Shape
from lensrecon.physics.measurement import prepare_measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers.wiener import compute_initial_spectrum

_WIENER_REGULARISATION = 3.0
"""As for `--regularisation`. This and the next value are empirical."""
_MIN_CHANNEL_MEAN_FRACTION = 0.05
"""The floor on a channel's mean, relative to the capture's, so that an unlit one is not amplified."""


class CoarseCaptures(NamedTuple):
    """Every field is (batch, channels, ...). All but `means` describe channels normalised to unit mean."""

    spectra: Tensor
    """Of the edge-extended captures, cropped to the coarse canvas's frequencies."""
    scenes: Tensor
    """Wiener estimates on the coarse canvas."""
    noise_variances: Tensor
    """Of one pixel of the frame."""
    means: Tensor

    @classmethod
    def from_capture(cls, operator: Operator, coarse_canvas: Shape, capture: Tensor) -> CoarseCaptures:
        """Returns a batch of one, from a (channels, height, width) capture."""
        means = capture[None].abs().mean(dim=(2, 3), keepdim=True)
        means = means.clamp(min=_MIN_CHANNEL_MEAN_FRACTION * means.mean())
        normalised = capture / means
        measurement = prepare_measurement(operator, normalised)
        spectra = bands.crop_spectrum(measurement.spectrum, coarse_canvas) * measurement.scale
        scene_spectra = compute_initial_spectrum(operator, measurement, _WIENER_REGULARISATION)
        scenes = torch.fft.irfft2(bands.downsample_spectrum(scene_spectra, coarse_canvas)) * measurement.scale
        # The product of two second differences has the norm 6 (Immerkær 1996).
        noise_variances = (normalised.diff(2, -1).diff(2, -2) / 6).square().mean(dim=(2, 3), keepdim=True)
        return cls(spectra, scenes, noise_variances, means)

    @classmethod
    def concatenate(cls, batches: Sequence[CoarseCaptures]) -> CoarseCaptures:
        return cls(*map(torch.cat, zip(*batches, strict=True)))

    def select_planes(self, max_plane_count: int) -> CoarseCaptures:
        """Returns a batch of up to `max_plane_count` channels in all, from as many captures as possible."""
        capture_count, channel_count = self.means.shape[:2]
        row_count = min(capture_count, max(1, max_plane_count // channel_count))
        channels = torch.arange(channel_count)
        captures = (torch.arange(row_count)[:, None] + channels * row_count) % capture_count
        return CoarseCaptures(*(field[captures, channels] for field in self))
