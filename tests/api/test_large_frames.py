"""Large frames are solved by channel, in tiles, or binned."""

import numpy as np
import pytest

import lensrecon
from lensrecon.models.mmcn import tiling
from lensrecon.physics import channels
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.pictures import read_picture
from lensrecon.sensor.prepared_psf import PreparedPsf


@pytest.mark.parametrize(("model", "options"), [("admm", {"iterations": 12, "tv": 1e-4}), ("mmcn", {})])
@pytest.mark.parametrize("white", [1, 0.95])
def test_solving_channels_separately_gives_the_same_result(pairs, monkeypatch, model, options, white):
    capture = read_picture(pairs / "raw/0000.png", "")
    capture = capture.clip(max=white * capture.max())
    psf = read_picture(pairs / "psf.npy", "") ** np.array([0.9, 1, 1.1])[:, None, None]
    expected = lensrecon.reconstruct(capture, psf, model, **options)
    monkeypatch.setattr(channels, "MAX_JOINT_CANVAS_PIXELS", 0)
    np.testing.assert_allclose(lensrecon.reconstruct(capture, psf, model, **options), expected, atol=1e-3)


@pytest.mark.slow
def test_tiled_result_matches_the_untiled_result(tmp_path, monkeypatch):
    camera = lensrecon.simulate(tmp_path / "wide", size=(100, 1111), count=1, mismatch=1)
    reconstructor = lensrecon.Reconstructor(camera / "psf.npy")
    expected = reconstructor(camera / "raw/0000.png")
    monkeypatch.setattr(tiling, "MAX_TILE_SIDE_PIXELS", 200)
    assert len(tiling.split_into_tiles(1111, 32)) == 4
    np.testing.assert_allclose(reconstructor(camera / "raw/0000.png"), expected, atol=1e-3 * expected.max())


@pytest.mark.parametrize(("downsample", "expected"), [("auto", 2), (1, 1)])
def test_max_pixel_count_limits_only_automatic_binning(downsample, expected):
    sharp_psf = read_frame(np.random.default_rng(0).random((800, 900)) ** 4, "PSF", {})
    assert PreparedPsf.from_psf(sharp_psf, "auto", {}).downsample == 1
    assert PreparedPsf.from_psf(sharp_psf, downsample, {}, None, 700_000).downsample == expected
