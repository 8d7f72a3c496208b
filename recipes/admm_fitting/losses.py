"""The losses of the fit, in decibels. Their weights and ranges are empirical choices."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.evaluation.metrics import compute_gain, fit_gain
from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import make_normalised_grid

DLMD_SCREEN = (..., slice(60, None, 2), slice(62, 442, 2))
"""Every second pixel of the part of DLMD's frame that its screen fills."""
KEPT_FRACTION_RANGE, KEPT_FRACTION_WEIGHT = (0.8, 1.02), 20.0
"""A faint feature costs this weight, in decibels, times the squared distance from the range."""
DARK_LEVEL = 0.02
"""As a fraction of the peak. An error in sqrt(scene + DARK_LEVEL) shows false structure in dark regions."""
LINEAR_LOSS_WEIGHT, TONE_LOSS_WEIGHT, GAIN_LOSS_WEIGHT = 0.6, 0.4, 10
"""In a scene's loss: of its error in linear light, its error in a square-root tone, and its log gain."""
BACKGROUND_LOSS_WEIGHT, BACKGROUND_FLOOR = 0.2, 1e-3
"""Of the result's power where the truth is black. An RMS below this fraction of the peak is invisible."""
BLACK_LEVEL, BACKGROUND_MARGIN_PIXELS = 1e-3, 4
"""The background is below this fraction of the peak, up to this distance around each pixel."""
FAINT_SCENE_LOSS_WEIGHT = 0.3
"""Of the scene's loss in an example with faint features."""


def to_decibels(error: Tensor) -> Tensor:
    """Returns the mean square of a tensor of any shape, as a scalar in decibels."""
    return 10 * error.square().mean().log10()


def compute_scene_loss(results: Tensor, truth: Tensor, keeps_light: bool) -> Tensor:
    """Scores (1, channels, height, width) results in linear light, in a square-root tone and in the dark."""
    gain = compute_gain(results, truth)
    result, expected = results * gain / truth.max(), truth / truth.max()
    tone_error = (result + DARK_LEVEL).sqrt() - (expected + DARK_LEVEL).sqrt()
    loss = LINEAR_LOSS_WEIGHT * to_decibels(result - expected) + TONE_LOSS_WEIGHT * to_decibels(tone_error)
    nearby_peaks = F.max_pool2d(expected, 2 * BACKGROUND_MARGIN_PIXELS + 1, 1, BACKGROUND_MARGIN_PIXELS)
    background = result * (nearby_peaks.amax(dim=1, keepdim=True) < BLACK_LEVEL)
    loss = loss + BACKGROUND_LOSS_WEIGHT * 10 * (background.square().mean() + BACKGROUND_FLOOR**2).log10()
    return loss + GAIN_LOSS_WEIGHT * keeps_light * gain.clamp(min=0.1).log().square().mean()


def compute_pair_loss(results: Tensor, truth: Tensor) -> Tensor:
    """Scores (1, channels, height, width) results against a real truth of that shape."""
    return to_decibels(fit_gain(results, truth) - truth)


def compute_faint_loss(results: Tensor, background: Tensor, features: Tensor) -> Tensor:
    """Takes (2, 1, height, width) results without and with (count, height, width) features."""
    apertures = F.max_pool2d((features > 0).float(), 5, 1, 2)
    kept = ((results[1] - results[0]) * apertures).sum((1, 2)) / features.sum((1, 2))
    shortfall = kept - kept.clamp(*KEPT_FRACTION_RANGE)
    scene_loss = compute_scene_loss(results[1:], (background + features.sum(dim=0))[None, None], True)
    return KEPT_FRACTION_WEIGHT * shortfall.square().mean() + FAINT_SCENE_LOSS_WEIGHT * scene_loss


class DisplayTransform(torch.nn.Module):
    """The warp, colour, vignetting and tone of the camera that took DLMD's truths."""

    def __init__(self, shape: Shape, pair_count: int) -> None:
        super().__init__()
        x, y = make_normalised_grid(shape).permute(2, 0, 1)[DLMD_SCREEN]
        self.terms = torch.stack([x, y, torch.ones_like(x), x * x, x * y, y * y], dim=-1)
        self.warp = torch.nn.Parameter(torch.zeros(6, 2))
        self.colour = torch.nn.Parameter(torch.eye(3))
        self.vignetting = torch.nn.Parameter(torch.zeros(6))
        self.tone = torch.nn.Parameter(torch.zeros(2))
        self.log_gains = torch.nn.Parameter(torch.zeros(pair_count, 3, 1, 1))

    def compute_loss(self, results: Tensor, truth: Tensor, index: int) -> Tensor:
        """Takes (1, 3, height, width) results, and the screen area of the pair's truth."""
        grid = self.terms[..., :2] + 0.05 * self.terms @ self.warp
        image = F.grid_sample(results, grid[None], padding_mode="border", align_corners=False)[0]
        image = fit_gain(image, truth) * self.log_gains[index].exp()
        image = torch.tensordot(self.colour, image, 1) * (self.terms @ self.vignetting).exp()
        image = image.clamp(min=1e-4) ** self.tone[0].exp() + 0.2 * self.tone[1]
        return to_decibels(image.clamp(0, 1) - truth)
