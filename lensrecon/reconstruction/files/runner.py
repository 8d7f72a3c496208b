"""Runs one model over a user's files, directories or pipe."""

import contextlib
import functools
import itertools
import zlib
from collections.abc import Collection, Generator, Iterator, Sequence
from pathlib import Path

import numpy as np

from lensrecon.io.output.naming import OutputNaming, OutputTarget
from lensrecon.io.reading import read_image
from lensrecon.io.sources import Source
from lensrecon.io.video.movies import Movie, concatenate_movies, sample_frames
from lensrecon.io.video.pipes import PipeReader
from lensrecon.io.video.watching import watch_directories
from lensrecon.reconstruction.batch_solver import Solution
from lensrecon.reconstruction.channels import list_channel_captures
from lensrecon.reconstruction.files.frame_writer import FrameWriter
from lensrecon.reconstruction.files.job import Job
from lensrecon.reconstruction.files.movie_loop import MovieLoop
from lensrecon.reconstruction.files.result_writer import ResultWriter
from lensrecon.reconstruction.pipeline import ReconstructionPipeline
from lensrecon.reconstruction.streaming import stream_stills
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import Outcome, Progress, SubtaskProgress
from lensrecon.sensor.frames import make_decode_options


class FileRunner:
    """Plans jobs, runs them through the pipeline, and hands the solutions to the writer.

    Args:
        pipeline: The model and its PSF.
        writer: Saves the results. Its options are also the runner's.
        naming: The meaning of `-o` and `--format`.
        shard: This process's index, and the number of processes that divide the jobs.
        is_comparison: Whether other models run too, so that every result's name needs the model's label.
    """

    def __init__(
        self,
        pipeline: ReconstructionPipeline,
        writer: ResultWriter,
        naming: OutputNaming,
        shard: tuple[int, int],
        is_comparison: bool = False,
    ) -> None:
        self.label = pipeline.label
        self._pipeline = pipeline
        self._writer = writer
        self._options = writer.options
        self._naming = naming
        self._shard_index, self._shard_count = shard
        self._is_comparison = is_comparison
        self._decode_options = make_decode_options("capture", pipeline.reader.readout)
        self._previews: dict[Path, np.ndarray | None] = {}

    def plan_jobs(self, captures: Sequence[Path]) -> list[Job]:
        """Returns the jobs of all shards. Raises an error if one would replace a file that it must not."""
        parts = [(capture, self._pipeline.reader.find_movie(capture)) for capture in captures]
        targets = self._naming.make_targets(captures, [movie is not None for _, movie in parts])
        parts_by_target = [parts] if self._naming.file else [[part] for part in parts]
        jobs = [
            self._make_job(target, concatenate_movies(target_parts) if target.is_movie else None)
            for target, target_parts in zip(targets, parts_by_target, strict=True)
        ]
        self._writer.guard.prepare_targets([target for job in jobs for target in job.targets])
        return jobs

    def run_jobs(self, jobs: Sequence[Job], progress: Progress) -> list[Outcome]:
        """Runs this shard's part of the planned jobs."""
        own_jobs = jobs[self._shard_index :: self._shard_count]
        pending_jobs = [job for job in own_jobs if not self._can_skip(job)]
        if skipped_count := len(own_jobs) - len(pending_jobs):
            progress.note(f"Skipping {skipped_count} of {len(own_jobs)} captures, whose results exist.")

        # Skipped stills, and those of other shards, count too, so that the results do not depend on either.
        stills_by_directory: dict[Path, list[Path]] = {}
        for job in jobs:
            if job.movie is None:
                stills_by_directory.setdefault(job.input.parent, []).append(job.input)

        @functools.cache
        def get_directory_pipeline(directory: Path) -> ReconstructionPipeline:
            return self._pipeline.specialise_for_series(stills_by_directory[directory])

        outcomes: list[Outcome] = []
        finished_count = 0
        for directory, group in itertools.groupby(
            pending_jobs, lambda job: None if job.movie else job.input.parent
        ):
            if directory is None:
                for job in group:
                    outcomes += self._run_movie(
                        job, SubtaskProgress(progress, finished_count, len(pending_jobs))
                    )
                    finished_count += 1
                continue
            for outcome in self._run_stills(get_directory_pipeline(directory), list(group), progress):
                outcomes.append(outcome)
                finished_count += 1
                progress.advance(finished_count / len(pending_jobs))
        return outcomes

    def run_pipe(self, name: Path, pipe: PipeReader, progress: Progress) -> list[Outcome]:
        job = self._plan_live_job(self._naming.make_movie_target([name])._replace(is_pipe=True))
        try:
            return self._run_movie(job._replace(movie=pipe.open_movie(self._decode_options)), progress)
        finally:
            if pipe.queue.dropped_count:
                counts = f"{pipe.queue.dropped_count} of {pipe.queue.received_count}"
                progress.note(f"Dropped {counts} frames, to keep up with a live source.")

    def run_watched(
        self, directories: Sequence[Path], other_inputs: Collection[Path], progress: Progress
    ) -> list[Outcome]:
        """Reconstructs each file that is in the directories or appears there, until it is interrupted."""
        job = self._plan_live_job(self._naming.make_movie_target(directories)) if self._naming.file else None
        own_outputs = [target.output for target in job.targets] if job else []
        paths = watch_directories(directories, [*other_inputs, *own_outputs], self._is_decodable)
        progress.note(f"Watching {', '.join(map(str, directories))}. Stop with Ctrl-C.")
        if job is None:
            return self._run_watched_files(paths, progress)

        def read_frames() -> Generator[Source]:
            for path in paths:
                yield from self._open_as_movie(path).read_frames()

        if self._shard_index > 0:  # One file has one writer.
            return []
        return self._run_movie(job._replace(movie=Movie(read_frames, is_live=True)), progress)

    def keep_previews(self, captures: Sequence[Path]) -> None:
        """Makes `run_jobs` keep the pictures of these stills, so that `get_preview` need not solve again."""
        self._previews = dict.fromkeys(captures)

    def get_preview(self, capture: Path) -> np.ndarray:
        """Returns the uint8 picture, (height, width) or (height, width, 3), of a still or a middle frame."""
        if (picture := self._previews.get(capture)) is not None:
            return picture
        sources = sample_frames(self._open_as_movie(capture), 3) or [capture]
        (solution,) = self._pipeline.solve_batch([self._pipeline.read_capture(sources[len(sources) // 2])])
        return self._writer.render_still(solution)

    def _make_job(self, target: OutputTarget, movie: Movie | None) -> Job:
        if self._is_comparison and (self._naming.file or self._naming.directory):
            target = target._replace(output=target.output.with_stem(f"{target.output.stem}.{self.label}"))
        if not self._options["residual"]:
            return Job(target, movie)
        format, suffix = (target.format, target.output.suffix) if target.is_float else ("tiff", ".tiff")
        residual_path = target.output.with_name(f"{target.output.stem}.residual{suffix}")
        return Job(target, movie, target._replace(output=residual_path, format=format))

    def _plan_live_job(self, target: OutputTarget) -> Job:
        job = self._make_job(target, None)
        self._writer.guard.prepare_targets(job.targets)
        self._can_skip(job)  # Always False. With --skip-existing, it refuses another capture's result.
        return job

    def _can_skip(self, job: Job) -> bool:
        if not self._options["skip_existing"]:
            return False
        frame_count = job.movie.frame_count if job.movie else None
        guard, recipe = self._writer.guard, self._writer.recipe
        return all(guard.is_up_to_date(target, recipe, frame_count) for target in job.targets)

    def _run_stills(
        self, pipeline: ReconstructionPipeline, jobs: Sequence[Job], progress: Progress
    ) -> Iterator[Outcome]:
        def write_result(index: int, result: Solution | LensreconError) -> Outcome:
            job = jobs[index]
            outcome = Outcome(job.input, job.target.output, model=self.label)
            if isinstance(result, LensreconError):
                return outcome._replace(error=result)
            try:
                self._writer.write_still(job, result)
                if job.input in self._previews:
                    self._previews[job.input] = self._writer.render_still(result)
            except LensreconError as error:
                outcome = outcome._replace(error=error)
            outcome = outcome._replace(others=[target.output for target in job.targets[1:]])
            return self._describe_solution(outcome, result)

        for outcome in stream_stills(pipeline, [job.input for job in jobs], write_result):
            progress.result(outcome)
            yield outcome

    def _run_movie(self, job: Job, progress: Progress) -> list[Outcome]:
        assert job.movie is not None
        average = self._options["average"]
        is_averaging = average == "on" or (average == "auto" and not job.target.is_float)
        pipeline = self._pipeline.specialise_for_movie(job.movie, is_averaging, not job.target.is_float)
        describe = functools.partial(self._describe_solution, needs_explained=progress.needs_explained)
        outcomes = MovieLoop(pipeline, job.movie, FrameWriter(job, self._writer), progress, describe).run()
        return [outcome._replace(model=self.label) for outcome in outcomes]

    def _run_watched_files(self, paths: Iterator[Path], progress: Progress) -> list[Outcome]:
        pipeline = self._pipeline.specialise_for_series(None)
        outcomes_by_path: dict[Path, list[Outcome]] = {}
        with contextlib.suppress(KeyboardInterrupt):
            for path in paths:
                if zlib.crc32(bytes(path)) % self._shard_count == self._shard_index:
                    outcomes_by_path[path] = self._run_watched_file(pipeline, path, progress)
        progress.note(f"Interrupted, after {len(outcomes_by_path)} files.")
        return list(itertools.chain.from_iterable(outcomes_by_path.values()))

    def _run_watched_file(
        self, pipeline: ReconstructionPipeline, path: Path, progress: Progress
    ) -> list[Outcome]:
        try:
            (job,) = self.plan_jobs([path])
            if self._can_skip(job):
                return []
        except LensreconError as error:
            outcome = Outcome(path, path, error=error, model=self.label)
            progress.result(outcome)
            return [outcome]
        return (
            self._run_movie(job, progress) if job.movie else list(self._run_stills(pipeline, [job], progress))
        )

    def _describe_solution(
        self, outcome: Outcome, solution: Solution, needs_explained: bool = True
    ) -> Outcome:
        psfs = [capture.prepared_psf for capture in list_channel_captures(solution.capture)]
        depths = {(psf.focus, psf.plane) for psf in psfs}
        focus, plane = depths.pop() if len(depths) == 1 else (None, None)  # The notes give each channel's.
        return outcome._replace(
            seconds=solution.seconds,
            explained=self._pipeline.compute_explained_fraction(solution) if needs_explained else None,
            findings=solution.capture.findings,
            focus=focus,
            plane=plane,
            crop=solution.crop_box,
            model=self.label,
        )

    def _open_as_movie(self, path: Path) -> Movie:
        """A still becomes a movie of one frame."""
        return concatenate_movies([(path, self._pipeline.reader.find_movie(path))], keep_timestamps=False)

    def _is_decodable(self, path: Path) -> bool:
        try:
            for source in self._open_as_movie(path).read_frames():
                read_image(source, "capture", self._decode_options)
        except LensreconError:
            return False
        return True
