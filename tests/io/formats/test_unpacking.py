import struct

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

from lensrecon import LensreconError
from lensrecon.io.formats.unpacking import unpack_rows
from lensrecon.io.pixel_formats import parse_pixel_format
from lensrecon.sensor.frames import read_frame
from tests.support.raw_buffers import HEIGHT, PIXEL_FORMAT_NAMES, WIDTH, make_sensor_images, pack_rows
from tests.support.synthetic import (
    to_mosaic,
)


@given(
    st.sampled_from(PIXEL_FORMAT_NAMES),
    st.integers(8, 41),
    st.sampled_from([1, 16, 32, 64]),
    st.integers(0, 99),
)
def test_unpacking_inverts_packing(name, width, alignment, seed):
    pixel_format = parse_pixel_format(name)
    samples = np.random.default_rng(seed).integers(2**pixel_format.bits, size=(9, width))
    np.testing.assert_array_equal(
        unpack_rows(pack_rows(samples, name, alignment, b"\xa5"), pixel_format, width), samples
    )
    assert str(pixel_format) == name


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ((0, 100, 74, 60, 70), [16 * 96, 16 * 100, 16 * 110, 16 * 116]),
        ((0, 400, 54, 0, 1), [32 * 186, 32 * 250, 32 * 240, 32 * 177]),
        ((1, 10, 64, 5, 127), [64 * 5, 64 * 10, 64 * 10, 64 * 127]),
        ((2, 300, 0, 64, 64), [128 * 364, 128 * 364, 128 * 300, 128 * 300]),
        ((2, 480, 6, 100, 2), [128 * 484, 128 * 480, 128 * 390, 128 * 328]),
        ((2, 511, 127, 127, 127), [65535] * 4),
    ],
)
def test_pisp_quantisers_give_known_values(fields, expected):
    word = sum(value << shift for value, shift in zip(fields, (0, 2, 11, 18, 25), strict=True))
    # The odd pixels have the coarsest quantiser, with the codes 93, 94, 175 and 0.
    coarse = 3 + (13 + 16 * (94 + 176 * 5) << 2) + (15 + 16 * 176 * 10 << 17)
    row = np.frombuffer(struct.pack("<2I", word, coarse), np.uint8)[None]
    (samples,) = unpack_rows(row, parse_pixel_format("MONO_PISP_COMP1"), 8)
    assert samples[::2].tolist() == [min(65535, value + 2048) for value in expected]
    assert samples[1::2].tolist() == [256 * 93 + 2048, 512 * 47 + 2048, 65535, 2048]


@pytest.mark.parametrize("name", ["SBGGR10", "R16", "SRGGB10_CSI2P", "SGBRG12_CSI2P", "BGGR_PISP_COMP1"])
def test_packed_bytes_require_their_pixel_format(name):
    rows = pack_rows(make_sensor_images(name)[0], name, alignment=160)
    with pytest.raises(LensreconError, match="--pixel-format"):
        read_frame(rows, "capture", {})
    wrong_format = "SRGGB12_CSI2P" if "10_" in name else "SRGGB10_CSI2P"
    with pytest.raises(LensreconError, match="looks like --pixel-format") as caught:
        read_frame(rows, "capture", {"pixel_format": wrong_format, "frame_size": (WIDTH, HEIGHT)})
    assert (
        parse_pixel_format(caught.value.remedy.split()[-1][:-1]).packing == parse_pixel_format(name).packing
    )


@given(st.integers(0, 99), st.floats(0, 3), st.sampled_from([(1, 1, 1), (1, 0, 0), (0.1, 0.3, 1)]))
def test_8_bit_pixels_are_not_detected_as_packed(seed, blur, tint):
    image = scipy.ndimage.gaussian_filter(np.random.default_rng(seed).random((60, 96)) ** 8, blur)
    mosaic = to_mosaic(image[..., None] / image.max() * tint * 255, "RGGB").astype(np.uint8)
    assert read_frame(mosaic, "capture", {}).image.shape[1:] == (60, 96)


@pytest.mark.parametrize("pitch", [35, 42, 60, 63])
@pytest.mark.parametrize("pedestal", [0, 10])
def test_an_8_bit_lenslet_grid_is_not_detected_as_packed(pitch, pedestal):
    for left in range(5, 12):
        spots = np.zeros((120, 150))
        spots[10::10, left::pitch] = 1
        image = scipy.ndimage.gaussian_filter(spots, 0.9)
        counts = (image / image.max() * 240 + pedestal).round().astype(np.uint8)
        assert read_frame(counts, "PSF", {}).image.shape == (1, 120, 150)
