"""The sensor's black level and the room light, which every capture of a slide contains."""

import numpy as np
import scipy.fft
from PIL import Image

from lensrecon.slideshow.linear_camera import LinearCamera, make_band_masks, split_bands
from lensrecon.slideshow.matching import SlideFeatures

_SMOOTH_BAND_COUNT = 2
"""The lowest frequency bands, which are the ones that are extrapolated. Empirical."""
_MIN_SIGNIFICANCE = 3
"""A band of the dark frame is kept if it exceeds this multiple of its prediction error. Empirical."""
_MIN_DARK_FRACTION = 0.08
"""Of the mean capture. An error in the tone curve can give a smaller intercept. Empirical."""
_MIN_FLATNESS = 0.85
"""A dark frame whose floor is this fraction of its mean is mostly a black level. Empirical."""
_FLOOR_QUANTILE = 0.02
"""The floor of a dark frame is this quantile of its samples. Empirical."""


def extrapolate_dark_frame(
    thumbnails: np.ndarray, slides: SlideFeatures, capture_of_slide: dict[int, int], shape: tuple[int, ...]
) -> np.ndarray | None:
    """Predicts the smooth part of a black slide's capture, where none was shown.

    Args:
        thumbnails: (captures, channels, height, width) linear light.
        slides: The slides, as the display shows them.
        capture_of_slide: The verified pairs.
        shape: The (height, width) of a whole capture.

    Returns:
        (channels, *shape) linear light, or None if it is too faint to distinguish from the fit's error.
    """
    # An appended slide of zeros is the black one.
    slide_bands = [np.pad(band, [(0, 0), (0, 1), (0, 0)]) for band in slides.bands]
    capture_indices, slide_indices = np.array([*capture_of_slide.values()]), np.array([*capture_of_slide])
    camera = LinearCamera(
        split_bands(thumbnails), slide_bands, capture_indices, slide_indices, _SMOOTH_BAND_COUNT
    )
    spectrum, masks = np.zeros(thumbnails.shape[1:]), make_band_masks(thumbnails.shape[2:])
    for model in camera.models:
        weights = camera.compute_weights(model)[-1]
        prediction = weights @ model.features[capture_indices] + model.mean
        residual_norm = np.linalg.norm(camera.compute_residuals(model), axis=1).mean()
        error = residual_norm * max(1, np.linalg.norm(weights))
        if np.linalg.norm(prediction) > _MIN_SIGNIFICANCE * error:
            spectrum[:, masks[model.band_index]] += np.outer(model.component, prediction)
    dark = scipy.fft.idctn(spectrum, axes=(1, 2), norm="ortho")
    if dark.mean() < _MIN_DARK_FRACTION * thumbnails[capture_indices].mean():
        return None
    dark = dark.clip(0, thumbnails[capture_indices].min(axis=0).clip(min=0)).astype(np.float32)
    planes = (
        Image.fromarray(plane).resize((shape[1], shape[0]), Image.Resampling.BILINEAR) for plane in dark
    )
    return np.stack([np.asarray(plane) for plane in planes])


def estimate_black_level(dark_thumbnail: np.ndarray) -> float:
    """Returns the floor of a (channels, height, width) dark frame if it is flat and grey, and otherwise 0."""
    floor = float(np.quantile(dark_thumbnail, _FLOOR_QUANTILE))
    return floor if floor > max(0, _MIN_FLATNESS * dark_thumbnail.mean()) else 0.0
