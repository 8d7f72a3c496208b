"""Estimates the black level of captures for which neither the file nor the user gives one.

Levels are on the scale where white is 1, and `signal` is a capture's mean above its black level. The sources
of evidence are, from the most reliable: the same level in the PSF's file, a change of exposure between
frames, an unlit part of the sensor, and a small reconstruction with the level as an unknown.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from lensrecon.sensor.binning import bin_image
from lensrecon.sensor.offset_solver import TARGET_CELL_COUNT, OffsetEstimate, OffsetSolver, refine_offset
from lensrecon.sensor.spectral_signature import compute_thumbnail_factor

type ChannelLevels = float | tuple[float, ...]
"""One level for all channels, or one for each."""
type Origin = Literal["none", "undecided", "pedestal", "floor", "exposure", "solve", "training", "unlit"]

_COMMON_LEVELS_COUNTS = (16, 64, 256, 1024, 4096)
"""A sixteenth of the range at 8, 10, 12, 14 and 16 bits, which most Raspberry Pi sensors have."""

# The remaining constants are empirical.
_NEGLIGIBLE_FRACTION = 0.03
"""A level below this fraction of a capture's mean is left in."""
_MIN_SOLVED_FRACTION = 0.09
"""Without evidence from the PSF, a level below this fraction of the mean is not searched for."""
_MAX_ROUNDING_FRACTION = 0.01
"""Rounding an estimate to a common level may change the signal by this fraction."""
_MIN_DARKEST_RATIO = 0.8
"""The darkest cell of a capture over the PSF's pedestal, below which the two do not share it."""
_MIN_REFINED_FRACTION = 0.15
"""Of the signal. It exceeds the error of `refine_offset` on DLMD's captures, which reaches 12%."""
_DARK_QUANTILE = 0.05
"""The fraction of the sensor that is its darkest part."""
_MAX_UNLIT_RANGE, _MAX_DARK_RANGE = 0.02, 0.75
"""The range of the darkest part over its minimum, if it is unlit, and if it may have an offset."""
_MIN_CHANNEL_SPREAD = {"pedestal": 0.05, "floor": 0.05, "exposure": 0.05, "solve": 0.3}
"""The range of the channels' levels over their mean, above which each channel keeps its own."""
_MAX_SOLVED_FRAME_COUNT = 3
"""The number of frames that are solved: the dimmest, the median and the brightest."""
_MAX_EXPOSURE_RATIO = 0.7
"""The signal of the dimmest frame over that of the brightest, below which their intercept is well defined."""
_MAX_EXPOSURE_RESIDUAL = 0.01
"""As a fraction of the level: the part of the dimmest frame that the exposure may leave unexplained."""
_PRESENCE_QUANTILE = 0.02
"""An image still has a level if this quantile of its samples is at least half of that level."""
_MAX_EXPOSURE_ROUNDING, _MAX_ESTIMATE_ROUNDING = 0.002, 0.1
"""As fractions of the level: how far rounding may move one from exposures, and one from a solve."""
_PEDESTAL_ROUNDING_RANGE = (0.95, 1.02)
"""The multiples of a shared pedestal between which it is rounded to a common level."""
_MIN_UNCHANGED_PEDESTAL_RATIO = 0.98
"""A capture's darkest cell over the pedestal, below which that cell gives the level instead."""
_PEDESTAL_UNCERTAINTY_FACTOR = 1.5
"""An estimate contradicts the pedestal only if it is lower by this many times its uncertainty."""
_PSF_QUANTILES = (0.002, 0.02, 0.1, 1)
"""Of the samples of a PSF that fills the frame: its minimum, its floor, its low level and its peak."""
_MIN_DARKEST_TO_FLOOR_RATIO = 0.97
"""A capture's darkest cell over a PSF's floor, below which the two do not share it."""
_MIN_FLOOR_TO_LEVEL_RATIO, _MAX_LOW_TO_LEVEL_RATIO = 0.95, 1.06
"""A PSF's floor and low level over a black level, if its dark samples lie at that level."""
_MINIMUM_TO_LEVEL_RANGE, _PEAK_TO_LEVEL_RANGE = (0.9, 1.15), (4, 17)
"""A PSF's minimum and peak over a plausible black level."""
_FLOOR_ROUNDING_RANGE = (1 / 3, 1.05)
"""The multiples of a PSF's floor between which any other candidate is rounded to a common level."""
_SECANT_LEVEL_RATIO, _MIN_SECANT_SLOPE = 0.8, 0.3
"""The secant step's second level over its first, and the slope below which the step is unreliable."""

_ORIGIN_DESCRIPTIONS = {
    "pedestal": "as its PSF has",
    "floor": "as its PSF has",
    "exposure": "found by comparing bright and dark frames",
    "solve": "found in the solve",
    "unlit": "measured in an unlit frame",
    "training": "as in training",
}


class BlackLevel(NamedTuple):
    """An estimated black level, and its evidence."""

    channel_levels: ChannelLevels = 0.0
    origin: Origin = "none"
    """`pedestal` is a level on the PSF's dark border. `floor` is a level under a PSF that fills the frame,
    and must be subtracted from that PSF too. With `undecided`, a level is possible but not subtracted."""

    @property
    def level(self) -> float:
        """The mean over the channels."""
        return float(np.mean(self.channel_levels))

    def is_present_in(self, image: np.ndarray) -> bool:
        """Returns False for a (channels, height, width) image from which it has been subtracted already."""
        return bool(np.quantile(image[:, ::7, ::7], _PRESENCE_QUANTILE) >= np.min(self.channel_levels) / 2)

    def describe_counts(self, white_level: float) -> str:
        """Returns the note for the user, which follows a file's name."""
        if self.origin == "undecided":
            return (
                "may have a black level that is indistinguishable from scene light, so none is removed. "
                "If the sensor has one, give --black-level N; --black-level 0 states that it has none."
            )
        counts = ",".join(f"{level * white_level:.4g}" for level in np.ravel(self.channel_levels))
        source = _ORIGIN_DESCRIPTIONS.get(self.origin, "")
        note = f"has a black level of about {counts}, {source}, which is removed."
        return f"{note} --black-level N sets an exact one." if self.origin == "solve" else note


def broadcast_levels(levels: ChannelLevels, channel_count: int) -> np.ndarray:
    """Returns float32 (channel_count or 1, 1, 1). Another number of levels is averaged."""
    array = np.reshape(levels, (-1, 1, 1)).astype(np.float32)
    return array if len(array) == channel_count else array.mean(axis=0, keepdims=True)


class BlackLevelEstimator:
    """Estimates the black level of one camera's captures.

    Args:
        psf: (channels, height, width). `psf * gain + pedestal` is the content of its file.
        gain: See `psf`.
        pedestal: The level on the PSF's dark border, or 0 if it has no such border.
        frame_size: The captures' height and width, in the PSF's pixels.
    """

    def __init__(
        self, psf: np.ndarray, gain: float, pedestal: ChannelLevels, frame_size: tuple[int, int]
    ) -> None:
        self._psf, self._gain, self._pedestal, self._frame_size = psf, gain, pedestal, frame_size
        self._cell_size = compute_thumbnail_factor(
            psf[:, : frame_size[0], : frame_size[1]], TARGET_CELL_COUNT
        )
        self._estimators: dict[int | None, _FrameEstimator] = {}

    def estimate_level(
        self, images: Sequence[np.ndarray], white_level: float, is_like_psf: bool
    ) -> BlackLevel:
        """Returns one level for all `images`.

        Args:
            images: One or more (channels, *frame_size) captures of one shape, which may be unlit.
            white_level: The captures' count at full scale.
            is_like_psf: Whether the PSF's file has the same scale, and so may have the same black level.
        """
        images = sorted(images, key=lambda image: image.mean(dtype=float))
        joint = self._estimate_channel(None, images, white_level, is_like_psf)
        channel_count = len(images[0])
        if channel_count == 1 or not joint.level:
            return joint
        # White-balance gains that were applied before saving give each channel its own level.
        estimates = [
            self._estimate_channel(
                index, [image[index : index + 1] for image in images], white_level, is_like_psf
            )
            for index in range(channel_count)
        ]
        if any(estimate.origin != joint.origin for estimate in estimates):
            return joint
        levels = tuple(estimate.level for estimate in estimates)
        is_distinct = np.ptp(levels) > _MIN_CHANNEL_SPREAD[joint.origin] * np.mean(levels)
        if joint.origin == "solve":  # Its error is proportional to the signal.
            is_distinct &= np.ptp(levels) > _MIN_SOLVED_FRACTION * (images[-1].mean() - joint.level)
        return BlackLevel(levels, joint.origin) if is_distinct else joint

    def _estimate_channel(
        self, channel: int | None, images: Sequence[np.ndarray], white_level: float, is_like_psf: bool
    ) -> BlackLevel:
        """Takes one channel, or all with None, of `images` in order of increasing brightness."""
        exposure_level = _intersect_exposures(images[0], images[-1], self._cell_size) if images[1:] else None
        estimator = self._get_estimator(channel)
        indices = np.unique(np.linspace(0, len(images) - 1, _MAX_SOLVED_FRAME_COUNT).round().astype(int))
        estimates = [estimator.estimate_level(images[index], white_level, is_like_psf) for index in indices]
        nonzero = sorted(
            (estimate for estimate in estimates if estimate.level), key=lambda estimate: estimate.level
        )
        median = nonzero[(len(nonzero) - 1) // 2] if nonzero else BlackLevel()

        if exposure_level is not None and median.origin != "pedestal":
            signal = float(images[-1].mean()) - exposure_level
            tolerance = min(_MAX_ROUNDING_FRACTION * signal, _MAX_EXPOSURE_ROUNDING * exposure_level)
            level = _round_to_common(
                exposure_level, exposure_level - tolerance, exposure_level + tolerance, white_level
            )
            is_floor = any(estimate.origin == "floor" for estimate in nonzero)
            return BlackLevel(level, "floor" if is_floor else "exposure")
        origins = [estimate.origin for estimate in estimates]
        if median.origin == "solve":  # Light from outside the frame can mislead the solve on any one frame.
            is_supported = 2 * len(nonzero) > len(estimates)
        else:
            is_supported = len(nonzero) >= max(1, origins.count("none"))
        if is_supported and all(map(median.is_present_in, images)):
            return median
        return BlackLevel(0.0, "none" if "none" in origins and not nonzero else "undecided")

    def _get_estimator(self, channel: int | None) -> _FrameEstimator:
        if channel is not None and not 1 < len(self._psf) > channel:  # A grey PSF serves every channel.
            channel = None
        if channel not in self._estimators:
            channels = slice(None) if channel is None else slice(channel, channel + 1)
            pedestals = np.broadcast_to(np.ravel(self._pedestal), len(self._psf))
            self._estimators[channel] = _FrameEstimator(
                self._psf[channels] * np.float32(self._gain),
                float(pedestals[channels].mean()),
                self._frame_size,
                self._cell_size,
            )
        return self._estimators[channel]


class _FrameEstimator:
    """Estimates one level from one capture. `psf + pedestal` is the (channels, height, width) PSF file."""

    def __init__(self, psf: np.ndarray, pedestal: float, frame_size: tuple[int, int], cell_size: int) -> None:
        self._psf, self._pedestal, self._frame_size, self._cell_size = psf, pedestal, frame_size, cell_size
        self._psf_quantiles = None if pedestal > 0 else np.quantile(psf[:, ::3, ::3], _PSF_QUANTILES)
        self._solvers_by_floor: dict[float, OffsetSolver] = {}

    def estimate_level(self, image: np.ndarray, white_level: float, is_like_psf: bool) -> BlackLevel:
        """Takes a (channels, *frame_size) capture."""
        cells = bin_image(image, self._cell_size)
        mean = float(cells.mean(dtype=float))
        if not cells.min() > _NEGLIGIBLE_FRACTION * _MIN_DARKEST_RATIO * mean > 0:
            return BlackLevel()
        darkest = float(cells.mean(axis=0).min())  # No part of a capture is darker than black.
        if is_like_psf and (floor := self._find_shared_floor(image, cells, white_level)):
            return BlackLevel(floor, "floor")
        pedestal = self._pedestal if is_like_psf else 0.0
        may_share_pedestal = _NEGLIGIBLE_FRACTION * mean < pedestal < darkest / _MIN_DARKEST_RATIO
        if not (may_share_pedestal or cells.min() > _MIN_SOLVED_FRACTION * mean):
            return BlackLevel()

        unlit = _find_unlit_level(cells)
        estimate = unlit or self._solve_coarsely(cells, 0.0)
        if may_share_pedestal and not self._contradicts_pedestal(image, estimate, is_unlit=unlit is not None):
            level = darkest if darkest < _MIN_UNCHANGED_PEDESTAL_RATIO * pedestal else pedestal
            minimum, maximum = (ratio * level for ratio in _PEDESTAL_ROUNDING_RANGE)
            return BlackLevel(_round_to_common(level, minimum, maximum, white_level), "pedestal")
        if estimate is None:
            return BlackLevel(0.0, "undecided")
        is_significant = min(estimate.level, darkest) > estimate.uncertainty
        if unlit and not is_significant:
            return BlackLevel()
        if unlit:
            return BlackLevel(_round_estimate(unlit.level, mean, white_level), "solve")
        # The coarse fit misses an offset under a sharp scene, but such a capture levels off where it is dark.
        if not (is_significant or _measure_dark_range(cells) < _MAX_DARK_RANGE * darkest):
            return BlackLevel()
        level = float(np.clip(refine_offset(self._psf, image), 0, darkest))
        if is_significant or level > _MIN_REFINED_FRACTION * (mean - level):
            return BlackLevel(_round_estimate(level, mean, white_level), "solve")
        return BlackLevel(0.0, "undecided" if level > _MIN_SOLVED_FRACTION * (mean - level) else "none")

    def _contradicts_pedestal(
        self, image: np.ndarray, estimate: OffsetEstimate | None, is_unlit: bool
    ) -> bool:
        """Tests whether the pedestal is stray light in the PSF, or has been subtracted from the capture."""
        if estimate is None:
            return False
        max_level = min(
            self._pedestal / 3, self._pedestal - _PEDESTAL_UNCERTAINTY_FACTOR * estimate.uncertainty
        )
        return estimate.level < max_level and (
            is_unlit or refine_offset(self._psf, image) < self._pedestal / 2
        )

    def _find_shared_floor(self, image: np.ndarray, cells: np.ndarray, white_level: float) -> float:
        """Returns the level under a PSF that fills the frame, if the capture has it too, and otherwise 0.

        `image` is the (channels, *frame_size) capture, and `cells` its binned (channels, rows, columns) copy.
        """
        if self._psf_quantiles is None:
            return 0.0
        psf_minimum, psf_floor, psf_low, psf_peak = map(float, self._psf_quantiles)
        mean = float(cells.mean(dtype=float))
        max_level = float(cells.mean(axis=0).min()) / _MIN_DARKEST_TO_FLOOR_RATIO
        max_psf_level = psf_floor / _MIN_FLOOR_TO_LEVEL_RATIO

        # First case: a tenth of the PSF's pixels lie at a common level.
        level = _round_to_common(0, psf_low / _MAX_LOW_TO_LEVEL_RATIO, max_psf_level, white_level)
        if _NEGLIGIBLE_FRACTION * mean < level < max_level:
            return level

        # Second case: its darkest pixels are near a common level that is a plausible fraction of its peak.
        minimum = max(psf_minimum / _MINIMUM_TO_LEVEL_RANGE[1], psf_peak / _PEAK_TO_LEVEL_RANGE[1])
        maximum = min(psf_minimum / _MINIMUM_TO_LEVEL_RANGE[0], psf_peak / _PEAK_TO_LEVEL_RANGE[0])
        level = _round_to_common(0, minimum, maximum, white_level)
        is_plausible = _NEGLIGIBLE_FRACTION * mean < level < max_level
        if not is_plausible:  # Third case: any other floor, which the solve must confirm.
            minimum, maximum = (ratio * psf_floor for ratio in _FLOOR_ROUNDING_RANGE)
            level = _round_to_common(psf_floor, minimum, maximum, white_level)
            if not _MIN_SOLVED_FRACTION * mean < level < max_level:
                return 0.0
        estimate = self._solve_coarsely(cells, level)
        if estimate is None:
            return level if is_plausible else 0.0
        if not (is_plausible or estimate.level > estimate.uncertainty > abs(estimate.level - level)):
            return 0.0
        refined = self._refine_floor(image, level, mean)
        return min(refined, max_psf_level, max_level) if refined != level else level

    def _refine_floor(self, image: np.ndarray, level: float, mean: float) -> float:
        """Takes one secant step toward the level that, subtracted from the PSF, is found in the capture."""
        error = refine_offset(self._psf - np.float32(level), image) - level
        if abs(error) < _NEGLIGIBLE_FRACTION * (mean - level):
            return level
        other_level = _SECANT_LEVEL_RATIO * level
        other_error = refine_offset(self._psf - np.float32(other_level), image) - other_level
        slope = (error - other_error) / (level - other_level)
        # Where the capture's signal is about the PSF's, every level fits both equally well.
        return max(0.0, level - error / slope) if abs(slope) > _MIN_SECANT_SLOPE else level

    def _solve_coarsely(self, cells: np.ndarray, psf_floor: float) -> OffsetEstimate | None:
        if psf_floor not in self._solvers_by_floor:
            psf = self._psf - np.float32(psf_floor)
            if not psf.sum() > 0:
                return None
            self._solvers_by_floor[psf_floor] = OffsetSolver(psf, self._frame_size, self._cell_size)
        return self._solvers_by_floor[psf_floor].estimate_offset(cells)


def _find_unlit_level(cells: np.ndarray) -> OffsetEstimate | None:
    """Returns the level of the part of (channels, rows, columns) that a small subject leaves unlit."""
    darkest = float(cells.mean(axis=0).min())
    signal = float(cells.mean(dtype=float)) - darkest
    is_uniform = _measure_dark_range(cells) < _MAX_UNLIT_RANGE * min(signal, darkest)
    return OffsetEstimate(darkest, _MIN_SOLVED_FRACTION * signal) if is_uniform else None


def _measure_dark_range(cells: np.ndarray) -> float:
    """Returns the range of values in the darkest part of (channels, rows, columns)."""
    return float(np.ptp(np.quantile(cells.mean(axis=0), [0, _DARK_QUANTILE])))


def _intersect_exposures(dim: np.ndarray, bright: np.ndarray, cell_size: int) -> float | None:
    """Returns b if two (channels, height, width) frames obey dim - b = ratio * (bright - b), or else None.

    That holds for a scene that fades, and with a ratio of 0 for any unlit frame, however wide the scene is.
    """
    dim_cells, bright_cells = (
        bin_image(image.mean(axis=0, keepdims=True), 2 * cell_size).ravel().astype(float)
        for image in (dim, bright)
    )
    dim_mean, bright_mean, bright_deviation = dim_cells.mean(), bright_cells.mean(), bright_cells.std()
    if not (bright_deviation > 0 and bright_mean > dim_mean):
        return None
    ratio = np.mean((dim_cells - dim_mean) * (bright_cells - bright_mean)) / bright_deviation**2
    if ratio > _MAX_EXPOSURE_RATIO:
        return None
    level = float((dim_mean - ratio * bright_mean) / (1 - ratio))
    residual = np.std(dim_cells - ratio * bright_cells)
    is_exact = (
        residual < _MAX_EXPOSURE_RESIDUAL * level and residual < _NEGLIGIBLE_FRACTION * bright_deviation
    )
    is_significant = level > _NEGLIGIBLE_FRACTION * _MIN_SOLVED_FRACTION * bright_mean
    # Noise that was clipped at zero has a positive mean too.
    return level if is_exact and is_significant and BlackLevel(level).is_present_in(dim) else None


def _round_estimate(level: float, mean: float, white_level: float) -> float:
    """Rounds to a common level only if that hardly changes the signal of a capture with this `mean`."""
    tolerance = min(_MAX_ROUNDING_FRACTION * (mean - level), _MAX_ESTIMATE_ROUNDING * level)
    return _round_to_common(level, level - tolerance, level + tolerance, white_level)


def _round_to_common(default: float, minimum: float, maximum: float, white_level: float) -> float:
    """Returns a level that sensors commonly have between `minimum` and `maximum`, or else `default`."""
    levels = (counts / white_level for counts in _COMMON_LEVELS_COUNTS if counts < white_level)
    return next((level for level in levels if 0 < minimum <= level <= maximum), default)
