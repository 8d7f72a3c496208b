"""Runs one movie from its source to its files. However the run ends, the frames so far are saved."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from lensrecon.io.output.naming import STDOUT, OutputTarget, make_frame_path
from lensrecon.io.sources import MovieFrame, Source, get_path, get_source_name
from lensrecon.io.video.movies import Movie
from lensrecon.reconstruction.streaming import FramePipeline, stream_movie
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import Outcome, Progress
from lensrecon.sensor.prepared_psf import Capture

# Both limits are design choices.
_MAX_REPORTED_ERROR_COUNT = 5
"""Further failed frames of one movie are only counted."""
_MAX_INITIAL_FAILURE_COUNT = 100
"""A movie is abandoned if this many frames fail before any succeeds."""


class FrameShapeError(LensreconError):
    """A frame does not fit the file of the earlier frames. Only that frame fails."""


class SolvedFrame(Protocol):
    @property
    def capture(self) -> Capture: ...

    @property
    def seconds(self) -> float: ...


class FrameSink[Solved](Protocol):
    target: OutputTarget

    def write_frame(self, solution: Solved, index: int, timestamp_seconds: float | None, /) -> None:
        """Appends a frame. Any error but a `FrameShapeError` ends the movie."""

    def close(self, is_complete: bool) -> Sequence[Path]:
        """Returns the paths of the target's file and of any others. It is empty if no frame was written."""


class MovieLoop[Solved: SolvedFrame]:
    """One run of a movie.

    Args:
        pipeline: Reads and solves the frames.
        movie: The source.
        sink: Writes the solutions.
        progress: Receives each frame's outcome, the completed fraction, and a note on an incomplete run.
        describe_solution: Adds a solution's details to its frame's outcome.
    """

    def __init__(
        self,
        pipeline: FramePipeline[Solved],
        movie: Movie,
        sink: FrameSink[Solved],
        progress: Progress,
        describe_solution: Callable[[Outcome, Solved], Outcome] = lambda outcome, _: outcome,
    ) -> None:
        self._pipeline = pipeline
        self._movie = movie
        self._sink = sink
        self._target = sink.target
        self._progress = progress
        self._describe_solution = describe_solution
        self._next_index = 0
        self._saved_count = 0
        self._failed_count = 0
        self._solver_seconds = 0.0
        self._has_lit_frame = False
        self._frame_failures: list[Outcome] = []

    def run(self) -> list[Outcome]:
        """Returns the outcomes of the first frames that failed, and then that of the whole movie."""
        error: LensreconError | None = None
        stop_reason: str | None = "The run failed."
        try:
            self._stream_frames()
            stop_reason = None
        except LensreconError as failure:
            error = failure
        except BrokenPipeError:
            stop_reason = "The pipe was closed."
            if self._target.output != STDOUT:
                raise
        except KeyboardInterrupt:
            stop_reason = "Interrupted."
            if not self._movie.is_live:  # A live source has no other end.
                raise
        finally:
            paths: Sequence[Path] = []
            try:
                with contextlib.suppress(BrokenPipeError):
                    paths = self._sink.close(is_complete=not (stop_reason or self._failed_count))
            except LensreconError as failure:
                error = failure
            output = paths[0] if paths else self._target.output
            if self._saved_count or not error:
                self._report_incomplete_movie(stop_reason, output)

        if not (error or self._saved_count):
            return self._frame_failures
        outcome = Outcome(
            self._target.inputs[0], output, self._solver_seconds, error, frames=self._saved_count
        )
        if self._target.is_numbered:  # Each file was reported with its frame.
            outcome = outcome._replace(output=output.parent, is_saved=False)
        else:
            outcome = outcome._replace(others=paths[1:])
        self._progress.result(outcome)
        return [*self._frame_failures, outcome]

    def _stream_frames(self) -> None:
        movie = self._movie
        outcomes = stream_movie(
            self._pipeline, movie.read_frames(), self._write_frame, movie.is_live, movie.queue
        )
        with contextlib.closing(outcomes):
            for frame_count, outcome in enumerate(outcomes, 1):
                if not outcome.error:
                    self._progress.result(outcome)
                elif len(self._frame_failures) < _MAX_REPORTED_ERROR_COUNT:
                    self._frame_failures.append(outcome)
                    self._progress.result(outcome)
                if self._failed_count >= _MAX_INITIAL_FAILURE_COUNT and not self._saved_count:
                    break
                if movie.frame_count:
                    self._progress.advance(min(1, frame_count / movie.frame_count))
        if not (self._failed_count or self._has_lit_frame):
            problem = "holds no light." if self._saved_count else "holds no frames."
            remedy = "Check the exposure, --black-level and --dark."
            raise LensreconError(problem, remedy, self._target.inputs[0])

    def _write_frame(self, source: Source, result: Solved | LensreconError) -> Outcome:
        """Runs on the stream's write thread."""
        target, index, timestamp_seconds = self._target, self._next_index, None
        input_path = get_path(source) or target.inputs[0]
        if isinstance(source, MovieFrame):
            timestamp_seconds = source.timestamp_seconds
            if target.is_pipe:
                index = source.index  # It counts the dropped frames too.
            else:
                input_path = Path(source.movie_name)
        self._next_index = index + 1
        output = make_frame_path(target.output, index) if target.is_numbered else target.output
        outcome = Outcome(input_path, output, frame=index, is_saved=target.is_numbered)

        if not isinstance(result, LensreconError):
            try:
                self._sink.write_frame(result, index, timestamp_seconds)
            except FrameShapeError as error:
                result = LensreconError(error.problem, error.remedy, get_source_name(source, "capture"))
        if isinstance(result, LensreconError):
            self._failed_count += 1
            return outcome._replace(error=result)
        self._saved_count += 1
        self._solver_seconds += result.seconds
        self._has_lit_frame = self._has_lit_frame or bool(result.capture.image.any())
        return self._describe_solution(outcome, result)

    def _report_incomplete_movie(self, stop_reason: str | None, output: Path) -> None:
        expected_output = self._target.output
        if not (stop_reason or self._failed_count or output != expected_output):
            return
        sentences = [stop_reason] if stop_reason else []
        if not self._saved_count:
            sentences.append("No frame was saved.")
        elif output == STDOUT:
            sentences.append(f"{self._saved_count} frames were sent.")
        else:
            location = output.parent if self._target.is_numbered else output
            sentences.append(f"{self._saved_count} frames were saved in {location}.")
        if self._failed_count:
            sentences.append(f"{self._failed_count} could not be used.")
        if output != expected_output:
            sentences.append(
                f"The earlier {expected_output} was kept; the new frames are named {output.stem}."
            )
        self._progress.note(" ".join(sentences))
