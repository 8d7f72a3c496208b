"""The scores of one image, and their means over a data set."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.evaluation import metrics
from lensrecon.evaluation.lpips import Lpips, sum_distance_maps

PROFILE_ZONE_COUNT = 5
"""A profile divides the image into this many concentric rectangular zones of equal width."""
_MAX_BLANK_LEVEL = 0.01
_MAX_BLANK_RATIO = 1 / 30
"""A blank truth's RMS level is below both the level, and this ratio of the brightest's. Empirical choices."""


class ImageScore(NamedTuple):
    """The scores of one result. PSNR is in dB."""

    image: str
    """The stem of the capture's file name."""
    psnr: float
    ssim: float
    lpips: float | None
    seconds: float | None
    """Solver time, or None for a result that another program saved."""
    psnr_profile: list[float]
    """One value for each zone, from the edge to the centre."""
    lpips_profile: list[float] | None


class Score(NamedTuple):
    """One method's mean scores over `images` pairs, and each image's own scores."""

    model: str
    images: int
    psnr: float
    ssim: float
    seconds: float | None
    lpips: float | None
    lpips_network: str | None
    psnr_profile: list[float]
    lpips_profile: list[float] | None
    per_image: list[ImageScore]

    @classmethod
    def from_image_scores(cls, model: str, rows: list[ImageScore], lpips_network: str | None) -> Score:
        _, psnr, ssim, lpips, seconds, psnr_profiles, lpips_profiles = zip(*rows, strict=True)
        return cls(
            model=model,
            images=len(rows),
            psnr=fmean(psnr),
            ssim=fmean(ssim),
            seconds=None if None in seconds else fmean(seconds),
            lpips=fmean(lpips) if lpips_network else None,
            lpips_network=lpips_network,
            psnr_profile=_average_profiles(psnr_profiles),
            lpips_profile=_average_profiles(lpips_profiles) if lpips_network else None,
            per_image=rows,
        )


def _average_profiles(profiles: Sequence[Sequence[float]]) -> list[float]:
    return [fmean(zone_values) for zone_values in zip(*profiles, strict=True)]


def compute_rms_level(truth: Tensor) -> float:
    """Returns the root mean square of a tensor of any shape."""
    return float(truth.square().mean().sqrt())


def mark_blank_truths(rms_levels: Sequence[float]) -> list[bool]:
    """Returns whether each truth is nearly black. Against those, any dark result has a very high PSNR."""
    threshold = min(_MAX_BLANK_LEVEL, _MAX_BLANK_RATIO * max(rms_levels, default=0))
    return [level <= threshold for level in rms_levels]


def prepare_for_scoring(result: Tensor, truth: Tensor, fit_gain: bool) -> tuple[Tensor, Tensor]:
    """Clips a (channels, height, width) result to 0..1. If the channel counts differ, both become grey."""
    if len(result) != len(truth):
        result, truth = result.mean(dim=0, keepdim=True), truth.mean(dim=0, keepdim=True)
    if fit_gain:
        result = metrics.fit_gain(result.clamp(min=0), truth)
    return result.clamp(0, 1), truth


def score_image(result: Tensor, truth: Tensor, fit_gain: bool = False) -> tuple[float, float]:
    """Returns the PSNR in dB and the SSIM of two (channels, height, width) images."""
    result, truth = prepare_for_scoring(result, truth, fit_gain)
    return metrics.compute_psnr(result, truth).item(), metrics.compute_ssim(result, truth).item()


@torch.no_grad()
def compute_image_score(
    name: str, result: Tensor, truth: Tensor, seconds: float | None, lpips: Lpips | None
) -> ImageScore:
    """Computes every score of two (channels, height, width) images of one shape, with values from 0 to 1."""
    squared_errors = (result - truth).square_().mean(dim=0)
    distance, distance_profile = (None, None) if lpips is None else _compute_lpips(lpips, result, truth)
    return ImageScore(
        image=name,
        psnr=metrics.convert_mse_to_psnr(squared_errors.mean()).item(),
        ssim=metrics.compute_ssim(result, truth).item(),
        lpips=distance,
        seconds=seconds,
        psnr_profile=metrics.convert_mse_to_psnr(compute_zone_means(squared_errors)).tolist(),
        lpips_profile=distance_profile,
    )


def _compute_lpips(lpips: Lpips, result: Tensor, truth: Tensor) -> tuple[float, list[float]]:
    """Returns the distance of two (channels, height, width) images, and its profile."""
    result, truth = convert_channels(result, 3), convert_channels(truth, 3)
    distance_maps = lpips.compute_distance_maps(result[None], truth[None])
    upsampled = [F.interpolate(layer, truth.shape[-2:], mode="bilinear")[0, 0] for layer in distance_maps]
    profile = compute_zone_means(torch.stack(upsampled).sum(dim=0))
    return sum_distance_maps(distance_maps).item(), profile.tolist()


def convert_channels(image: Tensor, channel_count: int) -> Tensor:
    """Returns a (channels, height, width) image as it is, or as grey with `channel_count` equal channels."""
    return image if len(image) == channel_count else image.mean(dim=0).expand(channel_count, -1, -1)


def compute_zone_means(plane: Tensor) -> Tensor:
    """Returns the (PROFILE_ZONE_COUNT,) means of a (height, width) plane, from the edge to the centre."""
    row_bands = _make_band_indicators(plane.shape[0]).to(plane)
    column_bands = _make_band_indicators(plane.shape[1]).to(plane)
    cell_sums = row_bands.T @ plane @ column_bands
    cell_pixel_counts = row_bands.sum(dim=0).outer(column_bands.sum(dim=0))
    # The cell of one row band and one column band lies in the zone of whichever is nearer the edge.
    band_indices = torch.arange(PROFILE_ZONE_COUNT, device=plane.device)
    zone_indicators = F.one_hot(band_indices[:, None].minimum(band_indices)).to(plane)
    return torch.tensordot(cell_sums, zone_indicators) / torch.tensordot(cell_pixel_counts, zone_indicators)


def _make_band_indicators(length: int) -> Tensor:
    """Returns a one-hot (length, PROFILE_ZONE_COUNT) matrix of each index's distance from the nearer end."""
    distance = 1 - ((torch.arange(length) + 0.5) / length * 2 - 1).abs()
    band_indices = (distance * PROFILE_ZONE_COUNT).long().clamp(max=PROFILE_ZONE_COUNT - 1)
    return F.one_hot(band_indices, PROFILE_ZONE_COUNT)
