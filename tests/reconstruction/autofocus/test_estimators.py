import numpy as np
import pytest
import scipy.ndimage

from lensrecon.reconstruction.autofocus.estimators import ScaleEstimator
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.prepared_psf import PreparedPsf
from lensrecon.simulation.camera import SimulatedCamera
from lensrecon.simulation.masks import MASK_GENERATORS
from lensrecon.simulation.scenes import sample_scene
from tests.support.optics import PSF, SCENE, SHAPE, magnify_reference, simulate_capture
from tests.support.synthetic import convolve_reference, make_speckle_psf

estimate_scale = ScaleEstimator(PSF[None].astype(np.float32))


def estimate_file_scale(psf, raw):
    prepared_psf = PreparedPsf.from_psf(read_frame(psf, "PSF", {}), "auto", {})
    return ScaleEstimator(prepared_psf.psf)(prepared_psf.read_capture(raw).image)


@pytest.mark.parametrize("scale", [0.6, 0.69, 0.72, 0.9, 0.97, 1.04, 1.38, 1.42, 1.65])
def test_the_scale_is_found_within_and_beyond_the_usual_range(scale):
    assert estimate_scale(simulate_capture(scale=scale)[None]) == pytest.approx(scale, rel=0.005)


def test_a_capture_with_little_bandwidth_is_focused():
    rng = np.random.default_rng(0)
    mask = np.kron(rng.random((64, 64)) < 0.5, np.ones((4, 4))).astype(np.float32)
    shadow = scipy.ndimage.gaussian_filter(magnify_reference(mask, 1.45), 7)
    capture = shadow + rng.normal(0, 0.25, shadow.shape)
    assert ScaleEstimator(mask[None])(capture[None]) == pytest.approx(1.45, rel=0.04)


@pytest.mark.parametrize("mask", MASK_GENERATORS)
def test_a_capture_in_focus_keeps_the_scale_of_one(mask):
    rng = np.random.default_rng(1)
    camera = SimulatedCamera.from_mask(rng, mask, SHAPE, (96, 96), 0)
    estimator = ScaleEstimator(camera.calibration_psf.numpy())
    for noise in (0.001, 0.01, 0.1, 1):
        assert estimator(camera.capture(sample_scene(rng, [], SHAPE), noise).numpy()) == 1


@pytest.mark.parametrize("previous_scale", [1.0, 1.17])
def test_the_previous_scale_is_kept_without_evidence(previous_scale):
    unrelated = [convolve_reference(SCENE, make_speckle_psf(SHAPE, seed)) for seed in range(1, 9)]
    unrelated += [np.random.default_rng(0).random(SHAPE), np.ones(SHAPE), SCENE]
    assert {estimate_scale(image[None], previous_scale) for image in unrelated} == {previous_scale}


@pytest.mark.parametrize(("name", "expected"), [("20mm", 1.43), ("50mm", 1), ("100mm", 0.86)])
def test_the_scale_of_a_real_gamma_ray_source(shared, name, expected):
    directory = shared / "cameras/gamma-ray"
    assert estimate_file_scale(directory / "psf.tif", directory / f"{name}.tif") == pytest.approx(
        expected, rel=0.02
    )


@pytest.mark.slow
def test_the_scale_of_real_captures(shared):
    directory = shared / "cameras/out-of-focus"
    assert estimate_file_scale(directory / "psf.jpg", directory / "b.jpg") == pytest.approx(1.22, abs=0.02)
    psf = np.load(shared / "dlmd/psf.npy")
    for raw in sorted((shared / "dlmd/train/raw").iterdir())[:3]:
        assert estimate_file_scale(psf, raw) == 1
        assert estimate_file_scale(magnify_reference(psf, 1.1), raw) == pytest.approx(0.9, abs=0.01)
