"""A convolution whose PSF changes from the optical axis to each edge of the field.

The capture is the sum over five zones z of h_z * (w_z x), for a scene x, the zone's PSF h_z, and weights w_z
that interpolate linearly between the axis and the four edges.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import crop_or_pad, make_centred_coordinates
from lensrecon.runtime.memory import release_freed_memory

EDGE_DIRECTIONS = ((-1, 0), (1, 0), (0, -1), (0, 1))
"""The (y, x) direction of each edge of the field."""
MAX_JOINT_CANVAS_PIXELS = 6_000_000
"""Above this, only one channel of one transfer function is in memory at a time. An empirical choice."""


class EdgePsf(NamedTuple):
    """A PSF whose aperture has shifted, which occludes one side of the pattern and may uncover the other."""

    psf: Tensor
    """(channels, height, width), before the shift."""
    aperture: Tensor
    """(height, width), from 0 to 1."""
    shift: Sequence[int]
    """The aperture's (y, x) shift, in pixels."""
    uncovered_gain: float
    """The brightness of the uncovered strip, relative to the pattern."""

    def render_channels(self, canvas_shape: Shape, channels: slice) -> Tensor:
        """Returns the selected channels of the shifted PSF, centred, as (channels, *canvas_shape)."""
        aperture = crop_or_pad(self.aperture, canvas_shape)
        aperture_change = aperture.roll(self.shift, (0, 1)).sub_(aperture)
        del aperture
        psf = crop_or_pad(self.psf[channels], canvas_shape)
        uncovered = psf.roll(self.shift, (1, 2)).mul_(aperture_change.relu())
        psf.addcmul_(psf, aperture_change.clamp_(max=0))
        return psf.add_(uncovered, alpha=self.uncovered_gain)


class VaryingConvolution:
    """The sum of the zones' convolutions, cropped to the sensor."""

    def __init__(
        self,
        psf: Tensor,
        edge_psfs: Sequence[EdgePsf],
        falloff: float,
        sensor_shape: Shape,
        canvas_shape: Shape,
    ) -> None:
        """Stores the PSFs. Their transfer functions are computed on first use.

        Args:
            psf: (channels, height, width) the on-axis PSF.
            edge_psfs: One for each of `EDGE_DIRECTIONS`, or none for a plain convolution.
            falloff: Light falls as exp(-falloff r^2), where r is 1 at the frame's farthest edge.
            sensor_shape: The (height, width) of a capture.
            canvas_shape: The (height, width) of the circular convolutions.
        """
        self._psf, self._edge_psfs, self._falloff = psf, edge_psfs, falloff
        self._sensor_shape, self._canvas_shape = sensor_shape, canvas_shape
        self._is_large = math.prod(canvas_shape) > MAX_JOINT_CANVAS_PIXELS
        self._transfer_cache: dict[Hashable, Tensor] = {}

    def forward(self, scenes: Tensor) -> Tensor:
        """Maps centred (..., channels, height, width) scenes to (..., channels, *sensor_shape) irradiance."""
        *batch_shape, scene_channel_count, height, width = scenes.shape
        channel_count = max(scene_channel_count, len(self._psf))
        groups = [slice(i, i + 1) for i in range(channel_count)] if self._is_large else [slice(None)]
        canvas_height, canvas_width = self._canvas_shape
        spectrum_shape = (*batch_shape, channel_count // len(groups), canvas_height, canvas_width // 2 + 1)
        spectra = [scenes.new_zeros(spectrum_shape, dtype=scenes.dtype.to_complex()) for _ in groups]
        for zone_index, weights in enumerate(self._generate_zone_weights((height, width))):
            for spectrum, channels in zip(spectra, groups, strict=True):
                transfer = self._get_transfer(zone_index, _broadcast_channels(self._psf, channels))
                weighted = scenes[..., _broadcast_channels(scenes, channels), :, :] * weights
                spectrum.addcmul_(torch.fft.rfft2(crop_or_pad(weighted, self._canvas_shape)), transfer)
                del transfer, weighted
        del spectrum  # Each spectrum is then freed as soon as it has been transformed.
        captures = [crop_or_pad(torch.fft.irfft2(spectra.pop(0)), self._sensor_shape) for _ in groups]
        return torch.cat(captures, dim=-3)

    def compute_transmission(self) -> Tensor:
        """Returns the fraction of each scene pixel's light that passes the mask, with the sensor's shape."""
        transmission = torch.zeros(self._sensor_shape)
        for zone_index, weights in enumerate(self._generate_zone_weights(self._sensor_shape)):
            psf_sum = self._get_transfer(zone_index, slice(None))[:, 0, 0].real.mean()
            transmission += weights * psf_sum
        return transmission

    def _generate_zone_weights(self, shape: Shape) -> Iterator[Tensor]:
        """Yields weights that broadcast to `shape`: for the on-axis PSF, and then for each edge's."""
        if not self._edge_psfs:
            yield torch.ones(())
            return
        y, x = (axis * 2 / max(self._sensor_shape) for axis in make_centred_coordinates(shape))
        attenuation = (-self._falloff * y**2).exp() * (-self._falloff * x**2).exp()
        yield attenuation * (1 - y.abs() - x.abs()).relu_()
        attenuation /= (y.abs() + x.abs()).clamp_(min=1)
        for direction_y, direction_x in EDGE_DIRECTIONS:
            yield attenuation * (direction_y * y if direction_y else direction_x * x).relu()

    def _get_transfer(self, zone_index: int, channels: slice) -> Tensor:
        """Returns a zone's (channels, canvas height, canvas width // 2 + 1) transfer function."""
        key = (zone_index, channels)
        if key not in self._transfer_cache:
            if self._is_large:
                self._transfer_cache.clear()
                release_freed_memory()
            if zone_index == 0:
                psf = crop_or_pad(self._psf[channels], self._canvas_shape)
            else:
                psf = self._edge_psfs[zone_index - 1].render_channels(self._canvas_shape, channels)
            psf = torch.fft.ifftshift(psf, dim=(-2, -1))
            self._transfer_cache[key] = torch.fft.rfft2(psf)
        return self._transfer_cache[key]


def _broadcast_channels(image: Tensor, channels: slice) -> slice:
    """Returns the slice of a (..., channels, height, width) image to use. A grey image serves any channel."""
    return channels if image.shape[-3] > 1 else slice(None)
