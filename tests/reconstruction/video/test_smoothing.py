"""Exposure, white balance and the automatic crop do not flicker in a movie."""

import numpy as np
import pytest

import lensrecon
from lensrecon.reconstruction.video.smoothing import AutoExposure
from tests.support.synthetic import make_block_scene
from tests.support.video import PSF, SHAPE, simulate_captures


def test_exposure_ignores_jitter_and_converges_to_a_new_level():
    rng, auto_exposure, scene = np.random.default_rng(0), AutoExposure(), make_block_scene(SHAPE)[None]
    gains = [1] * 40 + [0] * 3 + [3] * 70
    log_whites = np.log([auto_exposure.update(scene * gain * rng.normal(1, 0.03)).white for gain in gains])
    assert abs(np.diff(log_whites[:43])).max() < 0.01 and abs(np.diff(log_whites)).max() < 0.08
    assert log_whites[-1] - log_whites[0] == pytest.approx(np.log(3), abs=0.07)


def test_averaged_white_balance_converges_after_a_change_of_lighting():
    capture = simulate_captures([np.dstack([make_block_scene(SHAPE, seed) for seed in range(3)])])[0]
    captures = [capture] * 4 + [capture * np.float32([2, 1, 1])] * 60
    reconstructor = lensrecon.Reconstructor(PSF, "wiener", focus=1, white_balance="auto", average="on")
    frames = reconstructor.stream(captures)
    ratios = np.array([frame[..., 0].mean() / frame[..., 1].mean() for frame in frames])
    assert ratios[4] > 1.8 and (np.diff(ratios[4:]) < 0).all() and ratios[-1] == pytest.approx(1, abs=0.03)


def test_white_balance_of_a_float_frame_does_not_depend_on_other_frames(cli):
    capture = simulate_captures([np.dstack([make_block_scene(SHAPE, seed) for seed in range(3)])])[0]
    captures = np.stack([capture * np.float32([1, green_gain, 1]) for green_gain in (1, 0.3, 0.6, 1.5)])
    np.save("movie.npy", captures)
    np.save("psf.npy", PSF)
    cli("wiener", "movie.npy", "--psf", "psf.npy", "--white-balance", "auto", "-o", "result.npy")
    reconstructor = lensrecon.Reconstructor(PSF, "wiener", white_balance="auto")
    expected = reconstructor.batch(list(captures))
    np.testing.assert_allclose(np.load("result.npy"), expected, atol=1e-4)
    np.testing.assert_allclose(list(reconstructor.stream(captures)), expected, atol=1e-4)


def test_automatic_crop_contains_a_moving_subject_throughout():
    scenes = np.zeros((5, *SHAPE))
    for index, scene in enumerate(scenes):
        scene[20:26, 14 + 6 * index :][:, :6] = 1
    reconstructor = lensrecon.Reconstructor(PSF, "wiener", focus=1, crop="auto")
    frames = np.stack(list(reconstructor.stream(simulate_captures(scenes, noise=1e-4))))
    assert frames[0].size < scenes[0].size / 2 and (frames.sum(axis=(1, 2)) > 30).all()


def test_unlit_frames_do_not_extend_the_automatic_crop():
    scenes = np.zeros((4, *SHAPE))
    scenes[1::2, 20:26, 30:36] = 1
    captures = simulate_captures(scenes, noise=1e-4)
    reconstructor = lensrecon.Reconstructor(PSF, "wiener", focus=1, crop="auto")
    shapes = [next(reconstructor.stream(movie)).shape for movie in (captures, captures[1::2])]
    assert shapes[0] == shapes[1] != SHAPE
