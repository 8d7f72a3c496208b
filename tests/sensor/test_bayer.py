import imageio.v3 as iio
import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.io.pixel_formats import BAYER_PATTERNS
from lensrecon.sensor.bayer import demosaic, detect_bayer_patterns
from lensrecon.sensor.frames import read_frame
from tests.support.files import write_dng
from tests.support.raw_buffers import HEIGHT, WIDTH, make_sensor_images
from tests.support.synthetic import (
    convolve_reference,
    make_block_scene,
    make_speckle_psf,
    measure_psnr,
    to_mosaic,
)

SHAPE = (96, 128)


def make_colour_images():
    """A capture and a PSF as a colour sensor sees them, and the scene."""
    psf = scipy.ndimage.gaussian_filter(make_speckle_psf(SHAPE), 1)
    scene = np.dstack([make_block_scene(SHAPE, seed) for seed in range(3)]) * [0.5, 1, 0.7]
    capture = np.dstack([convolve_reference(scene[..., index], psf) for index in range(3)])
    return capture, psf[..., None] / psf.max() * [0.5, 0.9, 0.7], scene


@given(st.integers(8, 15), st.integers(8, 15), st.sampled_from(BAYER_PATTERNS))
def test_demosaicing_is_bilinear(height, width, pattern):
    mosaic = np.random.default_rng(0).random((height, width))
    for index, actual in enumerate(demosaic(mosaic, pattern)):
        is_measured = to_mosaic(np.ones((height, width, 1)) * np.eye(3)[index], pattern)
        kernel = [[0, 1, 0], [1, 4, 1], [0, 1, 0]] if index == 1 else np.outer([1, 2, 1], [1, 2, 1])
        np.testing.assert_allclose(
            actual, scipy.ndimage.convolve(mosaic * is_measured, kernel, mode="mirror") / 4
        )


@pytest.mark.parametrize("pattern", BAYER_PATTERNS)
@pytest.mark.parametrize("tint", [(1, 1, 1), (1.4, 1, 1), (3, 1, 0.3), (0.1, 0.5, 2)])
def test_a_mosaic_is_detected_with_its_green_positions(pattern, tint):
    for image in make_colour_images()[:2]:
        assert pattern in detect_bayer_patterns(to_mosaic(image * tint, pattern))


@given(st.integers(8, 90), st.integers(8, 90))
def test_noise_and_stripes_are_not_a_mosaic(height, width):
    noise = np.random.default_rng(height).random((height, width))
    assert not detect_bayer_patterns(noise) and not detect_bayer_patterns(noise + np.arange(width) % 2)


def test_a_sparse_rgb_array_is_a_mosaic():
    mosaic = make_sensor_images("SGBRG10")[0]
    sparse = np.dstack(
        [
            mosaic * to_mosaic(np.ones((HEIGHT, WIDTH, 1), "u2") * colour, "GBRG")
            for colour in np.eye(3, dtype="u2")
        ]
    )
    expected = read_frame(mosaic, "capture", {"bayer": "GBRG"}).image
    np.testing.assert_array_equal(read_frame(sparse, "capture", {}).image, expected)


@pytest.mark.parametrize("pattern", BAYER_PATTERNS)
def test_a_dng_and_its_bare_mosaic_reconstruct_alike(cli, pattern):
    capture, psf, scene = make_colour_images()
    for name, image in (("raw", capture), ("psf", psf)):
        counts = (to_mosaic(image, pattern) * (4095 - 256) + 256).round()
        write_dng(f"{name}.dng", counts, pattern, 256, 4095)
        iio.imwrite(f"{name}.png", counts.astype(np.uint16) << 4)
    common = ("--model", "admm", "--format", "npy")
    assert "Warning" not in cli("reconstruct", "raw.dng", "--psf", "psf.dng", *common, "-o", "dng").stderr
    cli(
        "reconstruct",
        "raw.png",
        "--psf",
        "psf.png",
        "--bayer",
        pattern.lower(),
        "--black-level",
        4096,
        *common,
        "-o",
        "png",
    )
    assert measure_psnr(np.load("dng/raw.npy"), scene) > 23
    np.testing.assert_allclose(
        np.load("png/raw.npy") * 65535 / 16 / (4095 - 256), np.load("dng/raw.npy"), atol=2e-3
    )


def test_an_undeclared_mosaic_gives_a_warning_and_a_grey_result(cli):
    capture, psf, scene = make_colour_images()
    for name, image in (("raw", capture), ("psf", psf)):
        np.save(name, to_mosaic(image, "GRBG"))
    notes = cli("wiener", "raw.npy", "--psf", "psf.npy", "-o", "a.npy").stderr
    assert "raw.npy: the capture is a Bayer mosaic" in notes and "--bayer GRBG or --bayer GBRG" in notes
    assert measure_psnr(np.load("a.npy"), scene.mean(axis=-1)) > 25
