"""Plane weights: the distribution over depth of the intensity near each pixel. They sum to 1 over the planes.

Weights are constant within square cells. Their shape is (planes, 1, cell rows, 1, width), which broadcasts
with a volume that is viewed as (planes, channels, cell rows, CELL_PIXELS, width).
The constants below are empirical choices.
"""

import torch.nn.functional as F
from torch import Tensor

from lensrecon.physics.arrays import Shape, arange_like
from lensrecon.physics.images import compute_radial_frequency
from lensrecon.physics.stack import StackOperator

CELL_PIXELS = 4
_SHARPENING_EXPONENT, _SHARPENING_FLOOR = 1.5, 1e-4
"""Sharpened weights are (intensity / its maximum over the planes + floor) ** exponent."""
_WEIGHT_FLOOR = 0.02
"""Relative to the mean. It keeps every weight above zero, so that intensity can move to any plane."""
_EDGE_CUTOFF_FREQUENCY = 0.25
"""The half-power point of the edge detector's high-pass filter, in cycles per pixel."""
_EDGE_SIGMA_CELLS, _INTENSITY_SIGMA_CELLS = 1.5, 1
"""The blurs of the edge energy and of the volume's intensity."""
_EDGE_ENERGY_FLOOR = 0.1
"""Relative to the mean. It keeps a cell with almost no edges from getting a high score."""
_EDGE_SCORE_EXPONENT = 3
_FILL_SIGMAS_CELLS, _FILL_WEIGHT = (6, 20), 3
"""The two blurs that carry the depth of edges into the smooth regions between them."""
_MAX_GAUSSIAN_EXPONENT = 25
"""Avoids denormal numbers, which are slow."""
_EPSILON = 1e-20


def estimate_weights_from_edges(stack: StackOperator, whitened_spectrum: Tensor, shape: Shape) -> Tensor:
    """Returns weights that favour the planes in which the capture's back-projection has the strongest edges.

    Args:
        stack: The PSFs.
        whitened_spectrum: The capture's spectrum times W², (channels, rows, columns).
        shape: The volume's height and width, in multiples of `CELL_PIXELS`.
    """
    frequency_squared = compute_radial_frequency(stack.middle_operator.canvas, whitened_spectrum.device) ** 2
    high_pass = frequency_squared / (frequency_squared + _EDGE_CUTOFF_FREQUENCY**2)
    edge_energy = stack.adjoint(whitened_spectrum * high_pass, shape).square_().sum(dim=1)
    edge_energy = _blur_cells(F.avg_pool2d(edge_energy, CELL_PIXELS), _EDGE_SIGMA_CELLS)
    edge_energy = edge_energy / edge_energy.mean(dim=(1, 2), keepdim=True).clamp(min=_EPSILON)
    # A plane scores by how much it exceeds the mean of all planes in the same cell.
    score = (edge_energy / (edge_energy.mean(dim=0) + _EDGE_ENERGY_FLOOR) - 1).relu() ** _EDGE_SCORE_EXPONENT
    near_sigma, far_sigma = _FILL_SIGMAS_CELLS
    score = score + _FILL_WEIGHT * (_blur_cells(score, near_sigma) + _blur_cells(score, far_sigma))
    return _normalise_weights(score + 2 * _WEIGHT_FLOOR * score.mean(dim=0))


def estimate_weights_from_volume(volume: Tensor) -> tuple[Tensor, Tensor]:
    """Takes (planes, channels, cell rows, CELL_PIXELS, width).

    Returns:
        Weights in proportion to the local intensity, and sharpened ones that favour its peaks.
    """
    intensity = volume.sum(dim=(1, 3)).unflatten(-1, (-1, CELL_PIXELS)).sum(dim=-1)
    intensity = _blur_cells(intensity, _INTENSITY_SIGMA_CELLS)
    proportional = intensity + _WEIGHT_FLOOR * (intensity.mean() + intensity.mean(dim=0))
    relative_intensity = intensity / intensity.amax(dim=0).clamp(min=_EPSILON)
    sharpened = (relative_intensity + _SHARPENING_FLOOR) ** _SHARPENING_EXPONENT
    return _normalise_weights(proportional), _normalise_weights(sharpened)


def _normalise_weights(scores: Tensor) -> Tensor:
    """Turns non-negative (planes, cell rows, cell columns) scores into weights."""
    scores = scores + _EPSILON
    return (scores / scores.sum(dim=0)).repeat_interleave(CELL_PIXELS, dim=-1)[:, None, :, None]


def _blur_cells(cells: Tensor, sigma: float) -> Tensor:
    """Applies a Gaussian of `sigma` cells to (planes, cell rows, cell columns), with no wrap-around."""
    kernels = []
    for size in cells.shape[1:]:
        indices = arange_like(size, cells)
        exponents = ((indices[:, None] - indices) / sigma) ** 2 / 2
        kernels.append((-exponents.clamp(max=_MAX_GAUSSIAN_EXPONENT)).softmax(dim=1))
    return kernels[0] @ cells @ kernels[1].T
