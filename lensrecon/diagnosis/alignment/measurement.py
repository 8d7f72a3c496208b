"""Measures each frame of a point source, advises what to change, and averages the best steady frames."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from lensrecon.diagnosis.alignment.pattern import measure_pattern
from lensrecon.io.image_data import DecodedImage
from lensrecon.io.pixel_formats import parse_pixel_format
from lensrecon.io.reading import read_image
from lensrecon.io.sources import Source, get_source_name
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.bayer import detect_bayer_patterns
from lensrecon.sensor.binning import bin_image
from lensrecon.sensor.frame_average import FrameAverage, to_source
from lensrecon.sensor.frames import Frame, make_decode_options, read_frame
from lensrecon.sensor.options import ReadoutOptions

# The thresholds are empirical choices.
TARGET_PEAK, MIN_PEAK, MAX_PEAK = 0.8, 0.5, 0.95
"""As fractions of full scale."""
_MAX_CLIPPED_LIGHT = 0.002
"""The fraction of the pattern's light that may lie in saturated pixels."""
_CLIPPING_WEIGHT = 4
"""The resolved fraction is divided by 1 + this times the clipped light, as clipped peaks are wrong."""
_MIN_RESOLVED_FRACTION = 0.0005
"""A frame that resolves fewer of its spatial frequencies shows no pattern."""
_MAX_OFFSET_FRACTION = 0.05
"""Of the frame's shorter side."""
_MIN_RELATIVE_RESOLUTION = 0.95
"""Below this fraction of the best resolution, the advice is to restore the mask's distance."""
_MAX_STEADY_CHANGE = 0.05
"""The RMS change beyond the noise, relative to the pattern's standard deviation."""
_MAX_NOISE_RATIO = 3
"""The difference of two frames has twice the variance of their noise. This leaves a margin."""
_MIN_STEADY_FRAME_COUNT = 3
_UNSTEADY_PENALTY = 0.8
"""Multiplies the resolution of fewer frames than that, which may have been taken during a movement."""
_PREVIEW_SIDE = 48
"""The least size of the preview's longer side, in pixels."""


class Measurement(NamedTuple):
    input: str
    """The file's name, with the frame's number if it is a movie."""
    peak: float
    """The brightest level, as a fraction of full scale."""
    clipped: float
    """The fraction of pixels that are saturated."""
    resolution: float
    """The side of a square picture with as many pixels as the PSF resolves."""
    best_resolution: float
    """The highest so far among unclipped frames, or 0."""
    offset: float
    """The distance from the frame's centre to the pattern's centroid, in pixels."""
    offset_x: float
    offset_y: float
    """Positive to the right, and downwards."""
    advice: tuple[str, ...]
    """What to change, most urgent first. It is empty if nothing needs to change."""


@dataclasses.dataclass
class _SteadyRun:
    """Consecutive frames that differ by little more than their noise."""

    first: Measurement
    first_image: np.ndarray
    """(height, width) linear light."""
    average: FrameAverage
    is_clipped: bool
    total_resolution: float

    @property
    def rank(self) -> tuple[bool, float]:
        """The sort key: unclipped runs are best, and then those of higher mean resolution."""
        frame_count = self.average.frame_count
        resolution = self.total_resolution / frame_count
        if frame_count < _MIN_STEADY_FRAME_COUNT:
            resolution *= _UNSTEADY_PENALTY
        return not self.is_clipped, resolution

    def is_compatible(
        self, decoded: DecodedImage, image: np.ndarray, is_clipped: bool, max_change: float
    ) -> bool:
        """Returns whether a frame, whose (height, width) light is `image`, may join the run.

        `max_change` is the largest mean squared difference from the run's first image.
        """
        has_same_shape = self.average.shape == decoded.samples.shape and self.first_image.shape == image.shape
        if not has_same_shape or self.is_clipped != is_clipped:
            return False
        return bool(np.square(image - self.first_image).mean() <= max_change)


class AlignmentMonitor:
    """Takes the frames of a point source in order.

    Attributes:
        preview: A small (height, width) copy of the last frame, in linear light.
    """

    def __init__(self, readout: ReadoutOptions) -> None:
        self._readout: ReadoutOptions = {**readout, "dark": None}
        self._decode_options = make_decode_options("capture", self._readout)
        self._dark: DecodedImage | None = None
        self._dark_image: np.ndarray | None = None
        if (dark_source := readout.get("dark")) is not None:
            self._dark = read_image(dark_source, "dark frame", make_decode_options("dark frame", readout))
            self._dark_image = self._linearise_frame(self._dark, "the dark frame")[0].image
        self._current_run: _SteadyRun | None = None
        self._best_run: _SteadyRun | None = None
        self._best_resolution = 0.0
        self.preview = np.zeros((1, 1), np.float32)

    def measure_frame(self, source: Source) -> Measurement:
        """Measures the next frame, and updates `preview` and the best run."""
        name = get_source_name(source, "frame")
        decoded = read_image(source, "frame", self._decode_options)
        frame, cell_side = self._linearise_frame(decoded, name)
        brightest, light = float(frame.image.max()), frame.image
        if self._dark_image is not None:
            if self._dark_image.shape != light.shape:
                problem = f"has the shape {light.shape}, but the dark frame has {self._dark_image.shape}."
                raise LensreconError(problem, "Take the dark frame in the same sensor mode.", name)
            light = light - self._dark_image
        image = bin_image(light, cell_side).mean(axis=0)
        statistics = measure_pattern(image)

        clipped_pixels, clipped_light = _measure_clipping(light, frame.saturated, float(image.min()))
        is_clipped = clipped_light > _MAX_CLIPPED_LIGHT
        resolved_fraction = statistics.resolved_fraction / (1 + _CLIPPING_WEIGHT * clipped_light)
        resolution = math.sqrt(image.size * resolved_fraction)
        if not is_clipped:
            self._best_resolution = max(self._best_resolution, resolution)
        black_level = float(np.mean(self._readout.get("black_level") or 0)) / frame.white_level
        peak = brightest / max(1 - black_level, 1e-9)
        y, x = (cell_side * coordinate for coordinate in statistics.centroid)
        measurement = Measurement(
            name, peak, clipped_pixels, resolution, self._best_resolution, math.hypot(x, y), x, y, ()
        )

        has_pattern = statistics.resolved_fraction > _MIN_RESOLVED_FRACTION
        measurement = measurement._replace(advice=_list_advice(measurement, frame, is_clipped, has_pattern))
        if has_pattern:
            self._extend_run(measurement, decoded, image, statistics.noise_variance, is_clipped)
        else:
            self._current_run = None
        preview_factor = min(max(image.shape) // _PREVIEW_SIDE, min(image.shape))
        self.preview = bin_image(image[None], max(1, preview_factor))[0]
        return measurement

    def get_best_run(self) -> tuple[Measurement, int] | None:
        """Returns the first measurement of the best steady frames and their count, if any had a pattern."""
        return None if self._best_run is None else (self._best_run.first, self._best_run.average.frame_count)

    def compute_best_frame(self) -> Frame:
        """Returns the mean of the best steady frames: linear, demosaiced, and without the dark frame."""
        assert self._best_run is not None
        frame = read_frame(
            self._best_run.average.to_source(self._best_run.first.input), "capture", self._readout
        )
        if self._dark is None:
            return frame
        dark = read_frame(
            to_source(self._dark, "the dark frame"),
            "capture",
            self._readout,
            in_movie=True,
            previous_frame=frame,
        )
        return frame._replace(image=frame.image - dark.image)

    def _linearise_frame(self, decoded: DecodedImage, name: str) -> tuple[Frame, int]:
        """Linearises without demosaicing, which is slow. Also returns the side of a colour cell in pixels."""
        pixel_format = parse_pixel_format(self._readout.get("pixel_format") or "")
        pattern = self._readout.get("bayer") or decoded.bayer_pattern
        if not pattern and pixel_format:
            pattern = pixel_format.pattern or "none"
        if len(decoded.samples) > 1:
            is_mosaic = False
        elif pattern:
            is_mosaic = pattern.lower() != "none"
        else:
            is_mosaic = bool(detect_bayer_patterns(decoded.samples[0]))
        readout: ReadoutOptions = {**self._readout, "bayer": "none"}
        if is_mosaic and (black_level := readout.get("black_level")) is not None:
            readout["black_level"] = float(np.mean(black_level))
        source = to_source(decoded._replace(bayer_pattern=None), name)
        return read_frame(source, "capture", readout, in_movie=True), 2 if is_mosaic else 1

    def _extend_run(
        self,
        measurement: Measurement,
        decoded: DecodedImage,
        image: np.ndarray,
        noise_variance: float,
        is_clipped: bool,
    ) -> None:
        """Adds a frame, whose (height, width) light is `image`, to the current run or to a new one."""
        run = self._current_run
        max_change = _MAX_NOISE_RATIO * noise_variance + _MAX_STEADY_CHANGE**2 * float(image.var())
        if run is not None and run.is_compatible(decoded, image, is_clipped, max_change):
            run.average.add_frame(decoded)
            run.total_resolution += measurement.resolution
        else:
            run = self._current_run = _SteadyRun(
                measurement, image, FrameAverage(decoded), is_clipped, measurement.resolution
            )
        if self._best_run is None or run.rank > self._best_run.rank:
            self._best_run = run


def _measure_clipping(
    light: np.ndarray, is_saturated: np.ndarray | None, floor: float
) -> tuple[float, float]:
    """Returns the fraction of pixels that are saturated, and their fraction of the light above `floor`.

    `light` and `is_saturated` are (channels, height, width).
    """
    if is_saturated is None:
        return 0.0, 0.0
    clipped_light = float((light[is_saturated] - floor).sum())
    total_light = (float(light.mean()) - floor) * light.size
    return float(is_saturated.any(axis=0).mean()), clipped_light / max(total_light, 1e-30)


def _list_advice(
    measurement: Measurement, frame: Frame, is_clipped: bool, has_pattern: bool
) -> tuple[str, ...]:
    advice = []
    has_full_scale = frame.white_level > 1  # A float file's scale is arbitrary.
    if is_clipped or (has_full_scale and measurement.peak > MAX_PEAK):
        advice.append("The peak is clipped, or nearly: shorten the exposure, or dim the light.")
    elif not has_pattern:
        return ("No pattern is visible: put one small, bright light in front of the mask, in a dark room.",)
    elif has_full_scale and measurement.peak < MIN_PEAK:
        factor = TARGET_PEAK / max(measurement.peak, 1e-6)
        advice.append(f"The peak is low: lengthen the exposure about {factor:.1f} times.")
    if measurement.offset > _MAX_OFFSET_FRACTION * min(frame.image.shape[1:]):
        horizontal = f"{abs(measurement.offset_x):.0f} {'left' if measurement.offset_x > 0 else 'right'}"
        vertical = f"{abs(measurement.offset_y):.0f} {'up' if measurement.offset_y > 0 else 'down'}"
        advice.append(
            f"Move the light or the aperture, to shift the pattern by {horizontal} and {vertical}, in pixels."
        )
    if not advice and measurement.resolution < _MIN_RELATIVE_RESOLUTION * measurement.best_resolution:
        advice.append("The pattern was sharper before: move the mask back towards that distance.")
    return tuple(advice)
