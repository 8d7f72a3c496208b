"""The spectra of thumbnails, on which autofocus and the hypothesis tests compare PSFs with a capture."""

import dataclasses
import functools
import math

import numpy as np

from lensrecon.io.similarity import compute_cosine_similarity
from lensrecon.physics.operator import next_fast_length
from lensrecon.sensor.spectral_signature import (
    SIGNATURE_PIXEL_COUNT,
    SpectralSignature,
    compute_frequencies,
    compute_kurtosis,
    make_grey_thumbnail,
)

# These are empirical.
MIN_THUMBNAIL_SIDE_PIXELS = 24
"""A smaller frame has too few frequencies for any comparison."""
_MAX_THUMBNAIL_PIXEL_COUNT = 250_000
"""By default a thumbnail has a quarter of the frame's pixels, from `SIGNATURE_PIXEL_COUNT` to this many."""
_FFT_PADDING = 1.5
"""The FFT's size over the thumbnail's. It keeps most of a decoded scene from wrapping around."""
_NOISE_FREQUENCY = 0.45
"""In cycles per thumbnail pixel. The power above it is taken as the noise floor."""
_FREQUENCIES_PER_SAMPLE = 2.0
"""The window and the padding make about this many frequencies dependent. Measured on unrelated PSFs."""
_MIN_CYCLES_PER_FRAME, _MAX_LOW_CUTOFF = 4, 0.2
"""Lower frequencies are ignored. The second, in cycles per pixel, limits that cutoff in a tiny frame."""
_AXIS_MARGIN_CYCLES = 1.5
"""In cycles per frame. Frequencies this near an axis are ignored."""
_RING_COUNT_PER_CYCLE, _EDGE_BANDWIDTH = 60, 0.35
"""Of `CaptureSpectrum.ring_whitened`; the second is in cycles per thumbnail pixel."""


class ThumbnailGrid:
    """The thumbnail size and frequency grid that one camera's PSFs and captures share."""

    def __init__(self, psf: np.ndarray, pixel_count: float | None = None) -> None:
        """Takes a (channels, height, width) PSF. Captures have its pixel size, and at most its size."""
        if pixel_count is None:
            pixel_count = min(max(psf[0].size / 4, SIGNATURE_PIXEL_COUNT), _MAX_THUMBNAIL_PIXEL_COUNT)
        factor = round(math.sqrt(psf[0].size / pixel_count))
        self.factor = max(1, min(factor, min(psf.shape[1:]) // MIN_THUMBNAIL_SIDE_PIXELS))
        height, width = self.size = (psf.shape[1] // self.factor, psf.shape[2] // self.factor)
        self.fft_shape = (
            next_fast_length(int(height * _FFT_PADDING)),
            next_fast_length(int(width * _FFT_PADDING)),
        )
        vertical, horizontal = (axis.astype(np.float32) for axis in compute_frequencies(self.fft_shape))
        self.frequency = np.hypot(vertical, horizontal)
        """(rows, columns // 2 + 1), in cycles per thumbnail pixel."""
        self.min_frequency = min(_MIN_CYCLES_PER_FRAME / min(self.size), _MAX_LOW_CUTOFF)
        """In cycles per thumbnail pixel. Below it, vignetting and the aperture dominate."""
        self.is_oblique = (vertical * height > _AXIS_MARGIN_CYCLES) & (
            horizontal * width > _AXIS_MARGIN_CYCLES
        )
        """False beside the axes, along which the frame's edges leak."""

    def make_thumbnail(self, image: np.ndarray) -> np.ndarray:
        """Returns the grey (1, height, width) thumbnail of a (channels, height, width) image."""
        return make_grey_thumbnail(image, min(self.factor, *image.shape[1:]))

    def compute_signature(self, thumbnail: np.ndarray) -> SpectralSignature:
        """Takes a (1, height, width) thumbnail."""
        return SpectralSignature.from_image(thumbnail, 1, self.fft_shape)

    def analyse_capture(self, image: np.ndarray) -> CaptureSpectrum:
        """Takes a (channels, height, width) capture."""
        signature = self.compute_signature(self.make_thumbnail(image))
        is_noise = self.frequency[::3, ::3] > _NOISE_FREQUENCY
        log_noise_floor = np.median(signature.log_trend[::3, ::3][is_noise])
        signal_fraction = (1 - np.exp(log_noise_floor - signature.log_trend)).clip(0)
        return CaptureSpectrum(self, signature, signal_fraction * (self.frequency > self.min_frequency))

    def compute_sharpness(self, whitened_capture: np.ndarray, whitened_psf: np.ndarray) -> float:
        """Decodes a capture with a PSF, and returns the result's kurtosis. Both have `frequency`'s shape."""
        return compute_kurtosis(
            np.fft.irfft2(whitened_capture * whitened_psf.conj(), self.fft_shape, norm="ortho")
        )


@dataclasses.dataclass(frozen=True)
class CaptureSpectrum:
    """A capture's signature, weighted against noise. Arrays have the shape of `grid.frequency`."""

    grid: ThumbnailGrid
    signature: SpectralSignature
    weights: np.ndarray
    """The fraction of each frequency's power that is signal, from 0 to 1."""

    @functools.cached_property
    def log_detail(self) -> np.ndarray:
        return self.signature.log_detail * self.weights * self.grid.is_oblique

    @functools.cached_property
    def whitened(self) -> np.ndarray:
        return self.signature.whitened * self.weights

    def correlate(self, psf_log_detail: np.ndarray) -> float:
        """Returns the weighted correlation, from -1 to 1, with a PSF's `log_detail` on the same grid."""
        return compute_cosine_similarity(
            self.log_detail, psf_log_detail * self.weights * self.grid.is_oblique
        )

    @functools.cached_property
    def correlation_error(self) -> float:
        """The standard deviation of `correlate` for an unrelated PSF."""
        squared_weights = np.square(self.weights[self.grid.is_oblique], dtype=float)
        sample_count = squared_weights.sum() ** 2 / (np.square(squared_weights).sum() or 1)
        return math.sqrt(_FREQUENCIES_PER_SAMPLE / sample_count) if sample_count else math.inf

    @functools.cached_property
    def ring_whitened(self) -> np.ndarray:
        """Whitened by each ring's mean power, which keeps the narrow ray of a long, straight edge."""
        frequency = self.grid.frequency
        ring_indices = (frequency * _RING_COUNT_PER_CYCLE).astype(np.intp)
        ring_sums = np.bincount(ring_indices.ravel(), self.signature.power.ravel())
        ring_power = ring_sums / np.bincount(ring_indices.ravel()).clip(1)
        gains = np.sqrt(self.signature.local_power / ring_power[ring_indices])
        gains *= np.exp(-((frequency / _EDGE_BANDWIDTH) ** 2))
        return self.whitened * gains.astype(np.float32)
