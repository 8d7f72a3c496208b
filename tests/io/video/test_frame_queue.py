"""Detection of live sources, and dropping of frames."""

import time

import numpy as np
import pytest

from lensrecon.io.sources import MovieFrame
from lensrecon.io.video.frame_queue import Arrival, FrameQueue, is_real_time


@pytest.mark.parametrize("live", ["yes", "no"])
def test_only_a_live_source_loses_frames_and_they_are_counted(live):
    queue = FrameQueue((MovieFrame("a", index, None) for index in range(300)), lambda: 0.0, live, 0)
    indices = [frame.index for frame in queue if not time.sleep(0.01 * (live == "yes"))]
    assert indices == sorted(indices) and indices[-1] == 299 and len(indices) + queue.dropped_count == 300
    assert (queue.dropped_count > 0) == (live == "yes")


def test_a_camera_is_distinguished_from_a_fast_or_irregular_source():
    ticks, rng = np.arange(16) / 30, np.random.default_rng(0)

    def is_camera(clocks, timestamps=[None] * 16, idle_seconds=0.02):
        return is_real_time([Arrival(*pair, idle_seconds) for pair in zip(clocks, timestamps, strict=True)])

    assert is_camera(ticks + rng.normal(0, 0.001, 16)) and is_camera(ticks + rng.normal(0, 0.01, 16), ticks)
    assert not is_camera(ticks / 4, ticks) and not is_camera(ticks * 4, ticks) and not is_camera(ticks / 20)
    assert not is_camera(rng.exponential(0.03, 16).cumsum())
    assert not is_camera(ticks, idle_seconds=0.001)


@pytest.mark.parametrize("live", ["yes", "no"])
def test_only_a_source_that_is_not_live_has_a_backlog(live):
    queue = FrameQueue(iter([MovieFrame("a", 0, None)]), lambda: 0.0, live, 0)
    assert queue.wait_for_frame() and queue.has_backlog() == (live == "no")
    assert len(list(queue)) == 1 and not queue.has_backlog()
