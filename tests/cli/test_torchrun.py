"""Reconstruction in several processes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_two_processes_divide_a_directory(cli, pairs):
    torchrun_options = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    arguments = [
        "reconstruct",
        pairs / "raw",
        "--psf",
        pairs / "psf.npy",
        "--model",
        "admm",
        "-o",
        "out",
        "--json",
    ]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *torchrun_options,
        "-m",
        "lensrecon",
        *arguments,
    ]
    lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines()
    written = sorted(Path(json.loads(line)["output"]) for line in lines)
    assert written == sorted(Path("out").iterdir()) and len(written) == 6
