import struct
import zlib

import numpy as np
import pytest
import tifffile

from lensrecon.sensor.frames import read_frame
from tests.support.files import read_psf_intensity
from tests.support.image_files import RGB, SRGB_PROFILE, encode_tagged_png, to_channels_first


def decode_srgb(values):
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def make_icc_profile(curve):
    return bytes(128) + struct.pack(">I4sII", 1, b"gTRC", 144, len(curve)) + curve


@pytest.mark.parametrize(
    ("tag_type", "data", "curve"),
    [
        (b"sRGB", b"\0", decode_srgb),
        (b"cICP", bytes([1, 13, 0, 1]), decode_srgb),
        (b"iCCP", b"p\0\0" + zlib.compress(SRGB_PROFILE), decode_srgb),
        (b"iCCP", b"p\0\0" + zlib.compress(make_icc_profile(b"curv" + bytes(8))), lambda x: x),
        (
            b"iCCP",
            b"p\0\0" + zlib.compress(make_icc_profile(b"curv" + struct.pack(">IIH", 0, 1, 512))),
            np.square,
        ),
        (b"gAMA", struct.pack(">I", 45455), lambda x: x**2.2),
        (b"gAMA", struct.pack(">I", 100000), lambda x: x),
    ],
    ids=lambda value: (
        value.decode() if isinstance(value, bytes) and len(value) == 4 and value.isalpha() else ""
    ),
)
def test_png_tag_sets_the_curve_unless_encoding_is_given(tmp_path, tag_type, data, curve):
    (tmp_path / "a.png").write_bytes(encode_tagged_png(tag_type, data))
    values = to_channels_first(RGB) / 255
    for encoding, expected in [(None, curve(values)), ("linear", values), ("srgb", decode_srgb(values))]:
        frame = read_frame(tmp_path / "a.png", "capture", {"encoding": encoding})
        np.testing.assert_allclose(frame.image, expected, atol=1e-5)
        assert frame.saturated is None and not frame.is_jpeg


def test_tiff_icc_profile_sets_the_curve(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB, iccprofile=SRGB_PROFILE)
    np.testing.assert_allclose(
        read_psf_intensity(tmp_path / "a.tif"), decode_srgb(to_channels_first(RGB) / 255), atol=1e-5
    )
