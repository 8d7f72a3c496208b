import numpy as np
import pytest

import lensrecon
from lensrecon.sensor.defects import find_saturated
from lensrecon.sensor.frames import read_frame
from tests.support.synthetic import (
    convolve_reference,
    make_noisy_capture,
    measure_psnr,
)

SHAPE = (96, 128)
for_each_model = pytest.mark.parametrize("model", ["wiener", "admm", "mmcn"])


@for_each_model
def test_hot_pixels_cause_no_ringing(model):
    capture, psf, scene = make_noisy_capture(SHAPE)
    clean = lensrecon.reconstruct(capture, psf, model)
    for image in (capture, psf):
        image[(0, 30, 50, 50, 95), (0, 40, 70, 71, 20)] = 1.2 * image.max() + 0.2
    assert read_frame(capture, "capture", {}).hot_pixel_count == 5
    assert measure_psnr(lensrecon.reconstruct(capture, psf, model), scene) > measure_psnr(clean, scene) - 0.2


def test_a_point_source_through_pinholes_is_not_hot_pixels():
    psf, scene = np.zeros(SHAPE), np.full(SHAPE, 0.01)
    psf[*np.random.default_rng(0).integers(30, 70, (2, 12))] = 1
    scene[40, 60] = 5
    assert lensrecon.reconstruct(convolve_reference(scene, psf), psf, "admm")[39:42, 59:62].sum() > 4


@for_each_model
def test_saturated_pixels_are_masked(model):
    capture, psf, scene = make_noisy_capture(SHAPE)
    clipped = capture.clip(max=np.quantile(capture, 0.97))
    undetected = clipped + np.random.default_rng(0).normal(0, 1e-5, SHAPE)
    clean, masked_psnr, unmasked_psnr = (
        measure_psnr(lensrecon.reconstruct(image, psf, model), scene)
        for image in (capture, clipped, undetected)
    )
    assert masked_psnr > max(clean - 1.5, unmasked_psnr + 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "noise", "colours"),
    [("mmcn", 0.3, 1), ("mmcn", 0.3, 3), ("mmcn", 0.002, 1), ("admm", 0.3, 3), ("admm", 0.002, 1)],
)
def test_saturated_pixels_are_masked_at_every_resolution(model, noise, colours):
    """The noisy frames are large enough to be solved on bins, or on a smaller canvas."""
    capture, psf, scene = make_noisy_capture((271, 351), noise)
    capture, scene = (np.dstack([image] * colours).squeeze() for image in (capture, scene))
    counts = (capture * 20_000 / capture.max()).clip(0).astype(np.uint16)
    clipped = counts.copy()
    clipped[101:108, 150:159] = 65535
    clean, masked_psnr = (
        measure_psnr(
            lensrecon.reconstruct(image, psf, model, downsample=1) * capture.max() * 65535 / 20_000, scene
        )
        for image in (counts, clipped)
    )
    assert masked_psnr > clean - 1


@pytest.mark.parametrize(("white", "dtype"), [(65535, "u2"), (65520, "u2"), (1023, "u2"), (1, "f4")])
def test_a_patch_at_full_scale_is_saturated(white, dtype):
    capture, psf, scene = make_noisy_capture((96, 128))
    counts = (capture * white / 2 / capture.max()).clip(0).astype(dtype)
    clean = lensrecon.wiener(counts, psf)
    counts[:8, :8] = white
    assert measure_psnr(lensrecon.wiener(counts, psf) / clean.max(), clean / clean.max()) > 30
    assert find_saturated((scene > 0.5)[None] * np.float32(255)) is None
