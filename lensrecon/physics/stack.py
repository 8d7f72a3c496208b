"""The forward model of a volume: the capture is the sum of each plane's convolution with its own PSF."""

import dataclasses

import torch
from torch import Tensor

from lensrecon.physics.arrays import Shape, compute_power
from lensrecon.physics.operator import Operator, compute_support_radius, next_fast_length

DISCARDED_POWER_FRACTION = 0.006
"""The fraction of the PSFs' whitened power that the omitted components may hold. An empirical choice."""
_WHITENING_FLOOR = 10
"""As a multiple of the median power. It keeps the PSFs' noise from being amplified. An empirical choice."""
_ROUNDING_POWER_FRACTION = 1e-9
"""Components below this fraction of the power are rounding error."""


class StackOperator:
    """Convolves with the principal components of a PSF stack, as neighbouring planes have similar PSFs.

    A volume is (planes, channels, height, width). It starts at the canvas's corner, and covers the sensor.

    Attributes:
        plane_count: The number of PSFs.
        mean_power: (channels, rows, columns): |H|², averaged over the planes.
        middle_operator: The operator of the middle plane.
    """

    def __init__(
        self,
        psfs: Tensor,
        sensor: Shape,
        device: torch.device,
        discarded_fraction: float = DISCARDED_POWER_FRACTION,
    ) -> None:
        """Decomposes a stack.

        Args:
            psfs: (planes, channels, height, width), of any scale, on the CPU.
            sensor: The captures' size.
            device: Where volumes and captures will be.
            discarded_fraction: The fraction of the PSFs' whitened power that the omitted components may hold.
        """
        radii = [compute_support_radius(psf.numpy()) for psf in psfs]
        canvas_height = next_fast_length(psfs.shape[-2] + max(radius[0] for radius in radii))
        canvas_width = next_fast_length(psfs.shape[-1] + max(radius[1] for radius in radii))
        all_planes = Operator.from_psf(psfs.flatten(0, 1), sensor, (canvas_height, canvas_width))
        transfers = all_planes.transfer.unflatten(0, psfs.shape[:2])
        mean_power = sum(map(compute_power, transfers), torch.zeros(())) / len(transfers)

        whitening = (mean_power + _WHITENING_FLOOR * mean_power.median() + 1e-20).rsqrt()
        whitened = torch.view_as_real(transfers * whitening).flatten(1)
        mixing = _compute_mixing_matrix((whitened @ whitened.T).double(), discarded_fraction).float()
        del whitened
        components = torch.view_as_complex(torch.tensordot(mixing.T, torch.view_as_real(transfers), 1))

        self.plane_count = len(psfs)
        self.mean_power = mean_power.to(device)
        middle_transfer = transfers[len(psfs) // 2].to(device, copy=True)
        self.middle_operator = dataclasses.replace(all_planes, transfer=middle_transfer)
        self._mixing, self._components = mixing.to(device), components.to(device)

    def compute_capture_spectrum(self, volume: Tensor) -> Tensor:
        """Returns the (channels, rows, columns) spectrum of a volume's light on the canvas."""
        channel_count = volume.shape[1]
        padded = volume.new_zeros(channel_count, *self.middle_operator.canvas)
        spectrum = self._components.new_zeros(channel_count, *self._components.shape[-2:])
        # One component at a time, the transforms stay within a CPU's cache.
        for image, transfer in zip(torch.tensordot(self._mixing.T, volume, 1), self._components, strict=True):
            padded[:, : image.shape[1], : image.shape[2]] = image
            spectrum.addcmul_(self.middle_operator.to_spectrum(padded), transfer)
        return spectrum

    def adjoint(self, spectrum: Tensor, shape: Shape) -> Tensor:
        """Takes a (channels, rows, columns) spectrum to a (planes, channels, *shape) volume."""
        images = self.mean_power.new_empty(len(self._components), len(spectrum), *shape)
        for image, transfer in zip(images, self._components, strict=True):
            image.copy_(self.middle_operator.to_canvas(spectrum * transfer.conj())[:, : shape[0], : shape[1]])
        return torch.tensordot(self._mixing, images, 1)


def _compute_mixing_matrix(gram_matrix: Tensor, discarded_fraction: float) -> Tensor:
    """Takes the PSFs' (planes, planes) inner products to (planes, components) orthonormal columns.

    The first column is the mean, so that every plane's PSF keeps its unit sum.
    """
    plane_count = len(gram_matrix)
    mean = gram_matrix.new_full((plane_count, 1), plane_count**-0.5)
    centring = torch.eye(plane_count, dtype=gram_matrix.dtype) - mean @ mean.T
    eigenvalues, eigenvectors = torch.linalg.eigh(centring @ gram_matrix @ centring)
    discarded_power = max(discarded_fraction, _ROUNDING_POWER_FRACTION) * gram_matrix.trace()
    is_kept = eigenvalues.clamp(min=0).cumsum(0) > discarded_power
    return torch.cat([mean, eigenvectors[:, is_kept]], dim=1)
