"""Excludes saturated samples from the data term, and fills them in for solvers that take no mask.

Under Wiener's prior, a capture b is Gaussian with the power spectrum P = |H|² / |Ψ|² + noise_ratio, for the
PSF's transfer function H and the gradient Ψ. With S selecting the saturated samples, the most probable
filling is b - Sᵀ x, where

    (S P⁻¹ Sᵀ) x = S P⁻¹ b

That system is solved by preconditioned conjugate gradients. The masks stay on the host and decide all shapes,
so the host never waits for an accelerator.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from lensrecon.physics.arrays import Array, compute_power, get_namespace
from lensrecon.physics.measurement import prepare_measurement
from lensrecon.physics.operator import Operator, next_fast_length
from lensrecon.solvers.conjugate_gradients import solve_conjugate_gradients

# These are empirical choices.
MAX_ITERATIONS = 20
TOLERANCE = 1e-4
"""The relative residual at which the CPU stops. An accelerator runs all iterations, and tests nothing."""
MAX_PASS_COUNT = 3
"""The edge extension and the noise estimate depend on the filling, so it is repeated."""
_SATURATED_FRACTION_PER_PASS = 0.005
"""A frame gets one more pass for each such fraction of its samples that is saturated."""
_GRADIENT_POWER_FLOOR = 1e-4
"""Keeps P finite at zero frequency."""
_PRECONDITIONER_EXPONENT = 0.75
"""The preconditioner is S P^exponent Sᵀ."""


def mask_saturated_samples(
    operator: Operator, captures: Array, saturated: np.ndarray
) -> tuple[Operator, Array]:
    """Returns an operator whose `valid_mask` excludes the saturated samples, and the captures filled in.

    Args:
        operator: The camera.
        captures: (batch, channels, height, width), which is not modified.
        saturated: Booleans on the host that broadcast to that shape. Some frames may have none.
    """
    captures = captures + 0  # A copy, in NumPy and in torch.
    saturated = np.ascontiguousarray(np.broadcast_to(saturated, captures.shape))
    fractions = saturated.mean(axis=(1, 2, 3))
    pass_counts = np.where(fractions > 0, 1 + fractions // _SATURATED_FRACTION_PER_PASS, 0)
    for pass_index in range(MAX_PASS_COUNT):
        indices = np.flatnonzero(pass_counts > pass_index)
        # Frames that are filled together share the union of their saturated rows and columns. That costs
        # a CPU more arithmetic than it saves in calls.
        groups = indices[:, None] if _is_on_cpu(captures) else indices[None]
        for group in filter(len, groups):
            device_indices = _upload_array(group, captures)
            captures[device_indices] = _fill_saturated(operator, captures[device_indices], saturated[group])
    valid_mask = operator.pad(_upload_array(~saturated, captures))
    return dataclasses.replace(operator, valid_mask=valid_mask), captures


def _upload_array(values: np.ndarray, like: Array) -> Array:
    """Returns `values` in the library and on the device of `like`, without waiting for that device."""
    if isinstance(like, np.ndarray):
        return values
    return get_namespace(like).tensor(values, device="cpu").to(like.device, non_blocking=True)


def _is_on_cpu(array: Array) -> bool:
    return isinstance(array, np.ndarray) or array.is_cpu


def _fill_saturated(operator: Operator, captures: Array, saturated: np.ndarray) -> Array:
    """Runs one pass in place on (batch, channels, height, width) captures, and returns them."""
    measurement = prepare_measurement(operator, captures)
    spectra = measurement.spectrum
    noise_ratio, scale = measurement.noise_ratio[:, 0], measurement.scale[:, 0]
    del measurement  # Frees the extended captures.
    row_power, column_power = operator.get_gradient_powers()
    gradient_power = row_power + _GRADIENT_POWER_FLOOR + column_power
    for channel in np.flatnonzero(saturated.any(axis=(0, 2, 3))).tolist():
        rows = _fold_axis(saturated[:, channel].any(axis=(0, 2)), operator.canvas[0], captures)
        columns = _fold_axis(saturated[:, channel].any(axis=(0, 1)), operator.canvas[1], captures)
        mask = _upload_array(saturated[:, channel], captures)[:, rows.indices[:, None], columns.indices]
        transfer = operator.select_channels(slice(channel, channel + 1)).transfer
        power = compute_power(transfer) / gradient_power + noise_ratio
        precision = 1 / power
        whitened = _sample_canvas(operator, spectra[:, channel] * precision, rows.indices, columns.indices)
        correction = solve_conjugate_gradients(
            _FoldedFilter(operator, precision, mask, rows, columns),
            whitened * mask,
            _FoldedFilter(operator, power**_PRECONDITIONER_EXPONENT, mask, rows, columns),
            lambda first, second: (first * second).sum(axis=(-2, -1), keepdims=True),
            MAX_ITERATIONS,
            TOLERANCE if _is_on_cpu(captures) else 0,
        )
        captures[:, channel][:, rows.indices[:, None], columns.indices] -= scale * correction
    return captures


class _FoldedAxis(NamedTuple):
    """The rows, or columns, that hold saturated samples, wrapped onto a short periodic axis.

    The period is chosen so that no two offsets between those lines coincide. A convolution among them is then
    exact on the short axis, whose length depends on their number and not on how far apart they lie.
    """

    indices: Array
    """(line_count,): the lines' indices in the capture."""
    folded_indices: Array
    """(line_count,): their indices on the short axis."""
    folded_length: int
    """The largest of those, plus 1."""
    offsets: Array
    """(period,): the offset on the canvas that each offset on the short axis represents."""


def _fold_axis(is_saturated: np.ndarray, canvas_length: int, like: Array) -> _FoldedAxis:
    """Takes one boolean for each line. The returned arrays have the library and device of `like`."""
    indices = np.flatnonzero(is_saturated)
    indicator = is_saturated.astype(np.float32)
    used_offsets = np.flatnonzero(np.correlate(indicator, indicator, "full")) - (len(indicator) - 1)
    period = next_fast_length(len(used_offsets))
    while period < canvas_length and np.bincount(used_offsets % period).max() > 1:
        period = next_fast_length(period + 1)
    period = min(period, canvas_length)
    offsets = np.zeros(period, int)
    offsets[used_offsets % period] = used_offsets
    folded_indices = (indices - indices[0]) % period
    return _FoldedAxis(
        _upload_array(indices, like),
        _upload_array(folded_indices, like),
        int(folded_indices.max()) + 1,
        _upload_array(offsets, like),
    )


def _sample_canvas(operator: Operator, spectra: Array, rows: Array, columns: Array) -> Array:
    """Returns (batch, len(rows), len(columns)) samples of `operator.to_canvas(spectra)`."""
    fft = get_namespace(spectra).fft
    return fft.irfft(fft.ifft(spectra, axis=-2)[:, rows], operator.canvas[1])[..., columns]


class _FoldedFilter:
    """Applies S F Sᵀ, for a filter F on the canvas, as a convolution on the folded axes."""

    def __init__(
        self, operator: Operator, response: Array, mask: Array, rows: _FoldedAxis, columns: _FoldedAxis
    ) -> None:
        """`response` is F's real spectrum for each frame, and `mask` is (batch, row_count, column_count)."""
        kernels = _sample_canvas(operator, response + 0j, rows.offsets, columns.offsets)
        shape = (rows.folded_length, columns.folded_length)
        self._convolve = Operator(operator.to_spectrum(kernels), kernels.shape[1:], shape, shape)
        self._mask = mask
        self._buffer = 0 * kernels[:, : shape[0], : shape[1]]
        self._index = np.s_[:, rows.folded_indices[:, None], columns.folded_indices]

    def __call__(self, values: Array) -> Array:
        """Takes and returns arrays of the mask's shape."""
        self._buffer[self._index] = values
        return self._convolve(self._buffer)[self._index] * self._mask
