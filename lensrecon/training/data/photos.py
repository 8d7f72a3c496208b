"""The photographs of `--photos`."""

import math
from pathlib import Path

import torch
from torch import Tensor

from lensrecon.calibration.pair_reader import require_grey_or_rgb
from lensrecon.io.listing import list_images
from lensrecon.physics.images import resize_image
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.pictures import read_picture

_MAX_PHOTO_PIXEL_COUNT = 600_000
"""Bounds the memory of a cached photograph."""


def find_photos(directory: Path) -> list[Path]:
    """Lists the images in a directory and in its subdirectories that are not hidden."""
    subdirectories = []
    for path in sorted(directory.rglob("*")):
        is_hidden = any(name.startswith(".") for name in path.relative_to(directory).parts)
        if path.is_dir() and not is_hidden:
            subdirectories.append(path)
    photos = [photo for parent in (directory, *subdirectories) for photo in list_images(parent)]
    if not photos:
        raise LensreconError(
            "holds no pictures.", "Give --photos a directory of JPEG or PNG files.", directory
        )
    return photos


def load_photo(path: Path) -> Tensor:
    """Returns the stored values as a (channels, height, width) image, where white is 1."""
    photo = torch.from_numpy(read_picture(path, "photo"))
    require_grey_or_rgb(len(photo), path)
    scale = min(1.0, math.sqrt(_MAX_PHOTO_PIXEL_COUNT / photo[0].numel()))
    return resize_image(photo, (math.ceil(photo.shape[1] * scale), math.ceil(photo.shape[2] * scale)))
