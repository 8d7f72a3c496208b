"""A mask's PSF, against Fresnel integrals and geometric shadows."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.special
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.physics.images import crop_or_pad, make_centred_coordinates
from lensrecon.simulation import diffraction
from lensrecon.simulation.diffraction import (
    MaskGeometry,
    compute_diffraction_psf,
    compute_shadow_psf,
    propagate_field,
)


def test_slit_matches_fresnel_integrals():
    x, half_width, wavelength, distance = np.arange(-1024, 1024), 40.5, 0.25, 4000
    slit = torch.from_numpy(abs(x) < half_width).expand(4, -1).to(torch.complex128)
    limits = np.stack([half_width - x, -half_width - x]) * np.sqrt(2 / wavelength / distance)
    sines, cosines = scipy.special.fresnel(limits)
    expected = (np.diff(sines, axis=0) ** 2 + np.diff(cosines, axis=0) ** 2) / 2
    np.testing.assert_allclose(
        propagate_field(slit, wavelength, distance)[:1].abs() ** 2, expected, atol=0.02
    )


@pytest.mark.parametrize("shape", [(40, 48), (41, 47)])
def test_phase_lens_focuses_green_light_on_the_origin(shape):
    y, x = make_centred_coordinates((101, 101))
    heights = (-(y**2 + x**2) / (2 * 1000 * 0.54)) % 1
    red, green, _ = compute_diffraction_psf(heights, MaskGeometry(1, 3, 1, phase=2 * np.pi), shape)
    assert np.unravel_index(int(green.argmax()), shape) == (shape[0] // 2, shape[1] // 2)
    assert green.max() > 0.2 * green.sum() and green.max() > red.max()


@pytest.mark.parametrize("compute_psf", [compute_diffraction_psf, compute_shadow_psf])
@pytest.mark.parametrize(("source_distance", "expected_width"), [(np.inf, 30), (2, 45), (0.5, 90)])
def test_near_source_magnifies_a_uniform_shadow(compute_psf, source_distance, expected_width):
    row = compute_psf(torch.ones(30, 30), MaskGeometry(30, 30, 1, source_distance), (100, 100))[-1, 50]
    assert int((row > 0.5).sum()) == pytest.approx(expected_width, abs=1.5)
    np.testing.assert_allclose(row[50 - expected_width // 3 : 50 + expected_width // 3], 1, atol=0.03)


def test_large_sensor_falls_back_to_one_sample_per_pixel(monkeypatch):
    pattern, geometry = torch.rand(5, 5, generator=torch.Generator().manual_seed(0)), MaskGeometry(22, 2, 0.2)
    expected = compute_diffraction_psf(pattern, geometry, (72, 72))
    monkeypatch.setattr(diffraction, "MAX_SAMPLE_COUNT", 72 * 72)
    assert (compute_diffraction_psf(pattern, geometry, (72, 72)) - expected).norm() < 0.1 * expected.norm()


@given(st.integers(1, 7), st.integers(1, 7), st.integers(1, 12), st.integers(16, 19))
def test_shadow_matches_a_supersampled_pattern(row_count, column_count, mask_pitch, side):
    pattern = torch.rand(row_count, column_count, generator=torch.Generator().manual_seed(0))
    psf = crop_or_pad(compute_shadow_psf(pattern, MaskGeometry(mask_pitch, 4, 1), (side, side)), (side, side))
    samples = pattern.square().kron(torch.ones(2 * mask_pitch, 2 * mask_pitch))
    samples = crop_or_pad(samples, (8 * 41, 8 * 41))
    expected = crop_or_pad(torch.nn.functional.avg_pool2d(samples[None], 8), (side, side))
    np.testing.assert_allclose(psf, expected, atol=1e-5)


def test_shadow_scale_matches_a_real_gamma_ray_capture(shared):
    directory = shared / "cameras" / "gamma-ray"
    pattern = torch.from_numpy(tifffile.imread(directory / "mask.tif"))
    capture = tifffile.imread(directory / "100mm.tif").astype(np.float32)
    capture -= scipy.ndimage.gaussian_filter(capture, 3)
    peaks = {}
    for source_distance in (80, 100, 125):
        psf = compute_shadow_psf(pattern, MaskGeometry(80, 55, 20, source_distance), capture.shape)[0].numpy()
        peaks[source_distance] = scipy.signal.correlate(capture, psf - psf.mean()).max()
    assert peaks[100] > 3 * max(peaks[80], peaks[125])
