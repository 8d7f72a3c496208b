"""The residual is the capture's unexplained part, in standard deviations of its noise."""

import dataclasses

import numpy as np
import pytest

from lensrecon.reconstruction.pipeline import ReconstructionPipeline
from lensrecon.reconstruction.residual import compute_residual
from lensrecon.runtime.progress import SILENT
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.synthetic import convolve_reference, make_block_scene, make_speckle_psf

SHAPE = (96, 128)
PSF = make_speckle_psf(SHAPE)


def read_capture(image):
    options = {"device": "cpu", "focus": 1, "black_level": 0}
    return ReconstructionPipeline(PSF, "wiener", options, SILENT).read_capture(image)


def test_residual_of_the_true_scene_is_unit_noise_in_each_channel():
    scene = np.stack([make_block_scene(SHAPE, seed) for seed in range(3)]).astype(np.float32)
    unit_noise = np.random.default_rng(0).standard_normal(scene.shape)
    clean = np.stack([convolve_reference(channel, PSF) for channel in scene])
    capture = read_capture(clean + unit_noise * np.reshape([0.002, 0.005, 0.02], (3, 1, 1)))
    residual = compute_residual(capture, scene, None)
    assert residual.std(axis=(1, 2)) == pytest.approx([1, 1, 1], rel=0.1)
    assert np.corrcoef(residual.ravel(), unit_noise.ravel())[0, 1] > 0.98


def test_saturated_samples_have_no_residual():
    scene = make_block_scene(SHAPE)
    image = convolve_reference(scene, PSF) + np.random.default_rng(0).normal(0, 0.002, SHAPE)
    capture = read_capture(image.clip(max=0.9 * image.max()))
    residual = compute_residual(capture, scene[None].astype(np.float32), None)
    assert capture.saturated.any() and not residual[capture.saturated].any() and np.abs(residual).max() < 7


def solve_with_trained_weights(**options):
    """Returns a solution, and the camera model, which has fitted optics."""
    weights = TEST_DATA_DIRECTORY / "format-3/pairs.safetensors"
    pipeline = ReconstructionPipeline(None, weights, {"device": "cpu", **options}, SILENT)
    capture = pipeline.read_capture(TEST_DATA_DIRECTORY / "format-1/pairs/raw/0000.png")
    assert pipeline.solver.calibration.optics is not None
    return pipeline.solve_batch([capture])[0], pipeline.solver.calibration


@pytest.mark.parametrize("view", ["truth", "scene"])
def test_trained_weights_project_through_their_fitted_optics(view):
    solution, camera_model = solve_with_trained_weights(view=view, focus=1)
    solved, empty = (
        compute_residual(solution.capture, scene, camera_model)
        for scene in (solution.scene, np.zeros_like(solution.scene))
    )
    assert solved.shape == solution.capture.image.shape
    assert np.linalg.norm(solved) < 0.2 * np.linalg.norm(empty)


def test_the_scene_view_projects_at_the_focus_that_it_solved_with():
    solution, camera_model = solve_with_trained_weights(view="scene", focus=1.3)
    capture = solution.capture
    unfocused_capture = capture._replace(prepared_psf=dataclasses.replace(capture.prepared_psf, focus=1))
    focused = compute_residual(capture, solution.scene, camera_model)
    unfocused = compute_residual(unfocused_capture, solution.scene, camera_model)
    assert np.linalg.norm(focused) < 0.9 * np.linalg.norm(unfocused)
