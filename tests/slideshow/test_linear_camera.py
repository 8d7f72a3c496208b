"""The steps of pairing: segmentation, regression and alignment."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.slideshow.linear_camera import LinearCamera, split_bands
from lensrecon.slideshow.matching import _find_best_path
from lensrecon.slideshow.segmentation import compute_signature, find_steady_runs
from tests.support.slideshows import capture_pictures, draw_pictures, record_captures

PICTURES = draw_pictures(12)
CAPTURES = capture_pictures(PICTURES, gamma=1)


def test_residuals_equal_explicit_leave_one_out_regression():
    slide_bands = split_bands(np.moveaxis(PICTURES, -1, 1) / 255, margin=0.25)
    camera = LinearCamera(split_bands(CAPTURES), slide_bands, np.arange(12), np.arange(12))
    model = camera.models[2]
    covariance = model.kernel[1:, 1:] + model.noise_variance * np.eye(11)
    prediction = model.kernel[0, 1:] @ np.linalg.solve(covariance, model.features[1:])
    np.testing.assert_allclose(camera.compute_residuals(model)[0], model.features[0] - prediction, atol=1e-7)


def test_wrong_training_pairs_do_not_confirm_themselves():
    slide_bands = split_bands(np.moveaxis(PICTURES, -1, 1) / 255, margin=0.25)
    slide_indices = np.array([*range(10), 11])
    camera = LinearCamera(split_bands(CAPTURES), slide_bands, np.arange(11), slide_indices)
    assert camera.compute_costs()[10].argmin() == 10


@given(st.integers(0, 9), st.lists(st.integers(0, 2), min_size=3, max_size=25))
def test_path_follows_repeats_skips_and_loops(start, steps):
    expected = (start + np.cumsum(steps)) % 10
    path, _ = _find_best_path(100.0 * (np.arange(10) != expected[:, None]))
    np.testing.assert_array_equal(path, expected)


@given(st.integers(0, 1000), st.integers(6, 20))
def test_each_slide_gives_one_run_without_fades(seed, frames_per_slide):
    frames = record_captures(CAPTURES[:8], None, ("timing", "fades", "flicker"), frames_per_slide, seed)
    runs = [run for run in find_steady_runs(np.array([*map(compute_signature, frames)])) if len(run) > 1]
    assert len(runs) == 8
    for run, expected in zip(runs, CAPTURES, strict=False):
        assert np.linalg.norm(frames[run].mean(axis=0) - expected) < 0.04 * np.linalg.norm(expected)
