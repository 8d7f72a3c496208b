"""The scale bar of pictures and videos."""

import imageio.v3 as iio
import numpy as np
import pytest

from lensrecon.io.metadata import ImageMetadata
from lensrecon.io.output.scale_bar import draw_scale_bar
from tests.support.movies import GREY_CAPTURES
from tests.support.video import PSF


def measure_bar_pixels(picture):
    """Counts the white pixels in the lowest row of a (height, width) picture that has any."""
    is_white = picture == 255
    return is_white[is_white.any(axis=1)][-1].sum()


@pytest.mark.parametrize(
    ("pixel_size_um", "length_um"), [(0.004, 0.2), (6.5, 500), (13, 1000), (800, 50_000)]
)
def test_the_bar_has_a_round_length(pixel_size_um, length_um):
    picture = np.zeros((1, 200, 320), np.uint8)
    draw_scale_bar(picture, ImageMetadata((pixel_size_um, pixel_size_um)))
    assert measure_bar_pixels(picture[0]) == round(length_um / pixel_size_um)


def test_only_pictures_get_the_bar_and_it_follows_the_binning(cli):
    np.save("psf.npy", PSF)
    np.save("still.npy", GREY_CAPTURES[0])
    np.save("movie.npy", GREY_CAPTURES[:2])
    arguments = ("wiener", "--psf", "psf.npy", "--downsample", 2, "-o", "out")
    assert "--pixel-size" in cli(*arguments, "still.npy", "--scale-bar", status=1).stderr
    options = ("--scale-bar", "--pixel-size", "3.125um")
    cli(*arguments, "still.npy", "movie.npy", *options)
    assert [measure_bar_pixels(iio.imread(f"out/{name}.png")) for name in ("still", "movie.00001")] == [8, 8]
    results = []
    for extra in ((), options):
        cli(*arguments, "still.npy", "--format", "npy", *extra)
        results.append(np.load("out/still.npy"))
    np.testing.assert_array_equal(*results)
