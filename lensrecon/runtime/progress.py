"""Callbacks through which a job reports messages, progress and results."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lensrecon.runtime.errors import Finding, LensreconError


class Outcome(NamedTuple):
    """The result of processing one capture, one movie frame or one whole movie."""

    input: Path
    output: Path
    seconds: float = 0.0
    """Solver time, excluding file access and PSF preparation."""
    error: LensreconError | None = None
    explained: float | None = None
    """The fraction of the capture's coarse detail that the result explains, from 0 to 1."""
    findings: Sequence[Finding] = ()
    focus: float | None = None
    """The magnification that was applied to a single PSF."""
    plane: int | None = None
    """The index of the plane that was selected from a PSF stack."""
    others: Sequence[Path] = ()
    """The files that were written in addition to `output`."""
    frame: int | None = None
    """The zero-based frame index, for a frame of a movie."""
    frames: int | None = None
    """The number of frames saved, for a whole movie."""
    is_saved: bool = True
    """Whether `output` is complete. For a movie, this is false until its last frame is written."""
    crop: tuple[int, int, int, int] | None = None
    """The top, left, height and width to which the result was cropped, in pixels."""
    model: str | None = None
    """The label of the model that made the result."""


class Progress:
    """Ignores every event. Subclass it to observe a job."""

    needs_explained = False
    """Whether to compute `Outcome.explained` for movie frames too, which slows them slightly."""

    def note(self, message: str) -> None:
        """Receives a message for the user."""

    def advance(self, share: float) -> None:
        """Receives the completed fraction of the job, from 0 to 1."""

    def result(self, outcome: Outcome) -> None:
        """Receives the outcome of each capture or movie frame, when it is saved or fails."""


class DeduplicatingProgress(Progress):
    """Forwards each distinct note to `parent` once."""

    def __init__(self, parent: Progress) -> None:
        self._parent = parent
        self._seen_messages: set[str] = set()

    def note(self, message: str) -> None:
        if message not in self._seen_messages:
            self._seen_messages.add(message)
            self._parent.note(message)


class SubtaskProgress(Progress):
    """Forwards the events of subtask `index`, of `count` equal subtasks, to `parent`."""

    def __init__(self, parent: Progress, index: int, count: int) -> None:
        self._parent = parent
        self._index = index
        self._count = count
        self.needs_explained = parent.needs_explained

    def note(self, message: str) -> None:
        self._parent.note(message)

    def result(self, outcome: Outcome) -> None:
        self._parent.result(outcome)

    def advance(self, share: float) -> None:
        self._parent.advance((self._index + share) / self._count)


SILENT = Progress()
