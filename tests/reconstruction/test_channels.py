"""Independent channels give what each gives as a grey capture."""

import numpy as np
import pytest
import tifffile

import lensrecon
from lensrecon.physics.magnification import magnify_psf
from tests.support.synthetic import make_block_scene, make_speckle_psf
from tests.support.video import simulate_captures

SHAPE = (64, 80)
PSFS = np.stack([make_speckle_psf(SHAPE, seed) for seed in range(5)]).astype(np.float32)


def simulate_channels(psfs, frame_count):
    """Returns uint16 (frames, channels, height, width), with a black level and focus for each channel."""
    channels = []
    for index, psf in enumerate(psfs):
        scenes = [make_block_scene(SHAPE, index) * (9000 - 2000 * frame) for frame in range(frame_count)]
        focused_psf = magnify_psf(psf[None], 1 + 0.12 * (index % 2))[0]
        channels.append(simulate_captures(scenes, focused_psf, noise=5, seed=index) + 500 * (index + 1))
    return np.stack(channels, axis=1).round().astype(np.uint16)


@pytest.mark.parametrize("model", ["wiener", "admm", pytest.param("mmcn", marks=pytest.mark.slow)])
def test_five_channel_time_series_matches_its_channels_alone(cli, model):
    movie = simulate_channels(PSFS, 2)
    tifffile.imwrite("movie.tif", movie, imagej=True, metadata={"axes": "TCYX"})
    tifffile.imwrite("psf.tif", PSFS, imagej=True, metadata={"axes": "CYX"})
    cli("reconstruct", "movie.tif", "--psf", "psf.tif", "--model", model, "-o", "out.tif", "--residual")
    result = tifffile.imread("out.tif")
    assert result.shape == tifffile.imread("out.residual.tif").shape == movie.shape
    for index, psf in enumerate(PSFS):
        expected = list(lensrecon.Reconstructor(psf, model).stream(movie[:, index]))
        np.testing.assert_allclose(result[:, index], expected, atol=1e-3 * np.max(expected))


@pytest.mark.parametrize("channel_count", [2, 4])
def test_channels_share_a_grey_psf_and_keep_their_own_dark_frames(cli, channel_count):
    capture = simulate_channels([PSFS[0]] * channel_count, 1)[0]
    dark = np.broadcast_to(
        np.arange(1, channel_count + 1, dtype=np.uint16)[:, None, None] * 500, capture.shape
    )
    capture[-1] = dark[-1]  # An unlit channel is no error.
    for name, image in (("raw.tif", capture), ("dark.tif", dark)):
        tifffile.imwrite(name, image, imagej=True, metadata={"axes": "CYX"})
    result = lensrecon.wiener("raw.tif", PSFS[0], dark="dark.tif")
    assert result.shape == (*SHAPE, channel_count) and not result[..., -1].any()
    for index in range(channel_count - 1):
        expected = lensrecon.wiener(capture[index], PSFS[0], dark=dark[index])
        np.testing.assert_allclose(result[..., index], expected, atol=1e-6)
    np.save("psf.npy", PSFS[0])
    cli("wiener", "raw.tif", "--psf", "psf.npy", "--crop", "auto", "--white-balance", "auto", "-o", "a.png")


def test_three_named_channels_are_not_rgb(tmp_path):
    capture = simulate_channels([PSFS[0]] * 3, 1)[0]
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP", "mCherry"]}}
    tifffile.imwrite(tmp_path / "raw.ome.tif", capture, photometric="minisblack", metadata=metadata)
    expected = np.dstack([lensrecon.wiener(channel, PSFS[0]) for channel in capture])
    np.testing.assert_allclose(lensrecon.wiener(tmp_path / "raw.ome.tif", PSFS[0]), expected, atol=1e-6)


def test_each_channel_may_have_a_psf_file_and_a_fixed_focus():
    capture = np.moveaxis(simulate_channels(PSFS[:2], 1)[0], 0, -1)
    result = lensrecon.wiener(capture, list(PSFS[:2]), channels=2, focus=1.12)
    np.testing.assert_allclose(
        result[..., 1], lensrecon.wiener(capture[..., 1], PSFS[1], focus=1.12), atol=1e-6
    )
