import numpy as np
import pytest

import lensrecon
from lensrecon.sensor.frames import read_frame
from tests.support.raw_buffers import HEIGHT, WIDTH, make_sensor_images


def test_mosaic_padding_is_removed_without_any_option():
    capture, psf = make_sensor_images("SBGGR10")
    for black in (0, 64):
        images = (capture - black // 2, psf - black)
        padded = (np.pad(image, ((0, 0), (0, 10))) for image in images)
        np.testing.assert_array_equal(
            lensrecon.wiener(*padded, bayer="BGGR"), lensrecon.wiener(*images, bayer="BGGR")
        )


def make_rgb_counts():
    return [np.dstack([image, image // 2, image // 3]) for image in make_sensor_images("R12_CSI2P")]


@pytest.mark.parametrize("padding_columns", [1, 2, 26])
@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_rgb_padding_is_removed_without_any_option(padding_columns, dtype):
    images = [image.astype(dtype) for image in make_rgb_counts()]
    padded = [np.pad(image, ((0, 0), (0, padding_columns), (0, 0))) for image in images]
    expected = lensrecon.wiener(*images)
    np.testing.assert_array_equal(lensrecon.wiener(*padded), expected)
    np.testing.assert_array_equal(lensrecon.wiener(padded[0], images[1]), expected)


def test_frame_size_removes_nonzero_rgb_padding():
    image = make_rgb_counts()[0]
    padded = np.pad(image, ((0, 0), (0, 10), (0, 0)), constant_values=77)
    frame = read_frame(padded, "capture", {"frame_size": (WIDTH, HEIGHT)})
    np.testing.assert_array_equal(frame.image, read_frame(image, "capture", {}).image)


def test_a_black_frame_takes_the_padding_of_the_previous_frame():
    padded = np.pad(make_rgb_counts()[0], ((0, 0), (0, 2), (0, 0)))
    previous_frame = read_frame(padded, "capture", {})
    frame = read_frame(0 * padded, "capture", {}, in_movie=True, previous_frame=previous_frame)
    assert frame.sensor_mode == previous_frame.sensor_mode and frame.image.shape == (3, HEIGHT, WIDTH)
