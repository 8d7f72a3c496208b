"""A simulated camera whose captures depart from its calibration PSF, as a real camera's do.

The fault ranges are empirical choices. Benchmarks and pinned tests depend on them, and on the order of the
random draws.
"""

import numpy as np
import torch
from torch import Tensor

from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import (
    apply_gaussian_blur,
    crop_or_pad,
    draw_log_uniform,
    draw_smooth_field,
    draw_white_noise,
    make_centred_coordinates,
    warp_image,
)
from lensrecon.physics.operator import compute_support_radius, next_fast_length
from lensrecon.physics.parallax import APERTURE_SHIFT_PER_PARALLAX, find_aperture
from lensrecon.simulation.masks import draw_psf
from lensrecon.simulation.varying_convolution import EDGE_DIRECTIONS, EdgePsf, VaryingConvolution

Rng = np.random.Generator

# Each fault is drawn uniformly from 0 to its limit, and multiplied by `mismatch`.
_MAX_SCATTERED_FRACTION = 0.2
_MAX_ANGULAR_FALLOFF = 0.6
"""The logarithm of the light that is lost at the frame's farthest edge."""
_MAX_OFFSET = 0.03
"""The black level's error, as a fraction of the mean signal."""
_MAX_APERTURE_SHIFT = 0.25
"""At the frame's farthest edge, as a fraction of the aperture's width."""
_MAX_DISTORTION_PIXELS = 0.7
_MAX_DEFOCUS_PIXELS = 0.4
"""This and the distortion are doubled at the edge of the field."""
_MAX_PSF_SHADING = 0.2
"""The standard deviation of the logarithm of an edge PSF's smooth gain."""
_MAX_EXPONENT_ERROR = 0.2
_MAX_CLIPPED_PEAK_FRACTION = 0.3
_MAX_PSF_NOISE = 0.03
_MAX_PSF_BLACK_LEVEL_ERROR = 0.1
"""This and the PSF's noise are fractions of the PSF's mean."""
_MAX_VIGNETTING = 0.3
_MAX_SMOOTH_GAIN_ERROR = 0.03
_MAX_PIXEL_GAIN_ERROR = 0.004
_MAX_ROW_GAIN_ERROR = 0.0015
_MAX_DUST_ABSORPTION = 0.12
"""These five are changes in the logarithm of the sensor's gain."""
_MAX_HOT_PIXEL_FRACTION = 1e-4
_FAULT_CEILING = 0.9
"""No fault exceeds this at any `mismatch`, as most are fractions of the light."""

_SHOT_VARIANCE_FRACTION, _READ_VARIANCE_FRACTION = 0.85, 0.15
"""How the noise variance divides at the mean signal."""
_MEAN_DUST_COUNT = 2
_APERTURE_SIDE_PROBABILITIES = {1: 0.7, 0: 0.2, -1: 0.1}
"""The aperture is in front of the mask (1), in its plane (0) or behind it (-1)."""
_EDGE_SHIFT_RANGE = (0.6, 1.2)
"""Each edge's aperture shift, relative to the nominal one."""
_APERTURE_SHIFT_CEILING = 0.4
"""No aperture shift exceeds this at any `mismatch`."""
_DUST_RADIUS_RANGE_PIXELS = (0.7, 4)
_HOT_PIXEL_LEVEL_RANGE = (0.01, 0.3)
"""As fractions of the mean signal."""
_MASK_PADDING_PIXELS = 16
"""A drawn PSF is this much larger than the sensor and the aperture, so that its blur does not wrap around."""


class SimulatedCamera:
    """Images scenes through a field-dependent PSF onto an imperfect sensor.

    Attributes:
        calibration_psf: (channels, height, width) the PSF as a user would measure it, with unit sum.
        gain: (height, width) the sensor's response, about 1.
        parallax: The aperture parallax, in the units of `physics.parallax`.
        relative_throughput: The light that the mask passes, relative to the mask for which `noise` is stated.
    """

    def __init__(
        self, rng: Rng, psf: Tensor, sensor_shape: Shape, mismatch: float, relative_throughput: float = 1.0
    ) -> None:
        """Draws the camera's faults.

        Args:
            rng: The source of the faults and, later, of the noise.
            psf: (channels, height, width) the true on-axis PSF, which may be larger than the sensor.
            sensor_shape: The (height, width) of a capture.
            mismatch: Scales every fault: 0 is an exact convolution, and 1 a typical home-built camera.
            relative_throughput: A mask that passes less light gives noisier captures of the same brightness.
        """
        self._rng, self._mismatch = rng, mismatch
        self.sensor_shape, self.relative_throughput = sensor_shape, relative_throughput
        self.parallax = 0.0
        canvas_shape = self._compute_canvas_shape(psf)
        psf = _normalise_sum(psf)
        self.calibration_psf = self._draw_calibration_psf(crop_or_pad(psf, sensor_shape))
        self._fraction_on_sensor = float(crop_or_pad(psf, sensor_shape).sum() / len(psf))

        scattered_fraction = self._draw_fault(_MAX_SCATTERED_FRACTION)
        haze = apply_gaussian_blur(psf, draw_log_uniform(rng, 2, max(*sensor_shape, 16) / 6))
        psf = (1 - scattered_fraction) * psf + scattered_fraction * haze
        del haze
        edge_psfs = self._draw_edge_psfs(psf) if mismatch else []
        falloff = self._draw_fault(_MAX_ANGULAR_FALLOFF) if mismatch else 0
        self._convolution = VaryingConvolution(psf, edge_psfs, falloff, sensor_shape, canvas_shape)
        self.gain = self._draw_sensor_gain()
        self._offset = self._draw_fault(_MAX_OFFSET) * rng.uniform(-1, 1) + self._draw_hot_pixels()

    @classmethod
    def from_mask(
        cls,
        rng: Rng,
        mask: str,
        sensor_shape: Shape,
        aperture_shape: Shape,
        mismatch: float,
        zoom: float = 1.0,
    ) -> SimulatedCamera:
        """Draws a camera with a mask of the named family. Shapes are in pixels; `zoom` enlarges features."""
        height = next_fast_length(max(sensor_shape[0], aperture_shape[0]) + _MASK_PADDING_PIXELS)
        width = next_fast_length(max(sensor_shape[1], aperture_shape[1]) + _MASK_PADDING_PIXELS)
        return cls(rng, draw_psf(rng, mask, (height, width), aperture_shape, zoom), sensor_shape, mismatch)

    def capture(self, scenes: Tensor, noise: float) -> Tensor:
        """Returns the (..., channels, height, width) captures of linear scenes.

        Args:
            scenes: (..., channels, height, width), centred, and up to 1.5 times the sensor's size.
            noise: The standard deviation of shot and read noise at the mean signal, as a fraction of it.
        """
        signal = self._convolution.forward(scenes).clamp_(min=0).mul_(self.gain)
        mean = signal.mean(dim=(-3, -2, -1), keepdim=True)
        shot_variance = _SHOT_VARIANCE_FRACTION / self.relative_throughput * signal
        read_variance = _READ_VARIANCE_FRACTION / self.relative_throughput**2 * mean
        deviation = shot_variance.add_(read_variance).mul_(mean).sqrt_()
        signal.addcmul_(draw_white_noise(self._rng, signal.shape), deviation, value=noise)
        return signal.addcmul_(self._offset, mean).clamp_(min=0)

    def compute_relative_noise(self, noise: float) -> float:
        """Returns the standard deviation that `capture` gives at the mean signal, as a fraction of it."""
        throughput = self.relative_throughput
        return noise * (_SHOT_VARIANCE_FRACTION / throughput + _READ_VARIANCE_FRACTION / throughput**2) ** 0.5

    def compute_detected_scenes(self, scenes: Tensor) -> Tensor:
        """Crops (..., channels, height, width) scenes to the frame, and scales them to the detected light.

        That is the best that a solver can return: it cannot know how much light the mask absorbs, or how much
        of the PSF misses the sensor.
        """
        transmission = self._convolution.compute_transmission().relu()
        efficiency = transmission * self._fraction_on_sensor * self.gain.mean()
        return crop_or_pad(scenes, self.sensor_shape) * efficiency

    def _compute_canvas_shape(self, psf: Tensor) -> Shape:
        """Returns a shape on which the (channels, height, width) PSF does not wrap into the frame."""
        sides, radii = [], compute_support_radius(psf.numpy())
        for sensor_side, radius, psf_side in zip(self.sensor_shape, radii, psf.shape[-2:], strict=True):
            # Scatter, distortion and parallax widen the PSF. The margin is an empirical choice.
            distorted_radius = int(radius * (1.2 + self._mismatch / 2))
            scene_side = sensor_side * 3 // 2
            unwrapped_side = sensor_side * 5 // 4 + distorted_radius  # The sensor, and one side's overhang.
            sides.append(next_fast_length(max(scene_side, unwrapped_side, psf_side)))
        return sides[0], sides[1]

    def _draw_fault(self, limit: float) -> float:
        return min(self._mismatch * limit * self._rng.random(), _FAULT_CEILING)

    def _distort_psf(self, psf: Tensor, displacement_pixels: float) -> Tensor:
        """Stretches and bends a (channels, height, width) PSF by about `displacement_pixels` at its edge."""
        shape = (psf.shape[-2], psf.shape[-1])
        y, x = make_centred_coordinates(shape)
        stretch = self._rng.normal() * 2 / max(self.sensor_shape)
        shift_y = stretch * y + 0.5 * draw_smooth_field(self._rng, shape, 6)
        shift_x = stretch * x + 0.5 * draw_smooth_field(self._rng, shape, 6)
        return warp_image(psf, shift_y.mul_(displacement_pixels), shift_x.mul_(displacement_pixels))

    def _draw_edge_psfs(self, psf: Tensor) -> list[EdgePsf]:
        """Returns the PSF at each of `EDGE_DIRECTIONS`, from the (channels, height, width) on-axis PSF.

        An aperture outside the mask's plane shifts against the pattern as the source moves off axis. This
        shifts it exactly; `physics.parallax` is the first-order model that solvers fit. Sets `parallax`.
        """
        rng = self._rng
        aperture = find_aperture(psf.mean(dim=0), min(psf.shape[-2:]) / 60)
        relative_shift = min(self._draw_fault(_MAX_APERTURE_SHIFT), _APERTURE_SHIFT_CEILING)
        relative_shift *= rng.choice(
            [*_APERTURE_SIDE_PROBABILITIES], p=[*_APERTURE_SIDE_PROBABILITIES.values()]
        )
        shift_pixels = relative_shift * float(aperture.sum().sqrt())
        uncovered_gain = float(rng.choice([rng.random(), 1]))
        mean_shift = relative_shift * sum(_EDGE_SHIFT_RANGE) / 2
        self.parallax = float(mean_shift / APERTURE_SHIFT_PER_PARALLAX * (1 + uncovered_gain) / 2)

        aperture = apply_gaussian_blur(aperture, 2)
        aberrated_psfs = [self._draw_aberrated_psf(psf) for _ in range(2)]
        edge_psfs = []
        for index, direction in enumerate(EDGE_DIRECTIONS):
            shift = [round(sign * shift_pixels * rng.uniform(*_EDGE_SHIFT_RANGE)) for sign in direction]
            edge_psfs.append(EdgePsf(aberrated_psfs[index % 2], aperture, shift, uncovered_gain))
        return edge_psfs

    def _draw_aberrated_psf(self, psf: Tensor) -> Tensor:
        """Distorts, blurs and shades a (channels, height, width) PSF, as for a source at the field's edge."""
        psf = self._distort_psf(psf, 2 * self._draw_fault(_MAX_DISTORTION_PIXELS))
        psf = apply_gaussian_blur(psf, 2 * self._draw_fault(_MAX_DEFOCUS_PIXELS))
        shading_deviation = self._draw_fault(_MAX_PSF_SHADING)
        shading = shading_deviation * draw_smooth_field(self._rng, (psf.shape[-2], psf.shape[-1]))
        return _normalise_sum(psf * torch.exp(shading))

    def _draw_calibration_psf(self, psf: Tensor) -> Tensor:
        """Adds the errors of a measurement to a (channels, height, width) PSF.

        In order: a source at the wrong depth, a non-linear response, clipping, noise and a wrong black level.
        """
        rng = self._rng
        psf = self._distort_psf(psf, self._draw_fault(_MAX_DISTORTION_PIXELS))
        exponent = 1 + self._draw_fault(_MAX_EXPONENT_ERROR) * rng.uniform(-1, 1)
        psf = (psf / psf.max()).clamp(min=1e-9) ** exponent
        psf = psf.clamp(max=1 - self._draw_fault(_MAX_CLIPPED_PEAK_FRACTION))
        deviation = self._draw_fault(_MAX_PSF_NOISE) * (psf * psf.mean()).sqrt()
        psf = psf + deviation * draw_white_noise(rng, psf.shape)
        black_level_error = psf.mean() * self._draw_fault(_MAX_PSF_BLACK_LEVEL_ERROR) * rng.uniform(-0.3, 1)
        return _normalise_sum((psf - black_level_error).clamp(min=0))

    def _draw_sensor_gain(self) -> Tensor:
        """Returns the (height, width) gain: uneven response, vignetting, a fixed pattern and dust."""
        rng, shape = self._rng, self.sensor_shape
        y, x = make_centred_coordinates(shape)
        squared_radius = (y**2 + x**2) / (max(shape) / 2) ** 2
        log_gain = self._draw_fault(_MAX_SMOOTH_GAIN_ERROR) * draw_smooth_field(rng, shape)
        log_gain -= self._draw_fault(_MAX_VIGNETTING) * squared_radius
        log_gain += self._draw_fault(_MAX_PIXEL_GAIN_ERROR) * draw_white_noise(rng, shape)
        log_gain += self._draw_fault(_MAX_ROW_GAIN_ERROR) * draw_white_noise(rng, (shape[0], 1))
        for _ in range(rng.poisson(_MEAN_DUST_COUNT)):
            dust_y, dust_x = (rng.random(2) - 0.5) * shape
            distance = torch.hypot(y - dust_y, x - dust_x) / draw_log_uniform(rng, *_DUST_RADIUS_RANGE_PIXELS)
            log_gain -= self._draw_fault(_MAX_DUST_ABSORPTION) * torch.exp(-(distance**2).clamp(max=30))
        return torch.exp(log_gain)

    def _draw_hot_pixels(self) -> Tensor:
        """Returns the (height, width) excess of hot pixels, as a fraction of the mean signal."""
        excess = torch.zeros(self.sensor_shape)
        for _ in range(self._rng.poisson(self._draw_fault(_MAX_HOT_PIXEL_FRACTION) * excess.numel())):
            level = draw_log_uniform(self._rng, *_HOT_PIXEL_LEVEL_RANGE)
            excess[*self._rng.integers(self.sensor_shape)] = level
        return excess


def _normalise_sum(psf: Tensor) -> Tensor:
    """Scales each channel of a (channels, height, width) PSF to unit sum."""
    return psf / psf.sum(dim=(-2, -1), keepdim=True)


def quantise_captures(captures: Tensor, white: Tensor | float, bits: int) -> Tensor:
    """Returns the integer counts, as floats of the same shape, of a sensor that saturates at `white`."""
    return (captures / white).clamp_(0, 1).mul_(2**bits - 1).round_()
