import numpy as np
import pytest
import tifffile
from PIL import Image

from lensrecon import LensreconError
from lensrecon.sensor.psf_stack import PsfStack
from tests.support.files import read_psf_intensity
from tests.support.image_files import PAGES, RGB, to_channels_first


@pytest.mark.parametrize("is_marked", [True, False])
def test_a_thumbnail_is_skipped(tmp_path, is_marked):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(RGB[::2, ::2], subfiletype=int(is_marked))
        file.write(RGB)
    np.testing.assert_allclose(read_psf_intensity(tmp_path / "a.tif"), to_channels_first(RGB) / 255, 1e-6)


@pytest.mark.parametrize("stack", [PAGES, np.stack([PAGES.transpose(1, 2, 0)[::n] for n in (1, -1)])])
@pytest.mark.parametrize("writer", ["page by page", "at once", "imagej", "ome"])
def test_pages_are_planes(tmp_path, stack, writer):
    path, photometric = tmp_path / "a.tif", "rgb" if stack.ndim == 4 else "minisblack"
    if writer == "page by page":
        for page in stack:
            tifffile.imwrite(path, page, append=True)
    else:
        stack = (stack >> 4).astype(np.uint8) if writer == "imagej" else stack
        tifffile.imwrite(
            path,
            stack,
            photometric=photometric,
            imagej=writer == "imagej",
            ome=writer == "ome",
            metadata={"axes": "ZYXS"[: stack.ndim]},
        )
    assert len(PsfStack(path, {})) == len(stack)
    with pytest.raises(LensreconError, match=f"--psf-plane 0 to {len(stack) - 1}"):
        read_psf_intensity(path)
    np.testing.assert_array_equal(read_psf_intensity(path, psf_plane=1), read_psf_intensity(stack[1]))


def test_three_pages_of_a_tiff_are_not_colours(tmp_path):
    pages = [
        Image.fromarray(page)
        for page in np.random.default_rng(0).integers(255, size=(3, 9, 12), dtype=np.uint8)
    ]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    with pytest.raises(LensreconError, match="stack of 3"):
        read_psf_intensity(tmp_path / "a.tif")


def test_jpeg_compressed_tiff_is_rgb(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((32, 32, 3), (200, 100, 50), np.uint8), compression="jpeg")
    np.testing.assert_allclose(
        read_psf_intensity(tmp_path / "a.tif").mean(axis=(1, 2)) * 255, (200, 100, 50), atol=2
    )


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_a_12_bit_tiff_has_a_12_bit_white_level(tmp_path, photometric):
    tifffile.imwrite(tmp_path / "a.tif", PAGES[0], bitspersample=12, photometric=photometric)
    expected = PAGES[:1] / 4095 if photometric == "minisblack" else 1 - PAGES[:1] / 4095
    np.testing.assert_allclose(read_psf_intensity(tmp_path / "a.tif"), expected, atol=1e-6)


def test_imagej_composite_is_rgb(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PAGES, imagej=True, metadata={"axes": "CYX", "mode": "composite"})
    np.testing.assert_allclose(read_psf_intensity(tmp_path / "a.tif"), PAGES / 65535, 1e-6)


def test_an_imagej_lookup_table_does_not_change_the_counts(tmp_path):
    colormap = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", RGB[..., 0], imagej=True, colormap=colormap)
    np.testing.assert_allclose(read_psf_intensity(tmp_path / "a.tif")[0], RGB[..., 0] / 255, 1e-6)
