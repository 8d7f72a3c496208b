"""The PSF that best explains captures of known scenes, by regularised least squares.

    minimise over d:  Σ |Ψ (b - Φ ((h + d) * s))|² + Σ (noise power / prior power) |d̂|²

`b` is a capture, `s` its scene, `h` the current PSF, `d` its correction and `Φ` the crop to the sensor. The
finite differences `Ψ` keep the scenes' lowest frequencies, which are the least certain, from dominating. The
constants are empirical.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.physics import bands
from lensrecon.physics.arrays import compute_power
from lensrecon.physics.images import (
    apply_gaussian_blur,
    compute_lit_level,
    compute_radial_frequency,
    crop_or_pad,
    resize_image,
)
from lensrecon.physics.operator import compute_gradient_powers, next_fast_length
from lensrecon.solvers.conjugate_gradients import solve_conjugate_gradients

COARSE_VALUE_WEIGHT = 0.01
"""The weight of a residual's values relative to its finite differences, on the coarse canvas."""
_FINE_VALUE_WEIGHT = 1e-3
_INITIAL_ITERATIONS = 12
_PRIOR_POWER_MARGIN = 3
"""The prior power of the first correction, over the estimated power of the PSF."""
_POWER_LAW_BAND = (0.03, 0.1)
"""In cycles per pixel. The bound on the PSF's power is fitted here."""
_THUMBNAIL_SIDE_PIXELS, _THUMBNAIL_ITERATIONS, _THUMBNAIL_TV_WEIGHT = 32, 120, 0.3
"""For the fit of the PSF's smooth part."""
_POWER_ESTIMATE_PAIR_COUNT = 4
_MIN_FREQUENCY = 0.01
"""In cycles per pixel. The power law is constant below it."""
_SMOOTH_SIGMA_DIVISOR, _SMOOTH_VARIANCE_GAIN, _MIN_SMOOTH_VARIANCE = 40, 3, 0.04
"""The smooth envelope's variance is the gain times the blurred PSF over its lit level, from the minimum to 1.

The blur's standard deviation is the PSF's shorter side over the divisor.
"""
_LEVEL_SIGMA_DIVISOR = 36
"""The same divisor, for the blur from which the pattern envelope takes the PSF's lit level."""
_PATTERN_SIGMA_PIXELS, _MIN_PATTERN_SIGMA_PIXELS = 2, 0.6
"""The blur of the pattern envelope at full resolution, and its minimum after resizing."""
_PATTERN_VARIANCE_GAIN, _PATTERN_VARIANCE_FLOOR = 2, 0.01
"""The pattern envelope's variance is the gain times the pattern over the lit level, plus the floor."""
_EPSILON = 1e-30


def apply_residual_weights(residuals: Tensor, value_weight: float) -> Tensor:
    """Applies ΨᵀΨ + value_weight to (..., channels, height, width) residuals, with Neumann boundaries."""
    padded = F.pad(residuals, (1, 1, 1, 1), mode="replicate")
    result = residuals * (4 + value_weight) - padded[..., 2:, 1:-1]
    return result.sub_(padded[..., :-2, 1:-1]).sub_(padded[..., 1:-1, 2:]).sub_(padded[..., 1:-1, :-2])


def compute_smooth_envelope(psf: Tensor) -> Tensor:
    """Returns the relative prior deviation, up to 1, of a (channels, height, width) PSF at each pixel."""
    blurred = apply_gaussian_blur(psf.mean(dim=0), min(psf.shape[-2:]) / _SMOOTH_SIGMA_DIVISOR).relu()
    variance = blurred / compute_lit_level(blurred) * _SMOOTH_VARIANCE_GAIN
    return variance.clamp(_MIN_SMOOTH_VARIANCE, 1).sqrt()


def compute_pattern_envelope(psf: Tensor, scale: float = 1) -> Tensor:
    """Returns a (height, width) prior deviation that follows the lines and spots of a PSF.

    The PSF is (channels, height, width). `scale` is its resolution relative to the frame's.
    """
    grey = psf.mean(dim=0)
    lit_level = compute_lit_level(apply_gaussian_blur(grey, min(grey.shape) / _LEVEL_SIGMA_DIVISOR))
    sigma = max(_MIN_PATTERN_SIGMA_PIXELS, _PATTERN_SIGMA_PIXELS * scale)
    pattern = apply_gaussian_blur(grey.relu(), sigma).relu()
    return (_PATTERN_VARIANCE_GAIN * pattern / lit_level + _PATTERN_VARIANCE_FLOOR).sqrt()


def estimate_psf(scenes: Tensor, captures: Tensor) -> Tensor:
    """Returns a centred (1, height, width) PSF from two (pairs, channels, height, width) batches."""
    frame_shape = height, width = (captures.shape[-2], captures.shape[-1])
    canvas = (next_fast_length(height * 3 // 2), next_fast_length(width * 3 // 2))
    pair_means = captures.abs().mean(dim=(1, 2, 3), keepdim=True).clamp(min=_EPSILON)
    scenes, captures = _normalise_channels(scenes / pair_means), _normalise_channels(captures / pair_means)
    scene_spectra = torch.fft.rfft2(scenes, s=canvas)

    smooth_psf = _fit_smooth_psf(scenes, captures)
    transfer = torch.fft.rfft2(torch.fft.ifftshift(crop_or_pad(smooth_psf, canvas), dim=(-2, -1)))
    residuals = captures - torch.fft.irfft2(scene_spectra * transfer)[..., :height, :width]
    window = torch.fft.ifftshift(crop_or_pad(compute_smooth_envelope(smooth_psf), canvas))
    first_pairs = slice(_POWER_ESTIMATE_PAIR_COUNT)
    prior_power = _PRIOR_POWER_MARGIN * _estimate_psf_power(
        scenes[first_pairs], captures[first_pairs], canvas
    )
    transfer = transfer + solve_psf_correction(
        scene_spectra, residuals, prior_power, window, 1, _FINE_VALUE_WEIGHT, _INITIAL_ITERATIONS
    )
    return crop_or_pad(torch.fft.fftshift(torch.fft.irfft2(transfer), dim=(-2, -1)), frame_shape)


def _normalise_channels(images: Tensor) -> Tensor:
    """Scales each channel of a (pairs, channels, height, width) batch to unit mean."""
    return images / images.mean(dim=(0, 2, 3), keepdim=True).clamp(min=_EPSILON)


def _estimate_psf_power(scenes: Tensor, captures: Tensor, canvas: tuple[int, int]) -> Tensor:
    """Returns the (rows, columns // 2 + 1) ratio of the captures' power spectrum to the scenes'.

    Both batches are (pairs, channels, height, width). A power law bounds the ratio where noise dominates.
    """
    capture_power, scene_power = (
        bands.compute_ring_means(
            compute_power(torch.fft.rfft2(apply_residual_weights(images, _FINE_VALUE_WEIGHT), s=canvas))
        )
        for images in (captures, scenes)
    )
    ratio = capture_power / scene_power.clamp(min=_EPSILON)
    frequency = compute_radial_frequency(canvas, ratio.device).clamp(min=_MIN_FREQUENCY)
    is_in_band = (frequency > _POWER_LAW_BAND[0]) & (frequency < _POWER_LAW_BAND[1])
    return ratio.minimum((ratio * frequency**2)[is_in_band].median() / frequency**2)


@torch.enable_grad()
def _fit_smooth_psf(scenes: Tensor, captures: Tensor) -> Tensor:
    """Returns the PSF's non-negative (1, height, width) smooth part, from the batches of `estimate_psf`.

    The fit takes many iterations, so it runs on thumbnails.
    """
    frame_shape = (captures.shape[-2], captures.shape[-1])
    scale = _THUMBNAIL_SIDE_PIXELS / math.sqrt(math.prod(frame_shape))
    height, width = (max(8, round(size * scale / 2) * 2) for size in frame_shape)
    scenes, captures = resize_image(scenes, (height, width)), resize_image(captures, (height, width))
    canvas = (next_fast_length(height * 3 // 2 + 1), next_fast_length(width * 3 // 2 + 1))
    scene_spectra = torch.fft.rfft2(scenes, s=canvas)
    square_root = captures.new_ones(1, height, width).requires_grad_()
    optimiser = torch.optim.LBFGS(
        [square_root], max_iter=_THUMBNAIL_ITERATIONS, history_size=12, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> Tensor:
        optimiser.zero_grad()
        psf = square_root.square()
        predicted = torch.fft.irfft2(scene_spectra * torch.fft.rfft2(psf / (height * width), s=canvas))
        errors = predicted[..., height // 2 :, width // 2 :][..., :height, :width] - captures
        total_variation = sum(psf.diff(dim=axis).abs().mean() for axis in (-2, -1))
        misfit = (errors * apply_residual_weights(errors, COARSE_VALUE_WEIGHT)).mean()
        loss = misfit.log() + _THUMBNAIL_TV_WEIGHT * total_variation
        loss.backward()
        return loss

    optimiser.step(compute_loss)
    # Resizing moves the thumbnail's origin, which is half a pixel off its centre. This moves it back.
    shifts = [round((1 - size / small) / 2) for size, small in zip(frame_shape, (height, width), strict=True)]
    smooth_psf = resize_image(square_root.detach().square(), frame_shape)
    return smooth_psf.roll(shifts, (1, 2)) / math.prod(frame_shape)


def solve_psf_correction(
    scene_spectra: Tensor,
    residuals: Tensor,
    prior_power: Tensor,
    window: Tensor,
    channel_count: int,
    value_weight: float,
    iteration_count: int,
) -> Tensor:
    """Returns the (channel_count, rows, columns // 2 + 1) spectrum of d, by conjugate gradients.

    Args:
        scene_spectra: (pairs, channels, rows, columns // 2 + 1), on the canvas.
        residuals: (pairs, channels, height, width): the captures minus their predictions with h.
        prior_power: (rows, columns // 2 + 1): the prior power of d at each frequency.
        window: (rows, columns): its relative prior deviation at each pixel, with the origin first.
        channel_count: 1 for one correction that all channels share.
        value_weight: See `apply_residual_weights`.
        iteration_count: The number of conjugate-gradient iterations.
    """
    canvas = bands.get_canvas(scene_spectra)
    height, width = residuals.shape[-2:]

    def pool_channels(spectrum: Tensor) -> Tensor:
        return spectrum if channel_count == len(spectrum) else spectrum.sum(dim=0, keepdim=True)

    def compute_weighted_spectrum(residual: Tensor) -> Tensor:
        return torch.fft.rfft2(apply_residual_weights(residual, value_weight), s=canvas)

    def apply_window(spectrum: Tensor) -> Tensor:
        return torch.fft.rfft2(torch.fft.irfft2(spectrum) * window)

    def apply_normal_matrix(unknown: Tensor) -> Tensor:
        transfer, total = apply_window(unknown), residuals.new_zeros(())
        for scene_spectrum in scene_spectra:
            predicted = torch.fft.irfft2(transfer * scene_spectrum)[..., :height, :width]
            total = total + pool_channels(scene_spectrum.conj() * compute_weighted_spectrum(predicted))
        return apply_window(total) + ridge * unknown

    right_hand_side = noise_power = scene_power = residuals.new_zeros(())
    for scene_spectrum, residual in zip(scene_spectra, residuals, strict=True):
        residual_spectrum = compute_weighted_spectrum(residual)
        right_hand_side = right_hand_side + pool_channels(scene_spectrum.conj() * residual_spectrum)
        noise_power = noise_power + compute_power(residual_spectrum)
        scene_power = scene_power + pool_channels(compute_power(scene_spectrum))
    weights = sum(compute_gradient_powers(canvas, residuals)) + value_weight
    sensor_fraction = height * width / math.prod(canvas)
    ridge = bands.compute_ring_means(noise_power / weights)
    ridge = ridge / (len(scene_spectra) * sensor_fraction * prior_power.clamp(min=_EPSILON))
    diagonal = (sensor_fraction * scene_power * weights + ridge).clamp(min=_EPSILON)
    solution = solve_conjugate_gradients(
        apply_normal_matrix,
        apply_window(right_hand_side),
        lambda spectrum: spectrum / diagonal,
        _compute_inner_product,
        iteration_count,
    )
    return apply_window(solution)


def _compute_inner_product(first: Tensor, second: Tensor) -> Tensor:
    """Returns the inner product of two real images of even width, from their half spectra."""
    products = (first.conj() * second).real
    return products.sum() + products[..., 1:-1].sum()
