"""Moves frames from a source, through a pipeline, to a sink, and overlaps reading, solving and writing."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Protocol, runtime_checkable

from lensrecon.io.sources import Source
from lensrecon.io.video.frame_queue import FrameQueue
from lensrecon.reconstruction.batch_solver import LARGE_FRAME_PIXELS
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.prepared_psf import Capture

# These limits are empirical choices that trade throughput against memory.
_FILE_THREAD_COUNT = 8
_QUEUED_BATCH_COUNT = 2
"""The number of a movie's batches that may wait before the solver, and again after it."""
_READ_AHEAD_PIXELS = 600_000
"""The binned pixels of stills that are read ahead, unless one batch is larger."""
_MAX_DECODED_PIXELS = 50_000_000
"""The unbinned pixels that all file threads may hold at once."""
_POLL_SECONDS = 0.002
"""How often a live source is checked for a new frame while earlier ones are being solved."""

type _ReadResult = Capture | LensreconError
type _MovieBatch = list[tuple[Source, _ReadResult]]


class FramePipeline[Solved](Protocol):
    """What the streams need. `read_capture` runs on other threads than `solve_batch`."""

    def read_capture(self, source: Source) -> Capture: ...

    def get_batch_size(self, capture: Capture) -> int: ...

    def solve_batch(self, captures: Sequence[Capture]) -> Sequence[Solved]: ...


@runtime_checkable
class ConcurrentPipeline[Solved](FramePipeline[Solved], Protocol):
    """A pipeline that can solve several single frames at once."""

    def count_workers(self, capture: Capture) -> int: ...

    def start_solving(self, capture: Capture) -> Callable[[], Solved]:
        """Returns a function that waits for the solution. Those functions must be called in order."""


def stream_stills[Solved, Output](
    pipeline: FramePipeline[Solved],
    sources: Iterable[Source],
    sink: Callable[[int, Solved | LensreconError], Output],
) -> Iterator[Output]:
    """Yields `sink(index, solution or error)` for each source, in order.

    A sequence is solved in batches: the next is read, and the previous written, on several threads while the
    solver runs. Any other iterable may be live, so each output is yielded before the next source is taken.
    """
    read = functools.partial(_try_read, pipeline)
    if not isinstance(sources, Sequence) or len(sources) == 1:
        for index, source in enumerate(sources):
            yield sink(index, *_try_solve(pipeline, [read(source)]))
        return

    unread, indices = iter(sources), itertools.count()
    with ThreadPoolExecutor(_FILE_THREAD_COUNT) as threads:
        batch = [read(source) for source in itertools.islice(unread, 1)]
        writes: list[Future[Output]] = []
        while batch:
            captures = [item for item in batch if isinstance(item, Capture)]
            read_count = min((_count_read_ahead(pipeline, capture) for capture in captures), default=1)
            next_sources = itertools.islice(unread, read_count)
            if any(map(_is_large, captures)):
                # The solver needs all the memory, and the files take a small fraction of the time.
                wait(writes)
                reads: Iterator[_ReadResult] = map(read, next_sources)
            else:
                reads = threads.map(read, next_sources)
            previous_writes = writes
            writes = [threads.submit(sink, next(indices), result) for result in _try_solve(pipeline, batch)]
            yield from (write.result() for write in previous_writes)
            batch = list(reads)
        yield from (write.result() for write in writes)


def stream_movie[Solved, Output](
    pipeline: FramePipeline[Solved],
    sources: Iterable[Source],
    sink: Callable[[Source, Solved | LensreconError], Output],
    is_live: bool,
    queue: FrameQueue | None = None,
) -> Generator[Output]:
    """Yields `sink(source, solution or error)` for each frame, in order.

    The sink runs on one thread, which completes its queue after an interrupt. Without `is_live`, another
    thread reads batches ahead of the solver. With it, each output is yielded before the next frame is taken,
    unless that frame is waiting in `queue`, from which `sources` come. Waiting frames are solved as a batch
    or, if they arrive in real time, each on its own worker.
    """
    frames = ((source, _try_read(pipeline, source)) for source in sources)
    with ThreadPoolExecutor(1) as read_thread, ThreadPoolExecutor(1) as write_thread:

        def solve_and_write(batch: _MovieBatch) -> Future[list[Output]]:
            batch_sources, read_results = zip(*batch, strict=True)
            results = _try_solve(pipeline, read_results)
            return write_thread.submit(list, map(sink, batch_sources, results, strict=True))

        # A file's first frame also goes alone, so that its warnings and errors appear at once.
        while batch := _take_batch(pipeline, frames, lambda: bool(queue and queue.has_backlog())):
            yield from solve_and_write(batch).result()
            _, capture = batch[-1]
            if not isinstance(capture, Capture) or _is_large(capture):
                continue
            if not is_live:
                break
            if not (queue and queue.is_live and isinstance(pipeline, ConcurrentPipeline)):
                continue
            if queue.has_pending_frame() and (worker_count := pipeline.count_workers(capture)) > 1:
                yield from _stream_concurrently(pipeline, frames, sink, queue, worker_count)
        else:
            return

        read_batch = functools.partial(_take_batch, pipeline, frames)
        reads = deque(read_thread.submit(read_batch) for _ in range(_QUEUED_BATCH_COUNT))
        writes: deque[Future[list[Output]]] = deque()
        while batch := reads.popleft().result():
            reads.append(read_thread.submit(read_batch))
            writes.append(solve_and_write(batch))
            while writes and (writes[0].done() or len(writes) > _QUEUED_BATCH_COUNT):
                yield from writes.popleft().result()
        for write in writes:
            yield from write.result()


def _stream_concurrently[Solved, Output](
    pipeline: ConcurrentPipeline[Solved],
    frames: Iterator[tuple[Source, _ReadResult]],
    sink: Callable[[Source, Solved | LensreconError], Output],
    queue: FrameQueue,
    worker_count: int,
) -> Iterator[Output]:
    """Takes a frame only when a worker is free, so that none waits outside the queue."""

    def write_solution(source: Source, capture: Capture, get_solution: Callable[[], Solved]) -> Output:
        result: Solved | LensreconError
        try:
            result = get_solution()
        except LensreconError as error:
            result = _name_error(error, capture)
        return sink(source, result)

    writes: deque[Future[Output]] = deque()
    with ThreadPoolExecutor(1) as write_thread:
        for source, read_result in frames:
            if isinstance(read_result, Capture):
                get_solution = pipeline.start_solving(read_result)
                writes.append(write_thread.submit(write_solution, source, read_result, get_solution))
            else:
                writes.append(write_thread.submit(sink, source, read_result))
            while writes and (len(writes) >= worker_count or not queue.has_pending_frame()):
                if wait([writes[0]], _POLL_SECONDS).done:
                    yield writes.popleft().result()


def _take_batch[Solved](
    pipeline: FramePipeline[Solved],
    frames: Iterator[tuple[Source, _ReadResult]],
    is_next_ready: Callable[[], bool] = lambda: True,
) -> _MovieBatch:
    """Returns the frames that are ready, up to a full batch or an error. It is empty at the movie's end."""
    batch = []
    for source, read_result in frames:
        batch.append((source, read_result))
        is_full = not isinstance(read_result, Capture) or len(batch) >= pipeline.get_batch_size(read_result)
        if is_full or not is_next_ready():
            break
    return batch


def _try_read[Solved](pipeline: FramePipeline[Solved], source: Source) -> _ReadResult:
    try:
        return pipeline.read_capture(source)
    except LensreconError as error:
        return error


def _try_solve[Solved](
    pipeline: FramePipeline[Solved], batch: Sequence[_ReadResult]
) -> list[Solved | LensreconError]:
    """Returns a solution or an error for each item. A capture that fails does not fail the others."""
    captures = [item for item in batch if isinstance(item, Capture)]
    results: Iterator[Solved | LensreconError]
    try:
        results = iter(pipeline.solve_batch(captures) if captures else [])
    except LensreconError as error:
        if len(captures) > 1:
            return [result for item in batch for result in _try_solve(pipeline, [item])]
        results = iter([_name_error(error, captures[0])])
    return [next(results) if isinstance(item, Capture) else item for item in batch]


def _name_error(error: LensreconError, capture: Capture) -> LensreconError:
    return error if error.file else LensreconError(error.problem, error.remedy, capture.name)


def _is_large(capture: Capture) -> bool:
    return capture.image[0].size > LARGE_FRAME_PIXELS


def _count_read_ahead[Solved](pipeline: FramePipeline[Solved], capture: Capture) -> int:
    """Returns how many stills like `capture` to read at once: whole batches, for all the file threads."""
    batch_size = pipeline.get_batch_size(capture)
    useful_count = min(_FILE_THREAD_COUNT, _READ_AHEAD_PIXELS // capture.image[0].size)
    read_count = batch_size * max(1, useful_count // batch_size)
    max_decoded_count = max(1, _MAX_DECODED_PIXELS // math.prod(capture.prepared_psf.capture_size))
    return read_count if max_decoded_count >= _FILE_THREAD_COUNT else min(read_count, max_decoded_count)
