"""How far the streams read ahead."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np

from lensrecon.reconstruction.pipeline import ReconstructionPipeline
from lensrecon.reconstruction.streaming import stream_movie
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.prepared_psf import Capture


def test_large_frames_are_not_read_ahead(cli, pairs, monkeypatch):
    events = []
    for name in ("read_capture", "solve_batch"):
        method = getattr(ReconstructionPipeline, name)
        monkeypatch.setattr(
            ReconstructionPipeline, name, lambda *arguments, m=method: events.append(m) or m(*arguments)
        )
    monkeypatch.setattr("lensrecon.reconstruction.streaming.LARGE_FRAME_PIXELS", 0)
    monkeypatch.setattr("lensrecon.reconstruction.streaming._READ_AHEAD_PIXELS", 0)
    cli("wiener", pairs / "raw", "--psf", pairs / "psf.npy")
    assert [event.__name__ for event in events] == ["read_capture", "solve_batch"] * 6


def test_read_ahead_is_limited_by_the_unbinned_size(cli, pairs, monkeypatch):
    batch_sizes, solve = [], ReconstructionPipeline.solve_batch
    monkeypatch.setattr(
        ReconstructionPipeline,
        "solve_batch",
        lambda *arguments: batch_sizes.append(len(arguments[1])) or solve(*arguments),
    )
    monkeypatch.setattr("lensrecon.reconstruction.streaming._MAX_DECODED_PIXELS", 2 * 64 * 80)
    cli("wiener", pairs / "raw", "--psf", pairs / "psf.npy", "--downsample", 2)
    assert batch_sizes == [1, 2, 2, 1]


def test_a_pipe_batches_its_backlog_and_never_waits_to_fill_a_batch():
    batch_sizes, backlog = [], iter([True, False, False, True, True, False])
    pipeline = SimpleNamespace(
        read_capture=lambda name: Capture(name, None, np.ones((1, 8, 8))),
        get_batch_size=lambda capture: 3,
        solve_batch=lambda captures: batch_sizes.append(len(captures)) or captures,
    )
    queue = SimpleNamespace(has_backlog=lambda: next(backlog), is_live=False)
    names = stream_movie(pipeline, "abcdefg", lambda _, capture: capture.name, True, queue)
    assert "".join(names) == "abcdefg" and batch_sizes == [2, 1, 3, 1]


def test_a_live_source_that_runs_ahead_has_one_frame_on_each_worker_and_keeps_its_order():
    unread, barrier = list("abcde!"), threading.Barrier(2, timeout=20)

    def read_capture(name):
        if unread.pop(0) == "!":
            raise LensreconError("is damaged.", file=name)
        return Capture(name, None, np.ones((1, 8, 8)))

    def solve_capture(capture):
        barrier.wait()  # It passes only if two frames are solved at once.
        if capture.name == "d":
            raise LensreconError("failed.")
        return capture

    with ThreadPoolExecutor(2) as workers:
        pipeline = SimpleNamespace(
            read_capture=read_capture,
            get_batch_size=lambda capture: 3,
            solve_batch=lambda captures: captures,
            count_workers=lambda capture: 2,
            start_solving=lambda capture: workers.submit(solve_capture, capture).result,
        )
        queue = SimpleNamespace(
            has_backlog=lambda: False, has_pending_frame=lambda: bool(unread), is_live=True
        )
        results = list(stream_movie(pipeline, "abcde!", lambda _, result: result, True, queue))
    names = [result.name if isinstance(result, Capture) else f"<{result.file}>" for result in results]
    assert "".join(names) == "abc<d>e<!>"
