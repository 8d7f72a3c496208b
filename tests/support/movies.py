"""Small movies, and writers for each container of frames."""

import h5py
import imagecodecs
import numpy as np
import scipy.io
import tifffile

from tests.support.image_files import read_movie_frames
from tests.support.video import SHAPE, make_panning_scenes, quantise_captures, simulate_captures

GREY_CAPTURES = simulate_captures(make_panning_scenes(9))
COLOUR_CAPTURES = simulate_captures(make_panning_scenes(9, is_colour=True))


def read_movie(source, size=SHAPE, **readout):
    """Returns a movie's linear light as (frames, height, width[, 3])."""
    planar = np.stack([frame.image for frame in read_movie_frames(source, size, **readout)])
    return np.moveaxis(planar, 1, -1).squeeze()


def write_pages(path, frames):
    with tifffile.TiffWriter(path) as file:
        for frame in frames:
            file.write(frame, compression="zlib")


def write_hdf5(path, frames, is_matlab=False):
    with h5py.File(path, "w", userblock_size=512 * is_matlab) as file:
        file["frames" if is_matlab else "scan/frames"] = np.moveaxis(frames, 0, -1).T if is_matlab else frames


def write_multipage_tiff(path, frames, **options):
    tifffile.imwrite(path, frames, photometric="rgb" if frames.ndim == 4 else "minisblack", **options)


def write_imagej_composite(path, frames):
    planar = np.moveaxis(frames, -1, 1) if frames.ndim == 4 else frames[:, None]
    tifffile.imwrite(path, planar, imagej=True, metadata={"axes": "TCYX", "mode": "composite"})


def write_animated_png(path, frames):
    path.write_bytes(imagecodecs.apng_encode(frames, photometric="rgb" if frames.ndim == 4 else "gray"))


MOVIE_WRITERS = {
    "a.npy": np.save,
    "last.npy": lambda path, frames: np.save(path, np.moveaxis(frames, 0, -1)),
    "fortran.npy": lambda path, frames: np.save(path, np.asfortranarray(frames)),
    "a.npz": np.savez_compressed,
    "a.mat": lambda path, frames: scipy.io.savemat(path, {"m": np.moveaxis(frames, 0, -1)}),
    "python.mat": lambda path, frames: scipy.io.savemat(path, {"m": frames}),
    "large.mat": lambda path, frames: write_hdf5(path, frames, is_matlab=True),
    "a.h5": write_hdf5,
    "a.tif": write_multipage_tiff,
    "pages.tif": write_pages,
    "composite.tif": write_imagej_composite,
    "one-page.tif": lambda path, frames: write_multipage_tiff(path, frames, truncate=True),
    "a.png": write_animated_png,
}
"""By file name. Each takes a path and (frames, height, width[, 3]) samples."""

FRAMES = quantise_captures(simulate_captures(make_panning_scenes(12)))
RAW_OPTIONS = ("--pixel-format", "R16", "--frame-size", "64x48")
"""The options that describe `FRAMES` as a raw buffer."""
