"""A movie or a directory has one black level, whatever each frame's brightness."""

import numpy as np
import pytest

import lensrecon
from tests.support.synthetic import make_block_scene, make_speckle_psf
from tests.support.video import simulate_captures

SHAPE = (64, 80)
PSF = make_speckle_psf(SHAPE)
BLACK_COUNTS = 4096
BLINKING, FADING = [1, 0] * 16, np.linspace(1, 0.05, 12)


def make_frames(gains):
    scenes = [make_block_scene(SHAPE) * gain * 20_000 for gain in gains]
    return (simulate_captures(scenes, PSF, noise=10) + BLACK_COUNTS).round().astype(np.uint16)


def assert_black_level_is_removed(results, frames):
    """Compares each result's total intensity with that under the true black level."""
    expected = lensrecon.Reconstructor(PSF, "wiener", focus=1, black_level=BLACK_COUNTS).stream(frames)
    totals, expected_totals = (np.sum(list(movie), axis=(1, 2)) for movie in (results, expected))
    np.testing.assert_allclose(totals, expected_totals, atol=0.01 * expected_totals.max())


@pytest.mark.parametrize("gains", [BLINKING, BLINKING[::-1], FADING])
def test_movie_has_one_level(gains):
    frames = make_frames(gains)
    assert_black_level_is_removed(lensrecon.Reconstructor(PSF, "wiener", focus=1).stream(frames), frames)


@pytest.mark.parametrize("gains", [BLINKING[:6], BLINKING[1:7]])
def test_live_source_has_the_level_once_it_has_shown_both_exposures(gains):
    frames = make_frames(gains)
    _, *results = lensrecon.Reconstructor(PSF, "wiener", focus=1).stream(iter(frames))
    assert_black_level_is_removed(results, frames[1:])


def test_directory_has_one_level_in_every_shard(tmp_path):
    frames = make_frames(BLINKING[:6])
    for index, frame in enumerate(frames):
        np.save(tmp_path / f"{index}.npy", frame)
    for shard_index in range(2):
        options = {"focus": 1, "output": tmp_path / "out", "format": "npy", "shard": (shard_index, 2)}
        lensrecon.reconstruct_files(tmp_path, PSF, "wiener", **options)
    assert_black_level_is_removed([np.load(tmp_path / f"out/{index}.npy") for index in range(6)], frames)
