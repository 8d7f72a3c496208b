"""`slides`: the video's format and content."""

import numpy as np
import pytest

import lensrecon
from lensrecon.runtime.options import validate_options
from lensrecon.slideshow.drawing import UNIFORM_CODES, count_slides
from lensrecon.slideshow.options import DEFAULT_PICTURE_COUNT, SlideOptions
from lensrecon.slideshow.slide_set import SlideSet
from tests.support.slideshows import SLIDE_SIZE, draw_pictures, write_pictures
from tests.support.video import needs_ffmpeg, probe_video


def test_default_video_lasts_at_most_two_minutes():
    assert count_slides(DEFAULT_PICTURE_COUNT) * validate_options(SlideOptions, {})["seconds"] <= 120


@needs_ffmpeg
def test_video_has_a_format_that_phones_play(tmp_path):
    stream = probe_video(lensrecon.make_slides(tmp_path / "slides.mp4", count=10, seconds=0.5, size=(64, 36)))
    assert (stream["codec_name"], stream["pix_fmt"], stream["width"]) == ("h264", "yuv420p", 64)
    assert float(stream["duration"]) == pytest.approx(count_slides(10) * 0.5, abs=0.01)


def test_video_holds_the_given_pictures_the_greys_and_the_marker(tmp_path):
    pictures = draw_pictures(2, seed=3).mean(axis=-1).astype(np.uint8)
    directory = write_pictures(tmp_path / "pictures", pictures)
    slides = SlideSet(lensrecon.make_slides(tmp_path / "slides.mp4", directory, seconds=0.4, size=SLIDE_SIZE))
    is_uniform = np.isfinite(slides.uniform_codes)
    assert len(slides.names) == count_slides(10) and not (is_uniform[1:] & is_uniform[:-1]).any()
    np.testing.assert_allclose(slides.uniform_codes[is_uniform] * 255, UNIFORM_CODES, atol=1.5)
    assert np.count_nonzero(slides.group_indices == 0) == 3
    assert np.abs(slides.previews[2][1] - pictures[1].astype(float)).mean() < 3


def test_foreign_video_is_not_replaced(tmp_path):
    (path := tmp_path / "slides.mp4").write_bytes(b"a user's video")
    with pytest.raises(lensrecon.LensreconError, match="--overwrite"):
        lensrecon.make_slides(path)
    assert path.read_bytes() == b"a user's video"


@pytest.mark.parametrize("options", [{"count": 3}, {"size": (63, 36)}, {"seconds": 0}])
def test_invalid_option_is_named(tmp_path, options):
    with pytest.raises(lensrecon.LensreconError, match=f"--{next(iter(options))} must be"):
        lensrecon.make_slides(tmp_path / "slides.mp4", **options)
