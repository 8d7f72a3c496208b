"""Faults of real cameras and files that `SimulatedCamera` does not have.

`captures` are (batch, channels, height, width) and linear. `mismatch` is on the simulator's scale, where 1
is a typical home-built camera. All probabilities and ranges in this file are design choices.
"""

import io

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import (
    apply_gaussian_blur,
    draw_log_uniform,
    draw_smooth_field,
    draw_white_noise,
    make_centred_coordinates,
    warp_image,
)
from lensrecon.physics.parallax import find_aperture
from lensrecon.simulation.camera import quantise_captures

_IMAGE_AXES = (1, 2, 3)


def miscalibrate_psf(rng: np.random.Generator, psf: Tensor, mismatch: float) -> Tensor:
    """Gives a (1, height, width) PSF a wrong outline, scale and rotation, uneven features and blur."""
    shape = (psf.shape[1], psf.shape[2])
    if rng.random() < 0.3:
        psf = _shift_aperture(rng, psf, mismatch)
    if rng.random() < 0.45:
        y, x = make_centred_coordinates(shape)
        zoom, angle = rng.normal(0, [0.006 * mismatch, 0.002 * mismatch]).tolist()
        psf = warp_image(psf, zoom * y + angle * x, zoom * x - angle * y)
    if rng.random() < 0.55:
        unevenness = apply_gaussian_blur(
            draw_white_noise(rng, shape), draw_log_uniform(rng, 1, min(shape) / 40)
        )
        psf = psf * torch.exp(unevenness * (mismatch * rng.uniform(0.02, 0.14) / unevenness.std()))
    if rng.random() < 0.25:
        psf = apply_gaussian_blur(psf, rng.uniform(0.3, 0.8)).relu()
    return quantise_captures(psf, psf.max(), 8) if rng.random() < 0.3 else psf


def _shift_aperture(rng: np.random.Generator, psf: Tensor, mismatch: float) -> Tensor:
    """Shifts and scales the outline against the pattern, as a point source at another position does."""
    shape = (psf.shape[1], psf.shape[2])
    aperture = apply_gaussian_blur(find_aperture(psf[0], min(shape) / 60), 2)[None]
    y, x = make_centred_coordinates(shape)
    zoom = rng.normal(0, 0.02 * mismatch)
    shift_y, shift_x = rng.normal(0, 0.012 * mismatch * float(aperture.sum().sqrt()), 2).tolist()
    displacement = (zoom * y + shift_y, zoom * x + shift_x)
    change = warp_image(aperture, *displacement) - aperture
    return (psf * (1 + change.clamp(max=0)) + warp_image(psf, *displacement) * change.relu()).relu()


def apply_wrong_tone_curve(rng: np.random.Generator, psf: Tensor, captures: Tensor) -> tuple[Tensor, Tensor]:
    """Returns both as an image processor's curve leaves them after an inexact linearisation."""
    exponent = float(np.exp(rng.normal(0, 0.1)))
    means = captures.mean(dim=_IMAGE_AXES, keepdim=True) + 1e-20
    curved = (captures / means) ** exponent
    curved_means = curved.mean(dim=_IMAGE_AXES, keepdim=True) + 1e-20
    return (psf / psf.max()) ** exponent, curved * (means / curved_means)


def draw_sensor_gain(rng: np.random.Generator, shape: Shape) -> Tensor:
    """Returns the (height, width) gain of a sensor with strong vignetting, a fixed pattern and dust."""
    y, x = make_centred_coordinates(shape)
    vignetting = 1 - rng.uniform(0, 0.5) * (y**2 + x**2) / (sum(size**2 for size in shape) / 4)
    pixel_pattern = draw_log_uniform(rng, 0.001, 0.015) * draw_white_noise(rng, shape)
    pattern = pixel_pattern + 0.01 * draw_smooth_field(rng, shape)
    dust = apply_gaussian_blur((draw_white_noise(rng, shape) > 3.6).float(), rng.uniform(1, 4))
    dust_shadow = draw_log_uniform(rng, 0.02, 0.3) * dust / dust.max().clamp(min=1e-3)
    return vignetting * (1 + pattern) * (1 - dust_shadow)


def is_cut_off(psf: Tensor) -> bool:
    """Whether a (1, height, width) PSF is about as bright along its frame's edges as it is on average."""
    edge_mean = (psf[:, [0, -1]].mean() + psf[:, :, [0, -1]].mean()) / 2
    return bool(edge_mean > 0.6 * psf.mean())


def draw_illumination(rng: np.random.Generator, shape: Shape) -> Tensor:
    """Returns a (height, width) gain of unit mean: a near or oblique subject lights the sensor unevenly."""
    y, x = (2 * axis / max(shape) - rng.normal(0, 0.25) for axis in make_centred_coordinates(shape))
    log_gain = -draw_log_uniform(rng, 0.05, 0.7) * (y**2 + x**2)
    gain = torch.exp(log_gain + draw_log_uniform(rng, 0.005, 0.08) * draw_smooth_field(rng, shape, 5))
    return gain / gain.mean()


def add_response_errors(rng: np.random.Generator, captures: Tensor, mismatch: float) -> Tensor:
    """Adds a non-linear response, stray light and a wrong black level for each channel."""
    shape = (captures.shape[2], captures.shape[3])
    means = captures.mean(dim=_IMAGE_AXES, keepdim=True) + 1e-20
    curved = means * (captures / means) ** (1 + mismatch * rng.normal(0, 0.015))
    stray_light = sum(draw_smooth_field(rng, shape, knots) * (3 / knots) ** 1.3 for knots in (3, 7, 15, 31))
    stray_fraction = mismatch * draw_log_uniform(rng, 0.001, 0.012)
    black_levels = draw_white_noise(rng, (captures.shape[1], 1, 1)) * means * (0.008 * mismatch)
    return (curved * (1 + stray_light * stray_fraction) + black_levels).relu()


def add_haze(rng: np.random.Generator, captures: Tensor, max_fraction: float) -> Tensor:
    """Adds scattered and defocused light, whose mean is up to `max_fraction` of the capture's."""
    shape = (captures.shape[2], captures.shape[3])
    padding = min(shape) // 4
    padded = F.pad(captures, [padding] * 4, mode="replicate")
    glow = apply_gaussian_blur(padded, draw_log_uniform(rng, 4, padding / 2))
    glow = glow[..., padding:-padding, padding:-padding]
    veil = captures.mean(dim=(2, 3), keepdim=True) * (1 + 0.2 * draw_smooth_field(rng, shape, 5)).relu()
    return captures + glow.lerp(veil, rng.random()) * draw_log_uniform(rng, max_fraction / 15, max_fraction)


def apply_readout(rng: np.random.Generator, captures: Tensor) -> Tensor:
    """Correlates the noise as demosaicing does, and sometimes stores 8 bits, with or without compression."""
    if rng.random() < 0.3:
        padded = F.pad(captures, (8, 8, 8, 8), mode="replicate")
        captures = apply_gaussian_blur(padded, rng.uniform(0.3, 0.6))[..., 8:-8, 8:-8]
    if rng.random() < 0.7:
        return captures
    white_levels = captures.amax(dim=_IMAGE_AXES, keepdim=True).clamp(min=1e-9) * rng.uniform(0.95, 2)
    gamma = 2.2 if rng.random() < 0.4 else 1
    counts = quantise_captures((captures / white_levels).relu() ** (1 / gamma), 1, 8)
    if rng.random() < 0.45:
        quality, zoom = int(rng.integers(45, 97)), int(rng.choice([1, 1, 2]))
        counts = torch.stack([compress_as_jpeg(frame, quality, zoom) for frame in counts])
    return (counts / 255) ** gamma * white_levels


def add_dark_noise(rng: np.random.Generator, captures: Tensor) -> Tensor:
    """Buries the signal in noise of zero mean, as in a dim capture whose dark frame has been subtracted."""
    deviations = captures.mean(dim=_IMAGE_AXES, keepdim=True) * draw_log_uniform(rng, 0.3, 60)
    return captures + deviations * draw_white_noise(rng, captures.shape)


def compress_as_jpeg(counts: Tensor, quality: int, zoom: int) -> Tensor:
    """Round-trips (channels, height, width) 8-bit counts through a JPEG that is `zoom` times their size."""
    samples = counts.permute(1, 2, 0).squeeze(2).to(torch.uint8).numpy()
    image = Image.fromarray(samples)
    file = io.BytesIO()
    image.resize((image.width * zoom, image.height * zoom)).save(file, "JPEG", quality=quality)
    decoded = torch.from_numpy(np.atleast_3d(np.array(Image.open(file)))).permute(2, 0, 1)
    return F.avg_pool2d(decoded.float(), zoom)


def saturate_captures(rng: np.random.Generator, captures: Tensor) -> tuple[Tensor, Tensor]:
    """Clips the brightest 0.2% to 30% of each capture. Returns the captures, and which samples clipped."""
    quantile = 1 - draw_log_uniform(rng, 0.002, 0.3)
    white_levels = captures[..., ::4, ::4].flatten(1).quantile(quantile, dim=1).view(-1, 1, 1, 1)
    return captures.minimum(white_levels), captures > white_levels
