"""The loss of the general weights. It is in dB, so that every frame has equal weight at any brightness.

The weights of the terms are design choices.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.evaluation.metrics import compute_psnr, compute_ssim, convert_mse_to_psnr, fit_gain
from lensrecon.models.coarse.estimate import CoarseEstimate
from lensrecon.models.coarse.problem import CoarseProblem
from lensrecon.models.mmcn.network import Mmcn
from lensrecon.physics.half_resolution import bin_images, upsample_bicubic
from recipes.pretraining.examples import CoarseTargets
from recipes.pretraining.replay_buffer import Batch

PSNR_CEILING_DB = 48.0
RELATIVE_CEILING_DB = 36.0
FALLOFF_CEILING_DB = 32
"""The three ceilings limit each PSNR, so that easy frames do not dominate the gradient."""
DARK_LEVEL = 0.05
"""As a fraction of the peak. The relative error divides by the local brightness plus this."""
SSIM_WEIGHT_DB = 6.0
RELATIVE_WEIGHT = 0.35
FEATURE_WEIGHT_DB = 4.0
"""The cost of losing all faint features of a frame."""
FIRST_UNET_WEIGHT = 0.15
"""`train` starts from the first U-Net alone, so its own result must be good too."""
COARSE_WEIGHT = 0.5
EARLY_STAGE_WEIGHT = 0.1
FALSE_FALLOFF_WEIGHT_DB = 12.0
"""For each unit of falloff that is estimated for an exact camera."""
_IMAGE_AXES = (1, 2, 3)


def compute_general_loss(mmcn: Mmcn, batch: Batch) -> dict[str, Tensor]:
    """Returns the scalar `loss`, and for the log the mean `psnr` and the `feature_error`."""
    assert mmcn.coarse is not None
    estimates = mmcn.coarse.solve_problem(batch.coarse_problem)
    coarse_loss = _compute_coarse_loss(estimates, batch.coarse_problem, batch.coarse_targets)

    frames = batch.frames
    first, result = solve_frames(mmcn, batch, estimates[-1])
    first_truth = frames.truth
    if batch.layout.is_binned:
        result, first_truth = upsample_bicubic(result, batch.layout.sensor_shape), bin_images(frames.truth)

    grey_error = (frames.truth - result).mean(dim=1, keepdim=True)
    feature_error = (grey_error * frames.feature_probe).sum(_IMAGE_AXES)
    peaks = _compute_peaks(frames.truth)
    result, truth = result / peaks, frames.truth / peaks
    result_psnr = compute_psnr(result, truth, PSNR_CEILING_DB)
    quality = (
        result_psnr
        + SSIM_WEIGHT_DB * compute_ssim(result, truth)
        + RELATIVE_WEIGHT * _compute_relative_psnr(result, truth)
        + FIRST_UNET_WEIGHT * compute_psnr(first / peaks, first_truth / peaks, PSNR_CEILING_DB)
        - FEATURE_WEIGHT_DB * torch.log1p(2 * feature_error.square())
    )
    return {
        "loss": COARSE_WEIGHT * coarse_loss.mean() - quality.mean(),
        "psnr": result_psnr.mean(),
        "feature_error": feature_error.abs().mean(),
    }


def solve_frames(mmcn: Mmcn, batch: Batch, estimate: CoarseEstimate) -> list[Tensor]:
    """Returns both U-Nets' (frames, 3, height, width) results at the working size, with falloff left in."""
    operator, measurement = batch.frames.to_network_inputs(batch.layout)
    estimate = CoarseEstimate._make(field[: len(batch.frames.truth)] for field in estimate)
    return mmcn.run_unets(*mmcn.unroll_channel_groups([(operator, measurement, slice(None))], estimate))


def _compute_relative_psnr(result: Tensor, truth: Tensor) -> Tensor:
    """Returns the (batch,) error of 4x4 bins relative to their brightness, in dB. Images have a peak of 1.

    The brightness is the result's, with no gradient (Lehtinen et al. 2018). Weights from the truth, or an
    error of logarithms, would bias uncertain light towards zero.
    """
    result, truth = bin_images(bin_images(result)), bin_images(bin_images(truth))
    brightness = F.avg_pool2d(result.detach().relu().mean(dim=1, keepdim=True), 3, stride=1, padding=1)
    relative_error = (result - truth) / (brightness + DARK_LEVEL)
    return convert_mse_to_psnr(relative_error.square().mean(_IMAGE_AXES), RELATIVE_CEILING_DB)


def _compute_coarse_loss(
    estimates: list[CoarseEstimate], problem: CoarseProblem, targets: CoarseTargets
) -> Tensor:
    """Returns the (batch,) loss of the coarse scenes and of the estimated camera faults."""
    is_in_frame = problem.camera.distances.amax(dim=1, keepdim=True) < 0.97
    weights = is_in_frame / _compute_peaks(targets.light)
    *early_psnrs, final_psnr = (
        compute_psnr(estimate.scene * weights, targets.light * weights, PSNR_CEILING_DB)
        for estimate in estimates
    )

    # The falloff is scored by the dB that undoing it gains.
    final = estimates[-1]
    mismatch, parallax, vignetting = targets.faults.unbind(1)
    scene = targets.scene * is_in_frame
    scene = scene / _compute_peaks(scene)
    light = final.scene.detach() * is_in_frame
    flattened = light * (final.falloff * problem.camera.squared_radii).exp()
    psnr_before, psnr_after = (
        compute_psnr(fit_gain(image, scene), scene, FALLOFF_CEILING_DB) for image in (light, flattened)
    )
    falloff_loss = (
        psnr_before - psnr_after + FALSE_FALLOFF_WEIGHT_DB * final.falloff.flatten() * (mismatch == 0)
    )

    fault_loss = 2 * (final.mismatch.flatten() - mismatch).square()
    for estimate in estimates:
        parallax_loss = (estimate.parallax.flatten() - parallax).square()
        vignetting_loss = 8 * (estimate.vignetting.flatten() - vignetting).abs()
        fault_loss = fault_loss + (parallax_loss + vignetting_loss) / len(estimates)
    return fault_loss + falloff_loss - final_psnr - EARLY_STAGE_WEIGHT * sum(early_psnrs)


def _compute_peaks(images: Tensor) -> Tensor:
    """Returns (batch, 1, 1, 1) for (batch, channels, height, width)."""
    return images.amax(dim=_IMAGE_AXES, keepdim=True).clamp(min=1e-6)
