"""Reduces a volume to a depth map and a confidence map. The constants are empirical choices."""

import numpy as np
import scipy.ndimage

from lensrecon.io.output.levels import estimate_display_levels

_MIN_INTENSITY_FRACTION = 0.04
"""A pixel below this fraction of white has no depth."""
_MIN_CONFIDENCE = 0.3
"""Nor has one below this confidence."""
_NEIGHBOURHOOD_SIGMA_PIXELS = 1.5
_PLANES_PER_WINDOW_RADIUS = 14
"""The window about a peak extends to each side by one plane in this many, and by at least one plane."""
_HALF_SUPPORT_FRACTION = 0.08
"""A neighbourhood with this fraction of the intensity of the brightest ones has a support of one half."""


def compute_depth_maps(volume: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Takes a non-negative (planes, height, width) volume.

    The confidence is the product of two factors from 0 to 1. The concentration is the fraction of the
    neighbourhood's intensity that lies near the pixel's peak plane. The support rises with the
    neighbourhood's total intensity, so it is low for an isolated faint speck.

    Returns:
        The depth, as the centroid of the plane indices about each pixel's peak, or NaN; and the confidence.
        Both are float32, (height, width).
    """
    plane_count = len(volume)
    plane_indices = np.arange(plane_count, dtype=np.float32)[:, None, None]
    neighbourhood = scipy.ndimage.gaussian_filter(
        volume, _NEIGHBOURHOOD_SIGMA_PIXELS, axes=(1, 2), truncate=3
    )

    # In a geometric mean, neighbours affect the peak, but a dim pixel beside a bright one keeps its own.
    weights = np.sqrt(neighbourhood * volume)
    radius = max(1, plane_count // _PLANES_PER_WINDOW_RADIUS)
    peak_indices = scipy.ndimage.convolve1d(weights, np.bartlett(2 * radius + 1), axis=0).argmax(axis=0)
    is_near_peak = np.abs(plane_indices - peak_indices.astype(np.float32)) <= radius
    weights *= is_near_peak
    weight_sum = weights.sum(axis=0)

    local_intensity = neighbourhood.sum(axis=0)
    concentration = np.zeros_like(local_intensity)
    np.divide(
        neighbourhood.sum(axis=0, where=is_near_peak),
        local_intensity,
        out=concentration,
        where=weight_sum > 0,
    )
    relative_squared = (local_intensity / estimate_display_levels(local_intensity).white) ** 2
    support = relative_squared / (relative_squared + _HALF_SUPPORT_FRACTION**2)
    intensity = volume.sum(axis=0)
    is_lit = intensity > _MIN_INTENSITY_FRACTION * estimate_display_levels(intensity).white
    confidence = (concentration * support * is_lit).clip(0, 1)

    depth = np.full(intensity.shape, np.nan, np.float32)
    np.divide(
        (weights * plane_indices).sum(axis=0), weight_sum, out=depth, where=confidence >= _MIN_CONFIDENCE
    )
    return depth.clip(0, plane_count - 1), confidence
