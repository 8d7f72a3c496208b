"""Turns a recording of slides into a directory of pairs."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lensrecon.io.image_data import SRGB
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.images import to_interleaved
from lensrecon.io.output.preprocessed import encode_preprocessed_png
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import select_non_default_options
from lensrecon.runtime.progress import Progress
from lensrecon.sensor.binning import bin_image
from lensrecon.sensor.frames import Frame, read_frame
from lensrecon.sensor.linearisation import to_linear
from lensrecon.sensor.options import CaptureReadoutOptions, ReadoutOptions
from lensrecon.slideshow.dark_frame import estimate_black_level, extrapolate_dark_frame
from lensrecon.slideshow.display import BLACK_CODE
from lensrecon.slideshow.manifest import MANIFEST_FILE_NAME, encode_manifest
from lensrecon.slideshow.matching import MIN_PAIR_COUNT
from lensrecon.slideshow.pairing import Captures, Pairing, pair_captures
from lensrecon.slideshow.recording import Recording
from lensrecon.slideshow.slide_set import SlideSet, resize_to_screen

# The sizes and thresholds are empirical choices.
_THUMBNAIL_SIDE = 64
"""The least size of a thumbnail's longer side. It resolves the finest of `BAND_EDGES`."""
_MIN_THUMBNAIL_SHORTER_SIDE = 4
_MAX_TRUTH_SIDE = 640
"""A lensless camera resolves fewer pixels than this across a screen."""
_MAX_CLIPPED_FRACTION = 0.02
"""Of a capture's pixels, as in `check`."""
_MIN_HIDDEN_BLACK_LEVEL = 0.01
"""As a fraction of white. A lower possible black level is not reported."""
_LISTED_SLIDE_COUNT = 10
"""The most missed slides that a note names."""


class ExtractedPairs(NamedTuple):
    directory: Path
    paired: list[str]
    """The stems of the pairs."""
    missed: list[str]
    """The stems of the pictures that the recording does not clearly show."""


class PairExtractor:
    """Extracts the pairs of one recording."""

    def __init__(
        self, slides: SlideSet, guard: WriteGuard, readout: ReadoutOptions, progress: Progress
    ) -> None:
        self._slides, self._guard, self._readout, self._progress = slides, guard, readout, progress
        # `extract_pairs` sets these as it proceeds.
        self._spool_directory: Path
        self._reference_frame: Frame
        self._peak_levels: np.ndarray
        self._pairing: Pairing
        self._sensor_options: CaptureReadoutOptions

    def extract_pairs(self, paths: Sequence[Path], directory: Path) -> ExtractedPairs:
        """Writes `raw/`, `truth/` and the manifest into `directory`, once every pair has been verified."""
        recording = Recording(paths, {**self._readout, "dark": None}, self._progress)
        runs = recording.find_runs(len(self._slides.names))
        # The averages go to the output's disk, as they may not fit in memory or in a memory-backed /tmp.
        with tempfile.TemporaryDirectory(prefix=".lensrecon-", dir=directory) as spool:
            self._spool_directory = Path(spool)
            captures = self._average_runs(recording, runs)
            may_be_srgb = self._reference_frame.is_linear and self._reference_frame.white_level == 255
            may_be_srgb &= not (self._readout.get("encoding") or self._readout.get("pixel_format"))
            self._pairing = pair_captures(captures, self._slides, recording.name, may_be_srgb)
            dark = self._find_dark_frame(captures)
            self._sensor_options = self._select_sensor_options(dark)
            is_picture = np.isnan(self._slides.uniform_codes)
            slide_indices = sorted(index for index in self._pairing.capture_of_slide if is_picture[index])
            self._guard.prepare([directory / "raw" / "0.png", directory / "truth" / "0.png"])
            for slide_index, picture in self._slides.read_pictures(slide_indices):
                name = self._slides.names[slide_index]
                capture_index = self._pairing.capture_of_slide[slide_index]
                self._write_capture(directory / "raw", name, capture_index, dark)
                self._write_truth(directory / "truth" / f"{name}.png", picture)
        self._guard.write_bytes(directory / MANIFEST_FILE_NAME, encode_manifest(self._sensor_options))

        groups, names = self._slides.group_indices, self._slides.names
        missed = sorted(set(groups[is_picture].tolist()) - set(groups[slide_indices].tolist()))
        result = ExtractedPairs(directory, [names[i] for i in slide_indices], [names[i] for i in missed])
        self._report_findings(result, captures, recording.name)
        return result

    def _average_runs(self, recording: Recording, runs: list[np.ndarray]) -> Captures:
        """Spools the mean of each run to a file, and returns their thumbnails."""
        thumbnails, frame_counts, first_frames, is_clipped, peak_levels = [], [], [], [], []
        for capture_index, (run_index, frame) in enumerate(recording.average_runs(runs)):
            self._reference_frame = frame
            image = frame.image
            # NaN marks the saturated samples until the capture is written.
            spooled = image if frame.saturated is None else np.where(frame.saturated, np.nan, image)
            np.save(self._spool_directory / f"{capture_index}.npy", spooled)
            thumbnails.append(_make_thumbnail(image))
            frame_counts.append(len(runs[run_index]))
            first_frames.append(runs[run_index][0])
            is_clipped.append(np.isnan(spooled).mean() > _MAX_CLIPPED_FRACTION)
            peak_levels.append(image.max())
        if len(thumbnails) < MIN_PAIR_COUNT:
            raise LensreconError(
                f"shows {len(thumbnails)} steady scenes, and pairing takes {MIN_PAIR_COUNT} or more.",
                "Record the whole slideshow, with at least 3 frames of each slide and a fixed exposure.",
                recording.name,
            )
        self._peak_levels = np.array(peak_levels)
        return Captures(*map(np.array, (thumbnails, frame_counts, first_frames, is_clipped)))

    def _load_capture(self, capture_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns a capture's (channels, height, width) linear light, and where it is saturated."""
        image = np.load(self._spool_directory / f"{capture_index}.npy")
        is_saturated = np.isnan(image)
        image[is_saturated] = self._peak_levels[capture_index]
        return to_linear(image, SRGB) if self._pairing.is_srgb else image, is_saturated

    def _find_dark_frame(self, captures: Captures) -> np.ndarray | None:
        """Returns the (channels, height, width) light that every capture contains, if there is any."""
        pairing, shape = self._pairing, self._reference_frame.image.shape
        for slide_index, capture_index in pairing.capture_of_slide.items():
            if self._slides.uniform_codes[slide_index] < BLACK_CODE:
                return self._load_capture(capture_index)[0]
        if (source := self._readout.get("dark")) is not None:
            readout: ReadoutOptions = (
                {**self._readout, "encoding": "srgb"} if pairing.is_srgb else self._readout
            )
            dark = read_frame(source, "dark frame", readout, previous_frame=self._reference_frame)
            if dark.image.shape != shape:
                problem = f"has the shape {dark.image.shape}, but the recording has {shape}."
                raise LensreconError(problem, "Take the dark frame in the same sensor mode.", dark.name)
            return dark.image
        thumbnails = to_linear(captures.thumbnails, SRGB) if pairing.is_srgb else captures.thumbnails
        features = pairing.display.compute_features(self._slides)
        dark_image = extrapolate_dark_frame(thumbnails, features, pairing.capture_of_slide, shape[1:])
        if dark_image is not None:
            self._progress.note(
                "No black slide was recorded, so the black level and the room light are extrapolated. "
                "To measure them, add a black picture or give --dark."
            )
        return dark_image

    def _write_capture(self, directory: Path, stem: str, capture_index: int, dark: np.ndarray | None) -> None:
        """Writes a capture without `dark`, which is (channels, height, width) linear light."""
        image, is_saturated = self._load_capture(capture_index)
        plateau = image.max()
        if dark is not None:
            image -= dark
        image[is_saturated] = plateau  # Training recognises saturation as a plateau.
        if self._reference_frame.white_level == 1 and self._reference_frame.is_linear:
            # Floats have no fixed range. An NPY file has no tag, so readers subtract --black-level again.
            image += np.reshape(self._sensor_options.get("black_level") or 0, (-1, 1, 1)).astype(np.float32)
            self._guard.write_image(directory / f"{stem}.npy", to_interleaved(image), provenance=None)
            return
        self._guard.write_bytes(directory / f"{stem}.png", encode_preprocessed_png(image))

    def _write_truth(self, path: Path, picture: np.ndarray) -> None:
        """Writes the linear light of a slide's (1 or 3, height, width) codes."""
        display, capture_shape = self._pairing.display, self._reference_frame.image.shape[1:]
        light = display.to_light(picture)
        if set(self._slides.shapes) != {capture_shape}:
            longer_side = min(_MAX_TRUTH_SIDE, max(capture_shape), max(map(max, self._slides.shapes)))
            light = resize_to_screen(light, display.compute_shape(longer_side))
        light = light.repeat(3 // len(light), axis=0) if self._slides.is_colour else light
        self._guard.write_bytes(path, encode_preprocessed_png(light))

    def _select_sensor_options(self, dark: np.ndarray | None) -> CaptureReadoutOptions:
        """Returns the options for later captures: those given, and what the recording revealed."""
        options = select_non_default_options(CaptureReadoutOptions, {**self._readout, "dark": None})
        frame = self._reference_frame
        if self._pairing.is_srgb:
            options["encoding"] = "srgb"
        elif dark is not None and frame.is_linear and not frame.has_known_black_level:
            thumbnail = _make_thumbnail(dark)
            if black_level := estimate_black_level(thumbnail):
                options["black_level"] = float(f"{black_level * frame.white_level:.4g}")
                self._progress.note(f"The black level is {options['black_level']:g}.")
            elif thumbnail.min() > _MIN_HIDDEN_BLACK_LEVEL:
                self._progress.note(
                    "Room light hides the sensor's black level, so later captures are taken to have none. "
                    "If they have one, give --black-level."
                )
        return options

    def _report_findings(self, result: ExtractedPairs, captures: Captures, name: str) -> None:
        pairing = self._pairing
        gamma = np.interp(0.5, pairing.display.codes, pairing.display.exponents)
        origin = "measured on the grey slides" if pairing.is_tone_measured else "fitted to the pictures"
        self._progress.note(f"The screen's gamma is {gamma:.2f} at mid-grey, {origin}.")
        if pairing.is_srgb:
            self._progress.note(f"{name}: fits the slides as sRGB, so it is read with --encoding srgb.")
        if patterns := self._reference_frame.candidate_patterns:
            self._progress.note(
                f"Warning: {name}: is a Bayer mosaic, and is read as grey. For colour, give --bayer "
                f"{' or --bayer '.join(patterns)}."
            )
        if clipped_count := np.count_nonzero(captures.is_clipped[[*pairing.capture_of_slide.values()]]):
            self._progress.note(
                f"Warning: {name}: {clipped_count} slides saturate the sensor. "
                "Shorten the exposure, or dim the screen."
            )
        if result.missed:
            listed = ", ".join(result.missed[:_LISTED_SLIDE_COUNT])
            if len(result.missed) > _LISTED_SLIDE_COUNT:
                listed += ", ..."
            self._progress.note(f"Not clearly recorded, and left out: {listed}.")


def _make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Bins a (channels, height, width) image, to no less than `_THUMBNAIL_SIDE` on its longer side."""
    factor = min(max(image.shape[1:]) // _THUMBNAIL_SIDE, min(image.shape[1:]) // _MIN_THUMBNAIL_SHORTER_SIDE)
    return bin_image(image, max(1, factor))
