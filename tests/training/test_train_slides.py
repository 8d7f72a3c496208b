import numpy as np
import pytest

import lensrecon
from lensrecon.models.storage.weights import load_weights
from tests.support.slideshows import PSF, capture_pictures, draw_pictures, record_captures, write_pictures
from tests.support.synthetic import to_mosaic


@pytest.mark.slow
def test_weights_from_a_raw_recording_store_its_sensor_options(cli, tmp_path, short_calibration):
    pictures = draw_pictures(13)
    pictures[5] = 0
    registered = np.pad(pictures[:, :, ::-1], [(0, 0), (6, 10), (14, 6), (0, 0)])  # As the camera sees them.
    write_pictures(tmp_path / "slides", registered)
    frames = record_captures(capture_pictures(pictures))
    mosaics = np.stack([to_mosaic(frame.transpose(1, 2, 0), "BGGR") for frame in frames])
    (mosaics * 900 + 64).round().astype("<u2").tofile("recording.raw")
    np.save("psf.npy", PSF)
    options = ("--pixel-format", "SBGGR10", "--frame-size", "64x48", "--widths", "4,4", "--minutes", 0.001)
    cli("train", "recording.raw", "--slides", "slides", "--psf", "psf.npy", *options)

    camera = load_weights(tmp_path / "recording.safetensors").calibration
    assert camera.default_view == "scene"
    expected = {"pixel_format": "SBGGR10", "frame_size": (64, 48), "black_level": pytest.approx(64, abs=2)}
    assert camera.readout == expected
    assert not list(tmp_path.glob(".lensrecon-*"))


def test_several_paths_need_slides():
    with pytest.raises(lensrecon.LensreconError, match="--slides"):
        lensrecon.train(["a", "b"])
