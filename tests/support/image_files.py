"""Sample images, and writers of each file format."""

import struct
import zlib

import h5py
import imagecodecs
import numpy as np
import scipy.io
import tifffile
from PIL import ImageCms

from lensrecon.io.video.movies import find_movie
from lensrecon.sensor.frames import make_decode_options, read_frame

RGB = np.random.default_rng(0).integers(255, size=(24, 36, 3), dtype=np.uint8)
PAGES = np.random.default_rng(1).integers(4096, size=(3, 24, 36), dtype=np.uint16)
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def to_channels_first(samples):
    """Converts (height, width[, channels]) samples to (channels, height, width)."""
    return np.atleast_3d(samples).transpose(2, 0, 1)


def append_alpha(samples):
    """Appends a random alpha channel to (height, width[, channels]) integer samples."""
    alpha = np.random.default_rng(1).integers(255, size=samples.shape[:2], dtype=samples.dtype)
    return np.dstack([samples, alpha])


def encode_tagged_png(tag_type, data):
    """Returns `RGB` as a PNG file, with a chunk of type `tag_type` after the header."""
    png = imagecodecs.png_encode(RGB)
    header_length = 33  # The signature and the IHDR chunk, in bytes.
    checksum = zlib.crc32(tag_type + data)
    chunk = struct.pack(">I", len(data)) + tag_type + data + struct.pack(">I", checksum)
    return png[:header_length] + chunk + png[header_length:]


def write_netpbm(path, samples, white_level=None):
    header = f"P{5 if samples.ndim == 2 else 6}\n# a comment\n{samples.shape[1]} {len(samples)}\n"
    header += f"{white_level or np.iinfo(samples.dtype).max}\n"
    path.write_bytes(header.encode() + samples.astype(samples.dtype.newbyteorder(">")).tobytes())


def write_mat_73(path, **variables):
    """Saves arrays in MATLAB's version 7.3 format, which is HDF5 after a 512-byte header."""
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_group("#refs#")
        for name, value in variables.items():
            file[name] = np.atleast_2d(value).T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_tiff_with_alpha(path, samples):
    photometric = "minisblack" if samples.ndim == 2 else "rgb"
    tifffile.imwrite(
        path,
        to_channels_first(append_alpha(samples)),
        photometric=photometric,
        planarconfig="separate",
        extrasamples=[2],
    )


IMAGE_WRITERS = {
    "a.png": lambda path, samples: path.write_bytes(imagecodecs.png_encode(samples)),
    "alpha.PNG": lambda path, samples: path.write_bytes(imagecodecs.png_encode(append_alpha(samples))),
    "a.npy": np.save,
    "swapped.npy": lambda path, samples: np.save(
        path, np.asfortranarray(samples.astype(samples.dtype.newbyteorder()))
    ),
    "a.npz": lambda path, samples: np.savez_compressed(path, image=samples[None], exposure=0.1, note="text"),
    "a.mat": lambda path, samples: scipy.io.savemat(
        path, {"image": samples, "gain": 2, "note": "some text here"}
    ),
    "v73.mat": lambda path, samples: write_mat_73(path, image=samples, gain=2.0),
    "a.pnm": write_netpbm,
    "é b.TIF": lambda path, samples: tifffile.imwrite(path, samples, byteorder=">", compression="lzw"),
    "planar.tiff": lambda path, samples: tifffile.imwrite(path, to_channels_first(samples)),
    "alpha.tiff": write_tiff_with_alpha,
    "turned.tiff": lambda path, samples: tifffile.imwrite(path, samples, extratags=[(274, "H", 1, 6)]),
}


def read_movie_frames(source, psf_size=(), **readout):
    """Returns the `Frame` of each image in a movie."""
    movie = find_movie(source, make_decode_options("capture", readout), psf_size)
    return [read_frame(frame, "capture", readout, in_movie=True) for frame in movie.read_frames()]
