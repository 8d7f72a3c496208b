"""Reads a capture, a PSF or a dark frame as linear intensity, and records what was detected in it."""

import math
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from lensrecon.io.image_data import SRGB, DecodedImage, DecodeOptions
from lensrecon.io.metadata import NO_METADATA, ImageMetadata
from lensrecon.io.pixel_formats import BAYER_PATTERNS, parse_pixel_format
from lensrecon.io.reading import read_image
from lensrecon.io.sources import Source, get_path, get_source_name
from lensrecon.runtime.errors import BlackFrameError, LensreconError
from lensrecon.sensor import bayer, defects, dlmd
from lensrecon.sensor.binned_demosaic import demosaic_binned
from lensrecon.sensor.dark_frames import find_matching_dark_file
from lensrecon.sensor.linearisation import linearise_by_table, to_linear, to_unit_scale
from lensrecon.sensor.options import ReadoutOptions

Role = Literal["capture", "PSF", "dark frame"]

UNTAGGED_ENCODING = "untagged"
"""The `encoding` of weights from version 0.3.0 or earlier, whose training ignored colour tags."""
GAMMA_BY_ENCODING = {"linear": 1.0, "srgb": SRGB}
"""For the values of `--encoding`."""

_MAX_HOT_PIXEL_FRACTION = {"capture": 0.2, "PSF": 0.1, "dark frame": math.inf}
"""Spikes that hold a larger fraction of the total intensity are signal, not defects. Empirical."""
_LOSSY_CLIPPING_LEVEL = 250 / 255
"""As a fraction of white: lossy compression spreads clipped samples over this range. Empirical."""
_VIDEO_WHITE_FRACTION = 0.995
"""A lossy video's samples above this fraction of the white level count as white. Empirical."""
_PSF_FLOOR_QUANTILE, _PSF_BLACK_QUANTILE = 0.01, 0.05
"""Of a PSF's samples: its background level, and the level that `--black-level` must fit. Empirical."""
_MIN_CLIPPED_VIDEO_FRACTION = 0.001
"""A lossy video frame is clipped if this fraction of its samples is at white. Empirical."""
_SAMPLED_SIDE_PIXELS = 200
"""Statistics are taken on a grid of about this many rows."""


class Frame(NamedTuple):
    """An image in linear intensity at the sensor's full resolution."""

    name: str
    image: np.ndarray
    """Float32 (channels, height, width), where white is about 1."""
    saturated: np.ndarray | None
    """A boolean mask of the shape of `image`, or None if no sample is clipped."""
    white_level: float
    """The file's count at full scale."""
    level_count: float
    """The number of the file's quantisation steps between black and the brightest sample."""
    bayer_pattern: str | None = None
    """The pattern by which it was demosaiced to RGB."""
    candidate_patterns: tuple[str, ...] = ()
    """The two possible patterns of a mosaic whose pattern is not stated. Such a mosaic is read as grey."""
    hot_pixel_count: int = 0
    has_real_spikes: bool = False
    """Whether its isolated bright pixels were kept as signal."""
    is_jpeg: bool = False
    gamma: float = 1.0
    """The transfer curve that was inverted; see `DecodedImage.gamma`."""
    has_known_black_level: bool = False
    """Whether the file or the user gave a black level, which has been subtracted."""
    padding_columns: int = 0
    """The number of zero columns that were detected and removed at the right edge."""
    is_dlmd_reoriented: bool = False
    """Whether it was converted from DLMD's upside-down BGR layout."""
    is_gamma_guessed: bool = False
    """Whether sRGB was assumed for a video that states no transfer curve."""
    has_channel_axis: bool = False
    """Whether the file declares its channels, as a hyperstack does."""
    is_channel_axis_guessed: bool = False
    """See `DecodedImage.is_channel_axis_guessed`."""
    averaged_frame_count: int = 1
    """The number of frames of a recording that were averaged."""
    metadata: ImageMetadata = NO_METADATA
    dark_frame: Frame | None = None
    """This capture's own dark frame from a `--dark` directory. It has not been subtracted yet."""
    unbinned_size: tuple[int, ...] | None = None
    """The sensor's height and width, if `read_frame` has binned `image` already."""
    file_gamma: float | None = None
    """The file's transfer curve, if the `encoding` argument of `read_frame` has replaced it by `gamma`."""

    @property
    def is_linear(self) -> bool:
        """Whether the file's counts are proportional to intensity."""
        return self.gamma == 1

    @property
    def quantisation_step(self) -> float | None:
        """The intensity of one step of a linear integer file, where white is 1."""
        return float(self.image.max()) / self.level_count if self.white_level > 1 and self.is_linear else None

    @property
    def sensor_mode(self) -> Hashable:
        """Captures with equal modes share one prepared PSF."""
        geometry = (
            *(self.unbinned_size or self.image.shape[1:]),
            self.padding_columns,
            self.is_dlmd_reoriented,
        )
        gamma = self.gamma if self.file_gamma is None else self.file_gamma
        return *geometry, self.bayer_pattern, self.white_level, gamma

    def restore_padding(self, size: tuple[int, ...]) -> Frame:
        """Appends the removed zero columns again, if that gives the (height, width) `size`."""
        _, height, width = self.image.shape
        if not self.padding_columns or size != (height, width + self.padding_columns):
            return self
        margins = ((0, 0), (0, 0), (0, self.padding_columns))
        saturated = None if self.saturated is None else np.pad(self.saturated, margins)
        return self._replace(image=np.pad(self.image, margins), saturated=saturated, padding_columns=0)

    def select_channel(self, index: int) -> Frame:
        """Returns one channel as a grey frame."""
        image = self.image[index : index + 1]
        saturated = None if self.saturated is None else self.saturated[index : index + 1]
        peak_fraction = float(image.max()) / float(self.image.max()) if image.max() > 0 else 1.0
        dark_frame = self.dark_frame
        if dark_frame is not None and len(dark_frame.image) == len(self.image):
            dark_frame = dark_frame.select_channel(index)
        return self._replace(
            image=image,
            saturated=saturated if saturated is not None and saturated.any() else None,
            level_count=self.level_count * peak_fraction,
            bayer_pattern=None,
            has_channel_axis=False,
            dark_frame=dark_frame,
        )


def stack_channels(channels: Sequence[Frame]) -> Frame:
    """Combines grey frames of one size into one frame."""
    saturated = None
    if any(channel.saturated is not None for channel in channels):
        unclipped = np.zeros(channels[0].image.shape, bool)
        masks = [unclipped if channel.saturated is None else channel.saturated for channel in channels]
        saturated = np.concatenate(masks)
    brightest = max(channels, key=lambda channel: channel.image.max())
    return brightest._replace(
        name=channels[0].name,
        image=np.concatenate([channel.image for channel in channels]),
        saturated=saturated,
        hot_pixel_count=sum(channel.hot_pixel_count for channel in channels),
        has_real_spikes=any(channel.has_real_spikes for channel in channels),
        has_channel_axis=True,
    )


def read_frame(
    source: Source,
    role: Role,
    readout: ReadoutOptions,
    keep_spikes: bool = False,
    *,
    in_movie: bool = False,
    previous_frame: Frame | None = None,
    binning: int = 1,
    encoding: str | None = None,
) -> Frame:
    """Decodes a source, replaces its hot pixels, subtracts a known black level, linearises and demosaics.

    Args:
        source: A file, an array or a frame of a movie.
        role: What the image is. A recording is averaged unless it is a capture.
        readout: What the user states about the sensor.
        keep_spikes: Whether to keep isolated bright pixels, because the PSF has single-pixel spots.
        in_movie: Whether the frame belongs to a movie, and so may be black.
        previous_frame: An earlier frame of the same movie, whose detected mosaic and padding are reused.
        binning: The factor by which the caller would bin the frame. A mosaic in the sensor mode of
            `previous_frame` is binned while it is demosaiced, which is several times faster.
        encoding: The transfer curve to which the caller would convert the frame. In the sensor mode of
            `previous_frame` it is applied to the counts directly, so that they are linearised only once.

    Raises:
        BlackFrameError: A still capture or a PSF has no sample above its black level.
    """
    name = get_source_name(source, role)
    decoded = read_image(source, role, make_decode_options(role, readout))
    is_dlmd_reoriented = (
        role != "PSF"
        and decoded.white_level == 1
        and dlmd.is_published_capture(get_path(source), decoded.samples)
    )
    if is_dlmd_reoriented:
        decoded = decoded._replace(samples=dlmd.to_upright_rgb(decoded.samples))
    if previous_frame is not None:
        decoded = _match_padding(decoded, previous_frame)

    sensor_options: ReadoutOptions = {"bayer": "none"} if decoded.is_preprocessed else readout
    converter = _FrameConverter(
        name, role, sensor_options, keep_spikes, in_movie, previous_frame, binning, encoding
    )
    frame = converter.convert_image(decoded)
    return frame._replace(
        is_dlmd_reoriented=is_dlmd_reoriented,
        dark_frame=_read_own_dark_frame(source, readout, previous_frame) if role == "capture" else None,
    )


def make_decode_options(role: Role, readout: ReadoutOptions) -> DecodeOptions:
    """Translates the user's options to those of the decoders."""
    size, pattern = readout.get("frame_size"), _get_given_pattern(readout)
    options = DecodeOptions(
        pixel_format=parse_pixel_format(readout.get("pixel_format") or ""),
        frame_size=None if size is None else (int(size[0]), int(size[1])),
        stride=readout.get("stride"),
        channel_count=readout.get("channels"),
        bayer_pattern=pattern if pattern in BAYER_PATTERNS else None,
        is_sensor_data=True,
        average_frames=role != "capture",
    )
    if role != "PSF":
        return options._replace(variable=readout.get("raw_variable"), variable_option="--raw-variable")
    return options._replace(
        variable=readout.get("psf_variable"),
        variable_option="--psf-variable",
        plane=readout.get("psf_plane"),
        plane_option="--psf-plane",
        allow_processed=True,
    )


class _FrameConverter(NamedTuple):
    """Converts counts to a `Frame`. Its fields are the arguments of `read_frame`."""

    name: str
    role: Role
    readout: ReadoutOptions
    keep_spikes: bool
    in_movie: bool
    previous_frame: Frame | None
    binning: int
    encoding: str | None

    def convert_image(self, decoded: DecodedImage) -> Frame:
        """Takes a result of `read_image`, and overwrites its samples."""
        channel_count, expected_count = len(decoded.samples), self.readout.get("channels") or 1
        if self.role == "capture" and expected_count not in (1, channel_count):
            problem = f"has {channel_count} channels, but --channels is {expected_count}."
            raise LensreconError(problem, "Check that option.", self.name)
        if channel_count in (1, 3):
            frame, has_signal = self._convert_grey_or_rgb(decoded)
        else:
            frame, has_signal = self._convert_channels(decoded)
        if not (has_signal or self.in_movie or self.role == "dark frame"):
            cause = "the exposure and the export"
            if np.any(self.readout.get("black_level")):
                cause = "--black-level, which is in the file's own counts"
            raise BlackFrameError("holds no light.", f"Check {cause}.", self.name)
        return frame

    def _convert_channels(self, decoded: DecodedImage) -> tuple[Frame, bool]:
        """Converts each channel as if it were a grey file, as their intensities may differ widely."""
        black_level = self._get_given_black_level(decoded, None)
        frames, has_signal = [], False
        for index in range(len(decoded.samples)):
            level = float(black_level[index, 0, 0]) if isinstance(black_level, np.ndarray) else black_level
            converter = self._replace(readout=self.readout | {"bayer": "none", "black_level": level})
            channel = decoded._replace(samples=decoded.samples[index : index + 1])
            frame, is_lit = converter._convert_grey_or_rgb(channel)
            frames.append(frame)
            has_signal |= is_lit
        return stack_channels(frames), has_signal

    def _convert_grey_or_rgb(self, decoded: DecodedImage) -> tuple[Frame, bool]:
        """Returns the frame, and whether it has any signal above its black level."""
        counts, pattern, candidate_patterns = self._find_mosaic(decoded)
        decoded = decoded._replace(samples=counts)
        pitch = 2 if pattern else 1
        hot_pixel_count, has_real_spikes = self._replace_hot_pixels(counts, pitch)
        saturated = _find_saturated(decoded)
        step = defects.estimate_quantisation_step(counts, pitch)

        given_level = self._get_given_black_level(decoded, pattern)
        black_level = decoded.black_level if given_level is None else given_level
        mean_black_level = 0.0 if black_level is None else float(np.mean(black_level))
        peak = float(counts.max()) - mean_black_level
        has_signal = peak > 0
        if has_signal and mean_black_level:
            has_signal = _subsample_image(counts).mean() > mean_black_level - step

        gamma = file_gamma = _select_gamma(decoded, self.readout)
        has_previous_mode = self._has_previous_mode(decoded, pattern, file_gamma)
        if self.encoding and has_previous_mode:
            gamma = GAMMA_BY_ENCODING[self.encoding]
        image = _linearise_counts(decoded, gamma, given_level, self.in_movie)
        factor = self.binning if pattern and has_previous_mode else 1
        if pattern:
            is_grey = bool(candidate_patterns)
            image = _demosaic_plane(image, pattern, factor, is_grey)
            if saturated is not None:
                saturated = _demosaic_plane(saturated.astype(np.float32), pattern, factor, is_grey) > 0
        is_level_given = self.readout.get("black_level") is not None
        frame = Frame(
            self.name,
            image,
            saturated,
            white_level=decoded.white_level or 1,
            level_count=peak / step if step else math.inf,
            bayer_pattern=None if candidate_patterns else pattern,
            candidate_patterns=candidate_patterns,
            hot_pixel_count=hot_pixel_count,
            has_real_spikes=has_real_spikes,
            is_jpeg=decoded.is_jpeg,
            gamma=gamma,
            has_known_black_level=is_level_given or bool(mean_black_level) or decoded.is_developed,
            padding_columns=decoded.padding_columns,
            is_gamma_guessed=decoded.is_gamma_guessed and not self.readout.get("encoding"),
            has_channel_axis=decoded.has_channel_axis,
            is_channel_axis_guessed=decoded.is_channel_axis_guessed,
            averaged_frame_count=decoded.averaged_frame_count,
            metadata=decoded.metadata,
            unbinned_size=counts.shape[1:] if factor > 1 else None,
            file_gamma=None if gamma == file_gamma else file_gamma,
        )
        return frame, bool(has_signal)

    def _has_previous_mode(self, decoded: DecodedImage, pattern: str | None, gamma: float) -> bool:
        """Whether an image has the `sensor_mode` of the previous frame, and no padding or dark frame."""
        previous = self.previous_frame
        if previous is None or previous.dark_frame is not None or decoded.padding_columns:
            return False
        mode = (*decoded.samples.shape[1:], 0, False, pattern, decoded.white_level or 1, gamma)
        return mode == previous.sensor_mode

    def _find_mosaic(self, decoded: DecodedImage) -> tuple[np.ndarray, str | None, tuple[str, ...]]:
        """Decides whether the samples are a Bayer mosaic.

        Returns:
            The counts, which are (1, height, width) for a mosaic; the pattern to demosaic by, or None;
            and the candidate patterns if that pattern is only a guess.
        """
        counts, given_pattern = decoded.samples, _get_given_pattern(self.readout)
        if decoded.bayer_pattern:
            override = (self.readout.get("bayer") or "").upper()
            return counts, override if override in BAYER_PATTERNS else decoded.bayer_pattern, ()
        if given_pattern == "NONE":
            return counts, None, ()
        is_grey = len(counts) == 1 or all(
            (part == part[0]).all() for part in (_subsample_image(counts), counts)
        )
        if not is_grey:
            pattern = bayer.detect_sparse_pattern(counts)
            return counts.sum(axis=0, keepdims=True) if pattern else counts, pattern, ()
        if given_pattern and self.role != "PSF":  # A grey PSF may have been demosaiced already.
            return counts[:1], given_pattern, ()
        if self.previous_frame is not None:
            candidates = self.previous_frame.candidate_patterns
        else:
            candidates = bayer.detect_bayer_patterns(counts[0])
        if not candidates:
            return counts, None, ()
        return counts[:1], given_pattern or candidates[0], () if given_pattern else candidates

    def _replace_hot_pixels(self, counts: np.ndarray, pitch: int) -> tuple[int, bool]:
        """Modifies (channels, height, width) counts. Returns the number replaced and `has_real_spikes`."""
        if self.keep_spikes:
            return 0, True
        spikes = defects.find_spikes(counts, pitch)
        if not spikes.excess_sum > 0:
            return 0, False
        floor = float(np.quantile(_subsample_image(counts), _PSF_FLOOR_QUANTILE)) if self.role == "PSF" else 0
        total_signal = float(counts.sum(dtype=float)) - floor * counts.size
        if spikes.excess_sum > _MAX_HOT_PIXEL_FRACTION[self.role] * total_signal:
            return 0, True
        counts[spikes.indices] = spikes.replacements
        return len(spikes.replacements), False

    def _get_given_black_level(self, decoded: DecodedImage, pattern: str | None) -> float | np.ndarray | None:
        """Returns `--black-level` in counts, as one number or for each pixel of a (channels, 2, 2) cell."""
        option, counts = self.readout.get("black_level"), decoded.samples
        if option is None or decoded.is_developed:
            return None
        levels = np.ravel(option).astype(np.float32)
        if self.role == "PSF" and levels.any():
            dark_level = np.quantile(_subsample_image(counts), _PSF_BLACK_QUANTILE)
            if dark_level < levels.min() / 2:
                return None  # The level has been subtracted from this PSF already.
        if pattern and len(levels) == 3:
            return levels[["RGB".index(colour) for colour in pattern]].reshape(1, 2, 2)
        if len(levels) == len(counts) > 1:
            return np.tile(levels[:, None, None], (2, 2))
        if len(levels) > 1 and self.role != "PSF":
            problem = f"has {len(counts)} channels, but --black-level has {len(levels)} values."
            raise LensreconError(problem, "Give one value, or one for each channel.", self.name)
        return float(levels.mean())


def _read_own_dark_frame(
    source: Source, readout: ReadoutOptions, previous_frame: Frame | None
) -> Frame | None:
    """Returns None unless `--dark` is a directory."""
    directory = get_path(readout.get("dark"))
    if directory is None or not directory.is_dir():
        return None
    path = find_matching_dark_file(directory, source)
    if previous_frame and previous_frame.dark_frame and previous_frame.dark_frame.name == str(path):
        return previous_frame.dark_frame
    return read_frame(path, "dark frame", readout)


def _match_padding(decoded: DecodedImage, previous_frame: Frame) -> DecodedImage:
    """Gives a movie's frame the width of the previous one, as padding cannot be detected in a dark frame."""
    samples, expected_width = decoded.samples, previous_frame.image.shape[2]
    stored_width = samples.shape[2] + decoded.padding_columns
    if samples.shape[2] == expected_width or stored_width != expected_width + previous_frame.padding_columns:
        return decoded
    stored = np.pad(samples, ((0, 0), (0, 0), (0, decoded.padding_columns)))
    return decoded._replace(
        samples=np.ascontiguousarray(stored[..., :expected_width]),
        padding_columns=previous_frame.padding_columns,
    )


def _find_saturated(decoded: DecodedImage) -> np.ndarray | None:
    """Returns a (channels, height, width) mask of the clipped samples, or None."""
    counts, white_level = decoded.samples, decoded.white_level or 1
    if not (decoded.is_jpeg or decoded.is_lossy):
        return defects.find_saturated(counts)
    if (
        decoded.is_lossy
        and np.mean(_subsample_image(counts) > _VIDEO_WHITE_FRACTION * white_level)
        < _MIN_CLIPPED_VIDEO_FRACTION
    ):
        return None
    saturated = counts >= _LOSSY_CLIPPING_LEVEL * white_level
    return saturated if saturated.any() else None


def _get_given_pattern(readout: ReadoutOptions) -> str:
    """Returns the pattern that the options state: NONE for a monochrome sensor, and "" if they state none."""
    if pattern := readout.get("bayer"):
        return pattern.upper()
    pixel_format = parse_pixel_format(readout.get("pixel_format") or "")
    return (pixel_format.pattern or "NONE") if pixel_format else ""


def _select_gamma(decoded: DecodedImage, readout: ReadoutOptions) -> float:
    encoding = readout.get("encoding")
    if encoding == UNTAGGED_ENCODING:
        return decoded.gamma if decoded.is_jpeg or decoded.is_video else 1.0
    return GAMMA_BY_ENCODING.get(encoding or "", decoded.gamma)


def _linearise_counts(
    decoded: DecodedImage, gamma: float, black_level: float | np.ndarray | None, in_movie: bool
) -> np.ndarray:
    """Returns (channels, height, width) intensities. A movie's frames may share a lookup table."""
    has_whole_counts = 1 < (decoded.white_level or 1) < 2**16 and decoded.averaged_frame_count == 1
    fits_table = has_whole_counts and decoded.black_level is None
    if in_movie and gamma != 1 and fits_table and not isinstance(black_level, np.ndarray):
        return linearise_by_table(decoded, gamma, black_level)
    return to_linear(to_unit_scale(decoded, black_level), gamma)


def _subsample_image(image: np.ndarray) -> np.ndarray:
    """Subsamples (channels, height, width) by an odd step, which includes every colour of a mosaic."""
    step = max(1, min(image.shape[1:]) // _SAMPLED_SIDE_PIXELS) | 1
    return image[:, ::step, ::step]


def _demosaic_plane(mosaic: np.ndarray, pattern: str, factor: int, is_grey: bool) -> np.ndarray:
    """Demosaics and bins (1, height, width) to RGB, or with `is_grey` to the mean of the colours."""
    rgb = bayer.demosaic(mosaic[0], pattern) if factor == 1 else demosaic_binned(mosaic[0], pattern, factor)
    return rgb.mean(axis=0, keepdims=True) if is_grey else rgb
