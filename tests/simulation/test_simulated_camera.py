"""The faults and the noise of a simulated camera."""

import numpy as np
import pytest
import torch

from lensrecon.physics import parallax
from lensrecon.physics.images import apply_gaussian_blur, crop_or_pad, make_centred_coordinates
from lensrecon.physics.operator import Operator
from lensrecon.simulation.camera import SimulatedCamera
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.synthetic import make_speckle_psf


@pytest.mark.parametrize(
    ("mismatch", "minimum", "maximum"), [(0, 0.999, 1.001), (1, 0.8, 0.97), (2.5, 0.5, 0.8)]
)
def test_off_axis_psf_decorrelates_with_mismatch(mismatch, minimum, maximum):
    point_sources = torch.zeros(2, 1, 200, 200)
    point_sources[0, 0, 100, 100] = point_sources[1, 0, 100, 195] = 1
    correlations = []
    for seed in range(6):
        camera = SimulatedCamera.from_mask(
            np.random.default_rng(seed), "contour", (200, 200), (150, 150), mismatch
        )
        on_axis, off_axis = camera.capture(point_sources, 0)
        correlations.append(np.corrcoef(on_axis[..., :105].ravel(), off_axis[..., 95:].ravel())[0, 1])
    assert minimum < np.mean(correlations) < maximum


def test_seeded_camera_matches_pinned_arrays():
    """Benchmarks and training recipes depend on the order of the random draws."""
    rng = np.random.default_rng(1)
    camera = SimulatedCamera.from_mask(rng, "diffuser", (32, 40), (26, 26), 2)
    capture = camera.capture(torch.tensor(rng.random((1, 48, 60))).float(), 0.02)
    expected_arrays = np.load(TEST_DATA_DIRECTORY / "simulated.npy")
    for actual, expected in zip([camera.calibration_psf[0], capture[0]], expected_arrays, strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.01 * expected.max())


@pytest.mark.parametrize("throughput", [1, 0.04])
def test_noise_variance_follows_throughput(throughput):
    psf = torch.tensor(make_speckle_psf((64, 64))).float()[None]
    camera = SimulatedCamera(np.random.default_rng(0), psf, (64, 64), 0, throughput)
    capture = camera.capture(torch.ones(1, 96, 96), 0.001)[0, 16:-16, 16:-16]
    expected = 0.001 * np.sqrt(0.85 / throughput + 0.15 / throughput**2)
    assert float(capture.std()) == pytest.approx(expected, rel=0.1)


def test_parallax_kernels_match_a_shifted_aperture():
    y, x = make_centred_coordinates((120, 120))

    def make_psf(shift_y, shift_x):
        return (30.5 - (y - shift_y).abs()).clamp(0, 1) * (30.5 - (x - shift_x).abs()).clamp(0, 1) / 60**2

    operator = Operator.from_psf(torch.from_numpy(make_psf(0, 0)[None].numpy()))
    kernels = torch.fft.fftshift(parallax.compute_parallax_kernels(operator, operator.canvas), dim=(1, 2))
    for kernel, step in zip(kernels, [(0, 3), (3, 0)], strict=True):
        expected = crop_or_pad(
            (make_psf(*step) - make_psf(-step[0], -step[1])) / 6 * parallax.APERTURE_SHIFT_PER_PARALLAX * 60,
            operator.canvas,
        )
        expected = apply_gaussian_blur(expected, 4)
        assert (apply_gaussian_blur(kernel, 4) - expected).norm() < 0.2 * expected.norm()
