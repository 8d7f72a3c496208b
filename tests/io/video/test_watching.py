"""Watched directories."""

import json
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import lensrecon
from lensrecon.io.video import watching
from tests.support.movies import (
    FRAMES,
    RAW_OPTIONS,
)
from tests.support.video import (
    PSF,
)


@pytest.mark.slow
def test_each_file_is_reconstructed_once_it_is_complete(start_process):
    Path("in").mkdir()
    Path("in/old.raw").write_bytes(FRAMES[0].tobytes())
    process = start_process("in", "--watch", *RAW_OPTIONS, "-o", "in", "--format", "npy")
    assert process.stdout.readline() == b"in/old.npy\n"
    Path("in/closed.raw").write_bytes(FRAMES[1, :20].tobytes())
    with Path("in/open.raw").open("wb", buffering=0) as file:
        file.write(FRAMES[2].tobytes() * bool(watching.is_open_for_writing(Path(file.name))))
        time.sleep(0.3)
        Path("in/marker.raw").write_bytes(FRAMES[0].tobytes())
        assert process.stdout.readline() == b"in/marker.npy\n"
        file.seek(0)
        file.write(FRAMES[2:4].tobytes())
    assert [process.stdout.readline() for _ in "ab"] == [b"in/open.00000.npy\n", b"in/open.00001.npy\n"]
    Path("in/closed.raw").write_bytes(FRAMES[1].tobytes())
    assert process.stdout.readline() == b"in/closed.npy\n"
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0 and not process.stdout.read()
    np.testing.assert_allclose(np.load("in/closed.npy"), lensrecon.wiener(FRAMES[1], PSF, focus=1), atol=1e-5)


@pytest.mark.slow
def test_watched_files_form_a_movie(start_process):
    Path("in").mkdir()
    process = start_process("in", "--watch", "-o", "in/out.npy", "--json")
    for index in range(3):
        np.save(f"in/{index}.npy", FRAMES[index])
        assert json.loads(process.stdout.readline())["frame"] == index
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0 and np.load("in/out.npy").shape == (3, 48, 64)


@pytest.mark.parametrize("extra", [[], ["--overwrite"]])
def test_a_capture_in_the_watched_directory_is_never_the_output(run_wiener, extra):
    Path("in").mkdir()
    np.save("in/1.npy", FRAMES)
    assert "overwrite an input" in run_wiener("in", "--watch", "-o", "in/1.npy", *extra, status=1).stderr
    np.testing.assert_array_equal(np.load("in/1.npy"), FRAMES)


def test_a_restarted_watch_keeps_the_earlier_movie(run_wiener):
    class InterruptingProgress(lensrecon.Progress):
        def result(self, outcome):
            if outcome.frame is not None and outcome.frame + 1 == frame_count:
                raise KeyboardInterrupt

    Path("in").mkdir()
    np.save("in/a.npy", FRAMES)
    for frame_count in (5, 2):  # noqa: B007
        lensrecon.reconstruct_files(
            "in", "psf.npy", "wiener", output="out.npy", watch=True, progress=InterruptingProgress()
        )
    assert (len(np.load("out.npy")), len(np.load("out.unfinished.npy"))) == (5, 2)
