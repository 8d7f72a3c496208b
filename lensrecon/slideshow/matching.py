"""Finds the slide that each capture shows, and verifies each pair against a fitted linear camera."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lensrecon.slideshow.linear_camera import LinearCamera

MIN_PAIR_COUNT = 8
"""With fewer pairs, the camera predicts too little to verify them."""
MAX_SLIDE_COUNT = 400
"""The regression's time grows with the cube of the number of pairs."""

# All costs are in nats. They and the thresholds are empirical choices, checked by benchmarks/pairing.py.
_REPEAT_COST, _SKIP_COST, _JUMP_COST = 1.5, 2.0, 10.0
"""Of showing a slide twice, of missing one slide, and of any other change in order."""
_MAX_CAPTURE_COST = 9.0
"""Less than a jump, so that no single capture can break the order of the slides."""
_SEED_LENGTH, _SEED_COUNT = 8, 12
"""A seed is a sequence of consecutive captures and slides, from which the colour alignment starts."""
_COLOUR_ITERATIONS, _CAMERA_ITERATIONS = 4, 3
_MIN_MARGIN = 3.0
"""How much less a capture's slide must cost than any other slide."""
_MIN_RELATIVE_CORRELATION = 0.35
"""A pair's detail correlation must reach this fraction of the median."""
_MIN_MEDIAN_CORRELATION = 0.08
"""With a lower median detail correlation, no pair is verified."""
_MAX_BLEND_FRACTION = 0.12
"""The largest estimated part of a single frame that may come from a neighbour, or from black."""
_WHITENING_FLOOR = 0.02
"""Added to each colour component's amplitude, as a fraction of the largest, to bound the noise gain."""
_COLOUR_COST_SCALE, _COLOUR_DEGREES_OF_FREEDOM = 2.5, 3
"""Of the Student's t cost of an error in a mean colour."""
_INLIER_FRACTION = 0.8
"""The fraction of captures, those of least error, to which the next colour map is fitted."""


class SlideFeatures(NamedTuple):
    bands: list[np.ndarray]
    """`split_bands` of the slides' linear light."""
    group_indices: np.ndarray
    """(slides,) the index of the first slide with the same picture."""
    is_uniform: np.ndarray
    """(slides,) whether the slide is one colour."""


class Matching(NamedTuple):
    slide_indices: np.ndarray
    """(captures,) the slide that each capture shows, or -1 where that is uncertain."""
    camera: LinearCamera
    """Fitted to one capture of each matched picture, in the order of the recording."""


def match_captures(
    capture_bands: list[np.ndarray],
    frame_counts: np.ndarray,
    slides: SlideFeatures,
    initial_indices: np.ndarray | None = None,
) -> Matching | None:
    """Alternates between fitting the camera and aligning the captures with the slides.

    Args:
        capture_bands: `split_bands` of the captures, in the order of the recording.
        frame_counts: (captures,) how many frames each capture averages.
        slides: The slides, in the order of the slideshow.
        initial_indices: (captures,) earlier slide indices. By default, mean colours are aligned.

    Returns:
        None if fewer than `MIN_PAIR_COUNT` pictures match.
    """
    if initial_indices is None:
        capture_means, slide_means = capture_bands[0][..., 0].T, slides.bands[0][..., 0].T
        initial_indices = _align_mean_colours(capture_means, frame_counts, slide_means)
    slide_indices, margins = initial_indices, np.zeros(len(frame_counts))
    for iteration in range(_CAMERA_ITERATIONS + 1):
        capture_indices = _select_best_captures(slide_indices, frame_counts, slides.group_indices, margins)
        if len(capture_indices) < MIN_PAIR_COUNT:
            return None
        group_indices = slides.group_indices[slide_indices[capture_indices]]
        camera = LinearCamera(capture_bands, slides.bands, capture_indices, group_indices)
        if iteration == _CAMERA_ITERATIONS:
            break
        costs = camera.compute_costs()[:, slides.group_indices]
        path, _ = _find_best_path(costs - costs.min(axis=1, keepdims=True))
        is_other_picture = slides.group_indices != slides.group_indices[path, None]
        margins = np.where(is_other_picture, costs, np.inf).min(axis=1) - costs[np.arange(len(path)), path]
        previous_indices, slide_indices = slide_indices, np.where(margins >= _MIN_MARGIN, path, -1)
        if iteration and (previous_indices == slide_indices).all():
            break
    return Matching(slide_indices, camera)


def _select_best_captures(
    slide_indices: np.ndarray, frame_counts: np.ndarray, group_indices: np.ndarray, margins: np.ndarray
) -> np.ndarray:
    """Returns the sorted indices of one capture for each picture: the longest, or else the most certain.

    `group_indices` is (slides,), and the other arrays are (captures,). A slide index of -1 is no match.
    """
    order = np.lexsort((-margins, -frame_counts))
    order = order[slide_indices[order] >= 0]
    _, first_indices = np.unique(group_indices[slide_indices[order]], return_index=True)
    return np.sort(order[first_indices])


def verify_pairs(camera: LinearCamera, frame_counts: np.ndarray, slides: SlideFeatures) -> np.ndarray:
    """Returns (pairs,) whether each of the camera's training captures shows its slide, and nothing else.

    A slide that merely fits better than the others is not enough: the screen may have shown anything.
    `frame_counts` is (captures,).
    """
    correlations = camera.compute_detail_correlations()
    is_uniform = slides.is_uniform[camera.slide_indices]
    if is_uniform.all() or (median := np.median(correlations[~is_uniform])) < _MIN_MEDIAN_CORRELATION:
        return np.zeros(len(correlations), bool)
    is_verified = is_uniform | (correlations >= _MIN_RELATIVE_CORRELATION * median)
    is_steady = frame_counts[camera.capture_indices] > 1
    return is_verified & (is_steady | (_estimate_blend_fractions(camera) < _MAX_BLEND_FRACTION))


def _estimate_blend_fractions(camera: LinearCamera) -> np.ndarray:
    """Returns (pairs,) how far each capture is from its prediction, towards an adjacent slide or black."""
    models = camera.models
    band_residuals = [camera.compute_residuals(model) for model in models]
    weights = np.concatenate([np.full(band.shape[1], 1 / (band.std() + 1e-30)) for band in band_residuals])
    features = np.hstack([model.features for model in models]) * weights
    residuals = np.hstack(band_residuals) * weights
    indices = camera.capture_indices
    predictions = features[indices] - residuals
    black = -np.hstack([model.mean for model in models]) * weights
    fractions = []
    order = np.argsort(camera.slide_indices)
    previous, following = (indices[np.roll(order, shift)][np.argsort(order)] for shift in (1, -1))
    for others in (features[previous], features[following], black):
        directions = others - predictions
        fractions.append((residuals * directions).sum(axis=1) / (np.square(directions).sum(axis=1) + 1e-30))
    return np.max(fractions, axis=0)


def _align_mean_colours(
    capture_means: np.ndarray, frame_counts: np.ndarray, slide_means: np.ndarray
) -> np.ndarray:
    """Aligns the (captures, channels) mean colours with the (slides, 3) ones, up to an affine map.

    Returns the (captures,) slide indices, with -1 for single frames where enough captures have several.
    """
    is_used = frame_counts > 1
    if np.count_nonzero(is_used) < 2 * MIN_PAIR_COUNT:
        is_used = frame_counts > 0
    result = np.full(len(capture_means), -1)
    if min(int(is_used.sum()), len(slide_means)) < _SEED_LENGTH:
        return result
    observed = capture_means[is_used] - capture_means[is_used].mean(axis=0)
    _, amplitudes, components = np.linalg.svd(observed, full_matrices=False)
    deviations = amplitudes + _WHITENING_FLOOR * amplitudes[0] + 1e-30
    observed = observed @ components.T / deviations * np.sqrt(len(observed))
    design = np.hstack([slide_means, np.ones((len(slide_means), 1))])

    best_cost = np.inf
    for rows, path in _find_seeds(observed, design):
        for _ in range(_COLOUR_ITERATIONS):
            predicted = design @ np.linalg.lstsq(design[path], observed[rows], rcond=1e-4)[0]
            errors = np.square(observed[:, None] - predicted).sum(axis=-1)
            scale = np.median(errors[rows, path]) + 1e-4 * observed.shape[1]
            costs = _COLOUR_COST_SCALE * np.log1p(errors / (_COLOUR_DEGREES_OF_FREEDOM * scale))
            full_path, cost = _find_best_path(costs)
            path_errors = errors[np.arange(len(observed)), full_path]
            rows = np.flatnonzero(path_errors <= np.quantile(path_errors, _INLIER_FRACTION, method="higher"))
            path = full_path[rows]
        cost += len(observed) * observed.shape[1] / 2 * np.log(scale)
        if cost < best_cost:
            best_cost, result[is_used] = cost, full_path
    return result


def _find_seeds(observed: np.ndarray, design: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns the capture and slide indices of the consecutive sequences that fit an affine map best.

    `observed` is (captures, components), and `design` (slides, 4): mean colours and a constant.
    """
    windows = sliding_window_view(observed, _SEED_LENGTH, axis=0).mT
    variances = np.square(windows - windows.mean(axis=1, keepdims=True)).sum(axis=1) + 1e-12
    offsets, scores = np.arange(_SEED_LENGTH), []
    for start in range(len(design)):
        rows = design[(start + offsets) % len(design)]
        errors = np.square(windows - rows @ np.linalg.pinv(rows, rcond=1e-4) @ windows).sum(axis=1)
        scores.append(np.log(errors / variances + 1e-6).sum(axis=1))
    best = np.argsort(scores, axis=None)[:_SEED_COUNT]
    starts = zip(*np.unravel_index(best, np.shape(scores)), strict=True)
    return [(capture + offsets, (slide + offsets) % len(design)) for slide, capture in starts]


def _find_best_path(costs: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the (captures,) slide indices of least total (captures, slides) `costs`, and that total.

    This is the Viterbi algorithm. A path may start anywhere, and the last slide is followed by the first.
    """
    costs, slide_indices = costs.clip(max=_MAX_CAPTURE_COST), np.arange(costs.shape[1])
    steps = (slide_indices[:, None] - slide_indices) % len(slide_indices)
    transition_costs = np.where(steps == 0, _REPEAT_COST, (_SKIP_COST * (steps - 1)).clip(max=_JUMP_COST))
    totals, predecessors = costs[0], []
    for row in costs[1:]:
        candidates = transition_costs + totals
        predecessors.append(candidates.argmin(axis=1))
        totals = row + candidates[slide_indices, predecessors[-1]]
    path = [totals.argmin()]
    for previous in reversed(predecessors):
        path.append(previous[path[-1]])
    return np.array(path[::-1]), float(totals.min())
