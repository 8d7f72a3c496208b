"""Helpers for tests of `train` and `adapt`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

import lensrecon
from lensrecon.calibration.optics_setup import add_optics
from lensrecon.models.camera.model import CameraModel
from lensrecon.physics.images import crop_or_pad

TINY_SIZE = (32, 40)
TINY_NETWORK = ("--widths", "4,4")


class RecordingProgress(lensrecon.Progress):
    def __init__(self):
        self.text = ""

    def note(self, message):
        self.text += message + "\n"


def read_log(stem):
    return [json.loads(line) for line in Path(f"{stem}.metrics.jsonl").read_text().splitlines()]


def interrupt_after(monkeypatch, owner, method_name, call_count):
    """Makes a method raise `KeyboardInterrupt` after it has run `call_count` times."""
    method, remaining_calls = getattr(owner, method_name), iter(range(call_count))

    def call_or_interrupt(*arguments):
        if next(remaining_calls, None) is None:
            raise KeyboardInterrupt
        return method(*arguments)

    monkeypatch.setattr(owner, method_name, call_or_interrupt)


def run_two_processes(script):
    """Runs Python code under `torchrun`, on the CPU and over the loopback interface."""
    Path("job.py").write_text(script)
    launch = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, "job.py"]
    subprocess.run(command, check=True, timeout=600, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})


def make_square_aperture_camera(frame_shape=(48, 64), aperture_pixels=32):
    """Returns a grey camera with a speckled mask, and optics that are a plain convolution."""
    mask = torch.rand(1, aperture_pixels, aperture_pixels, generator=torch.manual_seed(0)) ** 8
    camera = CameraModel(crop_or_pad(mask, frame_shape), (1, *frame_shape), 1, (1, *frame_shape), 1)
    add_optics(camera, 0, 10)
    return camera.requires_grad_(False).eval()
