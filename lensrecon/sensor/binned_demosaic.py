"""Demosaicing and binning in one step, without the full-size RGB image in between.

Both are linear, and bilinear demosaicing is a sum of separable kernels. With the tent T = (1/2, 1, 1/2) and
the identity I, red and blue are T ⊗ T of their samples, and green is (T ⊗ I + I ⊗ T) / 2 of its samples. So
each term is `rows @ mosaic @ columns.T`, with sparse matrices that also select the samples and bin them.
"""

import functools
from typing import Any

import numpy as np

from lensrecon.sensor.bayer import reflect_indices

_TENT, _IDENTITY = (0.5, 1.0, 0.5), (0.0, 1.0, 0.0)


def demosaic_binned(mosaic: np.ndarray, pattern: str, factor: int) -> np.ndarray:
    """Returns `bin_image(demosaic(mosaic, pattern), factor)` for a float32 (height, width) mosaic."""
    height, width = mosaic.shape
    # A sparse product is fast only from the left, so the columns are filtered after a transposition.
    filtered_rows = {
        (parity, kernel): np.ascontiguousarray((_build_filter(height, factor, parity, kernel) @ mosaic).T)
        for parity in (0, 1)
        for kernel in (_TENT, _IDENTITY)
    }
    transposed = np.zeros((3, width // factor, height // factor), np.float32)
    for (row, column), colour in zip(np.ndindex(2, 2), pattern, strict=True):
        terms = [(_TENT, _IDENTITY), (_IDENTITY, _TENT)] if colour == "G" else [(_TENT, _TENT)]
        for row_kernel, column_kernel in terms:
            column_filter = _build_filter(width, factor, column, column_kernel)
            transposed["RGB".index(colour)] += column_filter @ filtered_rows[row, row_kernel]
    transposed[1] /= 2
    return np.ascontiguousarray(transposed.transpose(0, 2, 1))


@functools.lru_cache(16)
def _build_filter(length: int, factor: int, parity: int, kernel: tuple[float, ...]) -> Any:
    """Returns the sparse (length // factor, length) matrix that filters and bins samples of one parity."""
    import scipy.sparse

    positions = np.arange(length // factor * factor)
    neighbours = reflect_indices(positions[:, None] + [-1, 0, 1], length)
    weights = np.array(kernel, np.float32) / factor * (neighbours % 2 == parity)
    indices = (np.repeat(positions // factor, 3), neighbours.ravel())
    matrix = scipy.sparse.csr_array((weights.ravel(), indices), (length // factor, length))
    matrix.eliminate_zeros()
    return matrix
