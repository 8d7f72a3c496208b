"""The map from a linear scene in the sensor's frame to the ground truth.

    truth = tone(gain · colour · warp(scene)) + black

Points are (x, y), from -1 to 1 across a frame. The constants are empirical, and stored weights depend on
them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import apply_homography, interpolate_knots, make_normalised_grid, sample_images

_GAIN_KNOT_COUNT, _TINT_KNOT_COUNT, _WARP_KNOT_COUNT = 16, 4, 6
"""Per side of the truth."""
_TOE_LEVEL = 0.004
"""Below this linear level the tone curve is nearly straight, as sRGB's is."""
_KNEE_LEVEL = 0.7
"""Above this encoded level the curve may flatten, as in a truth that was clipped and then downsampled."""
_EDGE_FADE_WIDTH = 0.05
"""The result fades to black over this distance outside the sensor's frame, in half-frames."""


class Rendering(nn.Module):
    """Its attribute names are the keys of stored tensors.

    Attributes:
        homography: (3, 3), from the truth's points to the scene's.
        shift: (2, knots, knots): a smooth displacement added to those points.
        colour: (truth channels, scene channels).
        exposure: (truth channels, 1, 1).
        log_gain: (1, knots, knots): the logarithm of the truth's vignetting.
        log_tint: (truth channels, knots, knots): the same for each channel.
        log_gamma: The logarithm of the tone curve's gamma.
        shoulder: How strongly the tone curve flattens in the highlights.
        black: (truth channels, 1, 1): the truth's black level.
    """

    homography: Tensor
    exposure: Tensor

    def __init__(self, scene_channels: int, truth_shape: tuple[int, ...]) -> None:
        """`truth_shape` is (channels, height, width)."""
        super().__init__()
        self.truth_shape = tuple(truth_shape)
        self._truth_size: Shape = (truth_shape[1], truth_shape[2])
        channels = truth_shape[0]
        self.register_buffer("homography", torch.eye(3))
        self.register_buffer("exposure", torch.ones(channels, 1, 1))
        averaging = torch.full((channels, scene_channels), 1 / scene_channels)
        self.colour = nn.Parameter(torch.eye(channels) if channels == scene_channels else averaging)
        self.log_gain = nn.Parameter(torch.zeros(1, _GAIN_KNOT_COUNT, _GAIN_KNOT_COUNT))
        self.shift = nn.Parameter(torch.zeros(2, _WARP_KNOT_COUNT, _WARP_KNOT_COUNT))
        self.log_tint = nn.Parameter(torch.zeros(channels, _TINT_KNOT_COUNT, _TINT_KNOT_COUNT))
        self.log_gamma = nn.Parameter(torch.zeros(()))
        self.shoulder = nn.Parameter(torch.zeros(()))
        self.black = nn.Parameter(torch.zeros(channels, 1, 1))
        self._frozen_maps: dict[Shape, tuple[Tensor, Tensor]] = {}

    @torch.no_grad()
    def freeze_constants(self) -> None:
        """Computes the warp and gain once. Later changes of parameters or device do not reach them."""
        self._frozen_maps = {self._truth_size: self._compute_maps(self._truth_size)}

    def forward(self, scenes: Tensor, size: Shape | None = None) -> Tensor:
        """Renders (batch, channels, height, width) linear scenes at `size`, by default the truth's."""
        return self.apply_tone_curve(self.render_linear(scenes, size or self._truth_size))

    def render_linear(self, scenes: Tensor, size: Shape) -> Tensor:
        """Returns what `forward` does, but without the tone curve and the black level."""
        points, gain = self._frozen_maps.get(size) or self._compute_maps(size)
        mode = "bilinear" if self.training else "bicubic"  # Bicubic gradients are slow.
        return _mix_channels(self.colour, sample_images(scenes, points, mode)) * gain

    def invert_truths(self, truths: Tensor, points: Tensor, mode: str = "bicubic") -> Tensor:
        """Returns the linear scenes of (batch, channels, height, width) truths at (rows, columns, 2) points.

        Points outside the truth repeat its edge.
        """
        linear = self.invert_tone_curve(truths) / self._compute_gain((truths.shape[-2], truths.shape[-1]))
        warped = sample_images(linear, self.locate_in_truth(points), mode)
        return _mix_channels(torch.linalg.pinv(self.colour), warped)

    def locate_in_truth(self, points: Tensor) -> Tensor:
        """Maps (rows, columns, 2) points of the scene to the truth, to first order in `shift`."""
        inverse = torch.linalg.inv(self.homography)
        approximate = apply_homography(inverse, points)
        shift = F.grid_sample(self.shift[None], approximate[None], padding_mode="border", align_corners=True)
        return apply_homography(inverse, points - shift[0].permute(1, 2, 0))

    def apply_tone_curve(self, linear: Tensor) -> Tensor:
        """Encodes (..., channels, height, width) linear light. Negative values pass through unchanged."""
        exponent, offset, span = self._compute_curve_parameters()
        power_law = ((linear.relu() + _TOE_LEVEL).log() * exponent).exp()
        values = (power_law - offset) / span + linear.clamp(max=0)
        excess = (values - _KNEE_LEVEL).relu()
        # This solves excess = compressed + shoulder * compressed².
        compressed = 2 * excess / (1 + (1 + 4 * self.shoulder.clamp(min=0) * excess).sqrt())
        return values - excess + compressed + self.black

    def invert_tone_curve(self, values: Tensor) -> Tensor:
        """Decodes (..., channels, height, width) values of the truth to linear light."""
        exponent, offset, span = self._compute_curve_parameters()
        values = values - self.black
        values = values + self.shoulder.clamp(min=0) * (values - _KNEE_LEVEL).relu().square()
        return ((values.relu() * span + offset).log() / exponent).exp() - _TOE_LEVEL + values.clamp(max=0)

    def _compute_maps(self, size: Shape) -> tuple[Tensor, Tensor]:
        """Returns the (*size, 2) points at which the scene is sampled, and the (channels, *size) gain."""
        points = apply_homography(self.homography, make_normalised_grid(size, self.homography.device))
        visibility = ((1 + _EDGE_FADE_WIDTH - points.abs().amax(dim=-1)) / _EDGE_FADE_WIDTH).clamp(0, 1)
        shift = interpolate_knots(self.shift, size).permute(1, 2, 0)
        return points + shift, self._compute_gain(size) * visibility

    def _compute_gain(self, size: Shape) -> Tensor:
        log_gain = interpolate_knots(self.log_gain, size) + interpolate_knots(self.log_tint, size)
        return log_gain.exp() * self.exposure

    def _compute_curve_parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the power law's exponent, and the offset and span that map 0 to 0 and 1 to 1."""
        exponent = (-self.log_gamma).exp()
        offset = _TOE_LEVEL**exponent
        return exponent, offset, (1 + _TOE_LEVEL) ** exponent - offset


def _mix_channels(matrix: Tensor, images: Tensor) -> Tensor:
    """Multiplies each pixel of (..., inputs, height, width) images by an (outputs, inputs) matrix."""
    return (matrix @ images.flatten(-2)).unflatten(-1, images.shape[-2:])
