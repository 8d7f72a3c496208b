"""Finds where a ground truth lies in the sensor's frame, at any scale, position, rotation and mirroring.

A grid search over thumbnails selects a few candidates, and gradient ascent refines them into homographies.
Points are (x, y), from -1 to 1 across a frame. All tensors are on the CPU. The constants are empirical.
"""

import abc
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.physics.arrays import Shape, compute_power
from lensrecon.physics.images import (
    apply_homography,
    compute_radial_frequency,
    crop_or_pad,
    make_normalised_grid,
    resize_image,
    sample_images,
)
from lensrecon.physics.operator import next_fast_length

THUMBNAIL_SIDES_PIXELS = (36, 72, 144)
"""For each of the three stages: the geometric mean of a thumbnail's height and width."""
LEARNING_RATES = (0.015, 0.006, 0.002)
"""For each stage."""
SCALES = tuple(0.22 * 1.11**step for step in range(22))
"""The truth's side over the frame's."""
ASPECT_FACTORS = (0.87, 1.0, 1.15)
ROTATION_COUNT = 24
CANDIDATE_COUNT = 5
IDENTITY_SCORE_FACTOR = 1.1
"""Favours a truth that is already aligned, for when few pairs give weak evidence."""
_ASCENT_STEP_COUNT = 30
_ENTRY_LEARNING_RATE_FACTORS = ((1, 1, 1), (1, 1, 1), (0.5, 0.5, 0))
"""For each entry of a homography. The last is fixed, as a homography's scale is arbitrary."""
_ASCENT_BETAS = (0.7, 0.9)
"""Adam's decay rates, which are short because it takes few steps."""
_HIGH_PASS_SLOPE, _LOW_PASS_CUTOFF = 8, 0.35
"""The correlation's filter is min(1, slope f) exp(-(f / cutoff)²), with f in cycles per thumbnail pixel."""
_COHERENCE_BAND, _MIN_WEIGHTED_FREQUENCY = (0.06, 0.4), 0.1
"""The coherence is averaged over this band, with the weight 1 / max(f, minimum), in the same unit."""
_HIGH_PASS_SIDE_PIXELS = 7
_RESULT_TAPER_SLOPE, _CAPTURE_TAPER_SLOPE = 8, 3
"""See `_taper_edges`."""
_EPSILON = 1e-20


class BatchScores(NamedTuple):
    scores: Tensor
    """(homographies,). Higher is better."""
    shifts: Tensor
    """(homographies, 2): the translation with which each score is reached."""


class Candidate(NamedTuple):
    score: float
    homography: Tensor


class RegistrationTarget(abc.ABC):
    """Thumbnails in the sensor's frame, against which the warped truths are scored."""

    def __init__(self, images: Tensor, truths: Tensor, side_pixels: int) -> None:
        """Takes two grey (pairs, height, width) batches, each of its own size."""
        scale = min(1.0, side_pixels / math.sqrt(images.shape[-2] * images.shape[-1]))
        height, width = (max(8, round(size * scale)) for size in images.shape[-2:])
        self._frame_shape: Shape = (height, width)
        self._canvas: Shape = (next_fast_length(height * 4 // 3), next_fast_length(width * 4 // 3))
        self._frequency = compute_radial_frequency(self._canvas)
        self._points = _make_centred_points(self._frame_shape, self._canvas)
        images, self._truths = self._extract_features(resize_image(images, self._frame_shape), truths)
        self._spectra = torch.fft.rfft2(crop_or_pad(images, self._canvas))
        self._truth_pyramid: dict[int, Tensor] = {}

    def score_homographies(self, homographies: Tensor) -> BatchScores:
        """Scores (count, 3, 3) homographies of about one scale, from the truth's points to the frame's."""
        area = float(torch.linalg.det(homographies[0, :2, :2].detach()).abs()) * math.prod(self._frame_shape)
        # The truths are first resized to about that area, in quarter octaves, so that warping does not alias.
        level = round(2 * math.log2(max(area, 16) / (self._truths.shape[-2] * self._truths.shape[-1])))
        if level not in self._truth_pyramid:
            height, width = (
                max(4, round(size * min(1, 2 ** (level / 4)))) for size in self._truths.shape[-2:]
            )
            self._truth_pyramid[level] = resize_image(self._truths, (height, width))
        points = apply_homography(torch.linalg.inv(homographies), self._points)
        warped = sample_images(self._truth_pyramid[level][None], points.flatten(0, 1), padding="zeros")[0]
        warped = warped.unflatten(1, (len(homographies), -1)).transpose(0, 1)
        return self._compare_spectra(torch.fft.rfft2(warped))

    @abc.abstractmethod
    def _extract_features(self, images: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
        """Normalises both batches, and keeps their shapes."""

    @abc.abstractmethod
    def _compare_spectra(self, truth_spectra: Tensor) -> BatchScores:
        """Takes the (homographies, pairs, rows, columns // 2 + 1) spectra of the warped truths."""


class ReconstructionTarget(RegistrationTarget):
    """The images are reconstructions. The score is the peak of their cross-correlation with the truths."""

    def _extract_features(self, images: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
        images, truths = (_standardise_images(batch.relu().sqrt()) for batch in (images, truths))
        return _taper_edges(images, _RESULT_TAPER_SLOPE), _taper_edges(truths, _RESULT_TAPER_SLOPE)

    def _compare_spectra(self, truth_spectra: Tensor) -> BatchScores:
        high_pass = (self._frequency * _HIGH_PASS_SLOPE).clamp(max=1)
        band_pass = high_pass * torch.exp(-((self._frequency / _LOW_PASS_CUTOFF) ** 2))
        truth_spectra, image_spectra = truth_spectra * band_pass, self._spectra * band_pass
        correlation = torch.fft.irfft2((truth_spectra.conj() * image_spectra).sum(dim=1), s=self._canvas)
        peaks, peak_indices = correlation.flatten(1).max(dim=1)
        energy = compute_power(truth_spectra).sum(dim=(1, 2, 3)) * compute_power(image_spectra).sum()
        lengths = torch.tensor(self._canvas[::-1])
        peak_pixels = torch.stack([peak_indices % lengths[0], peak_indices // lengths[0]], -1)
        signed_pixels = (peak_pixels + lengths // 2) % lengths - lengths // 2
        shifts = signed_pixels * 2 / torch.tensor(self._frame_shape[::-1])
        return BatchScores(peaks / (energy + _EPSILON).sqrt() * lengths.prod() / 2, shifts)


class CaptureTarget(RegistrationTarget):
    """The images are captures. The score is their coherence with the truths, which needs no PSF."""

    def _extract_features(self, images: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
        side = _HIGH_PASS_SIDE_PIXELS
        high_pass = images - F.avg_pool2d(images, side, 1, side // 2, count_include_pad=False)
        scales = high_pass.std(dim=(1, 2), keepdim=True).clamp(min=_EPSILON)
        images, truths = high_pass / scales, truths / scales * scales.mean()
        return _taper_edges(images - images.mean(dim=0), _CAPTURE_TAPER_SLOPE), truths - truths.mean(dim=0)

    def _compare_spectra(self, truth_spectra: Tensor) -> BatchScores:
        cross_power = compute_power((truth_spectra.conj() * self._spectra).sum(dim=1))
        powers = compute_power(truth_spectra).sum(dim=1) * compute_power(self._spectra).sum(dim=0)
        coherence = cross_power / (powers + _EPSILON)
        is_in_band = (self._frequency > _COHERENCE_BAND[0]) & (self._frequency < _COHERENCE_BAND[1])
        weights = is_in_band / self._frequency.clamp(min=_MIN_WEIGHTED_FREQUENCY)
        scores = (coherence * weights).sum(dim=(1, 2)) / weights.sum()
        return BatchScores(scores, torch.zeros(len(scores), 2))


def register_truths(target_type: type[RegistrationTarget], images: Tensor, truths: Tensor) -> Tensor:
    """Returns the (3, 3) homography from the truths to the images. Both are (pairs, height, width)."""
    coarse, medium, fine = (target_type(images, truths, side) for side in THUMBNAIL_SIDES_PIXELS)
    with torch.no_grad():
        batches = _generate_homographies(images.shape[-2:], truths.shape[-2:])
        candidates = [_select_best(coarse, batch) for batch in batches]
    candidates.sort(key=lambda candidate: -candidate.score)
    homographies = [torch.eye(3), *(candidate.homography for candidate in candidates[:CANDIDATE_COUNT])]
    homographies = [_refine_homography(coarse, start, LEARNING_RATES[0]).homography for start in homographies]
    aligned, *others = (_refine_homography(medium, start, LEARNING_RATES[1]) for start in homographies)
    aligned = aligned._replace(score=aligned.score * IDENTITY_SCORE_FACTOR)
    best = max([aligned, *others], key=lambda candidate: candidate.score)
    return _refine_homography(fine, best.homography, LEARNING_RATES[2]).homography


def _make_centred_points(frame_shape: Shape, canvas: Shape) -> Tensor:
    """Returns the frame's (x, y) at each pixel of a canvas that has the frame at its centre."""
    sizes, lengths = torch.tensor(frame_shape[::-1]), torch.tensor(canvas[::-1])
    return ((make_normalised_grid(canvas) + 1) * lengths - 2 * (lengths // 2 - sizes // 2)) / sizes - 1


def _generate_homographies(frame_shape: tuple[int, ...], truth_shape: tuple[int, ...]) -> Iterator[Tensor]:
    """Yields (count, 3, 3) batches of one scale each. The first batch stretches the truth over the frame."""
    mirrors = [torch.tensor([sign, 1.0]).diag() for sign in (1.0, -1.0)]
    angles = torch.arange(ROTATION_COUNT) * math.tau / ROTATION_COUNT
    rotations = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], dim=-1).view(-1, 2, 2)
    right_angles = rotations[:: ROTATION_COUNT // 4]
    yield _to_homographies(torch.cat([right_angles @ mirror for mirror in mirrors]))
    frame_sides, truth_sides = (
        torch.tensor([width / height, height / width]).sqrt() for height, width in (frame_shape, truth_shape)
    )
    matrices = []
    for mirror, aspect in itertools.product(mirrors, ASPECT_FACTORS):
        stretch = mirror * truth_sides * torch.tensor([aspect, 1 / aspect])
        matrices.append((rotations if aspect == 1 else right_angles) @ stretch)
    for scale in SCALES:
        yield _to_homographies(scale * torch.cat(matrices) / frame_sides[:, None])


def _to_homographies(matrices: Tensor) -> Tensor:
    """Embeds (count, 2, 2) linear maps in (count, 3, 3) homographies."""
    homographies = torch.eye(3).repeat(len(matrices), 1, 1)
    homographies[:, :2, :2] = matrices
    return homographies


def _select_best(target: RegistrationTarget, homographies: Tensor) -> Candidate:
    """Returns the best of (count, 3, 3) homographies, with its best translation applied."""
    scores, shifts = target.score_homographies(homographies)
    best_index = scores.argmax()
    translation = torch.eye(3)
    translation[:2, 2] = shifts[best_index]
    return Candidate(float(scores[best_index]), translation @ homographies[best_index])


@torch.enable_grad()
def _refine_homography(target: RegistrationTarget, homography: Tensor, learning_rate: float) -> Candidate:
    """Maximises the score of a (3, 3) homography by gradient ascent."""
    update = torch.zeros(3, 3, requires_grad=True)
    factors = torch.tensor(_ENTRY_LEARNING_RATE_FACTORS)
    optimiser = torch.optim.Adam([update], learning_rate, betas=_ASCENT_BETAS, maximize=True)
    for step in range(_ASCENT_STEP_COUNT):
        optimiser.param_groups[0]["lr"] = learning_rate * (1 - step / _ASCENT_STEP_COUNT)
        optimiser.zero_grad()
        updated = homography + homography @ (update * factors)
        target.score_homographies(updated[None]).scores.sum().backward()
        optimiser.step()
    return _select_best(target, (homography + homography @ (update.detach() * factors))[None])


def _standardise_images(images: Tensor) -> Tensor:
    """Removes each image's mean and, given four or more, what they share, such as a screen's outline."""
    if len(images) > 3:
        images = images - images.mean(dim=0)
    images = images - images.mean(dim=(1, 2), keepdim=True)
    return images / images.std().clamp(min=_EPSILON)


def _taper_edges(images: Tensor, slope: float) -> Tensor:
    """Fades (pairs, height, width) images linearly to zero over the outer 1 / slope of each half-side."""
    points = make_normalised_grid((images.shape[-2], images.shape[-1]))
    return images * ((1 - points.abs()) * slope).clamp(max=1).prod(dim=-1)
