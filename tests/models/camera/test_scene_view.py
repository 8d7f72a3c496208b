"""`--view scene`: a fitted camera's physics in front of the general network."""

import numpy as np
import pytest
import torch

import lensrecon
from lensrecon.calibration import field_prior
from lensrecon.models.camera.scene_view import correct_scene_captures, extrapolate_field_terms
from lensrecon.models.storage.general import load_general_model
from lensrecon.models.storage.weights import save_weights
from lensrecon.physics.coarse import compute_frame_coordinates
from lensrecon.physics.images import crop_or_pad
from lensrecon.physics.magnification import magnify_psf
from lensrecon.physics.operator import Operator
from lensrecon.physics.parallax import compute_parallax_kernels
from lensrecon.reconstruction.autofocus.estimators import ScaleEstimator
from lensrecon.reconstruction.autofocus.selection import make_psf_selector
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.synthetic import make_block_scene
from tests.support.training import make_square_aperture_camera

PAIRS = TEST_DATA_DIRECTORY / "format-1/pairs"


def test_correction_removes_sensor_response_and_parallax_outside_the_support():
    camera = make_square_aperture_camera()
    optics, operator = camera.optics, camera.build_operator()
    points = compute_frame_coordinates(operator, optics.coarse_canvas)
    is_on_screen = points.abs().amax(dim=-1) < 0.4
    optics.set_support(is_on_screen)
    optics.field[1:3, 0] = points.movedim(-1, 0)
    field_prior.set_kernel_spectrum(optics, operator)
    optics.envelope.fill_(1)
    kernels = torch.zeros_like(optics.field)
    kernels[1:3, 0] = compute_parallax_kernels(operator, optics.coarse_canvas)
    optics.set_kernels(kernels)
    optics.flat.uniform_(0.8, 1.2)
    optics.offset.fill_(0.02)
    scene = operator.pad(torch.from_numpy(make_block_scene(operator.sensor)).float())[None, None]
    expected, varying = operator(scene), optics.project_scenes(operator, scene)
    corrected = correct_scene_captures(operator, camera, varying / optics.flat + 0.02)
    assert (corrected - expected).norm() < 0.2 * (varying - expected).norm()


def test_only_the_linear_field_terms_continue_beyond_the_observed_area():
    x = torch.linspace(-3, 3, 96).expand(1, 8, -1)
    terms = torch.stack([x**0, x, x, x**2])
    result = extrapolate_field_terms(terms, x[0].abs() <= 1)
    assert torch.equal(result[:3], terms[:3])
    torch.testing.assert_close(result[3][x.abs() <= 1], terms[3][x.abs() <= 1])
    assert result[3][x.abs() > 2].abs().max() < 1e-3


@pytest.mark.parametrize("path", ["format-1/pairs", "format-2/unet", "format-3/adapted", "format-5/pairs"])
def test_older_weights_give_a_linear_scene_registered_to_the_capture(path):
    expected = lensrecon.reconstruct(PAIRS / "raw/0000.png", PAIRS / "psf.npy")
    result = lensrecon.reconstruct(
        PAIRS / "raw/0000.png", model=TEST_DATA_DIRECTORY / f"{path}.safetensors", view="scene"
    )
    assert np.corrcoef(result.ravel(), expected.ravel())[0, 1] > 0.85


@pytest.mark.slow
def test_scene_view_focuses_and_is_the_stored_default(tmp_path):
    model, path = load_general_model(), tmp_path / "camera.safetensors"
    model.calibration = camera = make_square_aperture_camera((96, 128), 64)
    camera.default_view = "scene"
    save_weights(path, model)
    scene = make_block_scene((96, 128)).astype(np.float32)
    near_psf = magnify_psf(crop_or_pad(camera.psf, (96, 128)).numpy(), 1.1)
    capture = Operator.from_psf(near_psf)(scene[None])[0]
    automatic, manual, unfocused = (
        np.corrcoef(lensrecon.reconstruct(capture, model=path, focus=focus).ravel(), scene.ravel())[0, 1]
        for focus in ("auto", 1.1, 1)
    )
    assert min(automatic, manual) > 0.95 > unfocused
    with pytest.raises(lensrecon.LensreconError, match="--view scene"):
        lensrecon.reconstruct(capture, model=path, view="truth", focus=1.1)


def test_truth_view_needs_trained_weights():
    with pytest.raises(lensrecon.LensreconError, match="--view truth does not apply to wiener"):
        lensrecon.reconstruct(PAIRS / "raw/0000.png", PAIRS / "psf.npy", "wiener", view="truth")


def test_autofocus_sees_the_capture_without_the_fixed_pattern(monkeypatch):
    camera, images = make_square_aperture_camera(), []
    flat_field = camera.optics.flat.uniform_(0.8, 1.2).numpy()
    monkeypatch.setattr(ScaleEstimator, "__call__", lambda _, image: images.append(image) or 1.0)
    make_psf_selector([camera.build_prepared_psf("camera")], "auto")(1 / flat_field[None])
    np.testing.assert_allclose(images, 1, rtol=1e-5)
    assert len(images) == 1
