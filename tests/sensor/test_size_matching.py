import numpy as np
import pytest

import lensrecon
from tests.support.synthetic import convolve_reference, make_noisy_capture, measure_psnr

SHAPE = (96, 128)
for_each_model = pytest.mark.parametrize("model", ["wiener", "admm", "mmcn"])


@pytest.mark.parametrize("factor", [2, 3])
def test_sizes_that_differ_by_a_binning_are_matched(cli, factor):
    images = dict(zip(("raw", "psf"), make_noisy_capture((48, 61)), strict=False))
    for name, image in images.items():
        np.save(name, image)
        np.save(f"large-{name}", np.pad(np.kron(image, np.ones((factor, factor))), (0, 1), "edge"))
    for raw, psf, binned in [("large-raw.npy", "psf.npy", "capture"), ("raw.npy", "large-psf.npy", "PSF")]:
        assert f"Binning the {binned} by {factor}" in cli("wiener", raw, "--psf", psf, "-o", "a.npy").stderr
        np.testing.assert_allclose(np.load("a.npy"), lensrecon.wiener(*images.values()), atol=1e-3)


@for_each_model
def test_a_cropped_sensor_uses_the_whole_psf(model):
    capture, psf, scene = make_noisy_capture(SHAPE)
    window = np.s_[14:82, 20:108]
    with pytest.raises(lensrecon.LensreconError, match=r"68x88.*96x128.*--cropped-sensor"):
        lensrecon.reconstruct(capture[window], psf, model)
    window = np.s_[24:72, 34:94]  # It cuts the PSF.
    result = lensrecon.reconstruct(capture[window], psf, model, cropped_sensor=True)
    assert (
        measure_psnr(result, scene[window])
        > measure_psnr(lensrecon.reconstruct(capture[window], psf[window], model), scene[window]) + 1
    )


@pytest.mark.parametrize("size", [(70, 90), (63, 128), (72, 96), (48, 64), (47, 63)])
@pytest.mark.parametrize("pedestal", [0, 0.1])
def test_a_psf_cropped_to_its_pattern_is_padded(size, pedestal):
    _, psf, scene = make_noisy_capture((96, 128))
    window = tuple(
        np.s_[full // 2 - side // 2 : full // 2 - side // 2 + side]
        for full, side in zip(psf.shape, size, strict=True)
    )
    padded = np.zeros_like(psf)
    padded[window] = psf[window]
    capture = convolve_reference(scene, padded)
    np.testing.assert_allclose(
        lensrecon.wiener(capture, psf[window] + pedestal), lensrecon.wiener(capture, padded), atol=0.02
    )
