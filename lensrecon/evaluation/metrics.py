"""Image quality metrics. Images are (..., channels, height, width) tensors with values from 0 to 1."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

SSIM_WINDOW_PIXELS = 7
"""The side of the uniform window, which is scikit-image's default."""
_SSIM_LUMINANCE_STABILISER = 0.01**2
_SSIM_CONTRAST_STABILISER = 0.03**2
"""C1 and C2 of Wang et al., for a dynamic range of 1."""
MAX_PSNR_DB = 100.0
"""The PSNR of identical images, which would otherwise be infinite."""


def compute_psnr(result: Tensor, truth: Tensor, ceiling: float = MAX_PSNR_DB) -> Tensor:
    """Returns each image's peak signal-to-noise ratio in dB, with shape (...)."""
    return convert_mse_to_psnr((result - truth).square().mean((-3, -2, -1)), ceiling)


def convert_mse_to_psnr(mean_squared_error: Tensor, ceiling: float = MAX_PSNR_DB) -> Tensor:
    """Converts elementwise to dB. The result approaches `ceiling` smoothly, so its gradient stays finite."""
    return -10 * torch.log10(mean_squared_error + 10 ** (-ceiling / 10))


def compute_ssim(result: Tensor, truth: Tensor) -> Tensor:
    """Returns each image's structural similarity (Wang et al. 2004), with shape (...).

    Like scikit-image, it uses a uniform window and sample covariances, and averages over the channels.
    """
    if not result.is_cpu:
        return _compute_plane_ssim(result, truth).mean(dim=-1)
    # One channel at a time keeps the intermediate arrays in the CPU's cache.
    channel_pairs = zip(result.unbind(-3), truth.unbind(-3), strict=True)
    return torch.stack([_compute_plane_ssim(*planes) for planes in channel_pairs]).mean(dim=0)


def _compute_plane_ssim(result: Tensor, truth: Tensor) -> Tensor:
    """Reduces two (..., height, width) tensors to (...)."""
    result_mean = _BoxFilter.apply(result)
    truth_mean = _BoxFilter.apply(truth)
    product_of_means = result_mean * truth_mean
    sum_of_squared_means = result_mean * result_mean + truth_mean * truth_mean
    covariance = _BoxFilter.apply(result * truth) - product_of_means
    sum_of_variances = _BoxFilter.apply(result * result + truth * truth) - sum_of_squared_means
    bessel_correction = SSIM_WINDOW_PIXELS**2 / (SSIM_WINDOW_PIXELS**2 - 1)

    luminance = 2 * product_of_means + _SSIM_LUMINANCE_STABILISER
    luminance = luminance / (sum_of_squared_means + _SSIM_LUMINANCE_STABILISER)
    structure = 2 * bessel_correction * covariance + _SSIM_CONTRAST_STABILISER
    structure = structure / (bessel_correction * sum_of_variances + _SSIM_CONTRAST_STABILISER)
    return (luminance * structure).mean((-2, -1))


class _BoxFilter(torch.autograd.Function):
    """`_apply_box_filter`, with the same filter on a padded image as its gradient.

    Automatic differentiation would allocate an image for each shift.
    """

    @staticmethod
    def forward(_: Any, images: Tensor) -> Tensor:
        return _apply_box_filter(images)

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _apply_box_filter(F.pad(gradient, [SSIM_WINDOW_PIXELS - 1] * 4))


def _apply_box_filter(images: Tensor) -> Tensor:
    """Returns the mean of each whole window: (..., height, width) becomes (..., height - 6, width - 6)."""
    for axis in (-2, -1):
        length = images.shape[axis] - SSIM_WINDOW_PIXELS + 1
        first, second, *rest = (images.narrow(axis, start, length) for start in range(SSIM_WINDOW_PIXELS))
        images = functools.reduce(Tensor.add_, rest, first + second)
    return images.div_(SSIM_WINDOW_PIXELS**2)


def fit_gain(result: Tensor, truth: Tensor) -> Tensor:
    """Returns `result`, on any scale, with each channel multiplied by its least-squares gain to `truth`."""
    return result * compute_gain(result, truth)


def compute_gain(result: Tensor, truth: Tensor) -> Tensor:
    """Returns the (..., 1, 1) least-squares gain from each (height, width) plane of `result` to `truth`."""
    energy = result.square().sum((-2, -1), keepdim=True).clamp(min=torch.finfo(result.dtype).tiny)
    correlation = (result * truth).sum((-2, -1), keepdim=True)
    return correlation / energy
