import numpy as np
import pytest
import tifffile

from lensrecon import LensreconError
from lensrecon.sensor.psf_stack import PsfStack
from tests.support.synthetic import make_speckle_psf

PSFS = np.stack([make_speckle_psf((48, 64), seed) for seed in range(5)]).astype(np.float32)


def list_images_by_channel(stack, channel_count):
    return [[frame.image[0] for frame in channel] for channel in stack.split_channels(channel_count)]


@pytest.mark.parametrize("channel_count", [2, 5])
def test_each_channel_has_its_own_psf(tmp_path, channel_count):
    psfs = PSFS[:channel_count]
    tifffile.imwrite(tmp_path / "a.tif", psfs, ome=True, photometric="minisblack", metadata={"axes": "CYX"})
    for source in (tmp_path / "a.tif", psfs, psfs.transpose(1, 2, 0), list(psfs)):
        np.testing.assert_array_equal(
            list_images_by_channel(PsfStack(source, {}), channel_count), psfs[:, None]
        )


def test_three_grey_psfs_are_rgb_with_the_channels_option():
    assert len(PsfStack(list(PSFS[:3]), {})) == 3
    (frame,) = PsfStack(list(PSFS[:3]), {"channels": 3})
    np.testing.assert_array_equal(frame.image, PSFS[:3])


def test_each_channel_has_its_own_depth_stack(tmp_path):
    planes = np.stack([PSFS[:2], PSFS[2:4], PSFS[3:]])
    tifffile.imwrite(tmp_path / "a.tif", planes, imagej=True, metadata={"axes": "ZCYX"})
    stack = PsfStack(tmp_path / "a.tif", {})
    np.testing.assert_array_equal(list_images_by_channel(stack, 2), planes.swapaxes(0, 1))
    with pytest.raises(LensreconError, match="has 2 channels, but the capture has 5"):
        stack.split_channels(5)


def test_channels_share_one_psf_and_a_stack_of_known_depths(tmp_path):
    for depth, psf in zip((9, 10.5), PSFS, strict=False):
        np.save(tmp_path / f"{depth}mm.npy", psf)
    assert PsfStack(tmp_path, {}).plane_depths_mm == (9, 10.5)
    for stack in (PsfStack(PSFS[0], {}), PsfStack(tmp_path, {}), PsfStack(PSFS[:2], {}, needs_depths=True)):
        assert stack.split_channels(2) == [stack, stack]


@pytest.mark.parametrize("plane_count", [3, 5])
def test_pages_that_are_labelled_as_channels_serve_as_depths(tmp_path, plane_count):
    tifffile.imwrite(tmp_path / "a.tif", PSFS[:plane_count], imagej=True, photometric="minisblack")
    stack = PsfStack(tmp_path / "a.tif", {}, needs_depths=True)
    np.testing.assert_array_equal([frame.image[0] for frame in stack], PSFS[:plane_count])
