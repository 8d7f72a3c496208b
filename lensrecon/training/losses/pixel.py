"""The default loss: the negative PSNR, optionally with an SSIM term."""

import torch
from torch import Tensor

from lensrecon.evaluation.metrics import compute_psnr, compute_ssim
from lensrecon.physics.images import resize_image

SSIM_WEIGHT_DB = 8.0
"""The weight of the SSIM term, in dB per unit of SSIM. This and the next value are empirical."""
_PSNR_CEILING_DB = 45
"""Keeps a nearly perfect frame from dominating the gradient."""
_CLIPPING_LEVEL = 0.999


def compute_pixel_loss(results: Tensor, truths: Tensor, ssim_weight_db: float = 0) -> Tensor:
    """Returns the batch's mean loss in dB. Where a truth is clipped, a result beyond it costs nothing.

    Args:
        results: (batch, channels, height, width), where white is 1.
        truths: The same. They are resized to the results, but the SSIM term requires equal sizes.
        ssim_weight_db: The weight of the SSIM term.
    """
    size = (results.shape[-2], results.shape[-1])
    clipped_white = resize_image((truths >= _CLIPPING_LEVEL).float(), size)
    clipped_black = resize_image((truths <= 0).float(), size)
    errors = results - resize_image(truths, size)
    errors = errors * (1 - torch.where(errors > 0, clipped_white, clipped_black))
    quality = compute_psnr(errors, errors.new_zeros(()), _PSNR_CEILING_DB)
    if ssim_weight_db:
        quality = quality + ssim_weight_db * compute_ssim(truths + errors, truths)
    return -quality.mean()
