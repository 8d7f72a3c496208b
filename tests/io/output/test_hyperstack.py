"""TIFF results, as tifffile, Pillow and our own reader see them."""

import io
from fractions import Fraction

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lensrecon.io.metadata import ImageMetadata
from lensrecon.io.output.hyperstack import HyperstackEncoder


def encode_hyperstack(frames, metadata=None):
    encoder = HyperstackEncoder(file := io.BytesIO(), metadata, Fraction(30))
    for frame in frames:
        encoder.write(frame)
    encoder.close()
    return io.BytesIO(file.getvalue())


@given(
    st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(1, 5), st.integers(1, 9), st.integers(2, 9)),
    st.sampled_from([np.float32, np.uint8, np.uint16]),
)
def test_every_axis_and_page_round_trips(shape, dtype):
    frames = np.random.default_rng(0).integers(256, size=shape).astype(dtype)
    names = tuple(f"dye \N{GREEK SMALL LETTER ALPHA}{index}" for index in range(shape[2]))
    file = encode_hyperstack(frames, ImageMetadata(channel_names=names))
    pages = frames.reshape(-1, *shape[3:])
    with Image.open(file) as image:
        assert image.n_frames == len(pages)
        image.seek(len(pages) - 1)
        np.testing.assert_array_equal(image, pages[-1])
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        fields = tiff.imagej_metadata
        assert not tiff.is_bigtiff
        assert tuple(fields.get(axis, 1) for axis in ("frames", "slices", "channels")) == shape[:3]
        assert np.ravel(fields["Labels"]).tolist() == [*names] * shape[0] * shape[1]
        np.testing.assert_array_equal(tiff.asarray().reshape(shape), frames)


@pytest.mark.parametrize(
    ("pixel_size_um", "depths_mm", "expected"),
    [
        ((2, 4), (10, 10.5, 11), {"unit": "micron", "spacing": 500, "zorigin": -20}),
        (None, (10, 10.5, 11), {"unit": "pixel", "zunit": "mm", "spacing": 0.5}),
        (None, (10, 11, 13), {"spacing": None, "Labels": ["10 mm", "11 mm", "13 mm"] * 2}),
    ],
)
def test_units_are_stored(pixel_size_um, depths_mm, expected):
    metadata = ImageMetadata(pixel_size_um, 0.25, plane_depths_mm=depths_mm)
    with tifffile.TiffFile(encode_hyperstack(np.ones((2, 3, 1, 8, 8)), metadata)) as tiff:
        assert {name: tiff.imagej_metadata.get(name) for name in expected} == expected
        assert tiff.imagej_metadata["finterval"] == 0.25
        assert tiff.pages.first.resolution == ((0.25, 0.5) if pixel_size_um else (1, 1))


def test_a_file_past_the_offset_limit_keeps_all_frames_behind_one_directory(monkeypatch):
    monkeypatch.setattr("lensrecon.io.output.hyperstack._MAX_OFFSET", 2000)
    frames = np.random.default_rng(0).random((9, 2, 8, 8), np.float32)
    with tifffile.TiffFile(encode_hyperstack(frames)) as tiff:
        assert len(tiff.pages) == 1
        np.testing.assert_array_equal(tiff.asarray(), frames)
