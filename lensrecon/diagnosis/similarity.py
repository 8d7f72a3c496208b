"""Compares a capture with its PSF and with its result, on thumbnails."""

import math
from typing import NamedTuple

import numpy as np

from lensrecon.io.similarity import compute_cosine_similarity
from lensrecon.physics.arrays import Shape, cached
from lensrecon.physics.operator import Operator
from lensrecon.sensor.binning import bin_image, bin_psf
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf
from lensrecon.sensor.spectral_signature import (
    SIGNATURE_PIXEL_COUNT,
    SpectralSignature,
    compute_frequencies,
    compute_kurtosis,
    compute_thumbnail_factor,
    normalise_peak,
)

# The sizes and frequencies are empirical.
_EXPLAINED_PIXEL_COUNT = 4_000
"""The thumbnail on which a result is compared with its capture. Noise has little effect at this size."""
_NOISE_FREQUENCY = 0.4
"""In cycles per thumbnail pixel. The power above it is taken as noise."""
_MIN_FREQUENCY_COUNT = 10
"""A correlation over fewer frequencies is meaningless."""
_MIN_CYCLES_PER_FRAME = 3
"""Below this frequency, vignetting dominates the spectrum."""
_MAX_COARSE_START, _MIN_COARSE_STOP = 0.15, 0.1
"""In cycles per pixel. They keep the band in which contrast is measured from being empty in a tiny frame."""
_SAMPLED_ROW_COUNT = 40
"""The number of full-size rows that bound the noise."""
_MEDIAN_DIFFERENCE_TO_DEVIATION = 1 / (2 * 0.6745)
"""A difference of four normal samples has twice their deviation, and a median magnitude of 0.6745 of that."""


class Similarity(NamedTuple):
    correlation: float
    """Of the two spectral signatures, from -1 to 1."""
    uncertainty: float
    """The standard error of `correlation`."""
    sharpness_ratio: float
    """The kurtosis of the capture decoded with the PSF, over that with the PSF turned by 180 degrees."""
    contrast_ratio: float
    """The capture's contrast over the PSF's. A convolution cannot raise it above 1."""
    noise: float
    """The standard deviation in one pixel of the capture, as a fraction of its mean."""


class _Bands(NamedTuple):
    """Boolean masks over a real FFT, (rows, columns // 2 + 1)."""

    is_noise: np.ndarray
    is_coarse: np.ndarray
    is_fine: np.ndarray
    is_oblique: np.ndarray


def compare_spectra(capture: Capture) -> Similarity:
    """Compares a capture's spectrum with its PSF's. It is cheap enough to run on every capture."""
    prepared_psf, image = capture.prepared_psf, capture.image
    factor = compute_thumbnail_factor(image, SIGNATURE_PIXEL_COUNT)
    shape = (prepared_psf.psf.shape[1] // factor, prepared_psf.psf.shape[2] // factor)
    psf_signature = _compute_psf_signature(prepared_psf, factor, shape)
    signature = SpectralSignature.from_image(image, factor, shape)
    bands = _make_bands(prepared_psf, shape)

    noise_power = np.median(signature.power[bands.is_noise]) / math.log(2)  # It is exponentially distributed.
    capture_power = np.median(signature.power[bands.is_coarse])
    psf_power = np.median(psf_signature.power[bands.is_coarse])
    contrast_ratio = math.sqrt(capture_power / psf_power)
    # The detail of a sharp PSF extends into the thumbnail's noise band, so full-size pixels bound the noise.
    noise = min(math.sqrt(noise_power * image[0].size), _bound_noise(image))

    is_signal = (signature.log_trend > math.log(2 * noise_power)) & bands.is_fine
    is_compared = is_signal & bands.is_oblique
    frequency_count = np.count_nonzero(is_compared)
    if frequency_count < _MIN_FREQUENCY_COUNT:
        return Similarity(0.0, math.inf, 1.0, contrast_ratio, noise)
    correlation = compute_cosine_similarity(
        psf_signature.log_detail[is_compared], signature.log_detail[is_compared]
    )
    whitened = signature.whitened * is_signal
    sharpness = compute_kurtosis(np.fft.irfft2(whitened * psf_signature.whitened.conj(), shape))
    turned_sharpness = compute_kurtosis(np.fft.irfft2(whitened * psf_signature.whitened, shape))
    uncertainty = math.sqrt(2 / frequency_count)
    return Similarity(correlation, uncertainty, sharpness / turned_sharpness, contrast_ratio, noise)


def compute_explained_fraction(capture: Capture, scene: np.ndarray) -> float:
    """Returns the squared correlation between the gradients of a capture and of its prediction.

    Args:
        capture: The capture, with the PSF that makes the prediction.
        scene: Its linear (channels, height, width) result.
    """
    factor = compute_thumbnail_factor(capture.image, _EXPLAINED_PIXEL_COUNT)
    scene = normalise_peak(bin_image(scene, factor))
    image = normalise_peak(bin_image(capture.image, factor))
    if len(image) != len(scene):
        image = image.mean(axis=0, keepdims=True)
    prediction = _make_thumbnail_operator(capture.prepared_psf, factor, scene.shape)(scene)
    return max(0.0, compute_cosine_similarity(_flatten_gradient(prediction), _flatten_gradient(image))) ** 2


def _flatten_gradient(image: np.ndarray) -> np.ndarray:
    """Returns all vertical and horizontal differences of a (channels, height, width) image as one vector."""
    return np.concatenate([np.diff(image, axis=axis).ravel() for axis in (1, 2)])


@cached
def _make_thumbnail_operator(prepared_psf: PreparedPsf, factor: int, shape: tuple[int, ...]) -> Operator:
    channel_count, height, width = shape
    psf = normalise_peak(bin_psf(prepared_psf.get_psf(channel_count), factor))
    return Operator.from_psf(psf, (height, width))


@cached
def _compute_psf_signature(prepared_psf: PreparedPsf, factor: int, shape: Shape) -> SpectralSignature:
    return SpectralSignature.from_image(prepared_psf.psf, factor, shape)


@cached
def _make_bands(_: PreparedPsf, shape: Shape) -> _Bands:
    """Returns the masks for a thumbnail of `shape`. They are cached for the lifetime of the PSF."""
    vertical, horizontal = compute_frequencies(shape)
    frequency = np.hypot(vertical, horizontal)
    min_frequency = _MIN_CYCLES_PER_FRAME / min(shape)
    coarse_start = min(min_frequency, _MAX_COARSE_START)
    coarse_stop = np.clip(2 * min_frequency, _MIN_COARSE_STOP, _NOISE_FREQUENCY)
    return _Bands(
        is_noise=frequency > _NOISE_FREQUENCY,
        is_coarse=(frequency >= coarse_start) & (frequency < coarse_stop),
        is_fine=frequency > 2 * min_frequency,
        is_oblique=(vertical * shape[0] > 1) & (horizontal * shape[1] > 1),  # Edges leak along the axes.
    )


def _bound_noise(image: np.ndarray) -> float:
    """Returns an upper bound on a (channels, height, width) image's noise, as a fraction of its mean.

    It compares pixels that are two apart, as demosaicing makes adjacent ones dependent.
    """
    rows = np.arange(0, image.shape[1] - 2, max(1, image.shape[1] // _SAMPLED_ROW_COUNT))
    upper, lower = (image[:, rows + offset].mean(axis=0, dtype=float) for offset in (0, 2))
    row_differences = upper - lower
    median_difference = np.median(np.abs(row_differences[:, 2:] - row_differences[:, :-2]))
    return float(median_difference * _MEDIAN_DIFFERENCE_TO_DEVIATION / (np.abs(upper).mean() or 1))
