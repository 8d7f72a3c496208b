"""Converts the PSF that best predicts captures to the one that best reconstructs them.

A fit over the whole field averages PSFs that differ, so it has more haze than any of them. The constants are
empirical.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from lensrecon.models.camera.model import CameraModel
from lensrecon.physics.images import (
    apply_gaussian_blur,
    apply_homography,
    compute_lit_level,
    crop_or_pad,
    make_normalised_grid,
    sample_images,
)
from lensrecon.physics.operator import Operator
from lensrecon.solvers.admm.classical import solve_admm

HAZE_FRACTIONS = (0.0, 0.1, 0.2, 0.3)
"""The candidates subtract these fractions of the blurred PSF."""
MAX_SCORED_PAIR_COUNT, MAX_SCORED_PIXEL_COUNT = 4, 800_000
_HAZE_SIGMA_FRACTION = 1 / 34
"""The standard deviation of the blur, as a fraction of the frame's shorter side."""
_APERTURE_MASK_SLOPE, _APERTURE_MASK_OFFSET = 8, 0.5
"""The mask is slope * (blurred PSF / its lit level) - offset, limited to the range 0 to 1."""


@torch.no_grad()
def dehaze_psf(
    camera: CameraModel, captures: Tensor, truths: Tensor, score: Callable[[Tensor, Tensor], float]
) -> Tensor:
    """Returns the (channels, height, width) candidate PSF with which `admm` scores best on a few pairs.

    Args:
        camera: A fitted camera.
        captures: (pairs, channels, height, width).
        truths: (pairs, channels, truth height, truth width).
        score: Rates a result against a linear truth. Higher is better.
    """
    pair_count = max(2, min(MAX_SCORED_PAIR_COUNT, MAX_SCORED_PIXEL_COUNT // captures[0, 0].numel()))
    truth_grid = make_normalised_grid((truths.shape[-2], truths.shape[-1]), truths.device)
    points = apply_homography(camera.rendering.homography, truth_grid)
    linear_truths = camera.rendering.invert_tone_curve(truths[:pair_count]).clamp(0, 1)

    def score_psf(psf: Tensor) -> float:
        operator = Operator.from_psf(psf)
        return sum(
            score(sample_images(solve_admm(operator, capture[None]), points)[0], truth)
            for capture, truth in zip(captures[:pair_count], linear_truths, strict=True)
        )

    return max(_generate_candidates(crop_or_pad(camera.psf, camera.frame_shape)), key=score_psf)


def _generate_candidates(psf: Tensor) -> Iterator[Tensor]:
    """Yields a (channels, height, width) PSF, and then copies with less haze, masked to its aperture."""
    yield psf
    sigma = _HAZE_SIGMA_FRACTION * min(psf.shape[-2:])
    haze = apply_gaussian_blur(psf, sigma)
    mask = _APERTURE_MASK_SLOPE * haze / compute_lit_level(haze) - _APERTURE_MASK_OFFSET
    masked = psf * mask.clamp(0, 1)
    for fraction in HAZE_FRACTIONS:
        yield masked - fraction * apply_gaussian_blur(masked, sigma)
