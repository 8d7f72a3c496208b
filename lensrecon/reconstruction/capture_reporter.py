"""Reports the corrections and faults of captures, without repetition."""

from collections.abc import Hashable

from lensrecon.reconstruction.autofocus.selection import describe_focus, is_same_depth
from lensrecon.reconstruction.diagnostics import Diagnostics, format_warnings
from lensrecon.runtime.progress import DeduplicatingProgress, Progress
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf

CAMERA_NOTE_TOPICS = ("untagged", "channels")
"""The findings that are reported, once, although they are not serious."""


class CaptureReporter:
    """Sends notes on binning, black level and focus, and a warning for each serious finding.

    Args:
        progress: Receives the messages.
        diagnostics: Diagnoses each PSF when its first capture is reported.
        is_autofocused: Whether to report each change of focus.
    """

    def __init__(self, progress: Progress, diagnostics: Diagnostics | None, is_autofocused: bool) -> None:
        self._progress = progress
        self._unique_notes = DeduplicatingProgress(progress)
        self._diagnostics = diagnostics
        self._is_autofocused = is_autofocused
        self._diagnosed_channels: set[int] = set()
        self._reported_topics: set[Hashable] = set()
        self._reported_focus: dict[int, PreparedPsf] = {}

    def report_capture(self, capture: Capture, psf_frame: Frame | None, channel_index: int = 0) -> None:
        """Reports a grey or RGB capture, or one independent channel.

        `psf_frame` is the user's PSF for it, or None for weights that contain their own.
        """
        prepared_psf = capture.prepared_psf
        for note in prepared_psf.notes:
            self._unique_notes.note(note)
        if capture.black.origin not in ("none", "training"):
            topic = (capture.black.origin, channel_index)
            self._report_once(topic, f"{capture.name}: {capture.black_level_note}")
        for finding in capture.findings:
            if finding.topic in CAMERA_NOTE_TOPICS:
                self._report_once(finding.topic, str(finding))

        psf_findings = []
        if self._diagnostics and psf_frame and channel_index not in self._diagnosed_channels:
            self._diagnosed_channels.add(channel_index)
            psf_findings = self._diagnostics.diagnose_psf(psf_frame, prepared_psf)
        for warning in format_warnings([*psf_findings, *capture.findings]):
            self._unique_notes.note(warning)

        if self._is_autofocused and not is_same_depth(prepared_psf, self._reported_focus.get(channel_index)):
            self._reported_focus[channel_index] = prepared_psf
            self._progress.note(f"{capture.name}: {describe_focus(prepared_psf)}")

    def _report_once(self, topic: Hashable, message: str) -> None:
        """Reports only the first `message` on a `topic`, which is a property of the whole camera."""
        if topic not in self._reported_topics:
            self._reported_topics.add(topic)
            self._progress.note(message)
