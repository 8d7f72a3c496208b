import contextlib
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.support.movies import GREY_CAPTURES
from tests.support.video import PSF

WIENER_ARGUMENTS = ("wiener", "--psf", "psf.npy", "--focus", "1")
PROCESS_TIMEOUT_SECONDS = 60


@pytest.fixture
def run_wiener(cli):
    """Runs in a directory with `psf.npy`, and the movie `grey.npy`."""
    np.save("psf.npy", PSF)
    np.save("grey.npy", GREY_CAPTURES)
    return lambda *arguments, status=0: cli(*WIENER_ARGUMENTS, *arguments, status=status)


@pytest.fixture
def start_process(run_wiener):
    """Starts `lensrecon wiener` or ffmpeg as a child process, and kills it after the test."""
    if sys.platform == "win32":
        pytest.skip("sends signals")
    with contextlib.ExitStack() as stack:

        def start(*arguments, stdin=subprocess.PIPE):
            program = (
                () if arguments[0] == "ffmpeg" else (sys.executable, "-m", "lensrecon", *WIENER_ARGUMENTS)
            )
            process = subprocess.Popen(
                (*program, *arguments),
                bufsize=0,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # A shell's background job ignores SIGINT, and its children inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            timer = threading.Timer(PROCESS_TIMEOUT_SECONDS, process.kill)
            stack.callback(timer.cancel)
            timer.start()
            return process

        yield start
