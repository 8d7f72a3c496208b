"""The fitted constants of multiscale ADMM, which are in `schedules.json`. docs/methods.md gives their origin.

Many settings depend on a frame's three *conditions*, which `Level.compute_conditions` lists.
"""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, get_type_hints

from torch import Tensor

SCHEDULES_PATH = Path(__file__).with_name("schedules.json")


class Schedule(NamedTuple):
    """The settings of one kind of canvas.

    The five factors give the penalties for data, positivity and gradient, the weight of total variation,
    and the weight of the L1 penalty.
    """

    first_factors: Tensor
    """(5,): in the first iteration. They move geometrically to `last_factors`, and then hold."""
    last_factors: Tensor
    condition_weights: Tensor
    """(3, 5): takes the conditions to an offset of the factors' logarithms."""
    wiener_factors: Tensor
    """(2,): the smoothness and the ridge of the Wiener start, over the noise ratio and the PSF's power."""
    noise_floor: Tensor
    """Added to the noise ratio, in units of the PSF's power. It represents errors of the downsampling."""
    huber_threshold: Tensor
    """Over the scene's contrast."""
    edge_threshold: Tensor
    """The difference, over the scene's contrast, beyond which the weight of total variation falls."""
    darkness_exponents: Tensor
    """(2,): the L1 and the total variation weights are the local brightness to minus these powers."""
    outside_log_weights: Tensor
    """(2,): the logarithms of the factors of those two weights outside the field."""


class BrightnessConstants(NamedTuple):
    """How the local brightness is measured."""

    blur_width: Tensor
    """The Gaussian's response is exp(-(blur_width f)²), with f in cycles per frame."""
    floor: Tensor
    """Added to the brightness, in units of the subject's. It bounds the weights in dark regions."""


class ModelErrorConstants(NamedTuple):
    """The prior on what the PSF does not explain."""

    power: Tensor
    """Of the smooth error, at zero frequency and zero conditions."""
    power_weights: Tensor
    """(3,): takes the conditions to an offset of its logarithm."""
    pattern_gains: Tensor
    """(3,): its factor for each `PatternKind`, as the pattern model does not predict the envelope."""
    bandwidth: Tensor
    """Its spectrum is (1 + (f / bandwidth)²)^-falloff, with f in cycles per diameter of the PSF."""
    falloff: Tensor
    rim_width: Tensor
    """Where the frame cuts the PSF off, samples this near the sensor's edge count less. In half sides."""
    rim_variance: Tensor
    """The error's variance at that edge, over the noise's, at zero conditions."""
    rim_weights: Tensor
    """(3,): takes the conditions to an offset of its logarithm."""


class ParallaxConstants(NamedTuple):
    """The recursion parallax = retention · parallax + max_increment · sigmoid(bias + weights · inputs)."""

    weights: Tensor
    """(3,): for the inputs of `_update_parallax` in `coarsest.py`."""
    bias: Tensor
    max_increment: Tensor
    retention: Tensor


class DebiasingConstants(NamedTuple):
    """How the residual's faint light is restored. See `debiasing.py`."""

    wiener_factors: Tensor
    """As in `Schedule`."""
    cutoff_cycles: Tensor
    """Per frame, of a high-pass filter. Model error dominates the residual below it."""
    error_fraction: Tensor
    """So much of the smooth model error returns to the residual, as it absorbs faint light too."""
    gain: Tensor
    """Compensates for the attenuation by the filters."""
    blur_widths: Tensor
    """(2,): the scales at which significance is tested, in pixels of the canvas."""
    significance_threshold: Tensor
    """The multiple of the mean magnitude at which half of a correction passes."""
    max_background: Tensor
    """Over the noise. Here a frame's correction is halved. Its *background* is its median magnitude at the
    finer scale."""
    background_range: Tensor
    """(2,): the bounds of that limit, as fractions of the subject's brightness."""


@dataclasses.dataclass(frozen=True, eq=False)
class Constants:
    """Hashed by identity, so that what is derived from it can be cached."""

    coarsest: Schedule
    middle: Schedule
    full: Schedule
    brightness: BrightnessConstants
    model_error: ModelErrorConstants
    parallax: ParallaxConstants
    debiasing: DebiasingConstants

    @classmethod
    def from_groups(cls, groups: Mapping[str, Mapping[str, Tensor]]) -> Constants:
        """Takes tensors by the names of the group and the field."""
        return cls(**{name: group(**groups[name]) for name, group in get_type_hints(cls).items()})


def read_groups(path: Path, like: Tensor) -> dict[str, dict[str, Tensor]]:
    """Reads a file of constants into tensors with the dtype and device of `like`."""
    groups = json.loads(path.read_text(encoding="utf-8"))
    return {
        name: {field: like.new_tensor(values) for field, values in group.items()}
        for name, group in groups.items()
    }
