"""Estimates the scenes' support and their radial falloff from the mean scene. The constants are empirical."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.models.camera.model import CameraModel
from lensrecon.physics.arrays import Shape
from lensrecon.physics.coarse import compute_frame_coordinates
from lensrecon.physics.images import (
    apply_gaussian_blur,
    compute_lit_level,
    compute_orthogonal_hull,
    make_normalised_grid,
    sample_images,
)
from lensrecon.physics.operator import Operator

LIT_THRESHOLD = 0.12
"""A fraction of the mean scene's lit level."""
NATURAL_FALLOFF, MAX_FALLOFF = 0.1, 0.8
"""Values of f in exp(-f r²), where r is 1 at the frame's farthest edges. Photographs have the first."""
_FALLOFF_PRIOR_DEVIATION = 0.25
_LOG_FLOOR = 0.1
"""The fraction of a scene's mean that is added before taking its logarithm."""
_MIN_PLATEAU_FRACTION = 0.6
"""The fraction of a screen's lit area that is above half of the lit level."""
_MIN_INTERIOR_PIXEL_COUNT = 16
_EXTENSION_LIMIT = 1.3
"""The distance from the centre, in half-frames, up to which a scene's edges are replicated."""
_BLUR_PADDING_PIXELS = 8
_INTERIOR_LIMIT = 0.95
"""The distance from the centre, in half-frames, within which the falloff is estimated."""
_DARK_THRESHOLD = 0.3
"""Pixels below this fraction of the lit level, and their neighbours, are excluded from that estimate."""
_CORNER_SQUARED_RADIUS, _EXTRAPOLATION_FACTOR = 2.0, 1.2
"""The gain is constant beyond a square frame's corners, or beyond the factor times the largest fitted r²."""


def compute_lit_mask(scene: Tensor, threshold: float) -> Tensor:
    """Returns 1 within one pixel of where a periodic (rows, columns) scene exceeds `threshold` lit levels."""
    is_lit = scene > threshold * compute_lit_level(scene.relu())
    return F.max_pool2d(F.pad(is_lit.float()[None], (1, 1, 1, 1), "circular"), 3, 1)[0]


def compute_mean_scene(scenes: Tensor) -> Tensor:
    """Returns the (height, width) mean of (batch, channels, height, width) scenes, each at unit RMS."""
    grey = scenes.relu().mean(dim=1)
    return (grey / grey.square().mean(dim=(1, 2), keepdim=True).sqrt().clamp(min=1e-30)).mean(dim=0)


def extend_to_grid(operator: Operator, scene: Tensor, grid: Shape) -> Tensor:
    """Resamples a (height, width) scene to a grid that spans the canvas, and replicates its edges."""
    points = compute_frame_coordinates(operator, grid)
    margin = _BLUR_PADDING_PIXELS
    padded = F.pad(scene[None], [margin] * 4, "replicate")
    blurred = apply_gaussian_blur(padded, operator.canvas[0] / grid[0] / 2)
    blurred = blurred[None, :, margin:-margin, margin:-margin]
    return sample_images(blurred, points)[0, 0] * (points.abs().amax(dim=-1) < _EXTENSION_LIMIT)


def is_screen(mean_scene: Tensor) -> bool:
    """Whether all scenes fill one area, so that their (rows, columns) mean has a plateau."""
    lit_level = compute_lit_level(mean_scene.relu())
    plateau_area = (mean_scene > 0.5 * lit_level).sum()
    return bool(plateau_area > _MIN_PLATEAU_FRACTION * (mean_scene > LIT_THRESHOLD * lit_level).sum())


def set_support(camera: CameraModel, mean_scene: Tensor) -> None:
    """Takes the (rows, columns) coarse mean scene. Unless it is a screen, the support is the canvas."""
    assert camera.optics is not None
    support = torch.ones_like(mean_scene)
    if is_screen(mean_scene):
        sizes = zip(mean_scene.shape, camera.frame_shape, strict=True)
        margins = [(length - size // camera.optics.coarse_factor) // 2 for length, size in sizes]
        centred = compute_lit_mask(mean_scene, LIT_THRESHOLD).roll(margins, (0, 1))
        support = compute_orthogonal_hull(centred > 0).roll([-margin for margin in margins], (0, 1))
    camera.optics.set_support(support > 0)


def set_falloff(camera: CameraModel, scenes: Tensor, prior_falloff: float) -> None:
    """Sets the rendering's gain so that it cancels the radial falloff, and keeps the total light.

    Args:
        camera: A camera with optics.
        scenes: (planes, rows, columns), on the coarse canvas. They refine the prior only on a screen.
        prior_falloff: An estimate of f in exp(-f r²).
    """
    assert camera.optics is not None
    mean_scene = compute_mean_scene(scenes[:, None])
    half_sides = scenes.new_tensor(camera.frame_shape[::-1]) / max(camera.frame_shape)
    points = compute_frame_coordinates(camera.build_operator(), camera.optics.coarse_canvas)
    squared_radii = (points * half_sides).square().sum(dim=-1)
    is_in_frame = points.abs().amax(dim=-1) < _INTERIOR_LIMIT
    is_near_darkness = compute_lit_mask(_DARK_THRESHOLD * compute_lit_level(mean_scene) - mean_scene, 0) > 0
    is_interior = is_in_frame & ~is_near_darkness
    falloff, max_squared_radius = prior_falloff, _CORNER_SQUARED_RADIUS
    if is_screen(mean_scene) and is_interior.sum() >= _MIN_INTERIOR_PIXEL_COUNT:
        falloff = _estimate_falloff(scenes[:, is_interior].relu(), squared_radii[is_interior], prior_falloff)
        max_squared_radius = _EXTRAPOLATION_FACTOR * float(squared_radii[is_interior].max())
    falloff = min(max(falloff, 0), MAX_FALLOFF)
    knot_count = camera.rendering.log_gain.shape[-1]
    knots = make_normalised_grid((knot_count, knot_count), scenes.device)
    knot_points = knots / knots.amax() * half_sides
    knot_squared_radii = knot_points.square().sum(dim=-1).clamp(max=max_squared_radius)
    weights = mean_scene * is_in_frame
    gains = (falloff * squared_radii.clamp(max=max_squared_radius)).exp()
    mean_gain = (weights * gains).sum() / weights.sum()
    camera.rendering.log_gain.copy_(falloff * knot_squared_radii - mean_gain.log())


def _estimate_falloff(samples: Tensor, squared_radii: Tensor, prior_falloff: float) -> float:
    """Regresses the logarithms of (planes, pixels) samples on r², and returns the posterior mean."""
    offsets = squared_radii - squared_radii.mean()
    logarithms = (samples + _LOG_FLOOR * samples.mean(dim=1, keepdim=True) + 1e-20).log()
    falloffs = -(1 + _LOG_FLOOR) * (logarithms @ offsets) / offsets.square().sum() - NATURAL_FALLOFF
    variance = 2 * falloffs.var() / len(falloffs)  # The factor allows for correlated channels.
    weight = _FALLOFF_PRIOR_DEVIATION**2 / (_FALLOFF_PRIOR_DEVIATION**2 + variance)
    return prior_falloff + float(((falloffs.mean() - prior_falloff) * weight).nan_to_num())
