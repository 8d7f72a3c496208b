"""Simulates a fitted camera, which turns any picture into a training pair. The constants are empirical."""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensrecon.calibration.paired_fit import PairedFit
from lensrecon.models.camera.model import CameraModel
from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import (
    apply_gaussian_blur,
    compute_lit_level,
    crop_or_pad,
    draw_smooth_field,
    draw_white_noise,
    make_normalised_grid,
)

type Example = tuple[Tensor, Tensor]
"""A capture and its truth, or a batch of each. Images are (channels, height, width), and white is 1."""

MAX_RESIDUAL_COUNT = 12
TYPICAL_PHOTO_MEAN = 0.2
"""As linear light."""
OBJECT_PROBABILITY = 0.2
"""The fraction of scenes that are objects on black. Without them, the network always draws the screen."""
_READ_NOISE_EQUIVALENT = 0.1
"""The read noise equals the shot noise of this fraction of a typical capture's mean."""
_LIT_THRESHOLD = 0.15
"""A fraction of the lit level."""
_SCREEN_GAIN_RANGE, _OBJECT_LEVEL_RANGE = (0.7, 1.2), (0.4, 1.5)
"""Uniform random factors on a screen's brightness, and on the mean capture of a scene without a screen."""
_OVERLAY_GAIN_RANGE, _NOISE_GAIN_RANGE = (0.3, 1), (0.7, 1.15)
"""Uniform random factors on the light that is added to a real pair, and on the noise."""
_EXPOSURE_EXPONENT, _MIN_VIEW_MEAN = 0.3, 0.01
"""A view is divided by this power of its relative mean, which partly equalises dark and bright pictures."""
_LINEAR_TRUTH_PEAK, _MIN_PEAK_FRACTION = 0.95, 0.1
"""Linear truths are scaled to the peak, unless theirs is below the fraction of a typical capture's mean."""
_PATCH_KNOT_COUNT, _PATCH_CONTRAST = 8, 6
"""An overlay's mask is white noise on this many knots per side, times the contrast, clamped to 0 to 1."""
_OBJECT_RADIUS_RANGE, _MAX_OBJECT_SHIFT = (0.4, 1.1), 0.2
"""An object's two radii, in half-views, and its largest shift, as a fraction of the view."""
_OUTLINE_AMPLITUDE, _OUTLINE_KNOT_COUNT = 0.2, 6
"""The smooth random perturbation of an object's outline, relative to its radius."""
_OUTLINE_SOFTNESS_PIXELS = 3
_LIGHTING_SIGMA_DIVISOR = 14
"""The standard deviation of the illumination's blur is the canvas's shorter side over this."""
_LIT_MEAN_WEIGHT = 0.01
"""The weight of the lit area's mean in the normalised convolution."""
_EDGE_BLEND_SLOPE, _EDGE_BLEND_OFFSET = 5, 0.75
"""The blurred illumination has the weight slope * (mean scene / blurred) - offset, clamped to 0 to 1."""


class SimulatorState(nn.Module):
    """A frozen copy of a fitted camera, with its scenes' illumination and its noise. Checkpoints store it.

    Attributes:
        lighting: The smoothed (channels, *canvas) mean scene.
        residuals: (count, channels, height, width): what the physics left unexplained in real captures, from
            `normalise_residual`. Simulated noise has their spectra, so it includes the model's error.
    """

    lighting: Tensor
    residuals: Tensor

    def __init__(self, camera: CameraModel, lighting: Tensor, residuals: Tensor) -> None:
        super().__init__()
        self.calibration = copy.deepcopy(camera).requires_grad_(False).eval()
        self.register_buffer("lighting", lighting)
        self.register_buffer("residuals", residuals)

    @classmethod
    def from_paired_fit(cls, fit: PairedFit) -> SimulatorState:
        mean_scene, residuals = fit.captures.new_zeros(()), []
        for index, capture in enumerate(fit.captures):
            scene, residual = fit.compute_scene_and_residual(index)
            mean_scene = mean_scene + scene / len(fit.captures)
            if index < MAX_RESIDUAL_COUNT:
                residuals.append(normalise_residual(residual, capture, fit.optics.level))
        return cls(fit.camera, smooth_lighting(mean_scene), torch.stack(residuals))


class PairSimulator:
    """Its methods take `views`: (batch, 3, *view_shape) linear images, which fill the lit area."""

    def __init__(self, state: SimulatorState, truth_size: Shape) -> None:
        assert state.calibration.optics is not None
        self._camera, self._optics, self._truth_size = state.calibration, state.calibration.optics, truth_size
        self._operator = operator = self._camera.build_operator()
        self._margins = [
            (length - size) // 2 for length, size in zip(operator.canvas, operator.sensor, strict=True)
        ]
        self._centred_lighting = state.lighting.roll(self._margins, (-2, -1))
        self._lit_box = rows, columns = find_lit_box(self._centred_lighting)
        self.view_shape: Shape = (rows.stop - rows.start, columns.stop - columns.start)
        window = torch.outer(*map(_make_window, state.residuals.shape[-2:])).to(state.lighting)
        self._noise_spectra = torch.fft.rfft2(state.residuals.float() * window)

    @torch.no_grad()
    def simulate_pairs(self, rng: np.random.Generator, views: Tensor) -> Example:
        """Returns pairs like the real ones, with truths that are rendered and clipped."""
        scenes = self._place_on_screen(rng, views)
        for index in np.flatnonzero(rng.random(len(views)) < OBJECT_PROBABILITY).tolist():
            scenes[index] = self._cut_out_object(rng, scenes[index])
        scenes = self._roll_to_origin(scenes)
        captures = self._simulate_captures(rng, scenes) + self._optics.compute_offset()
        truths = self._camera.rendering(self._operator.crop(scenes), self._truth_size)
        return captures.clamp(min=0), truths.clamp(0, 1)

    @torch.no_grad()
    def simulate_linear_pairs(self, rng: np.random.Generator, views: Tensor, is_screen: bool) -> Example:
        """Returns pairs whose truths peak near 1. Unless `is_screen`, the views are whole scenes."""
        level, offset = self._optics.level, self._optics.compute_offset()
        if is_screen:
            scenes = self._roll_to_origin(self._place_on_screen(rng, views))
        else:
            scenes = self._roll_to_origin(
                crop_or_pad(self._camera.match_channels(views), self._operator.canvas)
            )
            capture_means = self._operator(scenes).mean(dim=(1, 2, 3), keepdim=True).clamp(min=1e-9)
            scenes = scenes * (level * _draw_factors(rng, _OBJECT_LEVEL_RANGE, views) / capture_means)
        signals = (self._simulate_captures(rng, scenes) + offset).relu() - offset
        truths = self._camera.rendering(self._operator.crop(scenes)).relu()
        peaks = truths.amax(dim=(1, 2, 3), keepdim=True).clamp(min=_MIN_PEAK_FRACTION * level)
        exposures = _LINEAR_TRUTH_PEAK / peaks
        return signals * exposures + offset, truths * exposures

    @torch.no_grad()
    def overlay_pairs(
        self, rng: np.random.Generator, views: Tensor, captures: Tensor, truths: Tensor
    ) -> Example:
        """Adds random patches of the views to real pairs. Clipped truths stay valid under added light."""
        knots = draw_white_noise(rng, (len(views), 1, _PATCH_KNOT_COUNT, _PATCH_KNOT_COUNT)).to(captures)
        smooth_noise = F.interpolate(knots, self._operator.canvas, mode="bicubic", align_corners=True)
        patches = (smooth_noise * _PATCH_CONTRAST).clamp(0, 1)
        scenes = self._roll_to_origin(self._place_on_screen(rng, views))
        scenes = scenes * patches * _draw_factors(rng, _OVERLAY_GAIN_RANGE, views)
        rendering = self._camera.rendering
        added_light = rendering.render_linear(self._operator.crop(scenes), self._truth_size)
        truths = rendering.apply_tone_curve(rendering.invert_tone_curve(truths) + added_light)
        return captures + self._simulate_captures(rng, scenes), truths.clamp(0, 1)

    def _place_on_screen(self, rng: np.random.Generator, views: Tensor) -> Tensor:
        """Returns centred (batch, channels, *canvas) scenes. The light around the screen follows its mean."""
        views = self._camera.match_channels(views)
        means = views.mean(dim=(1, 2, 3), keepdim=True)
        divisors = means.clamp(min=_MIN_VIEW_MEAN) ** _EXPOSURE_EXPONENT
        divisors = divisors * TYPICAL_PHOTO_MEAN ** (1 - _EXPOSURE_EXPONENT)
        gains = _draw_factors(rng, _SCREEN_GAIN_RANGE, views) / divisors
        scenes = self._centred_lighting * (means * gains)
        scenes[..., *self._lit_box] = self._centred_lighting[:, *self._lit_box] * views * gains
        return scenes

    def _cut_out_object(self, rng: np.random.Generator, scene: Tensor) -> Tensor:
        """Keeps a random blob of a centred (channels, *canvas) scene, and shifts it randomly."""
        points = make_normalised_grid(self.view_shape)
        radii = torch.from_numpy(rng.uniform(*_OBJECT_RADIUS_RANGE, 2)).float()
        perturbation = _OUTLINE_AMPLITUDE * draw_smooth_field(rng, self.view_shape, _OUTLINE_KNOT_COUNT)
        signed_distance = 1 - (points / radii).norm(dim=-1) + perturbation
        mask = (signed_distance * min(self.view_shape) / _OUTLINE_SOFTNESS_PIXELS).clamp(0, 1).to(scene)
        result = torch.zeros_like(scene)
        result[:, *self._lit_box] = scene[:, *self._lit_box] * mask
        shifts = [
            round(size * rng.uniform(-_MAX_OBJECT_SHIFT, _MAX_OBJECT_SHIFT)) for size in self.view_shape
        ]
        return result.roll(shifts, (-2, -1))

    def _roll_to_origin(self, centred_scenes: Tensor) -> Tensor:
        """Moves the frame from the centre of the canvas to its first pixel, as the operator expects."""
        return centred_scenes.roll([-margin for margin in self._margins], (-2, -1))

    def _simulate_captures(self, rng: np.random.Generator, scenes: Tensor) -> Tensor:
        """Returns noisy captures without the offset. The noise is a real residual with random phases."""
        light, level = self._optics.project_scenes(self._operator, scenes), self._optics.level
        frame_shape = light.shape[-2:]
        spectra = self._noise_spectra[rng.integers(len(self._noise_spectra), size=len(light)).tolist()]
        generator = torch.Generator(light.device).manual_seed(int(rng.integers(2**62)))
        white_noise = torch.randn(len(light), 1, *frame_shape, generator=generator, device=light.device)
        noise = torch.fft.irfft2(spectra * torch.fft.rfft2(white_noise).sgn(), s=frame_shape)
        noise *= _compute_noise_scale(light, level) * _draw_factors(rng, _NOISE_GAIN_RANGE, light)
        return (light + noise) / self._optics.compute_gain()


def find_lit_box(image: Tensor) -> tuple[slice, slice]:
    """Returns the rows and columns that hold nearly all the light of a (channels, height, width) image."""
    slices = []
    for profile in (image.mean(dim=(0, 2)), image.mean(dim=(0, 1))):
        lit_indices = (profile >= _LIT_THRESHOLD * compute_lit_level(profile)).nonzero()
        slices.append(slice(int(lit_indices[0]), int(lit_indices[-1]) + 1))
    return slices[0], slices[1]


def normalise_residual(residual: Tensor, capture: Tensor, level: Tensor) -> Tensor:
    """Divides a (channels, height, width) residual by the noise scale of its capture, in half precision."""
    return (residual / _compute_noise_scale(capture, level)).half()


def smooth_lighting(mean_scene: Tensor) -> Tensor:
    """Blurs the content of a (channels, rows, columns) mean scene, and keeps the edges of a screen sharp."""
    grey = mean_scene.mean(dim=0).relu()
    lit_mask = (grey > _LIT_THRESHOLD * compute_lit_level(grey)).float()
    sigma = min(grey.shape) / _LIGHTING_SIGMA_DIVISOR
    lit_mean = (mean_scene * lit_mask).sum(dim=(1, 2), keepdim=True) / lit_mask.sum()
    # A normalised convolution, which tends to the lit area's mean far from it.
    smooth = apply_gaussian_blur(mean_scene * lit_mask, sigma) + _LIT_MEAN_WEIGHT * lit_mean
    smooth = smooth / (apply_gaussian_blur(lit_mask, sigma) + _LIT_MEAN_WEIGHT)
    ratio = grey / smooth.mean(dim=0)
    smooth_weight = (ratio * _EDGE_BLEND_SLOPE - _EDGE_BLEND_OFFSET).clamp(0, 1)
    return smooth * torch.lerp(ratio, torch.ones_like(ratio), smooth_weight)


def _compute_noise_scale(light: Tensor, level: Tensor) -> Tensor:
    """Returns the relative deviation of each pixel's noise. `level` is a typical capture's mean."""
    return ((light.relu() + _READ_NOISE_EQUIVALENT * level) * level).sqrt()


def _draw_factors(rng: np.random.Generator, bounds: tuple[float, float], batch: Tensor) -> Tensor:
    """Returns one uniform random number per image of a batch, with the shape (batch, 1, 1, 1)."""
    return batch.new_tensor(rng.uniform(*bounds, (len(batch), 1, 1, 1)))


def _make_window(length: int) -> Tensor:
    """Returns a window with unit mean power that falls to zero at both ends."""
    window = (torch.sin(math.pi * (torch.arange(length) + 0.5) / length) * 4).clamp(max=1)
    return window / window.square().mean().sqrt()
