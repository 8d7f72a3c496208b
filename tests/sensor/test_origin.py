import numpy as np
import pytest
import scipy.ndimage

from lensrecon.sensor.origin import has_corner_origin
from lensrecon.sensor.pictures import read_picture
from lensrecon.sensor.prepared_psf import read_psf
from tests.support.synthetic import make_speckle_psf


def make_psf(kind, shape, rng):
    if kind == "compact":
        return make_speckle_psf(shape)
    if kind == "full-frame":
        return scipy.ndimage.gaussian_filter(rng.random(shape) ** 8, 1.5)
    squared_offsets = [(np.arange(size) - size // 2) ** 2 for size in shape]
    return np.exp(-np.add.outer(*squared_offsets) / 8)


@pytest.mark.parametrize("shape", [(96, 128), (95, 127)])
@pytest.mark.parametrize("pedestal", [0, 0.05])
@pytest.mark.parametrize("kind", ["compact", "full-frame", "spot"])
def test_a_corner_origin_is_centred_without_a_capture(shape, pedestal, kind):
    rng = np.random.default_rng(0)
    psf = make_psf(kind, shape, rng)
    psf = psf / psf.max() + pedestal + rng.normal(0, pedestal / 20, shape)
    assert not has_corner_origin(psf[None])
    np.testing.assert_allclose(read_psf(np.fft.ifftshift(psf)), read_psf(psf), atol=1e-6)


@pytest.mark.parametrize("side", [9, 24, 64])
@pytest.mark.parametrize("power", [1, 30, 1000])
def test_a_random_full_frame_mask_keeps_its_origin(side, power):
    masks = np.random.default_rng(0).random((40, 1, side, side + 3)) ** power
    is_single_spot = power == 1000  # A spot at a corner is indistinguishable from a corner origin.
    assert sum(map(has_corner_origin, masks)) <= is_single_spot


@pytest.mark.parametrize("count", [2, 3, 4, 6])
@pytest.mark.parametrize("extent", [0.5, 0.75, 0.9, 0.97])
def test_a_centred_lenslet_grid_keeps_its_origin(count, extent):
    psf = np.zeros((148, 200))
    positions = 0.5 + extent * np.linspace(-0.5, 0.5, count)
    psf[np.ix_((positions * 148).astype(int), (positions * 200).astype(int))] = 1
    assert not has_corner_origin(scipy.ndimage.gaussian_filter(psf, 0.8)[None])


@pytest.mark.parametrize("camera", ["diffuser-mono", "phase-mask", "microscope", "saturated-jpeg"])
def test_the_origin_of_a_real_psf_is_detected(shared, camera):
    psf = read_picture(next((shared / "cameras" / camera).glob("psf.*")), "PSF")
    assert not has_corner_origin(psf)
    assert has_corner_origin(np.fft.ifftshift(psf, axes=(1, 2)))
