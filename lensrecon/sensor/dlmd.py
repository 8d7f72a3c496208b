"""Recognises the DiffuserCam Lensless Mirflickr Dataset (DLMD), which is published upside down and in BGR.

A capture's spectrum inherits the fine structure of the camera's PSF. That identifies the camera and the
orientation, whatever the file is named.
"""

import functools
import itertools
from pathlib import Path

import numpy as np

from lensrecon.io.filesystem import get_file_identity
from lensrecon.io.pairs import DLMD_SUBDIRECTORIES, find_capture
from lensrecon.io.reading import read_image
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.resources import SHIPPED_WEIGHTS_DIRECTORY
from lensrecon.sensor.binning import bin_image, find_integer_factor
from lensrecon.sensor.spectral_signature import SignatureMatcher

FRAME_SHAPE, PSF_SHAPE = (270, 480), (1080, 1920)
"""The height and width of the published captures, and of the published PSF."""
_MIN_Z_SCORE = 4.0
"""In standard errors: the evidence that decides a capture's orientation. Empirical."""
_SAMPLED_FILE_COUNT = 12
"""The number of a directory's files that decide for an ambiguous capture. A design choice."""
_WEIGHTS_PATH = SHIPPED_WEIGHTS_DIRECTORY / "mmcn-diffusercam.safetensors"
"""These weights hold the camera's upright PSF."""


def to_upright_rgb(image: np.ndarray) -> np.ndarray:
    """Reverses the channels and rows of a (3, height, width) image, and clips its negative samples."""
    return image[::-1, ::-1].clip(0)


def is_published_capture(path: Path | None, capture: np.ndarray) -> bool:
    """Tests whether a float (channels, height, width) capture has the published layout.

    If it has too little detail, the other files in its directory decide, and then the directory's name.
    """
    if path is None or path.suffix != ".npy" or len(capture) != 3:
        return False
    directory = path.absolute().parent
    if capture.shape[1:] == FRAME_SHAPE:
        z_score = _score_upside_down(capture)
        if abs(z_score) < _MIN_Z_SCORE:
            z_score = _score_directory(directory, get_file_identity(directory), directory.stat().st_mtime_ns)
        if abs(z_score) >= _MIN_Z_SCORE:
            return z_score > 0
    capture_subdirectory, truth_subdirectory = DLMD_SUBDIRECTORIES
    return directory.name == capture_subdirectory and (directory.parent / truth_subdirectory).is_dir()


def is_published_truth(path: Path, truth: np.ndarray) -> bool:
    """A float (channels, height, width) truth has the published layout if its capture has."""
    if path.suffix != ".npy" or len(truth) != 3 or (capture_path := find_capture(path)) is None:
        return False
    if truth.shape[1:] != FRAME_SHAPE and capture_path.parent.name != DLMD_SUBDIRECTORIES[0]:
        return False
    capture = _read_float_capture(capture_path)
    return capture is not None and is_published_capture(capture_path, capture)


def is_upside_down(psf: np.ndarray) -> bool | None:
    """Tests DLMD's (channels, height, width) PSF. Returns None for the PSF of any other camera."""
    if not (factor := find_integer_factor(psf.shape[1:], FRAME_SHAPE)):
        return None
    z_score = _score_upside_down(bin_image(psf, factor))
    return z_score > 0 if abs(z_score) > 2 * _MIN_Z_SCORE else None


def _score_upside_down(image: np.ndarray) -> float:
    """Returns the evidence in standard errors that (channels, *FRAME_SHAPE) shows the PSF upside down."""
    upright_score, upside_down_score = _load_matcher()(image)
    return upside_down_score - upright_score


@functools.cache
def _load_matcher() -> SignatureMatcher:
    import safetensors

    with safetensors.safe_open(_WEIGHTS_PATH, "np") as file:
        canvas = file.get_tensor("calibration.psf").astype(np.float32)
    height, width = FRAME_SHAPE
    top, left = canvas.shape[1] // 2 - height // 2, canvas.shape[2] // 2 - width // 2
    psf = canvas[:, top : top + height, left : left + width]
    return SignatureMatcher(psf, psf[:, ::-1])


@functools.lru_cache(16)
def _score_directory(directory: Path, *_cache_key: object) -> float:
    """Combines `_score_upside_down` over a directory's first files."""
    paths = itertools.islice(sorted(directory.glob("[!.]*.npy")), _SAMPLED_FILE_COUNT)
    z_scores = [
        _score_upside_down(capture)
        for capture in map(_read_float_capture, paths)
        if capture is not None and capture.shape == (3, *FRAME_SHAPE)
    ]
    return sum(z_scores) / max(1, len(z_scores)) ** 0.5


def _read_float_capture(path: Path) -> np.ndarray | None:
    """Returns (channels, height, width), or None for a file of integers or an unreadable one."""
    try:
        decoded = read_image(path, "capture")
    except LensreconError:
        return None
    return decoded.samples if decoded.white_level == 1 else None
