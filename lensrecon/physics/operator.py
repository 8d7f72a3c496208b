"""The forward model: a convolution H with the PSF on a periodic canvas, and a crop Φ to the sensor."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from lensrecon.physics.arrays import Array, Shape, arange_like, cached, compute_power, get_namespace, to_numpy
from lensrecon.physics.strips import compute_transfer

NEGLIGIBLE_LIGHT_FRACTION = 0.002
"""The fraction of the PSF's light that may lie beyond its support on each side. An empirical choice."""
MIN_SUPPORT_RADIUS_PIXELS = 4
"""Leaves every canvas a margin for the edge extension."""
MAX_COMPACT_RADIUS_PIXELS = 12
"""A PSF with at most this support radius counts as a lens's. An empirical choice."""
_POWER_ITERATION_COUNT = 40
"""Of `Operator.norm`. An empirical choice."""


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    """Φ H for one PSF. It works in the library, and on the device, of its `transfer`.

    The canvas's margin takes the light that misses the sensor, and the scene outside the frame.
    """

    transfer: Array
    """(1 or channels, rows, columns): the spectrum of the PSF on the canvas."""
    canvas: Shape
    sensor: Shape
    field: Shape
    """The size of the region, centred on the sensor, in which the scene is expected to be lit."""
    support_radius: Shape = (0, 0)
    """The PSF's extent from its origin along each axis, in pixels."""
    valid_mask: Array | None = None
    """(..., *canvas): non-zero at the measured samples. None means all samples of the sensor."""
    cache: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    """Results of `cached` functions. Copies that differ only in `valid_mask` share it."""

    @classmethod
    def from_psf(cls, psf: Array, sensor: Shape | None = None, canvas: Shape | None = None) -> Self:
        """Builds the operator of a PSF, with each channel scaled to unit sum.

        Args:
            psf: (channels, height, width), with its origin at (height // 2, width // 2).
            sensor: The captures' size, if that is smaller than the PSF's.
            canvas: By default, the PSF's size plus its support radius, rounded up to a fast FFT size.
        """
        height, width = psf.shape[-2:]
        sensor = sensor or (height, width)
        radius = compute_support_radius(to_numpy(psf), normalise_channels=True)
        field = sensor if canvas else (height, width)
        canvas = canvas or (next_fast_length(height + radius[0]), next_fast_length(width + radius[1]))
        if isinstance(psf, np.ndarray):
            transfer = compute_transfer(psf, canvas)
        else:
            channels = [_transform_psf_channel(channel / channel.sum(), canvas) for channel in psf]
            transfer = get_namespace(psf).stack(channels)
        return cls(transfer, canvas, sensor, field, radius)

    @classmethod
    def periodic(cls, transfer: Array, valid_mask: Array | None = None) -> Self:
        """Builds an operator that crops nothing, on the canvas of even width that `transfer` implies."""
        canvas = (transfer.shape[-2], 2 * transfer.shape[-1] - 2)
        return cls(transfer, canvas, canvas, canvas, valid_mask=valid_mask)

    def __call__(self, scene: Array) -> Array:
        """Returns the noiseless (..., *sensor) capture of a (..., *sensor) or (..., *canvas) scene."""
        return self._filter_and_crop(scene, self.transfer)

    def adjoint(self, capture: Array) -> Array:
        """Applies the adjoint to a (..., *sensor) capture, and returns a (..., *sensor) scene."""
        return self._filter_and_crop(capture, self.transfer_adjoint)

    def _filter_and_crop(self, image: Array, response: Array) -> Array:
        """Filters a (..., *sensor) or (..., *canvas) image, and crops it to (..., *sensor).

        `response` has the shape of `transfer`. Rows of padding and of the margin are not transformed.
        """
        fft, (canvas_height, canvas_width) = get_namespace(image).fft, self.canvas
        transposed_spectrum = fft.fft(fft.rfft(image, canvas_width).mT, canvas_height) * response.mT
        row_spectra = fft.ifft(transposed_spectrum)[..., : self.sensor[0]].mT
        return fft.irfft(row_spectra, canvas_width)[..., : self.sensor[1]]

    @cached
    def norm(self) -> float:
        """Returns the largest singular value, by power iteration."""
        scene = self.crop(self.sensor_mask)
        for _ in range(_POWER_ITERATION_COUNT):
            capture = self(scene / _compute_image_norms(scene))
            scene = self.adjoint(capture)
        return float(_compute_image_norms(capture).max())

    @property
    def device(self) -> Any:
        return self.transfer.device

    @property
    def is_compact(self) -> bool:
        """Whether the PSF is as small as a lens's."""
        return 0 < max(self.support_radius) <= MAX_COMPACT_RADIUS_PIXELS

    @property
    def sensor_mask(self) -> Array:
        """(..., *canvas): 1 at the measured samples, and 0 elsewhere."""
        return self._make_full_sensor_mask() if self.valid_mask is None else self.valid_mask

    @property
    @cached
    def transfer_adjoint(self) -> Array:
        """The complex conjugate of `transfer`, materialised, as torch's lazy one is copied at each use."""
        return self.transfer.real - 1j * self.transfer.imag

    @property
    @cached
    def transfer_power(self) -> Array:
        """|H|², with the shape of `transfer`."""
        return compute_power(self.transfer)

    @cached
    def get_gradient_powers(self) -> tuple[Array, Array]:
        """Returns `compute_gradient_powers` for this canvas."""
        return compute_gradient_powers(self.canvas, self.transfer.real)

    @cached
    def _make_full_sensor_mask(self) -> Array:
        xp = get_namespace(self.transfer)
        return self.pad(xp.ones(self.sensor, dtype=self.transfer.real.dtype, device=self.device))

    def select_channels(self, channels: slice) -> Self:
        """Returns the operator of some colour channels."""
        valid_mask = self.valid_mask
        if valid_mask is not None and valid_mask.shape[-3] > 1:
            valid_mask = valid_mask[..., channels, :, :]
        if len(self.transfer) == 1:
            return dataclasses.replace(self, valid_mask=valid_mask)
        return dataclasses.replace(self, transfer=self.transfer[channels], valid_mask=valid_mask, cache={})

    def pad(self, image: Array) -> Array:
        """Zero-pads a (..., height, width) image to (..., *canvas)."""
        if image.shape[-2:] == self.canvas:
            return image
        shape = (*image.shape[:-2], *self.canvas)
        padded = get_namespace(image).zeros(shape, dtype=image.dtype, device=image.device)
        padded[..., : image.shape[-2], : image.shape[-1]] = image
        return padded

    def crop(self, image: Array) -> Array:
        """Returns the (..., *sensor) view of a (..., *canvas) image."""
        return image[..., : self.sensor[0], : self.sensor[1]]

    def apply_transfer(self, spectrum: Array) -> Array:
        """Convolves with the PSF: takes a scene's spectrum, which may be narrow, to its light's."""
        return self.transfer[..., : spectrum.shape[-1]] * spectrum

    @staticmethod
    def to_spectrum(image: Array) -> Array:
        """Returns the spectrum of a (..., *canvas) image."""
        if isinstance(image, np.ndarray):
            # NumPy computes an unscaled transform in double precision, at twice the cost.
            spectrum = np.fft.rfft2(image, norm="forward")
            return np.multiply(spectrum, math.prod(image.shape[-2:]), out=spectrum)
        from lensrecon.physics.fourier import rfft2

        return rfft2(image)

    def to_canvas(self, spectrum: Array) -> Array:
        """Returns the (..., *canvas) image of a spectrum, which may be narrow."""
        fft = get_namespace(spectrum).fft
        if spectrum.shape[-1] < self.transfer.shape[-1]:  # The omitted columns need no transform.
            return fft.irfft(fft.ifft(spectrum, axis=-2), n=self.canvas[1])
        return fft.irfft2(spectrum, s=self.canvas)

    def amplitudes_to_canvas(self, amplitudes: Array) -> Array:
        """Returns the (..., *canvas) image of a tensor of amplitudes. It needs no scaling pass."""
        from lensrecon.physics.fourier import unscaled_irfft2

        return unscaled_irfft2(amplitudes, self.canvas[1])


def _transform_psf_channel(psf: Array, canvas: Shape) -> Array:
    """Returns the spectrum of a (height, width) PSF, with its origin moved to the canvas's corner.

    The rows are transformed before the columns are padded, which skips the rows of zeros.
    """
    xp = get_namespace(psf)
    height, width = psf.shape
    gap = xp.zeros((height, canvas[1] - width), dtype=psf.dtype, device=psf.device)
    rows = xp.concatenate([psf[:, width // 2 :], gap, psf[:, : width // 2]], 1)
    rows = xp.fft.rfft(rows, axis=1, norm="forward")
    gap = xp.zeros((canvas[0] - height, rows.shape[1]), dtype=rows.dtype, device=psf.device)
    columns = xp.concatenate([rows[height // 2 :], gap, rows[: height // 2]], 0)
    return xp.fft.fft(columns, axis=0, norm="forward") * math.prod(canvas)


def _compute_image_norms(images: Array) -> Array:
    """Returns the (..., 1, 1) Euclidean norms of (..., height, width) images."""
    return (images**2).sum(axis=(-2, -1), keepdims=True) ** 0.5


def compute_support_radius(psf: np.ndarray, *, normalise_channels: bool = False) -> Shape:
    """Returns a (channels, height, width) PSF's extent from its origin along each axis, in pixels.

    With `normalise_channels`, a faint channel counts as much as a bright one.
    """
    row_sums, column_sums = psf.sum(axis=2), psf.sum(axis=1)
    totals = row_sums.sum(axis=1, keepdims=True) if normalise_channels else 1
    vertical = _compute_profile_radius((row_sums / totals).sum(axis=0))
    horizontal = _compute_profile_radius((column_sums / totals).sum(axis=0))
    return vertical, horizontal


def _compute_profile_radius(profile: np.ndarray) -> int:
    """Returns the distance from a 1-D profile's middle within which nearly all of its light lies."""
    cumulative = np.cumsum(np.abs(profile), dtype=np.float64)
    quantiles = [NEGLIGIBLE_LIGHT_FRACTION, 1 - NEGLIGIBLE_LIGHT_FRACTION]
    first, last = np.searchsorted(cumulative / cumulative[-1], quantiles)
    origin = len(profile) // 2
    return max(origin - int(first), int(last) - origin, MIN_SUPPORT_RADIUS_PIXELS)


def next_fast_length(length: int) -> int:
    """Rounds `length` up to a multiple of 8 with no prime factor above 7, where FFTs are fastest."""
    length += -length % 8
    # A number has only those factors if it divides a high power of their product.
    while pow(2 * 3 * 5 * 7, length.bit_length(), length):
        length += 8
    return length


def compute_gradient_powers(canvas: Shape, like: Array) -> tuple[Array, Array]:
    """Returns the power spectra of the vertical and the horizontal periodic difference.

    Their shapes are (rows, 1) and (columns,), and their sum is |Ψ|². `like` gives the dtype and device.
    """
    sin = get_namespace(like).sin
    vertical = 4 * sin(arange_like(canvas[0], like) * (math.pi / canvas[0])) ** 2
    horizontal = 4 * sin(arange_like(canvas[1] // 2 + 1, like) * (math.pi / canvas[1])) ** 2
    return vertical[:, None], horizontal
