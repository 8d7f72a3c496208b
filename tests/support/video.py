"""Synthetic movies, and ffmpeg as an independent encoder and decoder."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from tests.support.synthetic import convolve_reference, make_block_scene, make_speckle_psf

SHAPE = (48, 64)
PSF = make_speckle_psf(SHAPE)
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")


def simulate_captures(scenes, psf=PSF, noise=0.0, seed=0):
    """Returns the captures of (frames, height, width[, 3]) scenes. `noise` is a standard deviation."""
    scenes = np.asarray(scenes)
    planes = np.moveaxis(scenes, -1, 1).reshape(-1, *psf.shape) if scenes.ndim == 4 else scenes
    captures = np.stack([convolve_reference(plane, psf) for plane in planes])
    if scenes.ndim == 4:
        captures = np.moveaxis(captures.reshape(len(scenes), 3, *psf.shape), 1, -1)
    return (captures + np.random.default_rng(seed).normal(0, noise, captures.shape)).astype(np.float32)


def make_panning_scenes(count, shape=SHAPE, is_colour=False):
    """Returns `count` (height, width[, 3]) scenes that move one pixel a frame, with a period of 12."""
    scene = (
        np.dstack([make_block_scene(shape, seed) for seed in range(3)])
        if is_colour
        else make_block_scene(shape)
    )
    return [np.roll(scene, step % 12 - 6, axis=1) for step in range(count)]


def quantise_captures(captures, white=65535):
    """Converts an array with values from 0 to 1 to integer counts from 0 to `white`."""
    return (captures.clip(0, 1) * white).round().astype(np.uint16 if white > 255 else np.uint8)


def run_ffmpeg(*arguments, input=None):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, input=input, stdout=subprocess.PIPE, check=True).stdout


def encode_video(path, frames, *options, rate=25):
    """Encodes 8-bit or 16-bit (frames, height, width[, 3]) samples. `rate` is in frames per second."""
    formats = {(3, 1): "gray", (3, 2): "gray16le", (4, 1): "rgb24", (4, 2): "rgb48le"}
    size = f"{frames.shape[2]}x{frames.shape[1]}"
    source = f"-f rawvideo -pix_fmt {formats[frames.ndim, frames.itemsize]} -r {rate} -s {size} -i -"
    return run_ffmpeg(*source.split(), *" ".join(options).split(), path, input=frames.tobytes())


def probe_video(path):
    """Returns ffprobe's fields for the first stream, and each frame's timestamp in seconds as "times"."""
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_streams", "-show_frames", str(path)]
    process = subprocess.run(command, capture_output=True, check=True)
    assert not process.stderr
    report = json.loads(process.stdout)
    timestamps = [float(frame["best_effort_timestamp_time"]) for frame in report["frames"]]
    return report["streams"][0] | {"times": timestamps}


def decode_video(path):
    """Returns (frames, height, width, 3) uint8 RGB."""
    stream = probe_video(path)
    flags = ("-sws_flags", "accurate_rnd+full_chroma_int")
    content = run_ffmpeg(
        "-i", path, "-vsync", "passthrough", *flags, "-f", "rawvideo", "-pix_fmt", "rgb24", "-"
    )
    return np.frombuffer(content, np.uint8).reshape(-1, stream["height"], stream["width"], 3)
