"""Converts linear results to 8-bit pictures, and encodes images as PNG, JPEG, TIFF or NPY."""

import colorsys
import functools
import io
import struct
from pathlib import Path
from typing import Any

import numpy as np

from lensrecon.io.metadata import ImageMetadata
from lensrecon.io.output.hyperstack import HyperstackEncoder
from lensrecon.io.output.levels import DisplayLevels, estimate_display_levels
from lensrecon.io.output.provenance import encode_png_chunk

FORMAT_OF_SUFFIX = {
    ".png": "png",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".npy": "npy",
    ".jpg": "jpg",
    ".jpeg": "jpg",
}
MOVIE_FORMAT_OF_SUFFIX = {
    ".mp4": "mp4",
    ".mkv": "mkv",
    ".gif": "gif",
    ".tif": "tiff",
    ".tiff": "tiff",
    ".npy": "npy",
}
_SRGB_TABLE_MAX_INDEX = 8191
"""With 13 bits, a step of the table is at most 0.4 of an 8-bit code, where the curve is steepest."""
_PNG_HEADER_BYTES = 33
"""The signature and the IHDR chunk."""
_PNG_SRGB_GAMMA = 45455
"""1 / 2.2, times 100,000: the gAMA value that the PNG specification pairs with an sRGB chunk."""
_JPEG_QUALITY = 95
"""On Pillow's scale of 0 to 100. A design choice."""


def to_interleaved(planar: np.ndarray) -> np.ndarray:
    """Copies (channels, height, width) to (height, width, channels), or if grey to (height, width)."""
    return planar[0].copy() if len(planar) == 1 else np.stack(list(planar), axis=-1)


def is_picture_path(path: Path) -> bool:
    """Returns whether an image's suffix is that of an 8-bit picture, and not of float data."""
    return FORMAT_OF_SUFFIX[path.suffix.lower()] in ("png", "jpg")


def compose_rgb(planar: np.ndarray) -> np.ndarray:
    """Returns a linear (channels, height, width) image with 1 or 3 channels, for display.

    Other counts are mixed additively, each channel with its own hue: two as green and magenta, and more as
    evenly spaced hues from red.
    """
    channel_count = len(planar)
    if channel_count in (1, 3):
        return planar
    first_hue = 1 / 3 if channel_count == 2 else 0
    hues = ((first_hue + index / channel_count) % 1 for index in range(channel_count))
    colours = np.array([colorsys.hsv_to_rgb(hue, 1, 1) for hue in hues], np.float32)
    return np.tensordot(colours, planar, axes=(0, 0))


def to_picture(
    image: np.ndarray, auto_expose: bool, gain: float = 1.0, levels: DisplayLevels | None = None
) -> np.ndarray:
    """Returns uint8 values of the same shape, in proportion to those of `image`.

    Args:
        image: (height, width) or (height, width, channels). With `levels`, any shape.
        auto_expose: Whether white is estimated from the image, or is 1.
        gain: Multiplies the automatic exposure.
        levels: Replaces the estimate.
    """
    white = (levels or estimate_display_levels(image)).white / gain if auto_expose else 1.0
    return _scale_to_codes(image, 0, white, 255).astype(np.uint8)


def to_srgb(image: np.ndarray, gain: float = 1.0, levels: DisplayLevels | None = None) -> np.ndarray:
    """Returns a linear image as uint8 sRGB, exposed for its subject, and with its noise below black.

    The arguments are those of `to_picture`.
    """
    black, white, _ = levels or estimate_display_levels(image)
    indices = _scale_to_codes(image, black, (white - black) / gain, _SRGB_TABLE_MAX_INDEX)
    return _build_srgb_table().take(indices.astype(np.uint16), mode="clip")


def encode_image(
    samples: np.ndarray, format: str, is_srgb: bool = False, metadata: ImageMetadata | None = None
) -> bytes:
    """Returns the content of a file that holds `samples`, without scaling them.

    Args:
        samples: (height, width) or (height, width, channels). A TIFF also takes a volume,
            (planes, height, width, channels). PNG and JPEG take integers, with 1 or 3 channels.
        format: A value of `FORMAT_OF_SUFFIX`.
        is_srgb: Whether to tag a PNG or JPEG as sRGB.
        metadata: The units and channel names, for a TIFF.
    """
    buffer = io.BytesIO()
    match format:
        case "npy":
            np.save(buffer, samples)
        case "tiff":
            encoder = HyperstackEncoder(buffer, metadata)
            encoder.write(np.moveaxis(np.atleast_3d(samples), -1, -3))
            encoder.close()
        case "png":
            return _encode_png(samples, is_srgb)
        case "jpg":
            from PIL import Image

            tags = _make_jpeg_srgb_tags(is_colour=samples.ndim == 3) if is_srgb else {}
            Image.fromarray(samples).save(buffer, "JPEG", quality=_JPEG_QUALITY, **tags)
    return buffer.getvalue()


def insert_png_chunks(content: bytes, chunks: bytes) -> bytes:
    """Returns the PNG file `content` with encoded `chunks` after its IHDR chunk, which must come first."""
    return content[:_PNG_HEADER_BYTES] + chunks + content[_PNG_HEADER_BYTES:]


def _scale_to_codes(image: np.ndarray, black: float, span: float, max_code: int) -> np.ndarray:
    """Maps `black` to 0 and `black + span` to `max_code`, for any shape. Adds 0.5 for rounding."""
    with np.errstate(over="ignore"):
        codes = image - black
        codes /= max(span, float(np.finfo(np.float32).smallest_subnormal))
        codes *= max_code
    codes += 0.5
    return codes.clip(0, max_code, out=codes)


@functools.cache
def _build_srgb_table() -> np.ndarray:
    """Returns the uint8 codes of evenly spaced linear values from 0 to 1, by IEC 61966-2-1."""
    linear = np.linspace(0, 1, _SRGB_TABLE_MAX_INDEX + 1)
    encoded = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (255 * encoded).round().astype(np.uint8)


def _encode_png(samples: np.ndarray, is_srgb: bool) -> bytes:
    """Takes uint8 or uint16 samples, (height, width) or (height, width, 3)."""
    import imagecodecs

    strategy, row_filter = imagecodecs.PNG.STRATEGY.RLE, imagecodecs.PNG.FILTER.SUB
    content = bytes(imagecodecs.png_encode(samples, level=1, strategy=strategy, filter=row_filter))
    if not is_srgb:
        return content
    tags = encode_png_chunk(b"sRGB", b"\0") + encode_png_chunk(b"gAMA", struct.pack(">I", _PNG_SRGB_GAMMA))
    return insert_png_chunks(content, tags)


def _make_jpeg_srgb_tags(is_colour: bool) -> dict[str, Any]:
    """An RGB profile is invalid in a grey file, which gets only the Exif tag."""
    from PIL import ExifTags, Image, ImageCms

    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 1}
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    profile[24:36] = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)  # A fixed date keeps the file reproducible.
    return {"exif": exif, "icc_profile": bytes(profile) if is_colour else None}
