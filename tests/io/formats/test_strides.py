import numpy as np
import pytest

from lensrecon import LensreconError
from lensrecon.io.formats.strides import find_recording_layout, split_frames
from lensrecon.io.pixel_formats import parse_pixel_format
from lensrecon.sensor.frames import read_frame
from tests.support.image_files import read_movie_frames
from tests.support.raw_buffers import HEIGHT, WIDTH, make_sensor_images, pack_rows


@pytest.mark.parametrize("count", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("alignment", [1, 32, 64])
def test_consecutive_frames_are_distinguished_from_row_padding(tmp_path, count, alignment):
    name = "R10_CSI2P"
    frames = np.stack(
        [pack_rows(make_sensor_images(name)[0] + index, name, alignment) for index in range(count)]
    )
    np.testing.assert_array_equal(
        split_frames(frames.ravel(), parse_pixel_format(name), (WIDTH, HEIGHT)), frames
    )
    frames.tofile(tmp_path / "a.raw")
    options = {"pixel_format": name, "frame_size": (WIDTH, HEIGHT), "psf_plane": count - 1}
    for source in (tmp_path / "a.raw", frames):
        assert read_frame(source, "PSF", options).image.max() * 1023 == pytest.approx(371 + count - 1)


@pytest.mark.parametrize("truncated_bytes", [0, 999])
def test_the_stride_is_found_when_the_first_frames_are_black(truncated_bytes):
    name = "R10_CSI2P"
    lit = pack_rows(make_sensor_images(name)[0], name)
    data = np.stack([0 * lit] * 5 + [lit] * 6).ravel()
    layout = find_recording_layout(
        data[: len(data) - truncated_bytes], parse_pixel_format(name), (WIDTH, HEIGHT)
    )
    assert layout == (11, lit.shape[1])


@pytest.mark.parametrize("stride", [141, 512])
@pytest.mark.parametrize("frame_count", [1, 3])
def test_the_stride_option_allows_any_row_length(tmp_path, stride, frame_count):
    counts, path = make_sensor_images("R16")[0], tmp_path / "a.raw"
    np.tile(pack_rows(counts, "R16", stride, b"\x55"), (frame_count, 1)).tofile(path)
    options = {"pixel_format": "R16", "frame_size": (WIDTH, HEIGHT), "stride": stride}
    frames = read_movie_frames(path, **options) if frame_count > 1 else [read_frame(path, "capture", options)]
    np.testing.assert_allclose([frame.image[0] * 65535 for frame in frames], [counts] * frame_count, 1e-6)
    with pytest.raises(LensreconError, match="--stride 139 is less than the 140 bytes"):
        read_frame(path, "capture", options | {"stride": 139})
