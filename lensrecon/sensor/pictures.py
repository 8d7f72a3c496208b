"""Reads pictures and ground truth, which keep their transfer curve, on a scale where white is 1."""

import contextlib
import functools
from pathlib import Path

import numpy as np

from lensrecon.io.image_data import DecodedImage
from lensrecon.io.listing import list_images
from lensrecon.io.reading import read_image
from lensrecon.io.sources import Source
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor import dlmd
from lensrecon.sensor.bayer import demosaic
from lensrecon.sensor.linearisation import to_unit_scale

_SAMPLED_TRUTH_COUNT = 16
"""The number of files that are read to find a directory's bit depth. A design choice."""
_COMMON_WHITE_LEVELS = (255, 1023, 4095, 65535)
"""In counts: full scale at 8, 10, 12 and 16 bits."""
_MAX_FLOAT_TRUTH = 2
"""A float truth may overshoot 1 a little. One that exceeds this is on another scale."""


def read_picture(source: Source, role: str) -> np.ndarray:
    """Returns float32 (channels, height, width). Messages use `role` to name an array."""
    return _to_picture(read_image(source, role))


def read_truth(path: Path) -> np.ndarray:
    """Returns a ground-truth picture as float32 (channels, height, width), upright and in RGB order."""
    decoded = read_image(path, "truth")
    if (decoded.white_level or 1) > 255 and decoded.black_level is None:
        decoded = decoded._replace(white_level=_infer_white_level(path, decoded))
    truth = _to_picture(decoded)
    if truth.max() > _MAX_FLOAT_TRUTH:
        raise LensreconError(f"reaches {truth.max():g}.", "Scale float truth to the range 0 to 1.", path)
    is_dlmd = decoded.white_level == 1 and dlmd.is_published_truth(path, truth)
    return dlmd.to_upright_rgb(truth) if is_dlmd else truth


def _infer_white_level(path: Path, decoded: DecodedImage) -> float | None:
    """Detects fewer bits in a wider type. One truth may just be dark, so its whole directory is sampled."""
    peak, directory = float(decoded.samples.max()), path.absolute().parent
    candidates = [level for level in _COMMON_WHITE_LEVELS if level < (decoded.white_level or 1)]
    if not candidates or peak > candidates[-1]:
        return decoded.white_level
    peak = max(peak, _find_directory_peak(directory, decoded.white_level, directory.stat().st_mtime_ns))
    return next((level for level in candidates if peak <= level), decoded.white_level)


@functools.lru_cache(16)
def _find_directory_peak(directory: Path, white_level: float, _modification_time_ns: int) -> float:
    """Returns the highest count in a sample of the directory's files that have this white level."""
    paths, peak = list_images(directory), 0.0
    for path in paths[:: 1 + len(paths) // _SAMPLED_TRUTH_COUNT]:
        with contextlib.suppress(LensreconError):  # The error is reported when that file's pair is read.
            decoded = read_image(path, "truth")
            if decoded.white_level == white_level:
                peak = max(peak, float(decoded.samples.max()))
    return peak


def _to_picture(decoded: DecodedImage) -> np.ndarray:
    image = to_unit_scale(decoded)
    return demosaic(image[0], decoded.bayer_pattern) if decoded.bayer_pattern else image
