"""Finds the pedestal of a PSF: its black level plus any uniform stray light."""

import numpy as np

from lensrecon.sensor.binning import bin_image

_CELLS_PER_SIDE = 32
"""The PSF is binned to about this many cells along its shorter side. A design choice."""
_SIDE_WIDTH_CELLS, _CORNER_WIDTH_CELLS = 2, 3
"""The extent of the regions that are tested for darkness. A design choice."""
_DARKEST_QUANTILE = 0.02
"""Of a cropped PSF's pixels: an upper bound on its pedestal. Empirical."""
_DARK_FRACTION = 0.1
"""A dark cell exceeds the darkest cell by less than this fraction of the mean excess. Empirical."""


def find_pedestal(psf: np.ndarray) -> np.ndarray:
    """Returns the (channels, 1, 1) pedestal of a (channels, height, width) PSF, in the PSF's units.

    It is measured on every dark side, and on the corners if all four are dark. Without those, it is zero.
    """
    cells, is_dark = _find_dark_cells(psf)
    side_bands = (np.s_[:_SIDE_WIDTH_CELLS], np.s_[-_SIDE_WIDTH_CELLS:])
    corner_bands = (np.s_[:_CORNER_WIDTH_CELLS], np.s_[-_CORNER_WIDTH_CELLS:])
    sides: list[tuple[slice, slice]] = [
        region for band in side_bands for region in (np.s_[band, :], np.s_[:, band])
    ]
    corners: list[tuple[slice, slice]] = [
        np.s_[rows, columns] for rows in corner_bands for columns in corner_bands
    ]

    dark_regions: list[tuple[slice, slice]] = [side for side in sides if is_dark[side].all()]
    if all(is_dark[corner].all() for corner in corners):
        dark_regions += corners
    is_measured = np.zeros_like(is_dark)
    for region in dark_regions:
        is_measured[region] = True
    return _compute_median_level(cells, is_measured)


def find_cropped_pedestal(psf: np.ndarray) -> np.ndarray:
    """Returns the (channels, 1, 1) pedestal of a (channels, height, width) PSF that is cropped.

    Such a PSF has no dark border, so it may be dark only inside its pattern.
    """
    cells, is_dark = _find_dark_cells(psf)
    pedestal = find_pedestal(psf)
    if not pedestal.any():
        darkest_pixels = np.quantile(psf, _DARKEST_QUANTILE, axis=(1, 2), keepdims=True)
        pedestal = np.minimum(_compute_median_level(cells, is_dark), darkest_pixels)
    # If some pixels are far darker, a faint level is the pattern's own halo.
    is_halo = psf.min() < _DARK_FRACTION * pedestal.mean() and pedestal.mean() < _DARK_FRACTION * cells.mean()
    return np.zeros_like(pedestal, psf.dtype) if is_halo else pedestal.astype(psf.dtype)


def _find_dark_cells(psf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the binned (channels, rows, columns) PSF, and a (rows, columns) mask of its dark cells."""
    cells = bin_image(psf, max(1, min(psf.shape[1:]) // _CELLS_PER_SIDE))
    grey = cells.mean(axis=0)
    excess = grey - grey.min()
    return cells, excess < _DARK_FRACTION * excess.mean()


def _compute_median_level(cells: np.ndarray, is_measured: np.ndarray) -> np.ndarray:
    """Returns the (channels, 1, 1) median over a (rows, columns) mask, or zeros if the mask is empty."""
    if not is_measured.any():
        return np.zeros((len(cells), 1, 1), cells.dtype)
    return np.median(cells[:, is_measured], axis=1)[:, None, None]
