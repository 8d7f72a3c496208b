"""Estimates the magnification of a PSF, or the plane of a stack, with which a capture was taken.

The spectral signature proposes a candidate. The phases, which the signature ignores, must then confirm it:
the capture has to decode to sharper edges with that PSF. `docs/focus.md` has the equations.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from lensrecon.physics.magnification import magnify_psf
from lensrecon.physics.operator import next_fast_length
from lensrecon.reconstruction.autofocus.sharpness_scan import SharpnessScanner
from lensrecon.reconstruction.autofocus.spectra import (
    MIN_THUMBNAIL_SIDE_PIXELS,
    CaptureSpectrum,
    ThumbnailGrid,
)
from lensrecon.sensor.spectral_signature import SIGNATURE_PIXEL_COUNT

# The thresholds are empirical. `benchmarks/focus.py` measures their detections and false positives.
USUAL_SCALE_RANGE, EXTENDED_SCALE_RANGE = (0.7, 1.4), (0.5, 2.0)
"""The second is searched if the first has no confirmed peak inside it."""
_MIN_SIGNIFICANCE, _MIN_EXTENDED_SIGNIFICANCE = 2.2, 3.5
"""Of the correlation's peak in each range, in standard deviations of the correlation over all scales."""
_IN_FOCUS_FRACTION, _TRACKING_FRACTION = 0.85, 0.96
"""The scale of 1, or the previous frame's, is kept if its correlation is this fraction of the peak."""
_MIN_TRACKING_SIGNIFICANCE = 6.0
"""In standard deviations. A higher peak shows that the previous frame's scale is wrong."""
_MIN_SHARPENING = 0.02
"""The relative rise in kurtosis that confirms a scale. A small frame or a weak peak needs more."""
_MAX_LOG_SCALE = 0.72
"""The correlation is computed up to this absolute logarithm of the scale."""
_MAX_NULL_LOG_SCALE = 0.52
"""Its standard deviation is estimated up to this one, as the spectra overlap less beyond it."""
_MAX_LOG_SCALE_STEP, _SCALE_STEP_PIXELS = 0.005, 0.7
"""Upper bounds on one step: in the logarithm of the scale, and in the thumbnail's size."""
_MAX_FREQUENCY = 0.49
"""In cycles per thumbnail pixel: just below the Nyquist frequency."""
_RADIAL_WEIGHT_EXPONENT = 1.5
"""A ring is weighted by this power of its radius, as the inner rings have few independent samples."""
_WEAK_PEAK_GAIN, _WEAK_PEAK_SIGNIFICANCE = 0.3, 1.8
"""A peak of significance z needs a relative rise in kurtosis of about 0.3 / (z - 1.8)."""
_FLANK_LOG_SCALE = 0.1
"""A confirmed scale must also be sharper than the one whose logarithm is lower by this much."""
_CLIMB_STRIDE, _MAX_CLIMB_COUNT = 3, 4
"""Sharpness is sampled at every third scale step, and followed uphill at most four times."""
_CACHED_SPECTRUM_COUNT = 16
"""The number of magnified PSFs whose spectra are kept."""
_CANDIDATE_PLANE_COUNT = 8
"""The number of a stack's planes with which a capture is decoded."""
_MAD_TO_STANDARD_DEVIATION = 1.48
"""For a normal distribution."""


class ScaleEstimator:
    """A magnification shifts a spectrum along the logarithm of frequency, so one correlation finds it.

    Inside this class a scale is an integer `shift`, and equals `exp(shift * self._log_step)`.
    """

    def __init__(self, psf: np.ndarray) -> None:
        """Takes a (channels, height, width) PSF."""
        self._psf = psf
        self._grid = grid = ThumbnailGrid(psf)
        mean_side = math.sqrt(math.prod(grid.size))
        self._log_step = log_step = min(_SCALE_STEP_PIXELS / mean_side, _MAX_LOG_SCALE_STEP)
        max_shift = round(_MAX_LOG_SCALE / log_step)
        self._shifts = np.arange(-max_shift, max_shift + 1)

        log_radii = np.arange(math.log(grid.min_frequency), math.log(_MAX_FREQUENCY), log_step)
        radii = np.exp(log_radii, dtype=np.float32)
        self._polar_indices = _compute_polar_indices(grid.fft_shape, radii)
        self._correlation_length = next_fast_length(len(radii) + max_shift)
        self._radial_weights = radii**_RADIAL_WEIGHT_EXPONENT

        thumbnail = grid.make_thumbnail(psf)
        psf_detail = grid.compute_signature(thumbnail).log_detail * grid.is_oblique
        self._psf_transform = self._transform_radially(psf_detail, 1)
        self._get_whitened_psf = functools.lru_cache(_CACHED_SPECTRUM_COUNT)(
            lambda shift: grid.compute_signature(magnify_psf(thumbnail, math.exp(shift * log_step))).whitened
        )

    def __call__(self, image: np.ndarray, previous_scale: float = 1.0) -> float:
        """Returns the magnification of the PSF that fits a (channels, height, width) capture.

        That is exactly `previous_scale` unless another scale fits clearly better.
        """
        if min(image.shape[1:]) < MIN_THUMBNAIL_SIDE_PIXELS:
            return previous_scale
        capture = self._grid.analyse_capture(image)
        scores = self._correlate(capture)
        scale = self._select_scale(capture, scores, previous_scale)
        if scale == previous_scale and scores.max() < _MIN_EXTENDED_SIGNIFICANCE:
            scale = self._scanner(image, previous_scale) or scale
        return scale if scale == previous_scale else round(float(np.clip(scale, *EXTENDED_SCALE_RANGE)), 4)

    def propose_scale(self, image: np.ndarray) -> tuple[float, float]:
        """Returns the scale whose signature fits a (channels, height, width) capture best, unconfirmed.

        The second value is that peak's significance, in standard deviations.
        """
        scores = self._correlate(self._grid.analyse_capture(image))
        return math.exp(self._shifts[scores.argmax()] * self._log_step), float(scores.max())

    @functools.cached_property
    def _scanner(self) -> SharpnessScanner:
        return SharpnessScanner(self._psf, EXTENDED_SCALE_RANGE)

    def _select_scale(self, capture: CaptureSpectrum, scores: np.ndarray, previous_scale: float) -> float:
        """Returns the scale of the highest peak that the phases confirm, or `previous_scale`.

        `scores` is the result of `_correlate`, (shifts,).
        """
        previous_shift = round(math.log(previous_scale) / self._log_step)
        scales = np.exp(self._shifts * self._log_step)
        unit_index = -self._shifts[0]  # The index of the scale 1 in `scores`.
        for (min_scale, max_scale), min_significance in (
            (USUAL_SCALE_RANGE, _MIN_SIGNIFICANCE),
            (EXTENDED_SCALE_RANGE, _MIN_EXTENDED_SIGNIFICANCE),
        ):
            is_in_range = (scales >= min_scale) & (scales <= max_scale)
            peak_index = _climb_to_maximum(scores, int(np.where(is_in_range, scores, -np.inf).argmax()))
            significance, proposed_shift = float(scores[peak_index]), int(self._shifts[peak_index])
            if not significance > min_significance:
                continue
            if previous_shift and scores[unit_index + previous_shift] >= _TRACKING_FRACTION * significance:
                return previous_scale
            if scores[unit_index] >= _IN_FOCUS_FRACTION * significance:
                return 1.0
            # A strong peak has shown that the previous scale is wrong, so the phases only compare with 1.
            reference_shift = 0 if significance > _MIN_TRACKING_SIGNIFICANCE else previous_shift
            shift = self._confirm_shift(capture, proposed_shift, reference_shift, significance)
            if shift is not None:
                return math.exp(shift * self._log_step)
        return previous_scale

    def _correlate(self, capture: CaptureSpectrum) -> np.ndarray:
        """Returns the signatures' correlation at each of `self._shifts`, in robust standard deviations."""
        capture_transform = self._transform_radially(capture.log_detail, self._radial_weights)
        cross_spectrum = np.vecdot(capture_transform, self._psf_transform, axis=0)
        scores = np.fft.irfft(cross_spectrum, self._correlation_length)[self._shifts]
        is_sampled = np.abs(self._shifts) * self._log_step <= _MAX_NULL_LOG_SCALE
        scores -= np.median(scores[is_sampled])
        deviation = _MAD_TO_STANDARD_DEVIATION * np.median(np.abs(scores[is_sampled]))
        return scores / (deviation or np.inf)

    def _confirm_shift(
        self, capture: CaptureSpectrum, proposed_shift: int, reference_shift: int, significance: float
    ) -> int | None:
        """Returns the shift near the proposed one that decodes sharpest, or None if it gains too little.

        The gain is over `reference_shift`. `significance` is that of the proposal, in standard deviations.
        """
        small_frame_margin = _MIN_SHARPENING * max(1, SIGNATURE_PIXEL_COUNT / math.prod(self._grid.size))
        weak_peak_margin = _WEAK_PEAK_GAIN / (significance - _WEAK_PEAK_SIGNIFICANCE) - _MIN_SHARPENING
        margin = max(small_frame_margin, weak_peak_margin)
        shift = self._refine_shift(capture.whitened, proposed_shift, reference_shift, margin)
        if shift is None:  # The scene may have nothing but a few straight edges.
            margin += 2 * _MIN_SHARPENING
            shift = self._refine_shift(capture.ring_whitened, proposed_shift, reference_shift, margin)
        return shift

    def _refine_shift(
        self, whitened: np.ndarray, proposed_shift: int, reference_shift: int, margin: float
    ) -> int | None:
        """Returns the sharpest shift near the proposed one, or None if its relative gain is below `margin`.

        `whitened` is the capture's spectrum, (rows, columns // 2 + 1).
        """

        @functools.cache
        def compute_sharpness(shift: int) -> float:
            return self._grid.compute_sharpness(whitened, self._get_whitened_psf(shift))

        peak = _interpolate_peak(compute_sharpness, proposed_shift)
        if peak is None:
            return None
        peak_shift, peak_sharpness = peak
        # A smaller PSF concentrates even what it does not explain, so the peak must also exceed its flank.
        flank_shift = _round_to_stride(proposed_shift - _FLANK_LOG_SCALE / self._log_step)
        for other_shift in (reference_shift, flank_shift):
            if peak_sharpness < (1 + margin) * compute_sharpness(other_shift):
                return None
        # Where the two estimates agree, their errors are similar and independent.
        is_consistent = abs(peak_shift - proposed_shift) <= _CLIMB_STRIDE
        return round((peak_shift + proposed_shift) / 2 if is_consistent else peak_shift)

    def _transform_radially(self, log_detail: np.ndarray, weights: np.ndarray | float) -> np.ndarray:
        """Samples a (rows, columns // 2 + 1) array on the log-polar grid, and transforms along the radius."""
        angle_count, radius_count = self._polar_indices.shape
        padded = np.zeros(
            (angle_count, self._correlation_length), np.float32
        )  # Faster than the FFT's padding.
        padded[:, :radius_count] = log_detail.ravel().take(self._polar_indices) * weights
        return np.fft.rfft(padded, norm="ortho")


class PlaneEstimator:
    """Finds the plane of a stack that fits a capture best."""

    def __init__(self, psfs: Sequence[np.ndarray]) -> None:
        """Takes (channels, height, width) PSFs of one size."""
        self._grid = grid = ThumbnailGrid(psfs[0])
        self._whitened_psfs, details = [], []
        for psf in psfs:
            signature = grid.compute_signature(grid.make_thumbnail(psf))
            self._whitened_psfs.append(signature.whitened)
            details.append(signature.log_detail[grid.is_oblique])
        self._details = np.stack(details) / np.linalg.norm(details, axis=1, keepdims=True).clip(1e-20)

    def __call__(self, image: np.ndarray, previous_plane: int | None = None) -> int:
        """Returns the index of the plane that decodes a (channels, height, width) capture sharpest.

        The candidates are the planes whose signatures correlate best. `previous_plane` wins a near tie.
        """
        capture = self._grid.analyse_capture(image)
        correlations = self._details @ capture.log_detail[self._grid.is_oblique]
        candidates = np.argsort(-correlations)[:_CANDIDATE_PLANE_COUNT].tolist()

        def compute_score(plane: int) -> float:
            sharpness = self._grid.compute_sharpness(capture.whitened, self._whitened_psfs[plane])
            return sharpness * (1 + _MIN_SHARPENING * (plane == previous_plane))

        return max(candidates, key=compute_score)


def _compute_polar_indices(fft_shape: tuple[int, int], radii: np.ndarray) -> np.ndarray:
    """Returns (angles, radii) indices into a flattened real FFT. `radii` are in cycles per pixel."""
    rows, columns = fft_shape
    angles = np.linspace(-np.pi / 2, np.pi / 2, (rows + columns) // 4, dtype=np.float32)[:, None]
    row_indices = np.rint(np.sin(angles) * rows * radii).astype(np.intp)
    row_indices[row_indices < 0] += rows
    column_indices = np.rint(np.cos(angles) * columns * radii).astype(np.intp)
    return row_indices * (columns // 2 + 1) + column_indices


def _climb_to_maximum(scores: np.ndarray, index: int) -> int:
    """Follows 1-D `scores` uphill from `index`, which leaves a search range whose end is on a slope."""
    for direction in (-1, 1):
        while 0 <= index + direction < len(scores) and scores[index + direction] > scores[index]:
            index += direction
    return index


def _round_to_stride(shift: float) -> int:
    return round(shift / _CLIMB_STRIDE) * _CLIMB_STRIDE


def _interpolate_peak(function: Callable[[int], float], start: int) -> tuple[float, float] | None:
    """Returns the position and value of a local maximum near `start`, from a parabola, or None."""
    position = _round_to_stride(start)
    for _ in range(_MAX_CLIMB_COUNT):
        left, centre, right = (function(position + offset) for offset in (-_CLIMB_STRIDE, 0, _CLIMB_STRIDE))
        if centre > max(left, right):
            offset = (right - left) / (2 * (2 * centre - left - right))
            return position + offset * _CLIMB_STRIDE, centre + offset * (right - left) / 4
        position += _CLIMB_STRIDE if right > left else -_CLIMB_STRIDE
    return None
