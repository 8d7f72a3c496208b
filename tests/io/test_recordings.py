import numpy as np
import pytest
import scipy.ndimage
import tifffile

from lensrecon.physics.magnification import magnify_psf
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.psf_stack import PsfStack
from tests.support.files import read_psf_intensity
from tests.support.image_files import IMAGE_WRITERS
from tests.support.raw_buffers import pack_rows
from tests.support.synthetic import make_speckle_psf

PSF = make_speckle_psf((64, 80))
PSF = PSF / PSF.max() * 0.6 + 0.1


def make_recording(frame_count, noise=0.01, noise_blur=0):
    """Returns (frames, height, width) with a flickering exposure."""
    rng = np.random.default_rng(0)
    errors = scipy.ndimage.gaussian_filter(
        rng.normal(0, noise, (frame_count, *PSF.shape)), (0, noise_blur, noise_blur)
    )
    return (PSF * rng.uniform(0.9, 1.1, (frame_count, 1, 1)) + errors).astype(np.float32)


def write_stack(path, frames):
    if path.suffix == ".tif":
        tifffile.imwrite(path, frames, photometric="minisblack")
    else:
        IMAGE_WRITERS[path.name](path, frames)


@pytest.mark.parametrize("name", ["a.tif", "a.npy", "a.npz"])
@pytest.mark.parametrize(
    ("frame_count", "noise", "noise_blur"),
    [(2, 0.01, 0), (5, 0, 0), (8, 0.05, 0), (8, 0.02, 1), (70, 0.01, 0)],
)
def test_a_psf_recording_is_averaged(tmp_path, name, frame_count, noise, noise_blur):
    frames = make_recording(frame_count, noise, noise_blur)
    write_stack(tmp_path / name, frames)
    (frame,) = PsfStack(tmp_path / name, {})
    np.testing.assert_allclose(frame.image[0], frames[:64].mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(read_psf_intensity(tmp_path / name, psf_plane=1)[0], frames[1])


@pytest.mark.parametrize(("plane_count", "scale_step"), [(2, 0.005), (3, 0.003), (9, 0.002), (9, 0.1)])
def test_a_noisy_depth_stack_is_not_averaged(tmp_path, plane_count, scale_step):
    planes = np.stack(
        [magnify_psf(PSF[None] - 0.1, 1 + scale_step * index)[0] for index in range(plane_count)]
    )
    planes += np.random.default_rng(0).normal(0, 0.002, planes.shape)
    write_stack(tmp_path / "a.tif", planes)
    assert len(PsfStack(tmp_path / "a.tif", {})) == plane_count


@pytest.mark.parametrize("name", ["a.tif", "a.npy", "a.mat"])
def test_every_stack_of_dark_frames_is_averaged(tmp_path, name):
    frames = np.random.default_rng(0).random((5, 24, 36), np.float32)
    write_stack(tmp_path / name, frames)
    np.testing.assert_allclose(
        read_frame(tmp_path / name, "dark frame", {}).image[0], frames.mean(axis=0), 1e-6
    )


@pytest.mark.parametrize("role", ["PSF", "dark frame"])
@pytest.mark.parametrize("truncated_bytes", [0, 1001])
def test_a_raw_recording_is_averaged_without_its_partial_frame(tmp_path, role, truncated_bytes):
    frames = (make_recording(4, 0.002) * 4000).round().astype(int)
    content = b"".join(pack_rows(frame, "R12_CSI2P").tobytes() for frame in frames)
    (tmp_path / "a.raw").write_bytes(content[: len(content) - truncated_bytes])
    frame = read_frame(tmp_path / "a.raw", role, {"pixel_format": "R12_CSI2P", "frame_size": (80, 64)})
    expected = frames[: 3 if truncated_bytes else 4].mean(axis=0)
    np.testing.assert_allclose(frame.image[0] * 4095, expected, 1e-5)
