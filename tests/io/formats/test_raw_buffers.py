from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import lensrecon
from lensrecon import LensreconError
from lensrecon.io.pixel_formats import parse_pixel_format
from lensrecon.sensor.frames import read_frame
from tests.support.raw_buffers import HEIGHT, PIXEL_FORMAT_NAMES, WIDTH, make_sensor_images, pack_rows


@pytest.mark.parametrize("name", [*PIXEL_FORMAT_NAMES, "BGGR_PISP_COMP1", "MONO_PISP_COMP1"])
@pytest.mark.parametrize("form", ["array", "flat array", "no header", "png"])
def test_a_buffer_reconstructs_like_its_samples(cli, name, form):
    pixel_format, images = parse_pixel_format(name), make_sensor_images(name)
    for role, image in zip(("raw", "psf"), images, strict=True):
        rows = pack_rows(image, name, padding_byte=b"\x7f")
        with Path(f"{role}.bin").open("wb") as file:
            if form == "png":
                Image.fromarray(rows).save(file, "PNG")
            elif form == "no header":
                file.write(rows.tobytes())
            else:
                np.save(file, rows if form == "array" else rows.ravel())
    size = f"{WIDTH}x{HEIGHT}"
    cli("wiener", "raw.bin", "--psf", "psf.bin", "--pixel-format", name, "--frame-size", size, "-o", "a.npy")
    expected = lensrecon.wiener(*images, bayer=pixel_format.pattern, black_level=2**pixel_format.bits // 16)
    np.testing.assert_allclose(
        np.load("a.npy") * (2**pixel_format.bits - 1) / 65535, expected, atol=expected.max() / 500
    )


def test_a_processed_psf_is_accepted_with_packed_captures():
    (capture, psf), name = make_sensor_images("R10_CSI2P"), "R10_CSI2P"
    options = {"pixel_format": name, "frame_size": (WIDTH, HEIGHT), "black_level": 64}
    expected = lensrecon.wiener(pack_rows(capture, name), pack_rows(psf, name), **options)
    for cleaned in ((psf - 64) / 400, psf - 64, ((psf - 64) * 0.8).round().astype(np.uint8)):
        np.testing.assert_allclose(
            lensrecon.wiener(pack_rows(capture, name), cleaned, **options), expected, atol=0.02
        )


def test_left_aligned_samples_keep_their_scale():
    capture = make_sensor_images("SBGGR10")[0]
    low, high = (
        read_frame(counts, "capture", {"pixel_format": "SBGGR10"}) for counts in (capture, capture << 6)
    )
    np.testing.assert_allclose(low.image, high.image, rtol=2e-3)


def test_a_dark_left_aligned_frame_keeps_its_scale():
    counts = 4096 + 4 * np.random.default_rng(0).integers(8, size=(16, 24), dtype=np.uint16)
    assert read_frame(counts, "dark frame", {"pixel_format": "R14"}).white_level == 65535


@pytest.mark.parametrize("shift", [0, 8])
@pytest.mark.parametrize("alignment", [1, 64])
def test_8_bits_in_16_are_read_or_refused_by_name(tmp_path, shift, alignment):
    counts = make_sensor_images("SRGGB8")[0]
    rows = pack_rows(counts << shift, "SRGGB16", alignment)
    options = {"pixel_format": "SRGGB8", "frame_size": (WIDTH, HEIGHT)}
    expected = read_frame(counts.astype(np.uint8), "capture", options).image
    np.testing.assert_allclose(read_frame(rows, "capture", options).image, expected, 0.005)
    rows.tofile(tmp_path / "a.raw")
    for source, readout in [(tmp_path / "a.raw", options), (rows, {"pixel_format": "SRGGB8"}), (rows, {})]:
        with pytest.raises(LensreconError, match="--pixel-format"):
            read_frame(source, "PSF" if readout is options else "capture", readout)


def test_a_headerless_file_requires_its_format_and_size(tmp_path):
    (tmp_path / "a.raw").write_bytes(bytes([40]) * 786432)  # LibRaw would infer a camera from this size.
    with pytest.raises(LensreconError, match=r"--pixel-format NAME and --frame-size"):
        read_frame(tmp_path / "a.raw", "capture", {})
    with pytest.raises(LensreconError, match="not whole frames"):
        read_frame(tmp_path / "a.raw", "capture", {"pixel_format": "R10_CSI2P", "frame_size": (800, 700)})


@settings(max_examples=150)
@given(
    st.sampled_from([*PIXEL_FORMAT_NAMES, "RGGB_PISP_COMP1", None]),
    st.none() | st.tuples(st.integers(8, 40), st.integers(8, 12)),
    st.lists(st.sampled_from([0, 1, 2, 3, 4, 8, 9, 10, 12, 16, 40, 64, 96]), min_size=1, max_size=3),
    st.sampled_from(["u1", "<u2", ">u2", "f4"]),
    st.sampled_from(["capture", "PSF"]),
)
def test_any_buffer_is_read_or_refused_with_a_message(name, size, shape, dtype, role):
    samples = np.random.default_rng(0).integers(256, size=shape).astype(dtype)
    try:
        intensity = read_frame(samples, role, {"pixel_format": name, "frame_size": size}).image
    except LensreconError as error:
        assert error.file == f"the {role}" and error.remedy
    else:
        assert min(intensity.shape[1:]) >= 8 and np.isfinite(intensity).all()
