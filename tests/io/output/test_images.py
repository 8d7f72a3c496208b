"""Exposure, cropping and tags of PNG and JPEG pictures."""

import io
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms
from skimage.color import xyz2rgb

import lensrecon
from lensrecon.io.output.images import compose_rgb, to_srgb
from lensrecon.io.output.levels import estimate_display_levels, find_lit_region
from tests.support.synthetic import convolve_reference, make_speckle_psf


def encode_srgb(grey):
    """scikit-image's sRGB codes for linear values."""
    return 255 * xyz2rgb(grey[..., None] * [0.95047, 1, 1.08883])[..., 1]


def make_square_on_noise(side, noise=0.01, shape=(600, 800)):
    """A textured square at row 200 and column 300, as a solver leaves it."""
    rng = np.random.default_rng(0)
    image = rng.normal(0, noise, shape)
    image[200 : 200 + side, 300 : 300 + side] += rng.uniform(0.3, 1, (side, side))
    return image.clip(0).astype(np.float32)


@pytest.fixture
def save_result(cli, pairs):
    def run_wiener(name, *options):
        cli("wiener", pairs / "raw/0000.png", "--psf", pairs / "psf.npy", "-o", name, *options)
        return np.load(name) if name.endswith("npy") else iio.imread(name)

    return run_wiener


@given(st.floats(-30, 30))
def test_a_noiseless_ramp_gets_the_srgb_curve_at_any_scale(decades):
    ramp = np.linspace(0.05, 1, 100, dtype=np.float32) * np.ones((50, 1), np.float32)
    np.testing.assert_allclose(to_srgb(ramp * 10**decades), encode_srgb(ramp), atol=0.8)


@pytest.mark.parametrize("side", [10, 30, 100, 300])
def test_a_subject_of_any_size_is_exposed_and_cropped_on_a_dark_background(side):
    image = make_square_on_noise(side)
    picture = to_srgb(image)
    subject = picture[200 : 200 + side, 300 : 300 + side]
    assert (subject == 255).mean() <= 0.03 and abs(np.median(subject) - encode_srgb(np.array(0.65))) < 8
    assert picture[:200].mean() < 2 and estimate_display_levels(image).noise == pytest.approx(0.01, rel=0.2)
    top, left, height, width = find_lit_region(image)
    margins = np.array([200 - top, 300 - left, top + height - 200 - side, left + width - 300 - side])
    assert (margins >= 0).all() and (margins <= 4 + side / 10).all()


@pytest.mark.parametrize("side", [4, 8, 12, 16, 24])
def test_a_halo_does_not_overexpose_its_subject(side):
    image = make_square_on_noise(side, noise=0.002)
    image[160:260, 260:360] += 0.005
    assert (to_srgb(image)[200 : 200 + side, 300 : 300 + side] == 255).sum() <= 1 + side**2 / 30


def test_a_glint_does_not_darken_its_subject():
    image = make_square_on_noise(300)
    plain = to_srgb(image).astype(int)
    image[300:302, 400:402] = 100
    assert np.abs(to_srgb(image) - plain).mean() < 0.5


def test_a_uniform_frame_is_not_cropped():
    for level in (0, 1):
        image = np.full((8, 9, 3), level, np.float32)
        assert find_lit_region(image) == (0, 0, 8, 9) and (to_srgb(image) == 255 * level).all()


def test_mid_tones_stay_visible_beside_a_noisy_background():
    image = np.random.default_rng(0).normal(0, 0.06, (96, 96)).clip(0).astype(np.float32)
    image[:32, :32], image[:32, 32:64] = 1, 0.06
    assert to_srgb(image)[:32, 32:64].min() > 55  # With no black point, 6% of white is code 69.


def test_only_srgb_pictures_are_tagged(save_result, pairs):
    linear = save_result("a.npy")
    black, white, _ = estimate_display_levels(linear)
    for stops in (0, -2):
        expected = encode_srgb(((linear - black) / (white - black) * 2**stops).clip(0, 1))
        np.testing.assert_allclose(save_result("a.png", "--exposure", stops), expected, atol=0.8)
        expected = 255 * (linear / white * 2**stops).clip(0, 1)
        np.testing.assert_allclose(
            save_result("linear.png", "--gamma", 1, "--exposure", stops), expected, atol=0.51
        )
    np.testing.assert_allclose(save_result("b.npy", "--exposure", 1.5), linear * 2**1.5, rtol=1e-6)
    save_result("a.jpg")
    with Image.open("a.png") as png, Image.open("a.jpg") as jpeg:
        assert png.info["srgb"] == 0
        assert "sRGB" in ImageCms.getProfileDescription(io.BytesIO(jpeg.info["icc_profile"]))
        assert jpeg.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ColorSpace] == 1
    for path in ("linear.png", pairs / "raw/0000.png", pairs / "truth/0000.png"):
        with Image.open(path) as untagged:
            assert not {"srgb", "gamma", "icc_profile"} & untagged.info.keys()


def test_crop_auto_keeps_the_lit_region_after_a_flip():
    scene = np.zeros((64, 80), np.float32)
    scene[20:28, 44:56] = 1

    psf = make_speckle_psf(scene.shape)
    result = lensrecon.reconstruct(convolve_reference(scene, psf), psf, "admm", flip="both", crop="auto")
    assert 8 <= result.shape[0] <= 22 and 12 <= result.shape[1] <= 26
    assert result.sum() == pytest.approx(scene.sum(), rel=0.2)


def test_trained_weights_keep_the_values_of_the_truth(cli):
    data = Path(__file__).parents[2] / "data/format-1"
    cli("reconstruct", data / "pairs/raw/0000.png", "--model", data / "pairs.safetensors", "-o", "a.png")
    np.testing.assert_allclose(iio.imread("a.png"), 255 * np.load(data / "expected.npy").clip(0, 1), atol=1.1)


@pytest.mark.parametrize("channel_count", [2, 4, 5, 9])
def test_each_channel_gets_its_own_hue(channel_count):
    one_channel_per_pixel = np.eye(channel_count, dtype=np.float32)[:, None]
    colours = compose_rgb(one_channel_per_pixel)[:, 0].T
    assert (colours.max(axis=1) == 1).all() and len(np.unique(colours, axis=0)) == channel_count
