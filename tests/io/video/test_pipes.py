"""Movies through standard input and output."""

import io
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import lensrecon
from lensrecon.cli import main
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.video.byte_stream import ByteStream
from lensrecon.io.video.pipes import PipeReader
from lensrecon.sensor.frames import make_decode_options
from tests.support.movies import (
    FRAMES,
    RAW_OPTIONS,
)
from tests.support.video import (
    SHAPE,
    decode_video,
    encode_video,
    needs_ffmpeg,
    probe_video,
    run_ffmpeg,
)


@needs_ffmpeg
@pytest.mark.parametrize(
    "stream",
    [
        "-f nut -c:v rawvideo",
        "-f rawvideo",
        "-f image2pipe -c:v png",
    ],
)
@pytest.mark.slow
def test_no_frame_of_a_piped_file_is_dropped(start_process, stream):
    encode_video("a.mkv", np.tile(FRAMES, (10, 1, 1)), "-c:v ffv1")
    source = start_process("ffmpeg", "-v", "error", "-nostdin", "-i", "a.mkv", *stream.split(), "-")
    live_option = ["--live", "no"] * ("png" in stream)  # With no times, a slow encoder may pass for a camera.
    process = start_process(
        "-", "-o", "-", "--json", *RAW_OPTIONS * (stream == "-f rawvideo"), *live_option, stdin=source.stdout
    )
    sink = start_process("ffmpeg", "-v", "error", "-i", "-", "out.y4m", stdin=process.stdout)
    process.stdout.close()
    lines = [line for line in process.stderr.read().splitlines() if line.startswith(b"{")]
    assert [json.loads(line)["frame"] for line in lines] == [*range(120)]
    assert (process.wait(), sink.wait(), len(probe_video("out.y4m")["times"])) == (0, 0, 120)


@needs_ffmpeg
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, None])
@pytest.mark.slow
def test_each_live_frame_is_reported_at_once_and_stays_playable(start_process, stop_signal):
    process = start_process("-", *RAW_OPTIONS, "-o", "out.mp4", "--json")
    for index, frame in enumerate(FRAMES[:4]):
        process.stdin.write(np.pad(frame, ((0, 0), (0, 64))).tobytes())
        assert json.loads(process.stdout.readline())["frame"] == index
    if stop_signal:
        process.send_signal(stop_signal)
    else:
        process.stdin.write(bytes(100))
        process.stdin.close()
    assert "4 frames were saved in out.mp4" in process.stderr.read().decode()
    assert process.wait() == (stop_signal is None) and decode_video("out.mp4").shape == (4, 48, 64, 3)


@pytest.mark.slow
def test_closing_the_player_ends_the_run_with_a_message(start_process):
    np.save("a.npy", np.tile(FRAMES, (20, 1, 1)))
    process = start_process("a.npy", "-o", "-")
    assert process.stdout.read(9) == b"YUV4MPEG2"
    process.stdout.close()
    message = process.stderr.read().decode()
    assert "Traceback" not in message, message
    assert message.splitlines()[-1].startswith("The pipe was closed") and process.wait() == 0


@needs_ffmpeg
@pytest.mark.slow
def test_a_real_time_source_loses_frames_to_a_slow_model(start_process, monkeypatch):
    class SlowProgress(lensrecon.Progress):
        def note(self, message):
            notes.append(message)

        def result(self, _):
            time.sleep(0.25)

    encode_video("a.mkv", np.tile(FRAMES, (5, 1, 1)), "-c:v ffv1")
    source, notes = (
        start_process(
            "ffmpeg", "-v", "error", "-nostdin", "-re", "-i", "a.mkv", "-c:v", "copy", "-f", "nut", "-"
        ),
        [],
    )
    monkeypatch.setattr(sys, "stdin", open(source.stdout.fileno(), closefd=False))  # noqa: SIM115
    (outcome,) = lensrecon.reconstruct_files(
        "-", "psf.npy", "wiener", output="out.mkv", progress=SlowProgress()
    )
    assert f"Dropped {60 - outcome.frames} of 60 frames" in notes[-1]
    assert probe_video("out.mkv")["times"][-1] == pytest.approx(59 / 25, abs=0.01)


@pytest.fixture
def read_pipe(monkeypatch):
    """Returns the frames that a `PipeReader` finds in bytes, with None for each that fails."""

    def read(content, **readout):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        options = make_decode_options("capture", readout)
        with PipeReader("-", options, "no", 1) as pipe:
            frames = pipe.open_movie(options).read_frames()
            return [None if frame.has_error else frame.load().samples for frame in frames]

    return read


@pytest.mark.parametrize("padding", [0, 6, 14, 78])
@pytest.mark.parametrize("dark_noise", [0, 30])
@pytest.mark.parametrize("dark_count", [1, 7])
def test_dark_first_frames_do_not_decide_the_stride(read_pipe, padding, dark_noise, dark_count):
    frames = np.pad(FRAMES[..., 7:57] // 4, ((0, 0), (0, 0), (0, padding)))
    frames[:dark_count] = np.random.default_rng(0).integers(dark_noise + 1, size=frames[:dark_count].shape)
    found = read_pipe(frames.tobytes(), pixel_format="R16", frame_size=(50, 48))
    np.testing.assert_array_equal(found, frames[..., :50])


def test_a_dark_start_beyond_the_memory_limit_is_skipped_and_reported(read_pipe, monkeypatch):
    monkeypatch.setattr("lensrecon.io.video.pipes._MAX_HELD_BYTES", 10_000)
    frames = np.pad(FRAMES[..., 7:57], ((0, 0), (0, 0), (0, 14)))
    frames[:6] = 0
    error, *found = read_pipe(frames.tobytes(), pixel_format="R16", frame_size=(50, 48))
    assert error is None and 6 <= len(found) < 12
    np.testing.assert_array_equal(found, frames[-len(found) :, :, :50])


@needs_ffmpeg
@pytest.mark.parametrize("container", ["-c:v ffv1 -f nut", "-f yuv4mpegpipe -strict -1"])
def test_a_truncated_stream_ends_with_an_error_and_no_wrong_frame(read_pipe, container):
    content = encode_video("-", FRAMES, container)
    np.testing.assert_array_equal(np.squeeze(read_pipe(content)), FRAMES)
    *found, error = read_pipe(content[: len(content) * 5 // 8])
    assert error is None and len(found) in (6, 7)
    np.testing.assert_array_equal(np.squeeze(found), FRAMES[: len(found)])


@needs_ffmpeg
def test_a_copied_mjpeg_stream_keeps_its_full_range(read_pipe, tmp_path):
    """That is what the manual's line for a V4L2 camera sends."""
    ramp = np.broadcast_to(np.arange(0, 256, 4, np.uint8), (2, *SHAPE))
    encode_video(tmp_path / "camera.avi", ramp, "-c:v mjpeg -q:v 1 -pix_fmt yuvj422p")
    frame, _ = read_pipe(run_ffmpeg("-i", tmp_path / "camera.avi", "-c:v", "copy", "-f", "nut", "-"))
    np.testing.assert_allclose(frame[1] / 256, ramp[0], atol=2)


def test_a_pause_inside_a_frame_counts_as_idle_time(monkeypatch):
    """Without `--flush`, a frame's tail arrives with the next, so the pipe is not empty after a frame."""
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb") as reader, os.fdopen(write_descriptor, "wb", buffering=0) as writer:
        stream = ByteStream(reader, threading.Event())
        writer.write(bytes(90))
        assert len(stream.read_exactly(90)) == 90 and stream.pop_idle_seconds() == 0
        poll = stream._poll
        monkeypatch.setattr(stream, "_poll", lambda timeout_seconds: poll(0) or not writer.write(bytes(100)))
        assert len(stream.read_exactly(10)) == 10 and stream.pop_idle_seconds() > 0


def test_a_pipe_does_not_replace_a_result_of_unknown_length(run_wiener):
    WriteGuard().write_image(Path("out.npy"), FRAMES)  # As in version 0.5.0, its record has no frame count.
    arguments = ["wiener", "-", "--psf", "psf.npy", "--focus", "1", *RAW_OPTIONS, "-o", "out.npy"]
    assert CliRunner().invoke(main, arguments, input=FRAMES[:3].tobytes()).exit_code == 0
    assert (len(np.load("out.npy")), len(np.load("out.unfinished.npy"))) == (len(FRAMES), 3)


@pytest.mark.parametrize("output", ["out.npy", "out"])
def test_a_pipe_that_ends_early_replaces_nothing(run_wiener, cli, output):
    def run_with_input(content, *extra):
        arguments = ["wiener", "-", "--psf", "psf.npy", "--focus", "1", *RAW_OPTIONS, "-o", output, *extra]
        return CliRunner().invoke(main, arguments, input=content)

    def read_results():
        return {path: path.read_bytes() for path in Path().rglob("*.*") if "unfinished" not in path.name}

    assert run_with_input(FRAMES[:5].tobytes()).exit_code == 0
    complete = read_results()
    assert run_with_input(FRAMES[6:].tobytes()[:-9], "--overwrite").exit_code == 1
    assert read_results() == complete
    run_with_input(FRAMES[9:].tobytes())
    assert read_results() == complete
    assert run_with_input(FRAMES[9:].tobytes(), "--overwrite").exit_code == 0
    assert len(np.load(output) if output == "out.npy" else [*Path(output).glob("stdin.0*")]) == 3
