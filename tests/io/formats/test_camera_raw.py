import io
import struct

import numpy as np
import pytest
import scipy.ndimage
import tifffile
from PIL import Image

from lensrecon import LensreconError
from lensrecon.sensor.frames import read_frame
from tests.support.files import read_psf_intensity, write_dng
from tests.support.raw_buffers import HEIGHT, WIDTH, make_sensor_images, pack_rows
from tests.support.synthetic import (
    to_mosaic,
)


def test_dng_is_linear_between_its_black_and_white_levels(tmp_path):
    intensity, black = np.array([0.5, 0.25, 0.125]), np.array([250, 254, 258, 262])
    mosaic = to_mosaic(np.ones((64, 96, 1)) * intensity, "BGGR") * (4095 - 256) + np.tile(
        black.reshape(2, 2), (32, 48)
    )
    mosaic[2:6, 2:6] = 3600  # A bright spot must not change the gain.
    write_dng(tmp_path / "a.dng", mosaic, "BGGR", black, 4095)
    np.testing.assert_allclose(read_psf_intensity(tmp_path / "a.dng")[:, 20:, :].T - intensity, 0, atol=2e-4)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("given", [None, 4096])
def test_linear_dng_black_level_is_subtracted_once(tmp_path, channels, given):
    intensity = scipy.ndimage.gaussian_filter(np.random.default_rng(0).random((channels, 48, 64)), (0, 2, 2))
    counts = (intensity * (65535 - 4096) + 4096).round().astype(np.uint16).transpose(1, 2, 0).squeeze()
    tags = [(50706, "B", 4, (1, 4, 0, 0)), (50714, "H", channels, [4096] * channels), (50717, "H", 1, 65535)]
    tifffile.imwrite(
        tmp_path / "a.tif",
        counts,
        photometric=34892,
        planarconfig="contig" if channels > 1 else None,
        extratags=tags,
        metadata=None,
    )
    np.testing.assert_allclose(
        read_frame(tmp_path / "a.tif", "capture", {"black_level": given}).image, intensity, atol=1e-4
    )


@pytest.mark.parametrize(("name", "order"), [("SGBRG10_CSI2P", 1), ("SBGGR12_CSI2P", 2)])
def test_appended_raw_data_replaces_the_jpeg(tmp_path, name, order):
    capture, jpeg = make_sensor_images(name)[0], io.BytesIO()
    Image.new("RGB", (32, 24), "grey").save(jpeg, "JPEG")
    header = b"BRCMo".ljust(208, b"\0") + struct.pack("<4H28xB", WIDTH, HEIGHT, 0, 16, order)
    content = (
        jpeg.getvalue()
        + header.ljust(32768, b"\0")
        + pack_rows(np.pad(capture, ((0, 16), (0, 0))), name).tobytes()
    )
    (tmp_path / "a.jpg").write_bytes(content)
    expected = read_frame(capture, "capture", {"pixel_format": name})
    np.testing.assert_array_equal(read_frame(tmp_path / "a.jpg", "capture", {}).image, expected.image)
    rng = np.random.default_rng(0)
    for _ in range(60):  # Any header gives a frame or a message.
        damaged = bytearray(content)
        damaged[len(jpeg.getvalue()) + rng.choice([*range(208, 216), 244])] = rng.choice([0, 1, 40, 255])
        (tmp_path / "a.jpg").write_bytes(damaged)
        try:
            assert np.isfinite(read_frame(tmp_path / "a.jpg", "capture", {}).image).all()
        except LensreconError as error:
            assert error.remedy or "limit" in error.problem
    (tmp_path / "a.jpg").write_bytes(content[:-99])
    with pytest.raises(LensreconError, match="raw data appended"):
        read_frame(tmp_path / "a.jpg", "capture", {})
