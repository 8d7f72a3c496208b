import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lensrecon import LensreconError
from lensrecon.io.video.movies import find_movie
from lensrecon.sensor.frames import make_decode_options, read_frame
from lensrecon.sensor.pictures import read_picture
from tests.support.files import read_psf_intensity
from tests.support.image_files import IMAGE_WRITERS, RGB, read_movie_frames, to_channels_first
from tests.support.raw_buffers import make_sensor_images


@given(st.integers(8, 20), st.integers(8, 20), st.sampled_from(["<f2", ">f4", "<f8"]))
def test_array_layouts_agree(height, width, dtype):
    image = np.random.default_rng(0).random((height, width, 3)).astype(dtype)
    first, opaque = to_channels_first(image), np.dstack([image, np.ones((height, width))])
    layouts = [image, image[None], image[:, :, None], image[..., None], first, first[None], first[:, None]]
    for layout in (*layouts, np.asfortranarray(image), opaque, to_channels_first(opaque)):
        np.testing.assert_array_equal(read_picture(layout, ""), first.astype(np.float32))
    grey = image[..., 0]
    for layout in (grey, grey[None, ..., None], opaque[..., ::3], to_channels_first(opaque[..., ::3])):
        np.testing.assert_array_equal(read_picture(layout, ""), grey[None].astype(np.float32))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((5, 20, 30), 0),
        ((20, 30, 12), 2),
        ((4, 20, 30), 0),
        ((20, 30, 2), 2),
        ((3, 20, 30, 1), 0),
        ((3, 20, 30, 3), 0),
        ((6, 3, 20, 30), 0),
        ((20, 30, 3, 7), 3),
        ((40, 20, 30, 3), 0),
    ],
)
def test_a_depth_stack_requires_psf_plane(shape, axis):
    stack = np.random.default_rng(0).random(shape)
    with pytest.raises(LensreconError, match=f"--psf-plane 0 to {shape[axis] - 1}"):
        read_psf_intensity(stack)
    np.testing.assert_array_equal(
        read_psf_intensity(stack, psf_plane=1), read_psf_intensity(stack.take(1, axis))
    )


@pytest.mark.parametrize("name", ["a.npy", "a.png", "turned.tiff"])
def test_a_fourth_plane_of_signal_is_not_alpha(tmp_path, name):
    IMAGE_WRITERS[name](tmp_path / name, np.dstack([RGB, RGB[..., 1] // 2 + RGB[..., 2] // 4]))
    with pytest.raises(LensreconError, match="4 planes"):
        read_psf_intensity(tmp_path / name)


@pytest.mark.parametrize(
    ("pattern", "cell_indices"),
    [("RGGB", (0, 1, 2, 3)), ("GBRG", (0, 1, 2, 3)), ("RGGB", (0, 1, 3, 2)), ("GRBG", (1, 0, 3, 2))],
)
def test_four_planes_are_interleaved_into_a_mosaic(pattern, cell_indices):
    mosaic = make_sensor_images(f"S{pattern}12")[0]
    planes = np.stack([mosaic[position // 2 :: 2, position % 2 :: 2] for position in cell_indices])
    expected = read_frame(mosaic, "capture", {"bayer": pattern}).image
    for layout in (planes, planes.transpose(1, 2, 0)):
        np.testing.assert_array_equal(read_frame(layout, "capture", {"bayer": pattern}).image, expected)
        with pytest.raises(LensreconError, match="--bayer"):
            read_frame(layout, "capture", {})


@pytest.mark.parametrize("channel_count", [2, 4, 5, 9])
def test_arrays_hold_any_number_of_channels(channel_count):
    movie = np.random.default_rng(0).random((6, channel_count, 20, 30), np.float32)
    options = {"channels": channel_count}
    for still in (movie[0], movie[0].transpose(1, 2, 0)):
        np.testing.assert_array_equal(read_frame(still, "capture", options).image, movie[0])
        assert find_movie(still, make_decode_options("capture", options), (20, 30)) is None
    for layout in (movie, movie.transpose(0, 2, 3, 1), movie.transpose(2, 3, 1, 0)):
        frames = read_movie_frames(layout, (20, 30), **options)
        np.testing.assert_array_equal([frame.image for frame in frames], movie)


def test_a_short_last_axis_is_channels_without_any_option():
    movie = np.random.default_rng(0).random((6, 20, 30, 5), np.float32)
    expected = movie.transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(read_frame(movie[0], "capture", {}).image, expected[0])
    for layout in (movie, expected):
        np.testing.assert_array_equal(
            [frame.image for frame in read_movie_frames(layout, (20, 30))], expected
        )
    with pytest.raises(LensreconError, match="has 5 channels, but --channels is 7"):
        read_frame(movie[0], "capture", {"channels": 7})
