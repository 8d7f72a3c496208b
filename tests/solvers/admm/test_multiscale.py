"""The default, multiscale ADMM."""

import dataclasses

import numpy as np
import pytest
import scipy.ndimage
import skimage.data
import torch

from lensrecon.physics import channels
from lensrecon.physics.operator import Operator
from lensrecon.solvers.admm.classical import solve_admm
from lensrecon.solvers.admm.fine_level import FULL_ITERATIONS, MIDDLE_ITERATIONS
from lensrecon.solvers.admm.multiscale import choose_canvases
from lensrecon.solvers.wiener import solve_wiener
from tests.support.masks import make_overfilled_camera
from tests.support.synthetic import convolve_reference, make_block_scene, make_speckle_psf, measure_psnr

SHAPE = (240, 320)


def make_operator(psf):
    return Operator.from_psf(torch.tensor(psf[None], dtype=torch.float32))


def to_batch(*captures):
    return torch.tensor(np.stack(captures)[:, None], dtype=torch.float32)


def reconstruct_grey(solve, psf, capture, **options):
    return solve(make_operator(psf), to_batch(capture), **options)[0, 0].relu().numpy()


def test_the_default_is_near_the_best_iteration_count_and_keeps_the_light():
    psf, scene = make_speckle_psf(SHAPE), np.pad(skimage.data.camera()[40:360:2, 16:496:2] / 255, 40) ** 2
    capture = convolve_reference(scene, psf)
    capture += np.random.default_rng(0).normal(0, 0.01 * capture.mean(), SHAPE)
    default, *others = (reconstruct_grey(solve_admm, psf, capture, iterations=n) for n in (None, 1, 10, 40))
    assert measure_psnr(default, scene) > max(measure_psnr(other, scene) for other in others) - 0.5
    assert (
        measure_psnr(default, scene) > measure_psnr(reconstruct_grey(solve_wiener, psf, capture), scene) + 2
    )
    assert default.mean() == pytest.approx(scene.mean(), rel=0.03)


def draw_disc(row, column, radius):
    y, x = np.indices(SHAPE)
    return (radius + 0.5 - np.hypot(y - row, x - column)).clip(0, 1)


@pytest.mark.parametrize(
    ("background", "added"),
    [
        (sum(draw_disc(110 + 4 * n, 130 + 11 * n, 2) for n in range(6)), 0.02 * draw_disc(70, 90, 2)),
        (draw_disc(120, 160, 25), 0.03 * draw_disc(65, 80, 12)),
        (np.pad(np.ones((160, 220)), ((40, 40), (50, 50))), 0.1 * draw_disc(98, 118, 9)),
    ],
    ids=["bead", "disc", "spot on a flat field"],
)
def test_a_faint_feature_keeps_most_of_its_light(background, added):
    psf = make_speckle_psf(SHAPE)
    light = np.stack([convolve_reference(image, psf) for image in (background, background + added)]).clip(0)
    captures = light + 0.005 * np.sqrt(light * light.mean()) * np.random.default_rng(0).normal(size=SHAPE)
    without_feature, with_feature = solve_admm(make_operator(psf), to_batch(*captures))[:, 0].relu().numpy()
    aperture = scipy.ndimage.maximum_filter(added, 5) > 0
    assert 0.65 < (with_feature - without_feature)[aperture].sum() / added.sum() < 1.3


def test_the_background_of_an_overfilled_sensor_stays_dark():
    psf, capture, scene = make_overfilled_camera()
    result = reconstruct_grey(solve_admm, psf, capture)
    assert np.sqrt(np.mean(result[scene == 0] ** 2)) < 0.04 * result[scene > 0].mean()


@pytest.mark.parametrize("background", [0.3, 0.9])
def test_a_scene_that_fills_the_field_of_an_overfilled_sensor_keeps_its_light(background):
    psf, capture, scene = make_overfilled_camera(background)
    result = reconstruct_grey(solve_admm, psf, capture) / capture.mean()
    assert np.quantile(result, 0.1) > 0.5 * background / scene.mean() and result.mean() < 1.2


def test_each_frame_of_a_batch_stops_on_its_own_canvas():
    psf, rng = scipy.ndimage.gaussian_filter(make_speckle_psf(SHAPE), 1.5), np.random.default_rng(0)
    light = convolve_reference(make_block_scene(SHAPE), psf)
    captures = to_batch(*(light + rng.normal(0, noise, SHAPE) for noise in (1e-6, 0.01)))
    operator, iterates = make_operator(psf), []
    for capture, expected in zip(captures, solve_admm(operator, captures), strict=True):
        result = solve_admm(operator, capture[None], callback=iterates.append)
        torch.testing.assert_close(result[0], expected, atol=0.01, rtol=0)
        torch.testing.assert_close(iterates[-1].scene, result.relu())
    assert [iterate.iteration for iterate in iterates] == [
        *range(1, FULL_ITERATIONS + 1),
        *range(1, MIDDLE_ITERATIONS + 1),
    ]


def test_a_mask_of_all_samples_changes_nothing():
    psf = make_speckle_psf(SHAPE)
    operator, captures = make_operator(psf), to_batch(convolve_reference(make_block_scene(SHAPE), psf))
    masked = dataclasses.replace(operator, valid_mask=operator.sensor_mask[None, None].bool())
    torch.testing.assert_close(solve_admm(masked, captures), solve_admm(operator, captures))


@pytest.mark.parametrize("is_overfilled", [False, True])
def test_channels_that_are_solved_in_turn_score_the_same(monkeypatch, is_overfilled):
    psf, capture, scene = make_overfilled_camera()
    capture = capture if is_overfilled else convolve_reference(scene, psf)
    colour = np.array([1, 0.7, 0.4])[:, None, None]
    operator, captures = make_operator(psf), torch.tensor(colour * capture, dtype=torch.float32)[None]
    joint_psnr = measure_psnr(solve_admm(operator, captures)[0].numpy(), colour * scene)
    monkeypatch.setattr(channels, "MAX_JOINT_CANVAS_PIXELS", 0)
    assert measure_psnr(solve_admm(operator, captures)[0].numpy(), colour * scene) > joint_psnr - 0.5


@pytest.mark.parametrize("level", [0, 1e-20, 1e10])
def test_a_uniform_capture_gives_a_finite_result(level):
    psf, _, _ = make_overfilled_camera()
    assert np.isfinite(reconstruct_grey(solve_admm, psf, np.full(psf.shape, level))).all()


@pytest.mark.parametrize("canvas", [(16, 24), (400, 640), (64, 4000), (4608, 6144)])
def test_canvases_grow_to_the_full_size(canvas):
    canvases = np.array(choose_canvases(Operator(None, canvas, canvas, canvas)))
    assert (
        tuple(canvases[-1]) == canvas and (np.diff(canvases, axis=0) >= 0).all() and not (canvases % 2).any()
    )
