import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lensrecon
from lensrecon.sensor.frames import read_frame
from tests.support.files import read_psf_intensity
from tests.support.synthetic import (
    make_noisy_capture,
    to_mosaic,
)

SHAPE = (96, 128)


@given(
    st.sampled_from([8, 10, 12, 16]), st.booleans(), st.sampled_from(["<u2", ">u2", "i4", "i8", "f4", "f8"])
)
@settings(max_examples=8)
def test_bit_depth_alignment_and_type_change_only_the_scale(bits, is_high, dtype):
    capture, psf, _ = make_noisy_capture((48, 61))
    white_level = 2**bits - 1
    counts = (capture / np.quantile(capture, 0.98) * white_level).round().clip(0, white_level)
    counts[3, 3] = white_level
    expected = lensrecon.wiener(counts, psf)
    result = lensrecon.wiener((counts * 2 ** ((16 - bits) * is_high)).astype(dtype), psf)
    np.testing.assert_allclose(result / result.mean(), expected / expected.mean(), atol=0.02)


def test_black_level_and_ambient_light_are_removed():
    capture, psf, _ = make_noisy_capture(SHAPE)
    ambient = np.linspace(0.1, 0.3, SHAPE[1]) * np.ones(SHAPE)
    expected = lensrecon.wiener(capture, psf)
    for result in (
        lensrecon.wiener(capture + 0.2, psf + 0.2, black_level=0.2),
        lensrecon.wiener(capture + 0.2, psf, black_level=0.2),
        lensrecon.wiener(capture + ambient, psf, dark=ambient),
        lensrecon.wiener(capture + ambient + 0.2, psf, dark=ambient + 0.2, black_level=0.2),
    ):
        np.testing.assert_allclose(result, expected, atol=2e-3)


def test_each_channel_takes_its_own_given_black_level(cli):
    rgb = np.dstack([make_noisy_capture((48, 64))[0]] * 3).clip(0) * [900, 1000, 1100]
    levels = np.array([486, 256, 358])
    for image, offset, options in [
        (rgb, levels, {}),
        (to_mosaic(rgb, "GBRG"), to_mosaic(0 * rgb + levels, "GBRG"), {"bayer": "GBRG"}),
    ]:
        frame = read_frame(image + offset, "capture", options | {"black_level": levels})
        np.testing.assert_allclose(frame.image, read_frame(image, "capture", options).image, atol=1e-3)
    np.save("a.npy", rgb + levels)
    result = cli("wiener", "a.npy", "--psf", "a.npy", "--black-level", "486,256", status=1)
    assert "has 3 channels, but --black-level has 2 values" in result.stderr


def test_many_channels_are_converted_like_separate_files():
    capture = make_noisy_capture((48, 64))[0]
    channels = (
        np.stack([capture * gain + 100 for gain in (0, 50, 900, 60_000, 300_000)]).clip(0, 65535).astype("u2")
    )
    channels[1, 20, 30] = 3000
    frame = read_frame(channels, "capture", {"channels": 5})
    assert frame.hot_pixel_count == 1 and frame.saturated[4].any()
    for index in range(1, 5):
        actual, expected = frame.select_channel(index), read_frame(channels[index], "capture", {})
        np.testing.assert_array_equal(actual.image, expected.image)
        np.testing.assert_array_equal(actual.saturated, expected.saturated)


def test_white_balance_flip_crop_and_gamma_are_applied(cli, pairs):
    files = (pairs / "raw/0000.png", "--psf", pairs / "psf.npy", "-o", "a.npy")
    cli("wiener", *files)
    unprocessed = np.load("a.npy")
    cli("wiener", *files, "--white-balance", "2,1,0.5", "--flip=vertical", "--crop=5,6,20,30", "--gamma=2")
    np.testing.assert_allclose(np.load("a.npy"), np.sqrt(unprocessed * [2, 1, 0.5])[::-1][5:25, 6:36], 1e-5)
    cli("wiener", *files, "--white-balance", "auto")
    np.testing.assert_allclose(np.load("a.npy").mean(axis=(0, 1)), unprocessed.mean(), 1e-3)
    assert "the result is 64x80" in cli("wiener", *files, "--crop", "0,0,65,10", status=1).stderr


@pytest.mark.slow
def test_weights_remember_how_their_captures_are_read(cli, pairs, short_calibration):
    ambient = np.linspace(0.1, 0.2, 80) * np.ones((64, 1))
    np.save("dark.npy", ambient)
    Path("p/raw").mkdir(parents=True)
    Path("p/truth").symlink_to(pairs / "truth")
    for path in (pairs / "raw").iterdir():
        np.save(
            f"p/raw/{path.stem}", to_mosaic(read_psf_intensity(path).transpose(1, 2, 0), "RGGB") + ambient
        )
    options = ("--psf", pairs / "psf.npy", "--bayer", "RGGB", "--dark", "dark.npy")
    cli("train", "p", *options, "--minutes", 0.001)
    Path("dark.npy").rename("moved.npy")
    remembered, given = (
        json.loads(cli("evaluate", "p", "--model", "p.safetensors", "--json", *extra).stdout)["psnr"]
        for extra in ([], ["--bayer", "RGGB", "--dark", "moved.npy"])
    )
    assert remembered == given > 15
