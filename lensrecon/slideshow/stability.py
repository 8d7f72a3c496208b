"""Tests whether the camera and the screen stayed fixed during a recording."""

import numpy as np
import scipy.fft

from lensrecon.slideshow.linear_camera import LinearCamera, make_band_masks

# The thresholds are empirical. Recordings with no movement reached 5.2 and 3.9 in benchmarks/pairing.py.
_MIN_DISPLACEMENT_SCORE = 6.5
"""Student's t statistic of a change in displacement."""
_MIN_CHANGE_SCORE = 6.5
"""The change in the mean residual, where independent residuals score about 1."""
_MIN_DISPLACEMENT, _MIN_REPEAT_DISPLACEMENT = 0.005, 0.002
"""In frame widths: between groups of pairs, and between two captures of one picture."""
_MIN_GROUP_SIZE = 3
"""The fewest pairs on either side of a change point."""
_FIRST_FINE_BAND = 3
"""Coarser bands change with flicker and room light too."""


def find_change_point(camera: LinearCamera, shape: tuple[int, ...]) -> int | None:
    """Returns the index of the first capture after the geometry changed, or None if it did not.

    A small movement displaces the later captures from their predictions. A large one decorrelates their
    detail, and shows as a change in the mean residual of the coarsest pattern.

    Args:
        camera: Its training pairs are in the order of the recording.
        shape: The (height, width) of the images whose bands it was fitted to.
    """
    pair_count, masks = len(camera.capture_indices), make_band_masks(shape)
    split_indices = np.arange(_MIN_GROUP_SIZE, pair_count - _MIN_GROUP_SIZE + 1)
    weights = (split_indices * (pair_count - split_indices) / pair_count)[:, None]

    def compute_mean_changes(values: np.ndarray) -> np.ndarray:
        """Maps (pairs, n) to (splits, n): the mean before each split, minus the mean after it."""
        return (values - values.mean(axis=0)).cumsum(axis=0)[split_indices - 1] / weights

    coarse = np.hstack([camera.compute_residuals(model) for model in camera.models if model.band_index == 1])
    coarse /= np.linalg.norm(coarse, axis=1, keepdims=True) + 1e-30
    scores = (weights * compute_mean_changes(coarse) ** 2).sum(axis=1) / _MIN_CHANGE_SCORE

    residuals, predictions = np.zeros((2, pair_count, *shape))
    for model in camera.models[2 : len(masks)]:  # The strongest colour component.
        residual = camera.compute_residuals(model)
        prediction = model.features[camera.capture_indices] + model.mean - residual
        residuals[:, masks[model.band_index]] = residual / (residual.std() + 1e-30)
        predictions[:, masks[model.band_index]] = prediction / (residual.std() + 1e-30)
    displacements, _ = _fit_displacements(residuals, predictions)
    changes = compute_mean_changes(displacements)
    variances = (displacements.var(axis=0) * pair_count - weights * changes**2) / (pair_count - 2)
    t_statistics = np.abs(changes) * np.sqrt(weights / variances.clip(min=1e-30))
    t_statistics[np.abs(changes) < _MIN_DISPLACEMENT] = 0
    scores = np.maximum(scores, t_statistics.max(axis=1) / _MIN_DISPLACEMENT_SCORE)
    return int(camera.capture_indices[split_indices[scores.argmax()]]) if scores.max() > 1 else None


def is_displaced(first: np.ndarray, second: np.ndarray) -> bool:
    """Returns whether two (channels, height, width) captures of one picture are displaced from each other."""
    spectra = scipy.fft.dctn(np.stack([first, second]).mean(axis=1), axes=(1, 2), norm="ortho")
    whitened = np.zeros(spectra.shape)
    for mask in make_band_masks(first.shape[1:])[_FIRST_FINE_BAND:]:
        whitened[:, mask] = spectra[:, mask] / (spectra[:, mask].std(axis=1, keepdims=True) + 1e-30)
    displacements, errors = _fit_displacements(
        whitened[1:] - whitened[:1], whitened.mean(axis=0, keepdims=True)
    )
    thresholds = np.maximum(_MIN_REPEAT_DISPLACEMENT, _MIN_DISPLACEMENT_SCORE * errors)
    return bool((np.abs(displacements) > thresholds).any())


def _fit_displacements(differences: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits the gradients of reference images to difference images, as in the Lucas-Kanade method.

    Args:
        differences: (count, height, width) cosine transforms.
        references: (count, height, width) cosine transforms.

    Returns:
        (count, 4) displacements in frame widths, and their standard errors. The columns are a vertical and a
        horizontal shift, and a magnification and a rotation at the frame's edge.
    """
    count, *shape = differences.shape
    coefficient_count = max(1, int(np.count_nonzero(references[0])))
    differences, references = scipy.fft.idctn([differences, references], axes=(2, 3), norm="ortho")
    gradient_y, gradient_x = np.gradient(references, 1 / max(shape), axis=(1, 2))
    y, x = np.meshgrid(*((2 * np.arange(side) + 1 - side) / max(shape) for side in shape), indexing="ij")
    terms = [gradient_y, gradient_x, y * gradient_y + x * gradient_x, x * gradient_y - y * gradient_x]
    design = np.stack(terms, axis=-1).reshape(count, -1, len(terms))
    observed = differences.reshape(count, -1, 1)
    inverse = np.linalg.pinv(design)
    displacements = inverse @ observed
    deviations = np.linalg.norm(observed - design @ displacements, axis=1) / np.sqrt(coefficient_count)
    return displacements[..., 0], deviations * np.linalg.norm(inverse, axis=2)
