"""Predicts a slide's capture from other pairs, with no PSF and no knowledge of where the screen is.

A lensless camera is linear: y = A x + d, for a slide's light x and a dark frame d. With a Gaussian prior on
A, the prediction is a Gaussian process regression, which needs only the inner products between slides and
between captures. Those of one frequency band do not change when the screen is shifted, rotated or mirrored.
Each band of the captures has its own kernel: a fitted, non-negative sum of the inner products of the slides'
bands.

The constants are empirical choices.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft

BAND_EDGES = (0, 0.25, 1.3, 2.6, 5.2, 10.4, 21)
"""In cycles across the longer side. The first band is the mean, and the others are about an octave wide."""
_KERNEL_FIT_ITERATIONS = 12
_CONSTANT_VARIANCE = 100.0
"""The prior variance of the dark frame, relative to that of the signal: it is practically unconstrained."""
_MIN_NOISE_VARIANCE = 1e-4
"""Relative to the variance of the signal. It keeps kernels of repeated slides invertible."""
_MIN_DETAIL_COEFFICIENTS = 30
"""In a band with fewer, unrelated pictures often correlate by chance."""
_FOLD_COUNT = 12
"""The folds of the cross-validation in `compute_costs`."""
_MIN_COMPONENT_AMPLITUDE = 0.02
"""A colour component that varies less than this fraction of the strongest is mostly noise."""
_TAIL_DEGREES_OF_FREEDOM = 3
"""Of the Student's t distribution of prediction errors."""
_MAX_DEGREES_OF_FREEDOM = 40
"""For one band, so that a fine band's many coefficients cannot outweigh an error of the model."""
_MIN_BAND_CORRELATION = 1e-3
"""Keeps each band's weight positive."""


def split_bands(images: np.ndarray, margin: float = 0.0) -> list[np.ndarray]:
    """Splits images into frequency bands of their discrete cosine transform.

    Args:
        images: (count, channels, height, width) linear light.
        margin: The width of a black border to add first, as a fraction of the longer side.

    Returns:
        (channels, count, coefficients) for each band of `BAND_EDGES` that has any coefficients.
    """
    border = round(margin * max(images.shape[2:]))
    padded = np.pad(images, [(0, 0), (0, 0), (border, border), (border, border)])
    coefficients = scipy.fft.dctn(padded, axes=(2, 3), norm="ortho").swapaxes(0, 1)
    return [coefficients[:, :, mask].astype(float) for mask in make_band_masks(images.shape[2:], border)]


def make_band_masks(shape: tuple[int, ...], border: int = 0) -> list[np.ndarray]:
    """Returns a boolean mask of each band's coefficients, for images of `shape` with a `border` in pixels."""
    vertical, horizontal = (
        np.arange(side + 2 * border) * max(shape) / (2 * side + 4 * border) for side in shape
    )
    band_indices = np.digitize(np.hypot(vertical[:, None], horizontal), BAND_EDGES) - 1
    masks = (band_indices == index for index in range(len(BAND_EDGES) - 1))
    return [mask for mask in masks if mask.any()]


class BandModel(NamedTuple):
    """The regression for one band of one colour component."""

    band_index: int
    component: np.ndarray
    """(channels,) unit weights of a capture's channels."""
    features: np.ndarray
    """(captures, coefficients), centred on the mean of the training captures."""
    mean: np.ndarray
    """(coefficients,) that mean."""
    kernel: np.ndarray
    """(slides, slides) prior covariance of the features, without the noise."""
    noise_variance: float

    def invert_kernel(self, slide_indices: np.ndarray) -> np.ndarray:
        """Returns the (pairs, pairs) inverse covariance of captures of the (pairs,) `slide_indices`."""
        covariance = self.kernel[np.ix_(slide_indices, slide_indices)]
        return np.linalg.inv(covariance + self.noise_variance * np.eye(len(slide_indices)))


class LinearCamera:
    """A linear camera, fitted to pairs of which a few may be wrong."""

    def __init__(
        self,
        capture_bands: list[np.ndarray],
        slide_bands: list[np.ndarray],
        capture_indices: np.ndarray,
        slide_indices: np.ndarray,
        band_count: int | None = None,
    ) -> None:
        """Fits the kernels.

        Args:
            capture_bands: `split_bands` of all captures, paired or not.
            slide_bands: `split_bands` of all RGB slides.
            capture_indices: (pairs,) the capture of each training pair.
            slide_indices: (pairs,) its slide. No slide may occur twice.
            band_count: How many of the captures' lowest bands to model. All by default.
        """
        self.capture_indices, self.slide_indices = capture_indices, slide_indices
        capture_means = capture_bands[0][:, capture_indices, 0].T
        slide_means = slide_bands[0][:, slide_indices, 0].T
        self.models: list[BandModel] = []
        for capture_weights, slide_weights in _find_colour_components(capture_means, slide_means):
            basis = np.stack([_compute_gram(np.tensordot(slide_weights, band, 1)) for band in slide_bands])
            for band_index, band in enumerate(capture_bands[:band_count]):
                features = np.tensordot(capture_weights, band, 1)
                mean = features[capture_indices].mean(axis=0)
                features = features - mean
                gram = _compute_gram(features[capture_indices])
                kernel, noise_variance = _fit_kernel(basis, slide_indices, gram)
                model = BandModel(band_index, capture_weights, features, mean, kernel, noise_variance)
                self.models.append(model)

    def compute_residuals(self, model: BandModel) -> np.ndarray:
        """Returns the (pairs, coefficients) error of predicting each training capture from the others."""
        inverse = model.invert_kernel(self.slide_indices)
        return inverse @ model.features[self.capture_indices] / np.diag(inverse)[:, None]

    def compute_weights(self, model: BandModel) -> np.ndarray:
        """Returns the (slides, pairs) weights of the training captures in each slide's prediction."""
        return model.kernel[:, self.slide_indices] @ model.invert_kernel(self.slide_indices)

    def compute_detail_correlations(self) -> np.ndarray:
        """Returns the (pairs,) correlation of each training capture's detail with its prediction's.

        What the mean colour explains is removed from both, so a wrong pair scores about 0.
        """
        means = [model.features[self.capture_indices] for model in self.models if model.band_index == 0]
        design = np.hstack([*means, np.ones((len(self.capture_indices), 1))])
        is_other = 1 - np.eye(len(design))
        regressions = np.linalg.pinv(is_other[:, :, None] * design)
        scores, weights = [], []
        for model in self.models:
            if model.features.shape[1] < _MIN_DETAIL_COEFFICIENTS:
                continue
            features = model.features[self.capture_indices] + model.mean
            residuals = self.compute_residuals(model)
            # For each pair, the patterns that the mean colours explain in the other pairs.
            colour_basis = np.linalg.qr((regressions @ features).mT).Q
            observed_and_predicted = np.stack([features, features - residuals], axis=-1)
            details = observed_and_predicted - colour_basis @ (colour_basis.mT @ observed_and_predicted)
            details /= np.linalg.norm(details, axis=1, keepdims=True) + 1e-30
            correlations = details.prod(axis=-1).sum(axis=1)
            scores.append(correlations)
            median_correlation = max(np.median(correlations), _MIN_BAND_CORRELATION)
            weights.append(_estimate_degrees_of_freedom(residuals) * median_correlation)
        return np.average(scores, axis=0, weights=weights)

    def compute_costs(self) -> np.ndarray:
        """Returns the (captures, slides) negative log-likelihood, in nats, that a capture shows a slide.

        No entry depends on a training pair with that capture or that slide, so a wrong pair cannot confirm
        itself. Each row has an arbitrary offset.
        """
        costs = np.zeros((len(self.models[0].features), len(self.models[0].kernel)))
        for model in self.models:
            errors = self._compute_squared_errors(model)
            typical_error = np.median(errors[self.capture_indices, self.slide_indices])
            degrees = _estimate_degrees_of_freedom(self.compute_residuals(model))
            # Student's t distribution, as some slides are far harder to predict than others.
            scale = typical_error / degrees * _TAIL_DEGREES_OF_FREEDOM + 1e-30
            costs += (degrees + _TAIL_DEGREES_OF_FREEDOM) / 2 * np.log1p(errors / scale)
        return costs

    def _compute_squared_errors(self, model: BandModel) -> np.ndarray:
        """Returns (captures, slides) squared distances from captures to cross-validated predictions."""
        capture_count, pair_count = len(model.features), len(self.capture_indices)
        training_features = model.features[self.capture_indices]
        products = model.features @ training_features.T
        squared_norms = np.square(model.features).sum(axis=1)
        fold_indices = np.full(capture_count, -1)
        fold_indices[self.capture_indices] = np.arange(pair_count) % _FOLD_COUNT
        errors = np.empty((capture_count, len(model.kernel)))
        for fold_index in np.unique(fold_indices):
            is_used = fold_indices[self.capture_indices] != fold_index
            slide_indices = self.slide_indices[is_used]
            inverse = model.invert_kernel(slide_indices)
            weights = model.kernel[:, slide_indices] @ inverse
            # A training slide is predicted without its own pair.
            weights[slide_indices] = np.eye(len(inverse)) - inverse / np.diag(inverse)[:, None]
            training_gram = products[self.capture_indices[is_used]][:, is_used]
            predicted_norms = ((weights @ training_gram) * weights).sum(axis=1)
            is_held_out = fold_indices == fold_index
            cross_terms = products[is_held_out][:, is_used] @ weights.T
            errors[is_held_out] = squared_norms[is_held_out, None] - 2 * cross_terms + predicted_norms
        return errors.clip(min=0)


def _find_colour_components(
    capture_means: np.ndarray, slide_means: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Decorrelates the sensor's channels, and finds the mix of the screen's primaries that each one sees.

    Args:
        capture_means: (pairs, channels) mean light of the captures.
        slide_means: (pairs, 3) mean light of their slides.

    Returns:
        (channels,) weights of a capture's channels and (3,) weights of a slide's, for each component.
    """
    captures, slides = capture_means - capture_means.mean(axis=0), slide_means - slide_means.mean(axis=0)
    _, singular_values, components = np.linalg.svd(captures, full_matrices=False)
    components = components[singular_values >= _MIN_COMPONENT_AMPLITUDE * singular_values[0]]
    mixing = np.linalg.lstsq(slides, captures, rcond=1e-3)[0]
    return [(component, mixing @ component) for component in components]


def _compute_gram(features: np.ndarray) -> np.ndarray:
    """Returns the inner products of centred (count, coefficients) rows, scaled to a mean diagonal of 1."""
    centred = features - features.mean(axis=0)
    gram = centred @ centred.T
    return gram / (np.diag(gram).mean() or 1)


def _fit_kernel(basis: np.ndarray, slide_indices: np.ndarray, gram: np.ndarray) -> tuple[np.ndarray, float]:
    """Maximises the marginal likelihood by multiplicative updates, which keep the weights positive.

    Args:
        basis: (bands, slides, slides) inner products of the slides.
        slide_indices: (pairs,) the slides of the training pairs.
        gram: (pairs, pairs) inner products of their captures.

    Returns:
        The (slides, slides) kernel, and the noise variance.
    """
    terms = np.concatenate([basis[:, slide_indices][:, :, slide_indices], np.eye(len(gram))[None]])
    weights = np.full(len(terms), 1 / len(terms))
    for _ in range(_KERNEL_FIT_ITERATIONS):
        inverse = np.linalg.inv(np.tensordot(weights, terms, 1) + _CONSTANT_VARIANCE)
        observed = np.tensordot(terms, inverse @ gram @ inverse, 2).clip(min=0)
        expected = np.tensordot(terms, inverse, 2).clip(min=1e-12)
        weights *= np.sqrt(observed / expected)
        weights[-1] = max(weights[-1], _MIN_NOISE_VARIANCE)
    return np.tensordot(weights[:-1], basis, 1) + _CONSTANT_VARIANCE, float(weights[-1])


def _estimate_degrees_of_freedom(residuals: np.ndarray) -> float:
    """Returns the effective dimension of (pairs, coefficients) residuals: 1 / their mean squared cosine."""
    directions = residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-30)
    cosines = (directions @ directions.T)[np.triu_indices(len(residuals), 1)]
    return min(1 / max(np.square(cosines).mean(), 1e-6), _MAX_DEGREES_OF_FREEDOM)
