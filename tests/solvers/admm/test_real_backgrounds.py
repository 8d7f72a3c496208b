"""The default ADMM leaves the dark regions of real captures dark, despite their model error."""

import numpy as np
import pytest

import lensrecon

# The capture, its PSF, the options, a dark region as (top, bottom, left, right) fractions of the frame, and
# the limit of that region's RMS over the result's 0.998 quantile.
CASES = [
    ("cameras/phase-mask/box.png", "psf.png", {}, (0.8, 1, 0, 1), 0.003),
    ("cameras/radial-mask/pawns.tiff", "psf.tiff", {}, (0, 1, 0, 0.25), 0.003),
    ("cameras/out-of-focus/b.jpg", "psf.jpg", {}, (0, 1, 0.7, 1), 0.003),
    (
        "cameras/full-frame-tape/smiley.png",
        "psf.png",
        {"encoding": "srgb", "downsample": 4},
        (0, 1, 0, 0.35),
        0.003,
    ),
    # The chart is so small that the 0.998 quantile is 2% of its peak.
    ("cameras/microscope/chart.tiff", "psf.mat", {"downsample": 4}, (0.65, 1, 0, 1), 0.05),
    ("paired/amplitude-mask/objects/Fox.png", "../psf.png", {}, (0, 0.4, 0, 1), 0.003),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("capture", "psf", "options", "region", "max_rms"), CASES, ids=[case[0] for case in CASES]
)
def test_the_background_stays_dark(shared, capture, psf, options, region, max_rms):
    capture_path = shared / capture
    result = np.atleast_3d(lensrecon.reconstruct(capture_path, capture_path.parent / psf, "admm", **options))
    top, bottom, left, right = (np.repeat(result.shape[:2], 2) * region).astype(int)
    background = result[top:bottom, left:right] / np.quantile(result, 0.998)
    assert np.sqrt(np.mean(background**2)) < max_rms


@pytest.mark.slow
def test_a_broad_dim_feature_survives_behind_a_radial_mask(shared):
    directory = shared / "cameras/radial-mask"
    result = lensrecon.reconstruct(directory / "pawns.tiff", directory / "psf.tiff", "admm")
    green_hat = result[105:120, 205:235, 1]
    assert green_hat.mean() > 0.02 * np.quantile(result, 0.998)
