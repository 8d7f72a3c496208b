"""A data-consistency step for a PSF that is as compact as a lens's, and so is almost invertible."""

import torch.nn.functional as F
from torch import Tensor

from lensrecon.physics.arrays import Shape
from lensrecon.physics.measurement import prepare_measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers.wiener import compute_wiener_filter

NOISE_RATIO_MULTIPLIER = 30
RIDGE = 0.02
"""Both are empirical. They limit the step to frequencies that the lens passes well above the noise."""


def apply_lens_correction(operator: Operator, captures: Tensor, scenes: Tensor) -> Tensor:
    """Adds the Wiener solution of the residual to `scenes`. All are (batch, channels, height, width)."""
    noise_ratio = prepare_measurement(operator, captures).noise_ratio
    residuals = operator.pad(captures - operator(_replicate_edges(scenes, operator.canvas)))
    wiener_filter = compute_wiener_filter(operator, NOISE_RATIO_MULTIPLIER * noise_ratio, RIDGE)
    correction = operator.to_canvas(operator.to_spectrum(residuals * operator.sensor_mask) * wiener_filter)
    return scenes + operator.crop(correction)


def _replicate_edges(scenes: Tensor, canvas: Shape) -> Tensor:
    """Returns (batch, channels, *canvas), in which each edge of the frame fills its half of the margin."""
    row_margin, column_margin = canvas[0] - scenes.shape[-2], canvas[1] - scenes.shape[-1]
    top, left = row_margin // 2, column_margin // 2
    padded = F.pad(scenes, (left, column_margin - left, top, row_margin - top), mode="replicate")
    return padded.roll((-top, -left), (-2, -1))
