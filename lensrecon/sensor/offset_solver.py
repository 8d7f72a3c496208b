"""Estimates a constant offset in a capture, as an unknown of a small reconstruction.

    minimise  |y - H x - b|²  over a scene x ≥ 0 inside the frame, and an offset b

Here y is the capture and H the convolution with the PSF. A scene inside the frame lights the sensor's edges
less than its centre, while an offset is uniform, so the two can be separated. `OffsetSolver` takes about a
millisecond, and decides whether there is an offset. `refine_offset` then measures it.
"""

from typing import NamedTuple

import numpy as np

from lensrecon.sensor.binning import bin_image, bin_psf
from lensrecon.sensor.spectral_signature import compute_thumbnail_factor

# All constants are empirical, from simulated photographs and DLMD captures.
TARGET_CELL_COUNT = 600
"""The number of cells that a capture is binned to for `OffsetSolver`."""
_KNOT_SPACING_CELLS = 2.4
"""The distance between the samples of the coarse scene."""
_COARSE_PSF_PIXEL_COUNT = 12_000
"""The size to which `OffsetSolver` bins the PSF."""
_RELATIVE_RIDGE = 1e-5
"""As a fraction of the mean diagonal of the normal matrix."""
_MAX_ACTIVE_SET_STEPS = 20
_MAX_RELATIVE_MISFIT = 0.12
"""The residual's standard deviation over the capture's. More means light from outside the frame."""
_MAX_EDGE_BRIGHTNESS_RATIO = 2.2
"""The scene's mean at its edges over its overall mean. More also means light from outside the frame."""
_BASE_UNCERTAINTY, _UNCERTAINTY_PER_MISFIT = 0.1, 1.2
"""As fractions of the mean signal."""

_REFINEMENT_PIXEL_COUNT = 3000
"""The size to which `refine_offset` bins the capture."""
_REFINEMENT_ITERATION_COUNT = 150
_DATA_PENALTY = 0.005
"""ADMM's penalty for v = H x, relative to the data term."""
_SCENE_PENALTY = 3.0
"""ADMM's penalty for the scene and for its gradient, relative to the median power of the PSF's spectrum."""
_GRADIENT_THRESHOLD = 0.2
"""The soft threshold of the total variation, in standard deviations of the capture."""


class OffsetEstimate(NamedTuple):
    """Both fields are in the capture's units."""

    level: float
    uncertainty: float


class OffsetSolver:
    """Fits a scene that is bilinear between about 100 knots. It underestimates the offset of a sharp scene.

    Args:
        psf: (channels, height, width), of which the channel mean is used.
        frame_size: The captures' height and width, in the PSF's pixels.
        cell_size: The factor by which captures are binned for `estimate_offset`.
    """

    def __init__(self, psf: np.ndarray, frame_size: tuple[int, int], cell_size: int) -> None:
        psf_factor = compute_thumbnail_factor(psf, _COARSE_PSF_PIXEL_COUNT)
        small_psf = bin_psf(psf.mean(axis=0, keepdims=True), psf_factor)[0].astype(float)
        small_psf /= small_psf.sum()
        vertical, horizontal = (
            _build_axis_weights(length, tap_count, cell_size, psf_factor)
            for length, tap_count in zip(frame_size, small_psf.shape, strict=True)
        )
        self._knot_shape = (vertical.shape[1], horizontal.shape[1])
        # The forward matrix takes (knots,) to (cells,).
        forward = np.einsum("aky,yx,blx->abkl", vertical, small_psf, horizontal, optimize=True)
        self._forward = forward.reshape(len(vertical) * len(horizontal), -1)
        centred = self._forward - self._forward.mean(axis=0)  # Centring eliminates the offset.
        self._normal_matrix = centred.T @ centred
        ridge = _RELATIVE_RIDGE * self._normal_matrix.diagonal().mean()
        self._normal_matrix += ridge * np.eye(len(self._normal_matrix))

    def estimate_offset(self, cells: np.ndarray) -> OffsetEstimate | None:
        """Takes a binned (channels, rows, columns) capture. Returns None if the model does not fit it."""
        measured = cells.mean(axis=0, dtype=float).ravel()
        if not (measured.std() > 0 and self._normal_matrix.any()):
            return None
        right_hand_side = (measured - measured.mean()) @ self._forward
        knots = solve_non_negative(self._normal_matrix, right_hand_side)
        residual = measured - self._forward @ knots

        scene = knots.reshape(self._knot_shape)
        edge_mean = np.concatenate([scene[0], scene[-1], scene[:, 0], scene[:, -1]]).mean()
        misfit = residual.std() / measured.std()
        if misfit > _MAX_RELATIVE_MISFIT or edge_mean > _MAX_EDGE_BRIGHTNESS_RATIO * scene.mean():
            return None
        signal = measured.mean() - residual.mean()
        uncertainty = (_BASE_UNCERTAINTY + _UNCERTAINTY_PER_MISFIT * misfit) * signal
        return OffsetEstimate(float(residual.mean()), float(uncertainty))


def _build_axis_weights(length: int, tap_count: int, cell_size: int, psf_factor: int) -> np.ndarray:
    """Returns (cells, knots, taps): each knot's mean over each cell, when shifted by each tap of the PSF."""
    knot_count = max(3, round(length / cell_size / _KNOT_SPACING_CELLS) + 1)
    knots = np.linspace(0, length, knot_count)
    pixel_centres = np.arange(length) + 0.5
    hat_functions = (1 - abs(pixel_centres - knots[:, None]) / knots[1]).clip(0)
    integrals = np.pad(hat_functions.cumsum(axis=1), ((0, 0), (1, 0)))
    tap_shifts = (np.arange(tap_count) - tap_count // 2) * psf_factor
    cell_edges = np.arange(length // cell_size + 1)[:, None] * cell_size - tap_shifts
    return np.diff(integrals[:, cell_edges.clip(0, length)], axis=1).swapaxes(0, 1) / cell_size


def solve_non_negative(normal_matrix: np.ndarray, right_hand_side: np.ndarray) -> np.ndarray:
    """Solves (n, n) normal equations for an (n,) solution ≥ 0, by the primal-dual active set method."""
    is_free = np.ones(len(right_hand_side), bool)
    for _ in range(_MAX_ACTIVE_SET_STEPS):
        solution = np.zeros_like(right_hand_side)
        solution[is_free] = np.linalg.solve(normal_matrix[is_free][:, is_free], right_hand_side[is_free])
        was_free = is_free
        is_free = np.where(was_free, solution > 0, normal_matrix @ solution < right_hand_side)
        if (is_free == was_free).all():
            break
    return solution.clip(0)


def refine_offset(psf: np.ndarray, image: np.ndarray) -> float:
    """Solves for the offset together with a finer scene under a total-variation prior, by ADMM.

    The splitting is v = H x, w = x and z = ∇x, as in Antipa et al., "DiffuserCam" (Optica, 2018). The offset
    is updated jointly with v.

    Args:
        psf: (channels, height, width), at least as large as `image`.
        image: The (channels, height, width) capture. The channel means of both are used.

    Returns:
        The offset, in the units of `image`.
    """
    factor = compute_thumbnail_factor(image, _REFINEMENT_PIXEL_COUNT)
    capture = bin_image(image.mean(axis=0, keepdims=True), factor)[0]
    scale = float(capture.std()) or 1.0
    capture = (capture / scale).astype(np.float32)
    frame = np.s_[: capture.shape[0], : capture.shape[1]]
    transfer, canvas = _compute_transfer(bin_psf(psf.mean(axis=0, keepdims=True), factor)[0], capture.shape)

    power = abs(transfer) ** 2
    scene_penalty = _SCENE_PENALTY * max(float(np.median(power)), 1e-12)
    row_phase, column_phase = np.pi * np.fft.fftfreq(canvas[0])[:, None], np.pi * np.fft.rfftfreq(canvas[1])
    laplacian = (4 * np.sin(row_phase) ** 2 + 4 * np.sin(column_phase) ** 2).astype(np.float32)
    inverse = 1 / (_DATA_PENALTY * power + scene_penalty * (1 + laplacian))

    scene, blurred, data_dual, scene_dual = np.zeros((4, *canvas), np.float32)
    gradient, gradient_dual = np.zeros((2, 2, *canvas), np.float32)
    offset = capture.min()
    for iteration in range(_REFINEMENT_ITERATION_COUNT):
        # Update b and v, then w, then z.
        predicted = blurred + data_dual
        if iteration:
            offset = (capture - predicted[frame]).mean()
        predicted[frame] = (capture - offset + _DATA_PENALTY * predicted[frame]) / (1 + _DATA_PENALTY)
        feasible = np.zeros_like(scene)
        feasible[frame] = (scene + scene_dual)[frame].clip(0)
        sparse_gradient = gradient + gradient_dual
        sparse_gradient -= sparse_gradient.clip(-_GRADIENT_THRESHOLD, _GRADIENT_THRESHOLD)

        # Update x, by solving its normal equations in the Fourier domain.
        scene_term = feasible - scene_dual + _apply_gradient_adjoint(sparse_gradient - gradient_dual)
        spectrum = _DATA_PENALTY * transfer.conj() * np.fft.rfft2(predicted - data_dual)
        spectrum = (spectrum + scene_penalty * np.fft.rfft2(scene_term)) * inverse
        scene, blurred = np.fft.irfft2(np.stack([spectrum, spectrum * transfer]), canvas)
        gradient = np.stack([np.roll(scene, 1, axis) - scene for axis in (0, 1)])

        # Update the scaled dual variables.
        data_dual += blurred - predicted
        scene_dual += scene - feasible
        gradient_dual += gradient - sparse_gradient
    return float(offset) * scale


def _compute_transfer(psf: np.ndarray, frame_size: tuple[int, ...]) -> tuple[np.ndarray, tuple[int, int]]:
    """Returns a (height, width) PSF's normalised spectrum, and a canvas that avoids wrap-around."""
    height, width = (
        -(-max(psf_length, frame_length + psf_length // 2 + 1) // 8) * 8  # A multiple of 8 has a quick FFT.
        for psf_length, frame_length in zip(psf.shape, frame_size, strict=True)
    )
    kernel = np.zeros((height, width), np.float32)
    kernel[: psf.shape[0], : psf.shape[1]] = psf / psf.sum()
    kernel = np.roll(kernel, (-(psf.shape[0] // 2), -(psf.shape[1] // 2)), axis=(0, 1))
    return np.fft.rfft2(kernel), (height, width)


def _apply_gradient_adjoint(gradient: np.ndarray) -> np.ndarray:
    """Takes (2, height, width) circular differences to (height, width)."""
    return np.roll(gradient[0], -1, 0) + np.roll(gradient[1], -1, 1) - gradient[0] - gradient[1]
