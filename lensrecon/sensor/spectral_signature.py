"""The spectral signature of an image: the fine structure of its power spectrum.

A capture's spectrum is the scene's times the PSF's. The scene's power varies slowly with frequency, so the
peaks and nulls that remain after the smooth trend is divided out identify the PSF.
"""

import dataclasses
import functools
import math

import numpy as np

from lensrecon.io.similarity import compute_cosine_similarity
from lensrecon.sensor.binning import bin_image

SIGNATURE_PIXEL_COUNT = 30_000
"""The size of the thumbnail on which signatures are compared. Empirical."""
_MIN_THUMBNAIL_SIDE_PIXELS = 8
_LOG_FLOOR = 0.01
"""Added to the power before the logarithm, as a fraction of its local mean. It bounds a null at -20 dB."""
_MAX_MATCHED_FREQUENCY = 0.3
"""In cycles per thumbnail pixel. Noise dominates above it. Empirical."""

type Shape = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class SpectralSignature:
    """Every array has the shape of a real FFT, (rows, columns // 2 + 1)."""

    spectrum: np.ndarray
    """Complex, as a fraction of the image's mean."""
    power: np.ndarray
    local_power: np.ndarray
    """`power`, averaged over 9x9 frequencies."""
    log_trend: np.ndarray
    """The logarithm of `power`, averaged over 9x9 frequencies."""
    log_detail: np.ndarray
    """The logarithm of `power`, minus `log_trend`."""

    @classmethod
    def from_image(cls, image: np.ndarray, factor: int, fft_shape: Shape) -> SpectralSignature:
        """Bins a (channels, height, width) image by `factor`, and pads its grey version to `fft_shape`."""
        spectrum = _compute_windowed_spectrum(make_grey_thumbnail(image, factor)[0], fft_shape)
        power = np.square(np.abs(spectrum)) + 1e-30
        local_power = _smooth_spectrum(power)
        log_power = np.log(power + _LOG_FLOOR * local_power)
        log_trend = _smooth_spectrum(log_power)
        return cls(spectrum, power, local_power, log_trend, log_power - log_trend)

    @functools.cached_property
    def whitened(self) -> np.ndarray:
        """`spectrum` with a local power of 1."""
        return self.spectrum * (1 / np.sqrt(self.local_power))


class SignatureMatcher:
    """Measures how strongly an image shows the signature of each of several PSFs."""

    def __init__(self, *psfs: np.ndarray) -> None:
        """Takes (channels, height, width) PSFs of one size."""
        self._factor = compute_thumbnail_factor(psfs[0], SIGNATURE_PIXEL_COUNT)
        rows, columns = self._shape = (psfs[0].shape[1] // self._factor, psfs[0].shape[2] // self._factor)
        vertical, horizontal = compute_frequencies(self._shape)
        is_oblique = (vertical * rows > 2) & (horizontal * columns > 2)  # Edges leak along the axes.
        self._band = is_oblique & (np.hypot(vertical, horizontal) < _MAX_MATCHED_FREQUENCY)
        self._psf_details = [self._extract_detail(psf) for psf in psfs]

    def __call__(self, image: np.ndarray) -> list[float]:
        """Returns each PSF's correlation with a (channels, height, width) image, in standard errors."""
        detail = self._extract_detail(image)
        independent_count = len(detail) / 2  # The window correlates neighbouring frequencies.
        return [
            compute_cosine_similarity(detail, psf_detail) * math.sqrt(independent_count)
            for psf_detail in self._psf_details
        ]

    def _extract_detail(self, image: np.ndarray) -> np.ndarray:
        return SpectralSignature.from_image(image, self._factor, self._shape).log_detail[self._band]


def compute_thumbnail_factor(image: np.ndarray, pixel_count: float) -> int:
    """Returns the factor that bins a (channels, height, width) image to about `pixel_count` pixels."""
    factor = round(math.sqrt(image[0].size / pixel_count))
    return max(1, min(factor, min(image.shape[1:]) // _MIN_THUMBNAIL_SIDE_PIXELS))


def make_grey_thumbnail(image: np.ndarray, factor: int) -> np.ndarray:
    """Averages a (channels, height, width) image to (1, height // factor, width // factor)."""
    return bin_image(functools.reduce(np.add, image)[None], factor) / len(image)


def compute_frequencies(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Returns the absolute vertical (rows, 1) and horizontal (columns // 2 + 1,) cycles per pixel."""
    return np.abs(np.fft.fftfreq(shape[0]))[:, None], np.fft.rfftfreq(shape[1])


def normalise_peak(image: np.ndarray) -> np.ndarray:
    """Returns an array of any shape as float64, divided by its largest magnitude."""
    return image.astype(float) / (np.abs(image).max() or 1)


def compute_kurtosis(image: np.ndarray) -> float:
    """Takes a zero-mean array of any shape. Gaussian noise gives 3, and sparse edges give more."""
    squares = image**2
    return float((squares**2).mean() / (squares.mean() ** 2 or 1)) or 1.0


def _compute_windowed_spectrum(image: np.ndarray, fft_shape: Shape) -> np.ndarray:
    """Returns the real FFT of a (height, width) image with tapered edges, as a fraction of its mean.

    The window is applied to the Laplacian, which is then inverted. Applied to the image itself, it would
    leak the strong low frequencies of a capture over its weak high ones.
    """
    image = (image / (np.abs(image).max() or 1)).astype(np.float32, copy=False)
    window = _make_window(image.shape)
    laplacian = np.zeros_like(image)
    laplacian[1:-1] -= np.diff(image, 2, axis=0)
    laplacian[:, 1:-1] -= np.diff(image, 2, axis=1)
    windowed_sum = float((np.abs(image) * window).sum()) or 1
    laplacian *= window * (math.prod(fft_shape) / windowed_sum)
    # NumPy transforms several rows at once only if it does not have to pad them itself.
    padded = np.zeros(fft_shape, np.float32)
    padded[: image.shape[0], : image.shape[1]] = laplacian[: fft_shape[0], : fft_shape[1]]
    return np.fft.rfft2(padded, norm="forward") * _make_inverse_laplacian(fft_shape)


@functools.lru_cache(4)
def _make_window(shape: Shape) -> np.ndarray:
    """Returns a window of `shape` that tapers to zero over the outer sixth of each side."""
    tapers = [(np.sin(np.pi * (np.arange(size) + 0.5) / size) * 2).clip(max=1) ** 2 for size in shape]
    return np.outer(*tapers).astype(np.float32)


@functools.lru_cache(4)
def _make_inverse_laplacian(shape: Shape) -> np.ndarray:
    """Returns its (rows, columns // 2 + 1) frequency response, which is 0 at zero frequency."""
    vertical, horizontal = compute_frequencies(shape)
    response = 4 * (np.sin(np.pi * vertical) ** 2 + np.sin(np.pi * horizontal) ** 2)
    response[0, 0] = np.inf
    return (1 / response).astype(np.float32)


def _smooth_spectrum(values: np.ndarray) -> np.ndarray:
    """Averages a (rows, columns // 2 + 1) array over 9x9 frequencies. Only its rows are periodic."""
    for mode in ("wrap", "clip"):
        padded = values.take(np.arange(-4, len(values) + 4), axis=0, mode=mode)
        triple_sums = padded[:-2] + padded[1:-1] + padded[2:]
        values = (triple_sums[:-6] + triple_sums[3:-3] + triple_sums[6:]).T
    return values / 81
