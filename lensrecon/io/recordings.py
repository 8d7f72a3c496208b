"""Averaging of a PSF or dark-frame recording, and the test that distinguishes one from a depth stack."""

import numpy as np

from lensrecon.io.image_data import DecodedImage, FrameSequence
from lensrecon.io.similarity import compute_cosine_similarity
from lensrecon.runtime.errors import LensreconError

MAX_AVERAGED_FRAME_COUNT = 64
"""It reduces the noise eightfold, and bounds the time that a long recording takes to read."""

# Empirical thresholds of `is_recording`.
_MIN_DETAIL_CORRELATION = 0.5
"""Between the gradients of two distant frames of a recording."""
_HIGH_DETAIL_CORRELATION = 0.9
"""Above this, the frames' difference need not be white noise."""
_MAX_NOISE_AUTOCORRELATION = 0.1
"""Between adjacent pixels of white noise."""
_MAX_RESIDUAL_ENERGY_RATIO = 1.5
"""Of distant frames to adjacent frames. It is 1 for noise, and 4 or more for a steadily changing pattern."""
_NEGLIGIBLE_RESIDUAL_ENERGY = 1e-9
"""As a fraction of a frame's variance: float32 rounding."""


def average_recording(frames: FrameSequence) -> DecodedImage:
    """Returns the mean of the first frames, which are (channels, height, width) with a known white level."""
    frame_count = min(frames.frame_count, MAX_AVERAGED_FRAME_COUNT)
    first = frames.read_frame(0)
    total = first.samples.astype(np.float64)
    for index in range(1, frame_count):
        frame = frames.read_frame(index)
        if frame.samples.shape != total.shape:
            problem = f"frame {index} has the shape {frame.samples.shape}, but frame 0 has {total.shape}."
            raise LensreconError(problem, "Save all frames with one size.")
        total += frame.samples
    return first._replace(samples=(total / frame_count).astype(np.float32), averaged_frame_count=frame_count)


def is_recording(planes: FrameSequence) -> bool:
    """Tests whether (channels, height, width) planes differ only by exposure and noise.

    In a recording, distant frames differ as much as adjacent frames. In a depth stack the difference
    grows with the distance, until the planes are uncorrelated.
    """
    first_index = planes.frame_count // 4  # A camera's first frames may be dark.
    indices = (first_index, first_index + 1, planes.frame_count - 1)
    first, adjacent, distant = (planes.read_frame(index).samples.mean(axis=0) for index in indices)
    if not (first.shape == adjacent.shape == distant.shape):
        return False
    first, adjacent, distant = map(_standardise_image, (first, adjacent, distant))
    detail_correlation = compute_cosine_similarity(_extract_detail(first), _extract_detail(distant))
    if detail_correlation < _MIN_DETAIL_CORRELATION:
        return False
    residual = distant - first
    near_energy, far_energy = np.var(adjacent - first), np.var(residual)
    if max(near_energy, far_energy) < _NEGLIGIBLE_RESIDUAL_ENERGY:
        return True
    if max(near_energy, far_energy) > _MAX_RESIDUAL_ENERGY_RATIO * min(near_energy, far_energy):
        return False
    # Demosaicing and compression correlate the noise, so it need not be white if the details agree well.
    has_distant_frame = planes.frame_count > 2
    return (has_distant_frame and detail_correlation > _HIGH_DETAIL_CORRELATION) or _is_white_noise(residual)


def _standardise_image(image: np.ndarray) -> np.ndarray:
    """Scales a (height, width) image to zero mean and unit variance."""
    image = image / (np.abs(image).max() or 1)
    return (image - image.mean()) / (image.std() or 1)


def _extract_detail(image: np.ndarray) -> np.ndarray:
    """Returns the horizontal gradient of a (height, width) image, binned by 4 to suppress noise."""
    height, width = image.shape[0] // 4, image.shape[1] // 4
    binned = image[: 4 * height, : 4 * width].reshape(height, 4, width, 4).mean(axis=(1, 3))
    return np.diff(binned, axis=1)


def _is_white_noise(residual: np.ndarray) -> bool:
    """Tests whether adjacent pixels of a zero-mean (height, width) image are uncorrelated along both axes."""
    return all(
        abs(compute_cosine_similarity(image[1:], image[:-1])) < _MAX_NOISE_AUTOCORRELATION
        for image in (residual, residual.T)
    )
