"""The contextual loss (Mechrez et al. 2018), which compares images as unordered sets of features."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

BANDWIDTH = 0.5
"""The paper's h."""
MAX_FEATURE_COUNT = 2500
"""The cost is quadratic in the count, so larger maps are pooled."""
_EPSILON = 1e-5
"""The paper's ε, which is added to the smallest distance before dividing by it."""


def compute_contextual_loss(results: Tensor, truths: Tensor) -> Tensor:
    """Takes two (batch, channels, rows, columns) feature maps, and returns (batch,) losses."""
    pooling = math.ceil(math.sqrt(truths[0, 0].numel() / MAX_FEATURE_COUNT))
    results, truths = (F.avg_pool2d(maps, pooling, ceil_mode=True).flatten(2) for maps in (results, truths))
    mean_feature = truths.mean(dim=2, keepdim=True)
    distances = (1 - F.normalize(results - mean_feature).mT @ F.normalize(truths - mean_feature)).relu()
    relative_distances = distances / (distances.amin(dim=2, keepdim=True) + _EPSILON)
    similarities = torch.softmax(-relative_distances / BANDWIDTH, dim=2)
    return -similarities.amax(dim=1).mean(dim=1).log()
