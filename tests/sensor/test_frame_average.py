import numpy as np

from lensrecon.io.reading import read_image
from lensrecon.sensor.frame_average import FrameAverage
from lensrecon.sensor.frames import read_frame


def test_the_mean_of_srgb_frames_keeps_its_fractional_counts():
    average = FrameAverage(read_image(np.full((8, 8), 2, np.uint8), "capture"))
    average.add_frame(read_image(np.full((8, 8), 3, np.uint8), "capture"))
    frame = read_frame(average.to_source("movie"), "capture", {"encoding": "srgb"}, in_movie=True)
    np.testing.assert_allclose(frame.image, 2.5 / 255 / 12.92, rtol=1e-5)
