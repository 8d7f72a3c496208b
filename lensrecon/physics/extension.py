"""Edge extension: predicts the light that missed the sensor, so that FFTs see no false edge.

The coarse structure in the margin is its conditional mean under a Gaussian scene prior, given the capture.
It is computed on a small grid of *knots*, and gives ADMM its slowest mode from the start. The remaining
difference at the sensor's edges fades out into the margin, fine detail first.

The constants are empirical choices, and saved weights depend on them.
"""

from typing import NamedTuple

import numpy as np

from lensrecon.physics import strips
from lensrecon.physics.arrays import Array, Shape, arange_like, cached, convert_like, get_namespace
from lensrecon.physics.operator import Operator

MAX_KNOT_COUNT = 25
"""Knots along each axis of the canvas."""
BRIGHTNESS_FALLOFF = 1.3
"""The prior's brightness is exp(-BRIGHTNESS_FALLOFF r²), where r is 1 at the ends of the longer side."""
CORRELATION_LENGTH = 0.15
"""Of the scene, as a fraction of the field's longer side."""
RELATIVE_MODEL_ERROR = 0.008
"""The standard deviation of the error in a pooled sample, over that of the sample."""
DETAIL_DECAY_RATE = 2.0
"""A frequency f along the edge falls by exp(-DETAIL_DECAY_RATE f d) at d pixels from the edge."""
OUTSIDE_BRIGHTNESS = 0.5
"""The prior's brightness outside the field, relative to just inside it."""
_FIELD_HALF_EXTENT = 0.55
"""A knot is outside the field beyond this fraction of the field's size from its centre."""
_MIN_EXPONENT = -30
"""Keeps an exponential clear of subnormal numbers, which are slow."""


class _PredictionMatrices(NamedTuple):
    """The linear map from a capture to its coarse structure on the canvas."""

    row_pooling: Array
    """(row cells, sensor height)"""
    column_pooling: Array
    """(column cells, sensor width)"""
    predictor: Array
    """(row cells * column cells, row knots * column knots)"""
    row_interpolation: Array
    """(canvas height, row knots)"""
    column_interpolation: Array
    """(canvas width, column knots)"""


def extend_edges(operator: Operator, capture: Array) -> Array:
    """Takes a (..., *sensor) capture to (..., *canvas)."""
    row_factor, column_factor = _predict_factors(operator, capture)
    return blend_capture(operator, row_factor @ column_factor, capture)


def compute_extended_amplitudes(operator: Operator, capture: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Returns the amplitudes of `extend_edges(capture * gain)`, without allocating the canvas.

    Args:
        operator: On NumPy arrays.
        capture: (batch, channels, *sensor).
        gain: (batch, 1, 1, 1).
    """
    (height, width), (canvas_height, canvas_width) = operator.sensor, operator.canvas
    row_factor, column_factor = _predict_factors(operator, capture, gain)
    sensor_rows = row_factor[..., :height, :]
    amplitudes = strips.allocate_spectrum(capture, operator.canvas)
    right_error, left_error = (
        capture[..., column] * gain[..., 0] - sensor_rows @ column_factor[:, column]
        for column in (width - 1, 0)
    )
    side_fade = _interpolate_edges(operator, right_error, left_error, canvas_width - width).mT

    def transform_rows(strip: slice) -> None:
        rows = np.empty((*capture.shape[:-2], strip.stop - strip.start, canvas_width), capture.dtype)
        np.multiply(capture[..., strip, :], gain, out=rows[..., :width])
        prediction = sensor_rows[..., strip, :] @ column_factor[:, width:]
        np.add(prediction, side_fade[..., strip, :], out=rows[..., width:])
        np.fft.rfft(rows, norm="forward", out=amplitudes[..., strip, :])

    strips.map_strips(transform_rows, height, capture.size)

    # The rows below the sensor are built from their spectra, in which the prediction has few columns.
    predicted_columns = slice(len(column_factor) // 2 + 1)
    predicted_rows = row_factor @ np.fft.rfft(column_factor, norm="forward")[:, predicted_columns]
    edge_errors = amplitudes[..., [height - 1, 0], :]
    edge_errors[..., predicted_columns] -= predicted_rows[..., [height - 1, 0], :]
    fade_out, fade_in = _compute_fades(operator, canvas_height - height, canvas_width)
    margin_rows = amplitudes[..., height:, :]

    def fade_rows(strip: slice) -> None:
        np.multiply(fade_out[strip], edge_errors[..., :1, :], out=margin_rows[..., strip, :])
        margin_rows[..., strip, :] += fade_in[strip] * edge_errors[..., 1:, :]

    strips.map_strips(fade_rows, canvas_height - height, margin_rows.size)
    margin_rows[..., predicted_columns] += predicted_rows[..., height:, :]
    strips.transform_columns(amplitudes)
    return amplitudes


def blend_capture(operator: Operator, prediction: Array, capture: Array) -> Array:
    """Writes a capture over its prediction, and fades their difference out into the margin.

    Args:
        operator: Gives the sensor's size.
        prediction: (..., *canvas). It is modified in place, and returned.
        capture: (..., *sensor).
    """
    height, width = operator.sensor
    predicted = operator.crop(prediction)
    right_error, left_error = (capture[..., column] - predicted[..., column] for column in (-1, 0))
    side_fade = _interpolate_edges(operator, right_error, left_error, prediction.shape[-1] - width).mT
    concatenate = get_namespace(capture).concatenate
    bottom_error, top_error = (
        concatenate([capture[..., row, :] - predicted[..., row, :], side_fade[..., row, :]], -1)
        for row in (-1, 0)
    )
    bottom_fade = _interpolate_edges(operator, bottom_error, top_error, prediction.shape[-2] - height)
    prediction[..., :height, :width] = capture
    prediction[..., :height, width:] += side_fade
    prediction[..., height:, :] += bottom_fade
    return prediction


def _predict_factors(operator: Operator, capture: Array, gain: Array = None) -> tuple[Array, Array]:
    """Returns (..., canvas height, knots) and (knots, canvas width), whose product is the prediction.

    `capture` is (..., *sensor). `gain` multiplies it, and has shape (batch, 1, 1, 1).
    """
    matrices = _compute_prediction_matrices(operator)
    pooled = matrices.row_pooling @ capture @ matrices.column_pooling.mT
    if gain is not None:
        pooled = pooled * gain
    batch_shape = capture.shape[:-2]
    knot_shape = (matrices.row_interpolation.shape[1], matrices.column_interpolation.shape[1])
    knots = (pooled.reshape(*batch_shape, -1) @ matrices.predictor).reshape(*batch_shape, *knot_shape)
    return matrices.row_interpolation @ knots, matrices.column_interpolation.mT


def _interpolate_edges(operator: Operator, start: Array, end: Array, row_count: int) -> Array:
    """Returns (..., row_count, width) rows that fade from the (..., width) row `start` to the row `end`."""
    fft, width = get_namespace(start).fft, start.shape[-1]
    fade_out, fade_in = _compute_fades(operator, row_count, width)
    spectra = fade_out * fft.rfft(start)[..., None, :]
    spectra += fade_in * fft.rfft(end)[..., None, :]
    return fft.irfft(spectra, n=width)


@cached
def _compute_fades(operator: Operator, row_count: int, width: int) -> tuple[Array, Array]:
    """Returns two (row_count, width // 2 + 1) gains: for the edge before the rows, and the edge after."""
    like = operator.transfer.real
    xp = get_namespace(like)
    distance = arange_like(row_count, like)[:, None] + 1
    frequency = arange_like(width // 2 + 1, like) / width
    fade_out = xp.exp((-DETAIL_DECAY_RATE * frequency * distance).clip(min=_MIN_EXPONENT))
    fade_out *= 1 - distance / (row_count + 1)
    return fade_out, xp.flip(fade_out, (0,))


@cached
def _compute_prediction_matrices(operator: Operator) -> _PredictionMatrices:
    knot_counts, poolings, interpolations, samplings = [], [], [], []
    for sensor_size, canvas_size in zip(operator.sensor, operator.canvas, strict=True):
        knot_count = min(MAX_KNOT_COUNT, (canvas_size // 2 - 1) | 1)  # Odd, so it has no Nyquist frequency.
        pooling = _make_pooling_matrix(sensor_size, max(1, knot_count * sensor_size // canvas_size))
        interpolation = _make_interpolation_matrix(canvas_size, knot_count)
        knot_counts.append(knot_count)
        poolings.append(pooling)
        interpolations.append(interpolation)
        samplings.append(pooling @ interpolation[:sensor_size])
    knot_shape = (knot_counts[0], knot_counts[1])

    # With pooled = A s + error and s ~ N(0, C), the conditional mean of s is C Aᵀ (A C Aᵀ + σ² I)⁻¹ pooled.
    convolution = _make_convolution_matrix(operator.transfer, knot_shape)
    system = convert_like(np.kron(*samplings), convolution) @ convolution
    cross_covariance = convert_like(_compute_scene_covariance(operator, knot_shape), convolution) @ system.T
    covariance = system @ cross_covariance
    error_variance = RELATIVE_MODEL_ERROR**2 * covariance.diagonal().mean()
    covariance += error_variance * convert_like(np.eye(len(covariance)), convolution)
    predictor = get_namespace(convolution).linalg.solve(covariance, cross_covariance.T) @ convolution.T
    matrices = (*poolings, predictor, *interpolations)
    return _PredictionMatrices(*(convert_like(matrix, operator.transfer.real) for matrix in matrices))


def _make_interpolation_matrix(length: int, knot_count: int) -> np.ndarray:
    """Returns the (length, knot_count) matrix of periodic band-limited interpolation."""
    return np.fft.irfft(np.fft.rfft(np.eye(knot_count), axis=0), n=length, axis=0) * (length / knot_count)


def _make_pooling_matrix(length: int, cell_count: int) -> np.ndarray:
    """Returns the (cell_count, length) matrix that averages nearly equal runs of pixels."""
    is_member = np.arange(length) * cell_count // length == np.arange(cell_count)[:, None]
    return is_member / is_member.sum(axis=1, keepdims=True)


def _make_convolution_matrix(transfer: Array, knot_shape: Shape) -> Array:
    """Returns the (knots, knots) float64 matrix that convolves flattened knots with the mean PSF."""
    xp, (row_count, column_count) = get_namespace(transfer), knot_shape
    lowest_rows = np.r_[: row_count // 2 + 1, -(row_count // 2) : 0]
    coarse_transfer = transfer[:, lowest_rows, : column_count // 2 + 1].mean(axis=0)
    if str(transfer.device).startswith("mps"):  # Apple's GPUs have no double precision.
        coarse_transfer = coarse_transfer.cpu()
    kernel = xp.fft.irfft2(xp.asarray(coarse_transfer, dtype=xp.complex128), s=knot_shape)
    row_lags, column_lags = (np.subtract.outer(np.arange(n), np.arange(n)) % n for n in knot_shape)
    matrix = kernel[row_lags[:, None, :, None], column_lags[None, :, None, :]]
    return matrix.reshape(row_count * column_count, -1)


def _compute_scene_covariance(operator: Operator, knot_shape: Shape) -> np.ndarray:
    """Returns the (knots, knots) covariance of the scene prior."""
    longer_side = max(operator.field)
    positions, is_beyond_edge = [], []
    for axis, knot_count in enumerate(knot_shape):
        canvas_size = operator.canvas[axis]
        pixels = np.arange(knot_count) * canvas_size / knot_count - operator.sensor[axis] / 2
        position = ((pixels + canvas_size / 2) % canvas_size - canvas_size / 2) / longer_side
        positions.append(position)
        is_beyond_edge.append(abs(position) > _FIELD_HALF_EXTENT * operator.field[axis] / longer_side)
    y, x = positions
    falloff = np.exp(-4 * BRIGHTNESS_FALLOFF * np.add.outer(y**2, x**2))
    brightness = (falloff * np.where(np.logical_or.outer(*is_beyond_edge), OUTSIDE_BRIGHTNESS, 1)).ravel()
    y_distance = np.subtract.outer(y, y)[:, None, :, None]
    x_distance = np.subtract.outer(x, x)[None, :, None, :]
    distance = np.sqrt(y_distance**2 + x_distance**2).reshape(len(brightness), -1)
    correlation = 1 + np.exp(-distance / CORRELATION_LENGTH)
    return brightness[:, None] * correlation * brightness
