"""Reads the frames of one movie in order, and carries over what belongs to the camera or the shot."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lensrecon.io.sources import MovieFrame, Source
from lensrecon.io.video.movies import Movie, sample_frames
from lensrecon.reconstruction.capture_reader import CaptureReader
from lensrecon.reconstruction.capture_reporter import CAMERA_NOTE_TOPICS
from lensrecon.reconstruction.channels import list_channel_captures, merge_channel_captures
from lensrecon.reconstruction.optics import Optics
from lensrecon.reconstruction.shared_black_level import BinnedFrame, SharedBlackLevel
from lensrecon.reconstruction.video.averaging import TemporalAverager
from lensrecon.reconstruction.video.cuts import CutDetector
from lensrecon.reconstruction.video.unlit_frames import UnlitFrameDetector
from lensrecon.runtime.errors import Finding
from lensrecon.sensor.black_level import BlackLevel
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf

# These are empirical choices.
MOVIE_SAMPLE_COUNT = 16
"""The number of frames, from all over a file, that set its black level and its automatic crop."""
_DIAGNOSIS_INTERVAL_FRAMES = 64
"""A frame is diagnosed, and its mosaic and padding are detected, at this interval."""
_DIAGNOSIS_INTERVAL_AFTER_CUT_FRAMES = 16
_STABLE_FOCUS_FRAME_COUNT = 2
_STABLE_FOCUS_INTERVAL_FRAMES = 4
"""In an averaged movie whose focus has been stable for that many frames, it is refined at this interval."""


class MovieReader:
    """`read_capture` and `report_warnings` may each run on a thread of its own.

    Args:
        reader: Reads each frame.
        movie: The source, which is sampled for its black level unless it is live.
        is_averaging: Whether to average frames while nothing moves.
    """

    def __init__(self, reader: CaptureReader, movie: Movie, is_averaging: bool) -> None:
        self._reader = reader
        list_samples = None if movie.is_live else functools.partial(sample_frames, movie, MOVIE_SAMPLE_COUNT)
        self.black_level = reader.share_black_level(list_samples)
        unlit_detector = UnlitFrameDetector(
            (lambda: reader.read_samples(list_samples)) if list_samples else None
        )
        self._trackers: dict[int, _ShotTracker] = defaultdict(
            lambda: _ShotTracker(reader, self.black_level, unlit_detector, is_averaging)
        )
        """By the index of the independent channel."""
        self._reference_frame: Frame | None = None
        """The last frame whose mosaic and padding were detected. The following frames reuse them."""
        self._early_binning = 1
        """The factor by which those frames may be binned while they are read."""
        self._early_encoding: str | None = None
        """The transfer curve that the hypothesis tests selected, by which those frames are read."""
        self._frame_count = 0
        self._reported_topics: set[str] | None = None

    def read_capture(self, source: Source) -> Capture:
        if self._frame_count % _DIAGNOSIS_INTERVAL_FRAMES == 0:
            self._reference_frame = None
        self._frame_count += 1
        frame = self._reader.read_movie_frame(
            source, self._reference_frame, self._early_binning, self._early_encoding
        )
        parts = self._reader.bin_frame(frame)
        captures = [self._trackers[part.channel_index].prepare_capture(part) for part in parts]
        capture = merge_channel_captures(frame, captures)
        if self._reference_frame is None and capture.image.any():
            self._reference_frame = frame
            prepared_psf = parts[0].optics.prepared_psf
            # Hypothesis tests, and a transfer curve that they select, need the full resolution.
            interpretation = prepared_psf.interpretation
            can_bin_early = interpretation.is_conclusive and not interpretation.encoding
            self._early_binning = prepared_psf.downsample if can_bin_early else 1
            self._early_encoding = interpretation.encoding if len(parts) == 1 else None
        # What is reported for one frame holds for the movie.
        return capture._replace(name=source.movie_name) if isinstance(source, MovieFrame) else capture

    def report_warnings(self, captures: Sequence[Capture]) -> None:
        """Reports the first lit frame in full, and after it only warnings on new topics."""
        for capture in captures:
            topics = {
                finding.topic
                for finding in capture.findings
                if finding.serious or finding.topic in CAMERA_NOTE_TOPICS
            }
            topics |= {channel.black.origin for channel in list_channel_captures(capture)}
            reported_topics = self._reported_topics
            if reported_topics is None and not capture.image.any():
                continue
            if reported_topics is None or not topics <= reported_topics:
                self._reported_topics = topics | (reported_topics or set())
                self._reader.report_warnings([_drop_findings(capture, reported_topics or set())])


class _ShotTracker:
    """The state of a grey or RGB movie, or of one independent channel: focus, findings and the average."""

    def __init__(
        self,
        reader: CaptureReader,
        black_level: SharedBlackLevel,
        unlit_detector: UnlitFrameDetector,
        is_averaging: bool,
    ) -> None:
        self._reader = reader
        self._black_level = black_level
        self._unlit_detector = unlit_detector
        self._averager = TemporalAverager() if is_averaging else None
        self._cut_detector = CutDetector()
        self._optics: Optics | None = None
        self._focused_psf: PreparedPsf | None = None
        self._frames_since_refocus = 0
        self._findings: Sequence[Finding] = ()
        self._frames_since_diagnosis = _DIAGNOSIS_INTERVAL_FRAMES
        self._has_undiagnosed_cut = False

    def prepare_capture(self, part: BinnedFrame) -> Capture:
        if not part.image.mean() > 0:  # A movie may fade to black.
            self._optics = None
            black_part = part._replace(image=np.zeros_like(part.image), saturated=None)
            return black_part.build_capture(part.optics.prepared_psf, BlackLevel())
        is_cut = self._cut_detector.detect_cut(part.image) or part.optics is not self._optics
        self._optics = part.optics
        capture = part.build_capture(self._update_focus(part, is_cut), self._black_level.get_level(part))
        self._update_findings(part, capture, is_cut)
        if self._averager:
            pattern = part.frame.bayer_pattern or next(iter(part.frame.candidate_patterns), None)
            capture = capture._replace(image=self._averager.add_frame(capture, pattern, is_cut))
        return capture._replace(findings=self._findings)

    def _update_focus(self, part: BinnedFrame, is_cut: bool) -> PreparedPsf:
        """Without averaging, a frame is a measurement, and gets the focus that it would as a still."""
        if self._averager is None:
            return part.optics.focus_psf(part.image)
        previous = None if is_cut else self._focused_psf
        self._frames_since_refocus += 1
        is_stable = self._frames_since_refocus > _STABLE_FOCUS_FRAME_COUNT
        if previous and is_stable and self._frames_since_refocus % _STABLE_FOCUS_INTERVAL_FRAMES:
            return previous
        focused_psf = part.optics.focus_psf(part.image, previous)
        if focused_psf is not self._focused_psf:
            self._focused_psf, self._frames_since_refocus = focused_psf, 0
        return focused_psf

    def _update_findings(self, part: BinnedFrame, capture: Capture, is_cut: bool) -> None:
        """An unlit frame is no fault of the camera, so a diagnosis that is due waits for a lit one."""
        self._unlit_detector.add_frame(part)
        self._has_undiagnosed_cut |= is_cut
        interval = (
            _DIAGNOSIS_INTERVAL_AFTER_CUT_FRAMES if self._has_undiagnosed_cut else _DIAGNOSIS_INTERVAL_FRAMES
        )
        if self._frames_since_diagnosis >= interval and not self._unlit_detector.is_unlit(part):
            findings = self._reader.diagnose_capture(part.frame, capture)
            if any(finding.serious for finding in findings):
                self._unlit_detector.add_samples()
            if not self._unlit_detector.is_unlit(part):
                self._findings = findings
                self._frames_since_diagnosis = 0
                self._has_undiagnosed_cut = False
        self._frames_since_diagnosis += 1


def _drop_findings(capture: Capture, topics: set[str]) -> Capture:
    return capture._replace(
        findings=[finding for finding in capture.findings if finding.topic not in topics],
        channel_captures=[_drop_findings(channel, topics) for channel in capture.channel_captures],
    )
