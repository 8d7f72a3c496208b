"""Reads the photographs and measured PSFs that the simulated cameras are made from."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lensrecon.physics.images import resize_image
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.prepared_psf import PreparedPsf

MAX_PSF_SIDE_PIXELS = 640
"""About the largest aperture that a layout draws."""
CROPPED_LIGHT_FRACTION = 0.002
"""Of a measured PSF's light, on each side."""


class SourceImages(NamedTuple):
    photos: Sequence[Tensor]
    """Each (3, height, width), in 8 bits."""
    measured_psfs: Sequence[Tensor] = ()
    """Each (1, height, width), cropped to its pattern."""


def read_source_images(photo_directory: Path, psf_paths: Iterable[Path]) -> SourceImages:
    """Reads every JPEG below `photo_directory`."""
    photos = [np.array(Image.open(path).convert("RGB")) for path in sorted(photo_directory.rglob("*.jpg"))]
    planar_photos = [torch.from_numpy(photo).permute(2, 0, 1).contiguous() for photo in photos]
    return SourceImages(planar_photos, [_read_psf_pattern(path) for path in psf_paths])


def _read_psf_pattern(path: Path) -> Tensor:
    """Returns (1, height, width), grey, binned and cropped, with a peak of 1."""
    psf = PreparedPsf.from_psf(read_frame(path, "PSF", {}), "auto", {}).psf.mean(axis=0).clip(0)
    slices = []
    for profile in (psf.sum(axis=1), psf.sum(axis=0)):
        cumulative = profile.cumsum() / profile.sum()
        start, stop = np.searchsorted(cumulative, [CROPPED_LIGHT_FRACTION, 1 - CROPPED_LIGHT_FRACTION])
        slices.append(slice(start, stop))
    rows, columns = slices
    pattern = torch.from_numpy(psf[rows, columns]).float()
    zoom = min(1, MAX_PSF_SIDE_PIXELS / max(pattern.shape))
    pattern = resize_image(pattern, (int(pattern.shape[0] * zoom), int(pattern.shape[1] * zoom)))
    return (pattern / pattern.max())[None]
