"""Reduces noise by averaging a movie's captures for as long as they differ by noise alone.

Motion in the scene changes the whole capture slightly, and two tests on the difference image detect it. Its
spectrum is not white, as that of noise is. Or, if the moving object is very small, a peak appears when the
difference is correlated with the PSF. The thresholds are empirical choices.
"""

import functools

import numpy as np

from lensrecon.physics.arrays import Shape, cached, compute_power
from lensrecon.sensor.bayer import demosaic
from lensrecon.sensor.binning import bin_image
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf
from lensrecon.sensor.spectral_signature import SIGNATURE_PIXEL_COUNT, compute_thumbnail_factor

MAX_AVERAGED_FRAME_COUNT = 8
"""The newest frame's weight is at least the reciprocal of this."""
_MAX_BACKOFF_FRAMES = 6
"""The longest interval between tests of a scene that keeps moving."""
_MIN_SIDE_PIXELS = 24
"""Smaller captures have too few frequencies to test."""
_UNCORRELATED_BINNING = 3
"""From this binning factor up, the correlation that demosaicing gives the noise is negligible."""
_RING_EDGES = 0.3 / 2.0 ** np.arange(6, -1, -1)
"""Radial frequencies an octave apart, in cycles per thumbnail pixel."""
_MAX_POWER_RATIO = 1.1
"""Of any ring to the outermost ring, which is taken as the noise."""
_POWER_STANDARD_ERRORS = 5
"""The sampling error that is allowed on top of that ratio."""
_ROUNDING_POWER = 1e-6
"""Relative to the difference's squared peak. A colour plane below it differs only by rounding."""
_MAX_PEAK_SIGMAS = 5.6
"""The highest matched-filter peak that counts as noise, in standard deviations."""
_MAX_PEAK_SIGMAS_AFTER_MOTION = 4.9
"""The same limit if the previous test found motion."""
_MIN_POOLED_FREQUENCY_COUNT = 300
"""The inner rings of the simulated noise are pooled until they hold this many frequencies."""


class TemporalAverager:
    """A running mean of one movie's captures, which restarts at a cut or when anything moves."""

    def __init__(self) -> None:
        self._average: np.ndarray | None = None
        self._previous_mean = 0.0
        self._frame_count = 0
        """The number of frames in the average."""
        self._motion_count = 0
        """The number of consecutive tests that found motion."""
        self._frames_until_test = 0

    def add_frame(self, capture: Capture, bayer_pattern: str | None, is_cut: bool) -> np.ndarray:
        """Returns the (1 or 3, height, width) average, at the brightness of this capture.

        Args:
            capture: The next capture, with its black level removed.
            bayer_pattern: The pattern by which it was demosaiced, if any.
            is_cut: Whether it shows a new scene.
        """
        image, mean = capture.image, float(capture.image.mean())
        previous_average, previous_mean = self._average, self._previous_mean
        previous_count = self._frame_count
        self._average, self._previous_mean, self._frame_count = image, mean, 1
        self._frames_until_test -= 1
        if is_cut:
            self._motion_count = self._frames_until_test = 0
            return image
        is_testable = mean > 0 and previous_mean > 0 and min(image.shape[1:]) >= _MIN_SIDE_PIXELS
        if previous_average is None or not is_testable or self._frames_until_test > 0:
            return image

        difference = previous_average * np.float32(mean / previous_mean)  # Cancels flicker and auto-exposure.
        difference -= image
        if capture.prepared_psf.downsample >= _UNCORRELATED_BINNING:
            bayer_pattern = None
        max_peak_sigmas = _MAX_PEAK_SIGMAS_AFTER_MOTION if self._motion_count else _MAX_PEAK_SIGMAS
        if not _is_noise(difference, capture.prepared_psf, bayer_pattern, max_peak_sigmas):
            self._motion_count += 1
            self._frames_until_test = min(self._motion_count, _MAX_BACKOFF_FRAMES)
            return image

        self._motion_count = 0
        self._frame_count = min(previous_count + 1, MAX_AVERAGED_FRAME_COUNT)
        difference *= np.float32(1 - 1 / self._frame_count)
        difference += image
        self._average = difference
        return difference


def _is_noise(
    difference: np.ndarray, prepared_psf: PreparedPsf, bayer_pattern: str | None, max_peak_sigmas: float
) -> bool:
    """Whether the (1 or 3, height, width) difference of two captures passes both tests."""
    factor = compute_thumbnail_factor(difference, SIGNATURE_PIXEL_COUNT)
    planes = _make_test_planes(difference, factor)
    peak = float(np.abs(planes[0]).max())
    if not 0 < peak < np.inf:
        return False
    spectra = [np.fft.rfft2(plane * (1 / peak), norm="ortho") for plane in planes]
    for index, (plane, spectrum) in enumerate(zip(planes, spectra, strict=True)):
        powers, counts = _compute_ring_powers(spectrum, plane.shape)
        if bayer_pattern:
            noise_powers = _simulate_demosaiced_noise(
                difference.shape, prepared_psf.downsample, bayer_pattern
            )
            powers /= noise_powers[index]
        max_ratios = _MAX_POWER_RATIO + _POWER_STANDARD_ERRORS / np.sqrt(counts)
        if (powers > (powers[-1] + _ROUNDING_POWER) * max_ratios).any():
            return False
    filtered = spectra[0] * _compute_matched_filters(prepared_psf, factor)
    responses = np.fft.irfft2(filtered, planes[0].shape, norm="ortho")
    return all(np.abs(response).max() <= max_peak_sigmas * response.std() for response in responses)


def _make_test_planes(image: np.ndarray, factor: int) -> list[np.ndarray]:
    """Returns 2-D planes of a (1 or 3, height, width) image.

    They are the luminance, binned by `factor`, and for RGB two chrominance planes, binned by twice that.
    """
    thumbnail = bin_image(image, factor)
    if len(thumbnail) == 1:
        return [thumbnail[0]]
    red, green, blue = bin_image(thumbnail, 2)
    return [thumbnail[0] + thumbnail[1] + thumbnail[2], red - blue, red + blue - 2 * green]


def _compute_ring_powers(spectrum: np.ndarray, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Takes the `rfft2` of a plane of `shape`. Returns each ring's mean power and number of frequencies."""
    indices, starts, counts = _index_rings(shape)
    return np.add.reduceat(compute_power(spectrum).take(indices), starts) / counts, counts


@functools.lru_cache(4)
def _index_rings(shape: Shape) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the flat spectrum indices sorted by ring, and each ring's start and count among them.

    The spectrum's first column is left out, because it holds the sensor's row noise.
    """
    rings = np.searchsorted(_RING_EDGES, _compute_radial_frequencies(shape))
    rings[:, 0] = -1
    indices = np.argsort(rings, axis=None, kind="stable")[len(rings) :]
    _, starts, counts = np.unique(rings.take(indices), return_index=True, return_counts=True)
    return indices, starts, counts


def _compute_radial_frequencies(shape: Shape) -> np.ndarray:
    """Returns (height, width // 2 + 1), in cycles per pixel."""
    return np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])).astype(np.float32)


@functools.lru_cache(2)
def _simulate_demosaiced_noise(shape: tuple[int, ...], binning: int, bayer_pattern: str) -> list[np.ndarray]:
    """Returns, for each test plane, the ring powers of demosaiced white noise relative to the outermost."""
    channel_count, height, width = shape
    mosaic = np.random.default_rng(0).standard_normal((height * binning, width * binning), np.float32)
    noise = bin_image(demosaic(mosaic, bayer_pattern), binning)
    if channel_count == 1:
        noise = noise.mean(axis=0, keepdims=True)
    relative_powers = []
    for plane in _make_test_planes(noise, compute_thumbnail_factor(noise, SIGNATURE_PIXEL_COUNT)):
        powers, counts = _compute_ring_powers(np.fft.rfft2(plane), plane.shape)
        pooled_count = 1 + int(np.searchsorted(counts.cumsum(), _MIN_POOLED_FREQUENCY_COUNT))
        pooled = slice(min(pooled_count, len(counts) - 1))
        powers[pooled] = np.average(powers[pooled], weights=counts[pooled])
        relative_powers.append(powers / powers[-1])
    return relative_powers


@cached
def _compute_matched_filters(prepared_psf: PreparedPsf, factor: int) -> np.ndarray:
    """Returns two spectra, (2, height, width // 2 + 1), for thumbnails that are binned by `factor`.

    The first matches a point that jumped. The second matches one that moved slightly, which leaves the PSF's
    gradient. Both suppress the low frequencies, which the ring test covers.
    """
    height, width = prepared_psf.binned_size
    psf = prepared_psf.psf.mean(axis=0, keepdims=True)
    top, left = psf.shape[1] // 2 - height // 2, psf.shape[2] // 2 - width // 2
    thumbnail = bin_image(psf[:, top : top + height, left : left + width], factor)[0]
    frequencies = _compute_radial_frequencies(thumbnail.shape)
    high_passes = np.stack([frequencies.clip(max=_RING_EDGES[3]), frequencies])
    filters = np.fft.rfft2(thumbnail).conj() * high_passes
    filters[..., 0] = 0
    return (filters / (np.abs(filters).max() or 1)).astype(np.complex64)
