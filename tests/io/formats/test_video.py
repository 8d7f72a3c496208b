"""Decoding of videos."""

import numpy as np
import pytest

import lensrecon
from lensrecon import LensreconError
from lensrecon.io.image_data import BT709, HLG, PQ
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.linearisation import to_linear
from tests.support.movies import (
    COLOUR_CAPTURES,
    GREY_CAPTURES,
    read_movie,
)
from tests.support.synthetic import to_mosaic
from tests.support.video import (
    PSF,
    SHAPE,
    encode_video,
    needs_ffmpeg,
    quantise_captures,
    run_ffmpeg,
)


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "options", "captures", "max_error"),
    [
        ("a.mkv", "-c:v ffv1", GREY_CAPTURES, 1e-5),
        ("a.mkv", "-c:v ffv1 -pix_fmt gbrp16le", COLOUR_CAPTURES, 1e-5),
        ("a.mkv", "-c:v ffv1 -pix_fmt gray12le", GREY_CAPTURES, 3e-4),
        ("a.nut", "-c:v rawvideo -pix_fmt gray16be", GREY_CAPTURES, 1e-5),
        ("a.nut", "-c:v rawvideo -pix_fmt rgb48le", COLOUR_CAPTURES, 1e-5),
        ("a.y4m", "-pix_fmt yuv444p10le -strict -1", COLOUR_CAPTURES, 2e-3),
        (
            "a.mp4",
            "-qp 0 -pix_fmt yuv444p10le -vf scale=out_color_matrix=bt709 -colorspace bt709",
            COLOUR_CAPTURES,
            2e-3,
        ),
        ("a.mp4", "-qp 0 -pix_fmt yuvj444p -metadata:s:v rotate=90", COLOUR_CAPTURES, 3e-3),
        ("a.h264", "-qp 0 -pix_fmt yuv444p", COLOUR_CAPTURES, 4e-3),
        (
            "a.mp4",
            "-c:v libx265 -x265-params lossless=1:log-level=0 -preset ultrafast -pix_fmt gbrp12le",
            COLOUR_CAPTURES,
            3e-4,
        ),
        ("a.avi", "-c:v rawvideo -pix_fmt bgr24", COLOUR_CAPTURES, 3e-3),
    ],
)
def test_videos_keep_their_bit_depth_range_and_matrix(tmp_path, name, options, captures, max_error):
    encode_video(tmp_path / name, quantise_captures(captures), options)
    assert np.sqrt(np.mean((read_movie(tmp_path / name) - captures) ** 2)) < max_error


@needs_ffmpeg
@pytest.mark.parametrize(
    ("options", "power"),
    [
        ("-c:v ffv1 -color_trc gamma28", 2.8),
        ("-qp 0 -pix_fmt yuv420p -color_trc linear", 1),
        ("-qp 0 -pix_fmt yuv420p", "srgb"),
        ("-c:v mjpeg -q:v 1 -pix_fmt yuvj444p", "srgb"),
        ("-qp 0 -pix_fmt yuv420p10le -color_trc bt709", "bt709"),
    ],
)
def test_the_transfer_curve_is_inverted(tmp_path, options, power):
    light = GREY_CAPTURES.clip(0)
    curves = {
        "srgb": np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055),
        "bt709": np.where(light < 0.018, 4.5 * light, 1.099 * light**0.45 - 0.099),
    }
    encode_video(
        tmp_path / "a.mkv",
        quantise_captures(encoded := curves[power] if power in curves else light ** (1 / power)),
        options,
    )
    for readout, expected in [({}, light), ({"encoding": "linear"}, encoded)]:
        assert np.abs(read_movie(tmp_path / "a.mkv", **readout).T - expected.T).mean() < 0.005


def test_transfer_curves_match_their_standards():
    np.testing.assert_allclose(to_linear(np.array([0, 0.5, 1]), HLG), [0, 1 / 12, 1], atol=1e-6)
    np.testing.assert_allclose(to_linear(np.array([0, 0.508078, 1]), PQ), [0, 0.01, 1], atol=1e-6)
    np.testing.assert_allclose(to_linear(np.array([0.045, 1]), BT709), [0.01, 1])


@needs_ffmpeg
def test_bayer_and_limited_range_grey_videos(tmp_path):
    mosaics = np.stack([to_mosaic(frame, "GRBG") for frame in quantise_captures(COLOUR_CAPTURES)])
    source = "-f rawvideo -pix_fmt bayer_grbg16le -s 64x48 -i - -c:v copy"
    run_ffmpeg(*source.split(), tmp_path / "a.nut", input=mosaics.tobytes())
    encode_video(tmp_path / "a.mkv", mosaics, "-c:v ffv1")
    for movie in (read_movie(tmp_path / "a.nut"), read_movie(tmp_path / "a.mkv", bayer="GRBG")):
        np.testing.assert_array_equal(movie, read_movie(mosaics, bayer="GRBG"))
    head = b"YUV4MPEG2 W64 H48 F25:1 Cmono XCOLORRANGE=LIMITED\n"
    frames = quantise_captures(GREY_CAPTURES * 219 / 255, 255) + 16
    (tmp_path / "a.y4m").write_bytes(head + b"".join(b"FRAME\n" + frame.tobytes() for frame in frames))
    np.testing.assert_allclose(read_movie(tmp_path / "a.y4m"), GREY_CAPTURES, atol=0.003)


@needs_ffmpeg
def test_a_psf_video_is_averaged_and_a_capture_video_is_not_a_still(tmp_path):
    noisy = PSF / PSF.max() * 0.8 + 0.1 + np.random.default_rng(0).normal(0, 0.02, (25, *SHAPE))
    encode_video(tmp_path / "a.mkv", quantise_captures(noisy), "-c:v ffv1")
    np.testing.assert_allclose(
        read_frame(tmp_path / "a.mkv", "PSF", {}).image[0], noisy.mean(axis=0), atol=1e-4
    )
    with pytest.raises(LensreconError, match="is a movie"):
        lensrecon.wiener(tmp_path / "a.mkv", PSF)


@needs_ffmpeg
def test_an_averaged_video_has_the_white_level_of_its_pixel_format(tmp_path):
    counts = np.random.default_rng(0).integers(60, 70, (3, *SHAPE), np.uint16)
    encode_video(tmp_path / "a.mkv", counts, "-c:v ffv1")
    frame = read_frame(tmp_path / "a.mkv", "dark frame", {"pixel_format": "R10"})
    np.testing.assert_allclose(frame.image[0], counts.mean(axis=0) / 1023, rtol=1e-5)
