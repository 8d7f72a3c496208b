"""Tests whether a capture and a truth show the same scene. The constants are empirical."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.models.camera.model import CameraModel
from lensrecon.physics.images import apply_homography, make_normalised_grid, resize_image, sample_images
from lensrecon.solvers.wiener import solve_wiener

THUMBNAIL_SIDE_PIXELS = 64
"""The geometric mean of a thumbnail's height and width."""
UNRELATED_DISTANCE = 0.8
"""Distances run from 0 for equal images to about 1 for unrelated ones."""
_OVERSAMPLING = 4
"""Results are warped at this multiple of the thumbnail's resolution, to limit aliasing."""
_MIN_VISIBLE_FRACTION = 0.99
"""A thumbnail's pixel is compared only if this fraction of it lies inside the frame."""
_HIGH_PASS_SIDE_PIXELS = 7
_MIN_PAIRS_FOR_COMMON_DETAIL = 6
_TYPICAL_QUANTILE = 0.4
_THRESHOLD_POSITION = 0.6
"""The threshold lies this fraction of the way from the typical distance to 1."""
_BLANK_POWER = 0.1
"""Added to the distance's denominator, so that two blank images are close whatever their noise."""


class PairMatcher:
    """Compares high-pass thumbnails of a Wiener result and a truth."""

    def __init__(self, camera: CameraModel, captures: Tensor, truths: Tensor) -> None:
        """Sets the threshold from two (pairs, channels, height, width) batches, most of whose pairs match."""
        self._operator = camera.build_operator()
        scale = min(1.0, THUMBNAIL_SIDE_PIXELS / math.sqrt(truths.shape[-2] * truths.shape[-1]))
        height, width = (max(4, round(size * scale)) for size in truths.shape[-2:])
        self._size = (height, width)
        grid = make_normalised_grid((_OVERSAMPLING * height, _OVERSAMPLING * width), captures.device)
        self._points = apply_homography(camera.rendering.homography, grid)
        is_in_frame = self._points.abs().amax(dim=-1) < 1
        self._is_visible = resize_image(is_in_frame.float(), self._size) > _MIN_VISIBLE_FRACTION
        details = torch.stack([self._extract_details(*pair) for pair in zip(captures, truths, strict=True)])
        # What all pairs share, such as the outline of a screen, is no evidence of a match.
        self._common_detail = torch.zeros_like(details[0])
        if len(details) >= _MIN_PAIRS_FOR_COMMON_DETAIL:
            self._common_detail = details.median(dim=0).values
        contrasts = (details - self._common_detail).std(dim=(2, 3), keepdim=True)
        self._contrast = contrasts.median(dim=0).values + 1e-20
        distances = torch.stack([self._compute_distance(pair_details) for pair_details in details])
        self.typical_distance = float(distances.quantile(_TYPICAL_QUANTILE))

    def is_match(self, capture: Tensor, truth: Tensor) -> bool:
        """Takes two (channels, height, width) images."""
        threshold = self.typical_distance + _THRESHOLD_POSITION * (1 - self.typical_distance)
        return float(self._compute_distance(self._extract_details(capture, truth))) < threshold

    def _extract_details(self, capture: Tensor, truth: Tensor) -> Tensor:
        """Returns (2, rows, columns) high-pass thumbnails: the result's, and then the truth's."""
        result = solve_wiener(self._operator, capture.mean(dim=0)[None, None]).mean(dim=1, keepdim=True)
        images = (sample_images(result, self._points)[0, 0], truth.mean(dim=0))
        thumbnails = torch.stack([resize_image(image, self._size) for image in images]).relu().sqrt()
        side = _HIGH_PASS_SIDE_PIXELS
        local_means = F.avg_pool2d(thumbnails, side, 1, side // 2, count_include_pad=False)
        return (thumbnails - local_means) * self._is_visible

    def _compute_distance(self, details: Tensor) -> Tensor:
        """Returns the scalar distance between the two thumbnails from `_extract_details`."""
        result, truth = (details - self._common_detail) / self._contrast
        total_power = result.square().mean() + truth.square().mean() + _BLANK_POWER
        return (result - truth).square().mean() / total_power
