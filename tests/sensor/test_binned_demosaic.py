"""Demosaicing and binning in one step give what the two steps give."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import lensrecon
from lensrecon.io.pixel_formats import BAYER_PATTERNS
from lensrecon.sensor import frames
from lensrecon.sensor.bayer import demosaic
from lensrecon.sensor.binned_demosaic import demosaic_binned
from lensrecon.sensor.binning import bin_image
from tests.support.synthetic import make_speckle_psf, to_mosaic
from tests.support.video import make_panning_scenes, simulate_captures


@given(st.integers(8, 25), st.integers(8, 25), st.sampled_from(BAYER_PATTERNS), st.integers(1, 5))
def test_matches_demosaicing_followed_by_binning(height, width, pattern, factor):
    mosaic = np.random.default_rng(0).random((height, width), np.float32)
    expected = bin_image(demosaic(mosaic, pattern), factor)
    np.testing.assert_allclose(demosaic_binned(mosaic, pattern, factor), expected, atol=1e-6)


def test_binned_movie_of_mosaics_matches_its_stills(monkeypatch):
    psf = make_speckle_psf((96, 130))
    captures = simulate_captures(make_panning_scenes(3, psf.shape, is_colour=True), psf, noise=0.001)
    mosaics = [to_mosaic(capture, "GRBG") for capture in captures]
    mosaics[2] = mosaics[2].clip(max=0.9 * mosaics[2].max())
    factors = []
    monkeypatch.setattr(
        frames,
        "demosaic_binned",
        lambda *arguments: factors.append(arguments[2]) or demosaic_binned(*arguments),
    )
    options = {"bayer": "GRBG", "downsample": 3, "focus": 1, "black_level": 0}
    reconstructor = lensrecon.Reconstructor(psf, "wiener", **options)
    np.testing.assert_allclose(list(reconstructor.stream(mosaics)), reconstructor.batch(mosaics), atol=1e-4)
    assert factors == [3, 3, 3]  # Two frames, and one saturation mask.
