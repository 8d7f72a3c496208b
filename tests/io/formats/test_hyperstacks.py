import numpy as np
import pytest
import tifffile

from lensrecon.io.metadata import ImageMetadata
from lensrecon.io.video.movies import find_movie
from lensrecon.sensor.frames import make_decode_options, read_frame
from lensrecon.sensor.psf_stack import PsfStack
from tests.support.image_files import PAGES, read_movie_frames
from tests.support.synthetic import make_noisy_capture


def make_movie(frame_count, channel_count):
    return np.random.default_rng(0).random((frame_count, channel_count, 12, 16), np.float32)


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("TCYX", {"imagej": True}),
        ("TCYX", {"imagej": True, "truncate": True}),
        ("TCYX", {"ome": True}),
        ("CTYX", {"ome": True, "compression": "zlib"}),
        ("CTYX", {}),
    ],
)
@pytest.mark.parametrize(("frame_count", "channel_count"), [(1, 2), (1, 3), (1, 5), (2, 3), (9, 4), (7, 5)])
def test_a_channel_axis_is_not_time(tmp_path, axes, options, frame_count, channel_count):
    movie, path = make_movie(frame_count, channel_count), tmp_path / "a.tif"
    stored = movie if axes == "TCYX" else movie.swapaxes(0, 1)
    tifffile.imwrite(path, stored, photometric="minisblack", metadata={"axes": axes}, **options)
    if frame_count == 1:
        assert find_movie(path, make_decode_options("capture", {})) is None
    frames = read_movie_frames(path) if frame_count > 1 else [read_frame(path, "capture", {})]
    np.testing.assert_array_equal([frame.image for frame in frames], movie)


@pytest.mark.parametrize(
    ("page_count", "options"),
    [
        (33, {"imagej": True}),
        (33, {"ome": True}),
        (5, {"imagej": True, "metadata": {"finterval": 0.5}}),
        (5, {"ome": True, "metadata": {"TimeIncrement": 0.5}}),
    ],
)
def test_an_unnamed_axis_is_time_if_it_is_long_or_has_a_frame_interval(tmp_path, page_count, options):
    movie, path = make_movie(page_count, 1), tmp_path / "a.tif"
    tifffile.imwrite(path, movie[:, 0], **options)
    np.testing.assert_array_equal([frame.image for frame in read_movie_frames(path)], movie)
    np.testing.assert_array_equal(read_frame(path, "capture", {"channels": page_count}).image, movie[:, 0])


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"min": 0, "max": 1}},
        {"imagej": True, "metadata": {"Labels": ["band"] * 33}},
        {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": ["band"] * 33}}},
    ],
)
def test_many_described_channels_are_not_time(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", make_movie(1, 33)[0], **options)
    frame = read_frame(tmp_path / "a.tif", "capture", {})
    assert len(frame.image) == 33 and not frame.is_channel_axis_guessed


@pytest.mark.parametrize("page_count", [3, 6])
def test_a_short_unnamed_axis_gives_one_note_that_names_the_channels_option(cli, page_count):
    capture, psf, _ = make_noisy_capture((48, 64))
    np.save("psf.npy", psf)
    tifffile.imwrite("a.tif", np.stack([capture] * page_count, dtype=np.float32), imagej=True)
    arguments = ("wiener", "a.tif", "--psf", "psf.npy", "-o", "a.npy")
    assert cli(*arguments).stderr.count("give --channels 1") == 1
    assert "--channels" not in cli(*arguments, "--channels", page_count).stderr


def test_the_channels_option_overrides_the_declared_axes(tmp_path):
    pages = make_movie(1, 6)[0]
    tifffile.imwrite(tmp_path / "a.tif", pages, imagej=True)  # tifffile labels an unnamed axis as channels.
    for channel_count in (1, 2):
        frames = read_movie_frames(tmp_path / "a.tif", channels=channel_count)
        np.testing.assert_array_equal(
            [frame.image for frame in frames], pages.reshape(-1, channel_count, 12, 16)
        )


@pytest.mark.parametrize(
    "options",
    [
        {
            "imagej": True,
            "resolution": (1 / 6.5, 1 / 3.25),
            "metadata": {"unit": "um", "finterval": 0.25, "Labels": ["DAPI", "GFP"] * 3},
        },
        {
            "imagej": True,
            "resolution": (1000 / 6.5, 1000 / 3.25),
            "metadata": {"unit": "mm", "finterval": 250, "tunit": "ms", "Labels": ["DAPI", "GFP"] * 3},
        },
        {
            "imagej": True,
            "resolution": (1 / 6.5, 1 / 3.25),
            "metadata": {"unit": "\\u00B5m", "finterval": 0.25, "Labels": ["DAPI", "GFP"] * 3},
        },
        {
            "ome": True,
            "metadata": {
                "PhysicalSizeX": 6.5,
                "PhysicalSizeY": 3.25,
                "TimeIncrement": 0.25,
                "Channel": {"Name": ["DAPI", "GFP"]},
            },
        },
        {
            "ome": True,
            "metadata": {
                "PhysicalSizeX": 6500,
                "PhysicalSizeXUnit": "nm",
                "PhysicalSizeY": 3.25,
                "PhysicalSizeYUnit": "\u00b5m",
                "Plane": {"DeltaT": [1, 1.1, 1.25, 1.35, 1.5, 1.6]},
                "Channel": {"Name": ["DAPI", "GFP"]},
            },
        },
    ],
)
def test_units_and_channel_names_reach_every_frame(tmp_path, options):
    options = options | {"metadata": options["metadata"] | {"axes": "TCYX"}}
    tifffile.imwrite(tmp_path / "a.tif", make_movie(3, 2), **options)
    assert find_movie(tmp_path / "a.tif", make_decode_options("capture", {})).frame_rate == 4
    for frame in read_movie_frames(tmp_path / "a.tif"):
        assert frame.metadata.pixel_size_um == pytest.approx((3.25, 6.5))
        assert frame.metadata.frame_interval_seconds == pytest.approx(0.25)
        assert frame.metadata.channel_names == ("DAPI", "GFP")


@pytest.mark.parametrize(
    "options",
    [{"resolution": (72, 72), "resolutionunit": "inch"}, {"imagej": True, "metadata": {"unit": "pixel"}}],
)
def test_a_print_resolution_is_not_a_pixel_size(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", PAGES[0], **options)
    assert read_frame(tmp_path / "a.tif", "capture", {}).metadata == ImageMetadata()


@pytest.mark.parametrize(
    ("options", "tags", "expected_mm"),
    [
        ({"imagej": True}, {"unit": "mm", "spacing": 0.5}, (0, 0.5, 1)),
        ({"imagej": True}, {"unit": "micron", "spacing": 500, "zorigin": -20}, (10, 10.5, 11)),
        ({"imagej": True}, {}, ()),
        ({"ome": True}, {"PhysicalSizeZ": 500}, (0, 0.5, 1)),
        ({"ome": True}, {"Plane": {"PositionZ": [10, 11, 13], "PositionZUnit": ["mm"] * 3}}, (10, 11, 13)),
    ],
)
def test_a_stack_has_its_plane_depths(tmp_path, options, tags, expected_mm):
    tifffile.imwrite(
        tmp_path / "a.tif", PAGES, photometric="minisblack", metadata=tags | {"axes": "ZYX"}, **options
    )
    assert PsfStack(tmp_path / "a.tif", {}).plane_depths_mm == pytest.approx(expected_mm)
