"""`lensrecon.reconstruct` on synthetic scenes."""

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st

import lensrecon
from tests.support.synthetic import (
    convolve_reference,
    make_block_scene,
    make_noisy_capture,
    make_speckle_psf,
    measure_psnr,
)

each_model = pytest.mark.parametrize("model", ["wiener", "admm", "mmcn"])


@each_model
@pytest.mark.parametrize("shape", [(64, 80), (65, 79), (63, 96)])
@pytest.mark.parametrize("position", [(20, 50), (41, 17)])
def test_point_source_is_reconstructed_at_its_pixel(model, shape, position):
    psf, scene = make_speckle_psf(shape), np.zeros(shape)
    scene[position] = 1
    result = lensrecon.reconstruct(convolve_reference(scene, psf), psf, model)
    assert np.unravel_index(result.argmax(), shape) == position


@pytest.mark.parametrize("shape", [(192, 240), (197, 250), (203, 233)])
@pytest.mark.parametrize("factor", [2, 3, 4])
def test_binned_results_stay_registered(shape, factor):
    psf, scene = scipy.ndimage.gaussian_filter(make_speckle_psf(shape), 1), np.zeros(shape)
    scene[72:84, 132:144] = 1
    result = lensrecon.reconstruct(convolve_reference(scene, psf), psf, "admm", downsample=factor)
    assert result.shape == (shape[0] // factor, shape[1] // factor)
    centre = scipy.ndimage.center_of_mass(result * (result > result.max() / 20))
    assert centre == pytest.approx((78 / factor - 0.5, 138 / factor - 0.5), abs=0.1)


@each_model
@settings(max_examples=6)
@given(st.floats(-15, 15), st.floats(-15, 15))
def test_results_scale_with_the_capture_and_ignore_the_psfs_scale(model, capture_exponent, psf_exponent):
    capture, psf, _ = make_noisy_capture((48, 61))
    scaled = lensrecon.reconstruct(capture * 10**capture_exponent, psf * 10**psf_exponent, model)
    np.testing.assert_allclose(
        scaled / 10**capture_exponent, lensrecon.reconstruct(capture, psf, model), atol=2e-3
    )


@each_model
@settings(max_examples=10)
@given(st.integers(8, 70), st.integers(8, 70), st.sampled_from([(), (3,)]), st.sampled_from([(), (3,)]))
def test_accepts_any_size_in_grey_or_colour(model, height, width, capture_channels, psf_channels):
    rng = np.random.default_rng(height)
    capture = rng.random((height, width, *capture_channels))
    result = lensrecon.reconstruct(capture, rng.random((height, width, *psf_channels)), model)
    assert (result.shape, result.dtype) == (capture.shape, np.float32)
    assert np.isfinite(result).all() and result.min() >= 0 < result.max()


@pytest.mark.parametrize(("model", "min_psnr"), [("wiener", 24), ("admm", 29), ("fista", 29), ("mmcn", 29)])
def test_recovers_a_scene_at_its_own_brightness(model, min_psnr):
    capture, psf, scene = make_noisy_capture((128, 160))
    assert measure_psnr(lensrecon.reconstruct(capture, psf, model), scene) > min_psnr


@each_model
def test_grey_and_tinted_psfs_give_the_same_colour_result(model):
    capture, psf, _ = make_noisy_capture((48, 61))
    colour = capture[..., None] * [1, 0.5, 0.2]
    expected = lensrecon.reconstruct(colour, psf, model)
    for tint in ([1, 1, 1], [0.5, 1, 0.7], [1, 0, 0]):
        np.testing.assert_allclose(
            lensrecon.reconstruct(colour, psf[..., None] * tint, model), expected, atol=2e-3
        )


@each_model
def test_flat_captures_and_psfs_give_finite_results(model):
    flat, point = np.ones((32, 32)), np.zeros((32, 32))
    point[16, 16] = 1
    assert np.isfinite(
        [lensrecon.reconstruct(*images, model) for images in [(flat, point), (point, flat)]]
    ).all()


@pytest.mark.parametrize("model", ["wiener", "admm"])
def test_a_compact_psf_keeps_the_scenes_brightness(model):
    point = np.zeros((32, 32))
    point[16, 16] = 1
    assert np.median(lensrecon.reconstruct(np.ones((32, 32)), point, model)) == pytest.approx(1, abs=0.02)


def test_regularisation_makes_mmcn_smooth_a_fine_texture():
    _, psf, scene = make_noisy_capture((64, 80))
    rng = np.random.default_rng(0)
    capture = convolve_reference(scene * rng.uniform(0.5, 1.5, scene.shape), psf)
    capture += rng.normal(0, 0.01 * capture.mean(), capture.shape)
    default, strong = (lensrecon.reconstruct(capture, psf, regularisation=factor) for factor in (1, 300))
    assert abs(np.diff(strong)).sum() < 0.9 * abs(np.diff(default)).sum()


@pytest.mark.parametrize("model", ["wiener", "admm"])
def test_regularisation_smooths(model):
    capture, psf, _ = make_noisy_capture((64, 80))
    weak, strong = (lensrecon.reconstruct(capture, psf, model, regularisation=x) for x in (0.2, 20))
    assert abs(np.diff(strong)).sum() < 0.9 * abs(np.diff(weak)).sum()


def test_arrays_are_left_unchanged_and_a_reconstructor_is_reusable():
    capture, psf = (array.astype(np.float32) for array in make_noisy_capture((48, 61))[:2])
    before = capture.copy(), psf.copy()
    reconstructor = lensrecon.Reconstructor(psf, "admm")
    first = reconstructor(capture)
    reconstructor(capture[::-1])
    np.testing.assert_array_equal(reconstructor(capture), first)
    np.testing.assert_array_equal((capture, psf), before)


@pytest.mark.parametrize("level", [0, 1])
def test_mmcn_adds_no_structure_to_noise(level):
    """A dark or an evenly lit scene has no more structure than the classical solvers leave in it."""
    psf = make_speckle_psf((128, 160))
    capture = level + np.random.default_rng(0).normal(0, 0.02, psf.shape)
    network, classical = (
        lensrecon.reconstruct(capture, psf, model)[32:96, 40:120] for model in ("mmcn", "admm")
    )
    assert network.std() < 0.05 * level + 0.01 and network.std() < 2 * classical.std() + 0.005


@pytest.mark.parametrize("shift", [0, 9])
def test_default_model_preserves_an_image_from_a_lens(cli, shift):
    scene, psf = make_block_scene((64, 80)), np.zeros((64, 80))
    psf[32 + shift, 40] = 1
    np.save("psf.npy", psf)
    np.save("raw.npy", convolve_reference(scene, psf))
    cli("reconstruct", "raw.npy", "--psf", "psf.npy", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy")[:55], scene[:55], atol=0.02 * scene.max())


def test_a_compact_psf_does_not_brighten_the_edges():
    scene, psf = make_block_scene((128, 160)) + 0.5, np.zeros((128, 160))
    psf[58:70, 74:86] = np.random.default_rng(0).random((12, 12)) ** 4
    capture = convolve_reference(scene, psf)
    ratio = lensrecon.reconstruct(capture, psf) / scene
    assert ratio[10:-10, 10:30].mean() == pytest.approx(ratio[44:84, 60:100].mean(), rel=0.05)
