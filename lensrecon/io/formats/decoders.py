"""Identifies a file's format, and decodes it to its stored samples in sensor orientation."""

import contextlib
import io
import re
import struct
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lensrecon.io.formats.camera_raw import CAMERA_RAW_SUFFIXES, read_appended_raw, read_camera_raw
from lensrecon.io.formats.colour_tags import PREPROCESSED_PNG_CHUNK, read_png_chunks, read_png_gamma
from lensrecon.io.formats.containers import read_mat, read_npy_header, read_npz
from lensrecon.io.formats.raw_buffers import RAW_BUFFER_REMEDY
from lensrecon.io.formats.tiff import read_tiff
from lensrecon.io.formats.video import is_video, read_video
from lensrecon.io.image_data import SRGB, DecodedImage, DecodeOptions
from lensrecon.io.limits import TOO_LARGE_MESSAGE, check_array_frame_count, check_image_size
from lensrecon.runtime.errors import LensreconError

FORMAT_NAMES = "PNG, TIFF, JPEG, BMP, PGM, PPM, NPY, NPZ, MAT, HDF5 or camera RAW"
IMAGE_SUFFIXES = {
    *".png .npy .npz .mat .h5 .hdf5 .tif .tiff .jpg .jpeg .bmp .pbm .pgm .ppm .pnm .bin".split(),  # noqa: SIM905
    *CAMERA_RAW_SUFFIXES,
}
"""A directory's files with these suffixes are images, so an unreadable one is reported and not skipped."""
_SIGNATURE_BYTES = 520
"""The longest signature: HDF5's 8 bytes after MATLAB's 512-byte header."""


def _read_png(path: Path, _options: DecodeOptions) -> DecodedImage:
    import imagecodecs  # Pillow would reduce 16-bit RGB to 8 bits.

    with path.open("rb") as file:
        header = file.read(24)
        check_image_size(struct.unpack_from(">II", header, 16))  # The width and height of the IHDR chunk.
        content = header + file.read()
    samples = imagecodecs.png_decode(content)
    if samples.shape[2:] == (2,):  # Grey and alpha.
        samples = samples[..., 0]
    if PREPROCESSED_PNG_CHUNK in read_png_chunks(content):
        return DecodedImage(samples, is_developed=True, is_preprocessed=True)
    return DecodedImage(samples, gamma=read_png_gamma(content), has_alpha=True)


def _read_jpeg_or_bmp(path: Path, options: DecodeOptions) -> DecodedImage:
    from PIL import Image

    content = path.read_bytes()
    is_jpeg = not content.startswith(b"BM")
    if is_jpeg and options.is_sensor_data and (mosaic := read_appended_raw(content, options)):
        return mosaic
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(io.BytesIO(content), formats=["JPEG", "BMP"])
    except Image.DecompressionBombError as error:
        raise LensreconError(TOO_LARGE_MESSAGE) from error
    with picture:
        check_image_size(picture.size)
        if picture.mode == "CMYK" and options.is_sensor_data:
            raise LensreconError("its colour space is CMYK, which is not sensor data.", "Save it as RGB.")
        mode = "L" if picture.mode in ("1", "L") else "RGB"
        samples = np.asarray(picture if picture.mode == mode else picture.convert(mode))
    return DecodedImage(samples, gamma=SRGB if is_jpeg else 1.0, is_jpeg=is_jpeg)


def _read_netpbm(path: Path, _options: DecodeOptions) -> DecodedImage:
    import netpbmfile

    with netpbmfile.NetpbmFile(path) as file:
        check_image_size(file.shape)
        samples = file.asarray()
        if file.magicnumber in ("P1", "P4"):  # In a PBM file, 1 is black.
            samples = samples == 0
        return DecodedImage(samples, file.maxval, is_stack=file.frames > 1)


def _read_npy(path: Path, _options: DecodeOptions) -> DecodedImage:
    with path.open("rb") as file:
        check_array_frame_count(read_npy_header(file)[0])
    return DecodedImage(np.asarray(np.lib.format.open_memmap(path, mode="r")))  # Refuses pickled arrays.


def _read_headerless(path: Path, options: DecodeOptions) -> DecodedImage:
    if not (options.pixel_format and options.frame_size):
        hint = f" If it is a raw buffer, {RAW_BUFFER_REMEDY}." if options.is_sensor_data else ""
        raise LensreconError("this is not a known image format.", f"Save it as {FORMAT_NAMES}.{hint}")
    return DecodedImage(np.asarray(np.memmap(path, np.uint8, mode="r")))


class Decoder(NamedTuple):
    name: str
    signature: bytes
    """A regular expression that matches the file's first bytes."""
    read: Callable[[Path, DecodeOptions], DecodedImage]
    """It checks the size in the header before it allocates memory."""


_CAMERA_RAW_SIGNATURES = (
    rb"II\*\0.{4}CR",  # Canon CR2
    rb".{4}ftypcrx",  # Canon CR3
    rb".{6}HEAPCCDR",  # Canon CRW
    rb"IIR[OS]\x08\0|MMOR\0\0",  # Olympus
    rb"IIU\0",  # Panasonic
    rb"FUJIFILM",
)
_MAT_SIGNATURES = (
    rb"MATLAB|.{124}(\0[\1\2]IM|[\1\2]\0MI)",  # Versions 5 to 7.3
    rb"(.{512})?\x89HDF\r\n",
    rb"[\0\x0a\x14\x1e\x28\x32]\0{3}..\0\0..\0\0[\0\1]\0{3}.\0{3}[A-Za-z]",  # Version 4
)
DECODERS = [
    Decoder("PNG", rb"\x89PNG\r\n\x1a\n", _read_png),
    Decoder("NPY", rb"\x93NUMPY", _read_npy),
    Decoder("camera RAW", b"|".join(_CAMERA_RAW_SIGNATURES), read_camera_raw),
    Decoder("TIFF", rb"II[*+]\0|MM\0[*+]", read_tiff),
    Decoder("JPEG", rb"\xff\xd8\xff[\xc0-\xfe]", _read_jpeg_or_bmp),
    Decoder("BMP", rb"BM.{12}[\x0c-\x7c]\0\0\0", _read_jpeg_or_bmp),
    Decoder("Netpbm", rb"P[1-6]\s+(#|\d+\s+[\d#])|P7\n[A-Z#]", _read_netpbm),
    Decoder("NPZ", rb"PK(\x03\x04|\x05\x06)", lambda path, options: DecodedImage(read_npz(path, options))),
    Decoder("MAT", b"|".join(_MAT_SIGNATURES), lambda path, options: DecodedImage(read_mat(path, options))),
]
_HEADERLESS_DECODER = Decoder("raw", b"", _read_headerless)
_VIDEO_DECODER = Decoder("video", b"", read_video)


def find_decoder(path: Path) -> Decoder | None:
    """Identifies the format by its signature. Only elementary video streams are identified by suffix."""
    with path.open("rb") as file:
        header = file.read(_SIGNATURE_BYTES)
    if is_video(path, header):
        return _VIDEO_DECODER
    return next((decoder for decoder in DECODERS if re.match(decoder.signature, header, re.DOTALL)), None)


def decode_file(path: Path, options: DecodeOptions) -> DecodedImage:
    """Returns a file's samples in their stored layout and type. A file with no header gives (bytes,)."""
    if path.stat().st_size == 0:
        raise LensreconError("the file is empty.", "Copy or export it again.")
    with translate_decoder_errors(_HEADERLESS_DECODER.name):
        decoder = find_decoder(path) or _HEADERLESS_DECODER
    with translate_decoder_errors(decoder.name):
        return decoder.read(path, options)


@contextlib.contextmanager
def translate_decoder_errors(format_name: str, file: str | None = None) -> Iterator[None]:
    """Converts any exception of a decoding library to a `LensreconError` with a remedy."""
    try:
        yield
    except LensreconError:
        raise
    except PermissionError as error:
        raise LensreconError(f"cannot be read ({error.strerror}).", "Check its permissions.", file) from error
    except Exception as error:  # Each library has its own exception types.
        if format_name in ("NPY", "NPZ") and "object" in str(error).lower():
            problem = "holds pickled Python objects, which are never loaded."
            raise LensreconError(problem, "Save a plain numeric array.", file) from error
        problem = f"cannot be read, as it is cut short, damaged or not a plain {format_name} file ({error})."
        raise LensreconError(problem, "Copy or export it again.", file) from error
