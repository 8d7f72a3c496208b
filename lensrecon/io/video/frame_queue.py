"""Reads a stream's frames on a background thread. Only a real-time source that runs ahead loses frames.

The thresholds below are empirical choices.
"""

import dataclasses
import itertools
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

from lensrecon.io.sources import MovieFrame

_MIN_CAPACITY_FRAMES, _MAX_CAPACITY_FRAMES, _MAX_CAPACITY_BYTES = 8, 100, 128 << 20
"""The queue holds as many frames as fit in the bytes, within that range."""
_MIN_ARRIVAL_COUNT, _OBSERVATION_SECONDS = 8, 0.5
"""A source is classified from at least this many frames, over this duration."""
_MAX_CAMERA_FRAME_RATE = 250
"""In frames per second. A faster source without timestamps is a file or a program."""
_MIN_IDLE_FRACTION, _MIN_IDLE_FRAME_FRACTION = 0.1, 0.6
"""A camera pauses for at least the first fraction of its period, in at least the second of its frames."""
_MIN_CLOCK_RATIO, _MAX_CLOCK_RATIO = 0.8, 1.15
"""The range of a camera's timestamp span over its arrival span."""
_MAX_JITTER_FRACTION = 1 / 6
"""The median deviation of a camera's arrival intervals, as a fraction of its period."""
_CATCH_UP_FRACTION = 0.8
"""A consumer that needs less than this fraction of a frame's period clears its backlog without drops."""
_TIMED_FRAME_COUNT = 8
"""The consumer's time is the mean over so many frames, without the slowest. Workers take frames in bursts."""
_WAIT_TIMEOUT_SECONDS = 0.2
"""Windows cannot interrupt a wait that has no timeout."""
_JOIN_TIMEOUT_SECONDS = 1.0


class Arrival(NamedTuple):
    clock_seconds: float
    """When the frame was complete, by `time.monotonic`."""
    timestamp_seconds: float | None
    idle_seconds: float
    """The longest time that the stream was empty since the previous frame."""


def is_real_time(arrivals: Sequence[Arrival]) -> bool:
    """Returns whether a clock paces the frames, and not the speed of their producer or consumer.

    The pause may fall anywhere in a frame's bytes: without `--flush`, `rpicam-raw` sends the tail of each
    frame together with the start of the next.
    """
    if len(arrivals) < _MIN_ARRIVAL_COUNT:
        return False
    first, last = arrivals[0], arrivals[-1]
    span = last.clock_seconds - first.clock_seconds
    period = span / (len(arrivals) - 1)
    idle_frame_fraction = statistics.fmean(
        arrival.idle_seconds > _MIN_IDLE_FRACTION * period for arrival in arrivals
    )
    if idle_frame_fraction < _MIN_IDLE_FRAME_FRACTION:
        return False
    if first.timestamp_seconds is not None and last.timestamp_seconds is not None:
        timestamp_span = last.timestamp_seconds - first.timestamp_seconds
        return _MIN_CLOCK_RATIO * span < timestamp_span < _MAX_CLOCK_RATIO * span
    intervals = (after.clock_seconds - before.clock_seconds for before, after in itertools.pairwise(arrivals))
    jitter = statistics.median(abs(interval - period) for interval in intervals)
    return period * _MAX_CAMERA_FRAME_RATE > 1 and jitter < _MAX_JITTER_FRACTION * period


class FrameQueue:
    def __init__(
        self,
        frames: Iterator[MovieFrame],
        pop_idle_seconds: Callable[[], float],
        live: str,
        max_latency_seconds: float,
    ) -> None:
        """Starts the reading thread.

        Args:
            frames: The source, which may block.
            pop_idle_seconds: Returns `Arrival.idle_seconds` for the latest frame, and resets it.
            live: "yes", "no", or "auto" to decide by `is_real_time`.
            max_latency_seconds: How long a frame of a live source may wait before it is dropped.
        """
        self.is_live = live == "yes"
        self.dropped_count = self.received_count = 0
        self._may_be_live = live != "no"
        self._max_latency_seconds = max_latency_seconds
        self._pending = deque[tuple[float, MovieFrame]]()
        """Each frame with its `Arrival.clock_seconds`."""
        self._arrivals = deque[Arrival]()
        self._condition = threading.Condition()
        self._has_ended = self._is_closed = False
        self._error: Exception | None = None
        self._thread = threading.Thread(
            target=self._receive_frames, args=(frames, pop_idle_seconds), daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        self._thread.join(_JOIN_TIMEOUT_SECONDS)

    def wait_for_frame(self) -> bool:
        """Returns False at the end of the stream. Raises the source's error once the queue is empty."""
        with self._condition:
            while not (self._pending or self._has_ended):
                self._condition.wait(_WAIT_TIMEOUT_SECONDS)
            if self._error and not self._pending:
                raise self._error
            return bool(self._pending)

    def has_pending_frame(self) -> bool:
        return bool(self._pending)

    def has_backlog(self) -> bool:
        """Whether a frame is waiting, from a source that is not live and so has no latency to keep."""
        return self.has_pending_frame() and not self.is_live

    def __iter__(self) -> Generator[MovieFrame]:
        """The frames of a live source without timestamps get their arrival times."""
        processing_seconds = deque[float](maxlen=_TIMED_FRAME_COUNT)
        first_arrival = None
        while self.wait_for_frame():
            with self._condition:
                if self.is_live and len(processing_seconds) > 1:
                    self._drop_late_frames(statistics.fmean(sorted(processing_seconds)[:-1]))
                arrival, frame = self._pending.popleft()
                self._condition.notify_all()
            first_arrival = first_arrival or arrival
            if self.is_live and frame.timestamp_seconds is None:
                frame = dataclasses.replace(frame, timestamp_seconds=arrival - first_arrival)
            start = time.monotonic()
            yield frame
            processing_seconds.append(time.monotonic() - start)

    def _receive_frames(self, frames: Iterator[MovieFrame], pop_idle_seconds: Callable[[], float]) -> None:
        try:
            for frame in frames:
                arrival = Arrival(time.monotonic(), frame.timestamp_seconds, pop_idle_seconds())
                with self._condition:
                    self._enqueue_frame(frame, arrival)
                    if self._is_closed:
                        break
        except Exception as error:  # `wait_for_frame` raises it on the consumer's thread.
            self._error = error
        finally:
            with self._condition:
                self._has_ended = True
                self._condition.notify_all()

    def _enqueue_frame(self, frame: MovieFrame, arrival: Arrival) -> None:
        """If the queue is full, drops the oldest frame of a live source, and blocks any other source."""
        capacity = _MAX_CAPACITY_BYTES // max(1, frame.byte_count)
        capacity = max(_MIN_CAPACITY_FRAMES, min(_MAX_CAPACITY_FRAMES, capacity))
        is_full = len(self._pending) >= capacity
        self._record_arrival(arrival, is_full)
        if is_full and self.is_live:
            self._drop_oldest_frame()
        elif is_full:
            self._condition.wait_for(lambda: len(self._pending) < capacity or self._is_closed)
            self._arrivals.clear()  # The consumer has delayed them, so they do not describe the source.
        self._pending.append((arrival.clock_seconds, frame))
        self.received_count += 1
        self._condition.notify_all()

    def _record_arrival(self, arrival: Arrival, is_full: bool) -> None:
        arrivals = self._arrivals
        arrivals.append(arrival)
        window_start = arrival.clock_seconds - _OBSERVATION_SECONDS
        while len(arrivals) > _MIN_ARRIVAL_COUNT and arrivals[1].clock_seconds < window_start:
            arrivals.popleft()
        if self._may_be_live and not self.is_live:
            # A full queue is about to block the source, so the decision cannot wait as long.
            min_span = _OBSERVATION_SECONDS / (3 if is_full else 1)
            span = arrival.clock_seconds - arrivals[0].clock_seconds
            self.is_live = span > min_span and is_real_time(arrivals)

    def _drop_late_frames(self, processing_seconds: float) -> None:
        """Keeps at least the newest frame, and all of them if the consumer will catch up."""
        span = self._arrivals[-1].clock_seconds - self._arrivals[0].clock_seconds
        if processing_seconds <= _CATCH_UP_FRACTION * span / max(1, len(self._arrivals) - 1):
            return
        oldest_allowed = time.monotonic() - self._max_latency_seconds
        while len(self._pending) > 1 and self._pending[0][0] < oldest_allowed:
            self._drop_oldest_frame()

    def _drop_oldest_frame(self) -> None:
        self._pending.popleft()
        self.dropped_count += 1
