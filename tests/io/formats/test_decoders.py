import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from lensrecon import LensreconError
from lensrecon.io.listing import list_images
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.pictures import read_picture
from tests.support.files import read_psf_intensity, write_dng
from tests.support.image_files import (
    IMAGE_WRITERS,
    PAGES,
    RGB,
    SRGB_PROFILE,
    encode_tagged_png,
    to_channels_first,
    write_netpbm,
)


@pytest.mark.parametrize("name", ["a.png", "a.npy", "a.npz", "a.mat", "v73.mat", "a.pnm", "turned.tiff"])
@pytest.mark.parametrize("suffix", [".jpg", ".dng", ".raw", ".dat", ""])
def test_format_is_detected_from_content(tmp_path, name, suffix):
    IMAGE_WRITERS[name](tmp_path / name, RGB)
    path = (tmp_path / name).rename(tmp_path / f"b{suffix}")
    np.testing.assert_allclose(read_psf_intensity(path), to_channels_first(RGB) / 255, 1e-6)


@pytest.mark.parametrize("shape", [(9, 13), (9, 13, 3)])
def test_bmp_and_10_bit_netpbm_are_scaled_by_their_white_level(tmp_path, shape):
    samples = np.random.default_rng(0).integers(255, size=shape, dtype=np.uint8)
    Image.fromarray(samples).save(tmp_path / "a.bmp")
    write_netpbm(tmp_path / "a.ppm", samples.astype(np.uint16) * 4, 1023)
    np.testing.assert_allclose(read_psf_intensity(tmp_path / "a.bmp"), to_channels_first(samples) / 255, 1e-6)
    np.testing.assert_allclose(
        read_psf_intensity(tmp_path / "a.ppm"), to_channels_first(samples) / 1023 * 4, 1e-6
    )


def test_pbm_ones_are_black(tmp_path):
    mask = RGB[..., 0] > 128
    Image.fromarray(mask).save(tmp_path / "a.pbm")
    rows = "\r\n".join(" ".join(str(int(not value)) for value in row) for row in mask)
    (tmp_path / "b.pbm").write_text(f"P1\r\n# a mask\r\n36 24\r\n{rows}\r\n")
    for path in list_images(tmp_path):
        np.testing.assert_array_equal(read_psf_intensity(path)[0], mask)


def test_jpeg_is_decoded_from_srgb_and_stays_in_sensor_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (24, 16), (128, 128, 128)).save(tmp_path / "a.jpg", exif=exif)
    np.testing.assert_allclose(
        read_psf_intensity(tmp_path / "a.jpg"), np.full((3, 16, 24), 0.2158), atol=1e-4
    )
    np.testing.assert_allclose(read_picture(tmp_path / "a.jpg", ""), 128 / 255)


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.tif"), ("CMYK", "a.jpg"), ("YCbCr", "a.tif")])
def test_cmyk_and_ycbcr_are_refused_by_name(tmp_path, mode, name):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name)
    with pytest.raises(LensreconError, match=mode):
        read_psf_intensity(tmp_path / name)


@pytest.mark.parametrize(
    "suffix", [".png", ".tif", ".jpg", ".bmp", ".pgm", ".npy", ".npz", ".mat", ".dng", ".txt"]
)
@pytest.mark.parametrize("content", [b"", b"not an image at all, only words"])
def test_unreadable_files_are_named(tmp_path, suffix, content):
    path = tmp_path / f"bad{suffix}"
    path.write_bytes(content)
    with pytest.raises(LensreconError, match=f"bad{suffix}: "):
        read_psf_intensity(path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [*IMAGE_WRITERS, "a.jpg", "a.bmp", "a.dng"])
def test_a_truncated_file_gives_one_error_message(tmp_path, capfd, name):
    path, samples = tmp_path / name, np.random.default_rng(0).integers(255, size=(96, 128), dtype=np.uint8)
    if name == "a.dng":
        write_dng(path, samples, "RGGB", 0, 255)
    else:
        IMAGE_WRITERS.get(name, lambda path, samples: Image.fromarray(samples).save(path))(path, samples)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(LensreconError, match="cut short"):
        read_psf_intensity(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*IMAGE_WRITERS, "tagged", "pages", "dng"])
def test_a_damaged_file_is_read_or_refused_with_a_message(tmp_path, name):
    path, rng = tmp_path / name, np.random.default_rng(0)
    extra_writers = {
        "tagged": lambda *_: path.write_bytes(
            encode_tagged_png(b"iCCP", b"p\0\0" + zlib.compress(SRGB_PROFILE, 0))
        ),
        "pages": lambda *_: tifffile.imwrite(path, PAGES, photometric="minisblack", iccprofile=SRGB_PROFILE),
        "dng": lambda *_: write_dng(path, PAGES[0], "RGGB", 64, 4095),
    }
    (IMAGE_WRITERS | extra_writers)[name](path, RGB)
    complete = np.fromfile(path, np.uint8)
    trial_count = 1 if name.endswith(".mat") else 25  # SciPy's and HDF5's parsers may crash on damaged input.
    for _ in range(trial_count):
        damaged = complete.copy()
        damaged[rng.integers(min(len(complete), 400), size=2)] = rng.integers(256, size=2)
        damaged.tofile(path)
        try:
            assert np.isfinite(read_psf_intensity(path, psf_plane=1 if name == "pages" else None)).all()
        except LensreconError as error:
            assert error.file == str(path)


def test_sensor_options_do_not_apply_to_a_preprocessed_png(tmp_path):
    (tmp_path / "a.png").write_bytes(encode_tagged_png(b"lrPp", b""))
    options = {"pixel_format": "SRGGB10_CSI2P", "frame_size": (30, 24), "encoding": "srgb", "black_level": 64}
    frame = read_frame(tmp_path / "a.png", "capture", options)
    np.testing.assert_allclose(frame.image, to_channels_first(RGB) / 255, 1e-6)
    assert frame.has_known_black_level
