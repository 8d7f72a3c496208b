"""A PSF that is prepared for the solvers, and the preprocessing of the captures that go with it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lensrecon.io.formats.layout import format_size
from lensrecon.io.limits import MIN_SIDE_PIXELS
from lensrecon.io.metadata import NO_METADATA, ImageMetadata
from lensrecon.io.sources import Source, get_path
from lensrecon.runtime.errors import BlackFrameError, Finding, LensreconError
from lensrecon.sensor import dlmd
from lensrecon.sensor.bayer import apply_demosaic_blur, remove_psf_aliasing
from lensrecon.sensor.binning import (
    MAX_UNBINNED_PIXEL_COUNT,
    bin_image,
    bin_psf,
    find_integer_factor,
    select_binning_factor,
)
from lensrecon.sensor.black_level import BlackLevel, BlackLevelEstimator, ChannelLevels, broadcast_levels
from lensrecon.sensor.defects import interpolate_saturated
from lensrecon.sensor.frames import Frame, read_frame
from lensrecon.sensor.interpretation import DEFAULT_INTERPRETATION, Interpretation
from lensrecon.sensor.options import Downsample, ReadoutOptions
from lensrecon.sensor.pedestal import find_pedestal
from lensrecon.sensor.size_matching import (
    SAME_MODE_REMEDY,
    MatchedPsf,
    describe_size_mismatch,
    match_psf_size,
)

EMBEDDED_PSF_NOTE = "{} holds its camera's PSF, which it uses in place of the one given."

_MIN_CHANNEL_FRACTION = 0.05
"""A PSF channel whose sum is below this fraction of the brightest channel's is mostly noise. Empirical."""
_LENS_SPOT_RADIUS_PIXELS = 2
_MIN_LENS_SPOT_FRACTION = 0.7
"""A PSF with this fraction of its sum in the spot around its peak is treated as a lens's. Empirical."""


class Capture(NamedTuple):
    """A capture that is ready for a solver: linear, binned, and without its dark frame and black level."""

    name: str
    prepared_psf: PreparedPsf
    """The PSF of this capture's depth."""
    image: np.ndarray
    """(channels, height, width), where white is 1."""
    saturated: np.ndarray | None = None
    """A boolean mask of the shape of `image`, or None if no sample is clipped."""
    findings: Sequence[Finding] = ()
    black: BlackLevel = BlackLevel()
    black_level_counts: float = 0.0
    """The estimated black level that was subtracted, in the file's counts."""
    metadata: ImageMetadata = NO_METADATA
    """That of the frame, before binning."""
    channel_captures: Sequence[Capture] = ()
    """If the channels are solved independently, each as a grey capture with its own PSF and black level."""
    planes: Sequence[PreparedPsf] = ()
    """The PSFs of all depths, if a `CaptureReader` made it. Independent channels each have their own."""

    @property
    def black_level_note(self) -> str:
        """Follows the capture's name in a note, if `black.origin` is not "none"."""
        return self.black.describe_counts(
            self.black_level_counts / self.black.level if self.black.level else 1
        )


@dataclasses.dataclass(frozen=True, eq=False)
class PreparedPsf:
    """A binned PSF, and the preprocessing that makes captures consistent with it."""

    psf: np.ndarray
    """(channels, height, width), without its pedestal. It exceeds `binned_size` for a cropped sensor."""
    capture_size: tuple[int, ...]
    """The captures' height and width before binning, in pixels."""
    downsample: int
    """The binning factor."""
    name: str
    """The PSF's source, for messages."""
    readout: ReadoutOptions
    """The options with which captures are read."""
    channel_count: int | None = None
    """The number of channels that captures must have. Only trained weights fix it."""
    dark_frame: np.ndarray | None = None
    """(channels, *binned_size), where white is 1."""
    has_real_spikes: bool = False
    """Whether the PSF has single-pixel spots, so that those of a capture may not be hot pixels."""
    pedestal: float = 0.0
    """The level that was subtracted from the PSF, where white is 1."""
    channel_pedestals: tuple[float, ...] = ()
    """The level of each channel, of which `pedestal` is the mean."""
    matching_note: str = ""
    """How the PSF's size was matched to the captures', for the user."""
    training_mean: float | None = None
    """The mean of a typical training capture, if weights were trained on this camera."""
    training_quantisation_step: float | None = None
    """The `Frame.quantisation_step` of the training captures."""
    flat_field: np.ndarray | None = None
    """(*binned_size): the gain that cancels the sensor's fixed pattern, if weights hold one."""
    black_level: ChannelLevels | None = 0.0
    """Subtracted from captures that state no black level, where white is 1. None estimates it for each."""
    gain: float = 1.0
    """`psf * gain + pedestal` is on the scale of the PSF's file, where white is 1."""
    psf_white_level: float | None = None
    """The PSF file's white level in counts, if captures with the same one may share its pedestal."""
    focus: float | None = None
    """The magnification that was applied to a single PSF."""
    plane: int | None = None
    """The index of this PSF in a stack."""
    interpretation: Interpretation = DEFAULT_INTERPRETATION
    """The reading of the files. It has been applied to `psf`, and `bin_capture` applies it to captures."""
    cache: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False)
    """Derived values that are freed with this object; see `physics.arrays.cached`."""

    @classmethod
    def from_psf(
        cls,
        psf: Frame,
        downsample: Downsample,
        readout: ReadoutOptions,
        capture: Frame | None = None,
        max_pixel_count: float = math.inf,
        interpretation: Interpretation | None = None,
    ) -> PreparedPsf:
        """Matches a PSF to the captures' size, bins it and subtracts its pedestal.

        Args:
            psf: The PSF as it was read.
            downsample: The binning factor, or "auto" to choose it from the PSF's bandwidth.
            readout: The options with which the PSF was read, and captures will be.
            capture: A capture in the sensor mode to prepare for. The default is the PSF's own mode.
            max_pixel_count: The most pixels that automatic binning may leave, however sharp the PSF is.
            interpretation: From `select_interpretation`. The default is not tested against any capture.
        """
        interpretation = interpretation or Interpretation.from_options(psf, readout, capture)
        psf = interpretation.convert_psf(psf)
        if interpretation.encoding:  # For the dark frame, and for weights, which store these options.
            readout = readout | {"encoding": interpretation.encoding}
        capture_size = (capture or psf).image.shape[1:]
        matched = match_psf_size(psf, capture or psf, readout.get("cropped_sensor", False))
        if downsample == "auto":
            downsample = _select_downsample(matched, capture_size, max_pixel_count)
        _validate_factor(psf.name, capture_size, downsample)
        factor = math.lcm(downsample, matched.capture_factor)
        _validate_factor(psf.name, capture_size, factor)

        image = matched.psf if factor > 1 else _match_demosaicing(matched.psf, psf, capture)
        binned, gain, pedestals = _normalise_psf(bin_psf(image, factor // matched.capture_factor), psf.name)
        notes = [matched.note]
        if psf.averaged_frame_count > 1:
            notes.append(f"{psf.name}: is a recording. Averaging {psf.averaged_frame_count} frames.")
        return cls(
            binned,
            capture_size,
            factor,
            psf.name,
            readout,
            dark_frame=read_dark_frame(readout, capture_size, factor),
            has_real_spikes=psf.has_real_spikes,
            pedestal=float(np.mean(pedestals)),
            channel_pedestals=pedestals,
            matching_note=" ".join(filter(None, notes)),
            black_level=None,
            gain=gain,
            interpretation=interpretation,
            psf_white_level=psf.white_level if psf.is_linear and not psf.has_known_black_level else None,
        )

    @classmethod
    def from_capture(cls, capture: Frame, downsample: Downsample, readout: ReadoutOptions) -> PreparedPsf:
        """Prepares a camera whose PSF is not known yet, with a constant PSF as a placeholder."""
        height, width = capture_size = capture.image.shape[1:]
        if downsample == "auto":
            downsample = math.ceil(math.sqrt(height * width / MAX_UNBINNED_PIXEL_COUNT))
        _validate_factor(capture.name, capture_size, downsample)
        factor = int(downsample)
        placeholder = np.ones((1, height // factor, width // factor), np.float32)
        dark_frame = read_dark_frame(readout, capture_size, factor)
        return cls(placeholder, capture_size, factor, capture.name, readout, dark_frame=dark_frame)

    @property
    def binned_size(self) -> tuple[int, int]:
        """The captures' height and width after binning, in pixels."""
        return self.capture_size[0] // self.downsample, self.capture_size[1] // self.downsample

    @property
    def notes(self) -> list[str]:
        """The preprocessing decisions that are reported to the user."""
        notes = [self.matching_note] if self.matching_note else []
        notes += map(str, self.interpretation.list_findings(self.name, self.readout))
        if self.downsample > 1:
            sizes = f"from {format_size(self.capture_size)} to {format_size(self.binned_size)}"
            notes.append(f"Binning by {self.downsample}, {sizes}.")
        return notes

    @functools.cached_property
    def is_lens_like(self) -> bool:
        """Whether the PSF is a single small spot."""
        _, row, column = map(int, np.unravel_index(self.psf.argmax(), self.psf.shape))
        radius = _LENS_SPOT_RADIUS_PIXELS
        rows = slice(max(0, row - radius), row + radius + 1)
        columns = slice(max(0, column - radius), column + radius + 1)
        return bool(self.psf[:, rows, columns].sum() > _MIN_LENS_SPOT_FRACTION * self.psf.sum())

    def get_psf(self, channel_count: int) -> np.ndarray:
        """Returns the (1 or channel_count, height, width) PSF. Grey captures get the channel mean."""
        return self.psf if channel_count >= len(self.psf) else self.psf.mean(axis=0, keepdims=True)

    def read_capture(self, source: Source) -> Capture:
        return self.prepare_capture(read_frame(source, "capture", self.readout, self.has_real_spikes))

    def bin_truth(self, truth: np.ndarray) -> np.ndarray:
        """Bins a (channels, height, width) truth like the captures, if it has their size."""
        return bin_image(truth, self.downsample) if truth.shape[1:] == self.capture_size else truth

    def match_capture_size(self, frame: Frame) -> PreparedPsf:
        """Returns this PSF with the integer binning factor that takes `frame` to `binned_size`."""
        size = frame.restore_padding(self.capture_size).image.shape[1:]
        if size == self.capture_size:
            return self
        mismatch = describe_size_mismatch(frame.name, size, self.name, self.capture_size)
        factor = find_integer_factor(size, self.binned_size)
        if not factor:
            hint = " For another camera, use --model mmcn with its --psf." if self.channel_count else ""
            raise LensreconError(f"{mismatch} {SAME_MODE_REMEDY}.{hint}")
        return dataclasses.replace(
            self, capture_size=size, downsample=factor, matching_note=f"{mismatch} Matching them."
        )

    def prepare_capture(
        self, frame: Frame, select_psf: Callable[[np.ndarray], PreparedPsf] | None = None
    ) -> Capture:
        """Preprocesses a frame. `select_psf` maps the binned image to the PSF of its depth."""
        image, saturated = self.bin_capture(frame)
        if self.has_dark_frame(frame) and not image.mean() > 0:
            raise BlackFrameError("is no brighter than the dark frame.", "Check --dark.", frame.name)
        focused = select_psf(image) if select_psf else self
        return focused.build_capture(frame, image, saturated, focused.estimate_black_level(frame, image))

    def bin_capture(self, frame: Frame) -> tuple[np.ndarray, np.ndarray | None]:
        """Bins a frame, interpolates its saturated samples and subtracts the dark frame.

        Returns:
            The (channels, *binned_size) image, where white is 1, and its saturation mask or None.
        """
        frame = self.interpretation.convert_capture(frame).restore_padding(self.capture_size)
        image, saturated = frame.image, frame.saturated
        if frame.is_dlmd_reoriented and self._was_trained_upside_down:
            image = dlmd.to_upright_rgb(image)
            saturated = None if saturated is None else saturated[::-1, ::-1]

        factor = self.match_capture_size(frame).downsample
        image = bin_image(image, factor)
        if self.channel_count == 1 and (image == image[0]).all():  # A grey capture that was saved as RGB.
            image = image[:1]
        dark_frame = self.dark_frame
        if frame.dark_frame is not None:
            dark_frame = _bin_dark_frame(frame.dark_frame, frame.image.shape[1:], factor)
        self._validate_channel_count(frame, len(image), dark_frame)

        if saturated is not None:
            saturated = bin_image(saturated[: len(image)].astype(np.float32), factor) > 0
            image = interpolate_saturated(image, saturated)
        if dark_frame is not None:
            image = image - dark_frame
        return image, saturated

    def build_capture(
        self, frame: Frame, image: np.ndarray, saturated: np.ndarray | None, black: BlackLevel
    ) -> Capture:
        """Subtracts a black level from `image`, which `bin_capture(frame)` returned with `saturated`."""
        if black.level:
            image = image - broadcast_levels(black.channel_levels, len(image))
        prepared_psf = self.subtract_floor(black.channel_levels) if black.origin == "floor" else self
        return Capture(
            frame.name,
            prepared_psf,
            image,
            saturated,
            (),
            black,
            black.level * frame.white_level,
            frame.metadata,
        )

    def subtract_floor(self, levels: ChannelLevels) -> PreparedPsf:
        """Subtracts a black level (white is 1) from a PSF that has no dark border to show a pedestal."""
        key = ("subtract_floor", levels)
        if key not in self.cache:
            psf = self.psf - broadcast_levels(levels, len(self.psf)) / np.float32(self.gain)
            subtracted = dataclasses.replace(
                self, psf=psf, pedestal=float(np.mean(levels)), channel_pedestals=()
            )
            self.cache.setdefault(key, subtracted)
        return self.cache[key]

    def estimate_black_level(self, frame: Frame, image: np.ndarray) -> BlackLevel:
        """Returns the black level that remains in `image`, which `bin_capture(frame)` returned."""
        return self.estimate_shared_black_level([frame], [image])

    def estimate_shared_black_level(
        self, frames: Sequence[Frame], images: Sequence[np.ndarray]
    ) -> BlackLevel:
        """Returns one black level for several frames of a movie or a directory, of which some may be unlit.

        `images` are the results of `bin_capture`. Frames in another mode than the first are ignored.
        """
        first = frames[0]
        if not self.needs_black_level(first):
            return BlackLevel()
        images = [
            image
            for frame, image in zip(frames, images, strict=True)
            if frame.sensor_mode == first.sensor_mode
            and image.shape == images[0].shape
            and not frame.has_known_black_level
        ]
        if self.black_level is None:
            is_saved_like_psf = first.white_level == self.psf_white_level
            return self._black_level_estimator.estimate_level(images, first.white_level, is_saved_like_psf)
        # The user may have subtracted the level that the training captures had.
        trained = BlackLevel(self.black_level, "training")
        return trained if all(map(trained.is_present_in, images)) else BlackLevel()

    def needs_black_level(self, frame: Frame) -> bool:
        """Whether a frame may still contain a black level."""
        is_removed = frame.has_known_black_level or self.has_dark_frame(frame)
        return not is_removed and self.interpretation.is_capture_linear(frame) and self.black_level != 0

    def has_dark_frame(self, frame: Frame) -> bool:
        return self.dark_frame is not None or frame.dark_frame is not None

    def _validate_channel_count(
        self, frame: Frame, channel_count: int, dark_frame: np.ndarray | None
    ) -> None:
        if self.channel_count:
            expected_count, reference = self.channel_count, "this camera's captures are"
        elif dark_frame is not None:
            expected_count, reference = len(dark_frame), "the dark frame is"
        else:
            return
        if channel_count == expected_count:
            return
        actual, expected = (
            {1: "grey", 3: "colour"}.get(count, f"of {count} channels")
            for count in (channel_count, expected_count)
        )
        if frame.candidate_patterns:
            remedy = f"Give --bayer {' or --bayer '.join(frame.candidate_patterns)}."
        else:
            remedy = "Save all files with the same channels. If a TIFF's pages are frames, give --channels 1."
        raise LensreconError(f"is {actual}, but {reference} {expected}.", remedy, frame.name)

    @functools.cached_property
    def _black_level_estimator(self) -> BlackLevelEstimator:
        return BlackLevelEstimator(
            self.psf, self.gain, self.channel_pedestals or self.pedestal, self.binned_size
        )

    @functools.cached_property
    def _was_trained_upside_down(self) -> bool:
        """Whether saved weights hold DLMD's PSF in its published orientation, which captures must keep."""
        return self.channel_count is not None and bool(dlmd.is_upside_down(self.psf))


def read_psf(source: Source) -> np.ndarray:
    """Returns the unbinned (channels, height, width) PSF, without its pedestal and hot pixels."""
    return PreparedPsf.from_psf(read_frame(source, "PSF", {}), 1, {}).psf


def read_dark_frame(readout: ReadoutOptions, size: tuple[int, ...], factor: int) -> np.ndarray | None:
    """Reads `readout["dark"]` for captures of (height, width) `size`, and bins it by `factor`.

    Returns:
        (channels, height // factor, width // factor), where white is 1, or None without that option.
        It is also None for a directory, from which `read_frame` gives each capture its own dark frame.
    """
    source = readout.get("dark")
    if source is None or ((path := get_path(source)) and path.is_dir()):
        return None
    return _bin_dark_frame(read_frame(source, "dark frame", readout), size, factor)


def _bin_dark_frame(frame: Frame, size: tuple[int, ...], factor: int) -> np.ndarray:
    """Returns (channels, height // factor, width // factor) for captures of (height, width) `size`."""
    frame = frame.restore_padding(size)
    image, (height, width) = frame.image, size
    if image.shape[1] == height and not image[..., width:].any():  # Drop padding that the captures lost.
        image = image[..., :width]
    if image.shape[1:] != size:
        raise LensreconError(
            f"is {format_size(image.shape)}, but the captures are {format_size(size)}.",
            "Take the dark frame with the same sensor mode and crop.",
            frame.name,
        )
    return bin_image(image, factor)


def _select_downsample(matched: MatchedPsf, capture_size: tuple[int, ...], max_pixel_count: float) -> int:
    """Returns the captures' automatic binning factor, which is a multiple of `matched.capture_factor`."""
    pixel_count = math.prod(capture_size)
    if pixel_count <= MAX_UNBINNED_PIXEL_COUNT:
        return matched.capture_factor
    min_factor = math.ceil(math.sqrt(pixel_count / max_pixel_count) / matched.capture_factor)
    max_factor = min(capture_size) // matched.capture_factor // MIN_SIDE_PIXELS
    psf_factor = min(max(select_binning_factor(matched.psf), min_factor), max_factor)
    return matched.capture_factor * max(1, psf_factor)


def _validate_factor(name: str, size: tuple[int, ...], factor: int) -> None:
    max_factor = min(size) // MIN_SIDE_PIXELS
    if not isinstance(factor, int | np.integer) or not 1 <= factor <= max_factor:
        raise LensreconError(
            f"{format_size(size)} cannot be binned by {factor}.", f"Use auto, or 1 to {max_factor}.", name
        )


def _match_demosaicing(image: np.ndarray, psf: Frame, capture: Frame | None) -> np.ndarray:
    """Replaces the demosaicing artefacts of an unbinned (channels, height, width) PSF by the capture's."""
    is_on_original_grid = np.may_share_memory(image, psf.image) and image.strides[1] > 0
    if psf.bayer_pattern and is_on_original_grid:
        image = remove_psf_aliasing(image, psf.bayer_pattern)
    if capture is not None and capture.bayer_pattern:
        image = apply_demosaic_blur(image)
    return image


def _normalise_psf(psf: np.ndarray, name: str) -> tuple[np.ndarray, float, tuple[float, ...]]:
    """Divides a (channels, height, width) PSF by its peak, and subtracts its pedestal.

    Returns:
        The new PSF; then its former peak and each channel's pedestal, both where white is 1.
    """
    peak = psf.max()
    psf = psf / peak
    pedestal = find_pedestal(psf)
    psf = psf - pedestal
    channel_sums = psf.sum(axis=(1, 2), keepdims=True)
    if not (peak > 0 and channel_sums.max() > 0):
        raise LensreconError("the PSF is negative on average.", "Check its black level.", name)
    # A coloured point source leaves some channels unlit. The brightest channel replaces those.
    is_lit = channel_sums > _MIN_CHANNEL_FRACTION * channel_sums.max()
    psf = np.where(is_lit, psf, psf[channel_sums.argmax()])
    return psf, float(peak), tuple((pedestal * peak).ravel().tolist())
