import numpy as np
import pytest
import scipy.ndimage

import lensrecon
from tests.support.optics import PSF, SHAPE, simulate_capture
from tests.support.synthetic import make_speckle_psf, to_mosaic


def find_mismatches(psf, raw, **options):
    topics = ("out-of-focus", "turned", "other-camera")
    return [finding for finding in lensrecon.check(psf, raw, **options) if finding.topic in topics]


def test_defocus_is_distinguished_from_another_camera():
    def get_severities(psf, **options):
        return {
            finding.topic: finding.serious
            for finding in find_mismatches(psf, simulate_capture(scale=1.2), **options)
        }

    assert get_severities(PSF) == {"out-of-focus": False}
    assert get_severities(PSF, focus=1) == {"out-of-focus": True}
    assert get_severities(make_speckle_psf(SHAPE, 5)) == {"other-camera": True}


@pytest.mark.parametrize("given_flip", ["none", "vertical", "both"])
def test_a_wrong_flip_option_is_reported_with_the_right_one(given_flip):
    (finding,) = find_mismatches(PSF[:, ::-1], simulate_capture(), psf_flip=given_flip)
    assert (finding.topic, finding.remedy) == ("turned", "Give --psf-flip horizontal.")


@pytest.mark.parametrize("seed", range(3))
def test_a_rotated_blurred_psf_and_a_fixed_pattern_are_the_same_camera(seed):
    true_psf = scipy.ndimage.gaussian_filter(scipy.ndimage.rotate(PSF, 0.7, reshape=False), 0.7)
    gain = 1 + 0.1 * scipy.ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), 1)
    assert not find_mismatches(PSF, simulate_capture(true_psf) * gain)


def test_a_correct_mosaic_is_the_same_camera():
    psf = scipy.ndimage.gaussian_filter(PSF, 1)
    mosaics = [
        to_mosaic(image[..., None] * [0.5, 1, 0.7], "RGGB")
        for image in (psf, simulate_capture(psf, noise=0.03))
    ]
    assert not find_mismatches(*mosaics, bayer="RGGB")


@pytest.mark.slow
def test_faint_detail_on_a_broad_glow_is_the_same_camera(tmp_path):
    pairs = lensrecon.simulate(tmp_path / "pairs", mask="speckle", size=(1200, 1600), count=1, grey=True)
    assert not find_mismatches(pairs / "psf.npy", pairs / "raw")
