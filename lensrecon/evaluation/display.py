"""Fits the geometry, colour, vignetting and tone that separate a method's results from the ground truth.

A method that never saw the truth cannot know these. With p the position in the truth and b(p) the monomials
(1, x, y, x², xy, y²), a result r is displayed as

    clip((exp(v·b(p)) · C · diag(g) · r(H(p) + W·b(p)))^gamma + black, 0, 1)

H is a homography from a search. The warp W, the colour matrix C, the vignetting v, gamma and the black level
are then fitted once for a data set: 29 numbers for RGB. Only the channel gains g are fitted for each image.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lensrecon.calibration.registration import ReconstructionTarget, register_truths
from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import apply_homography, make_normalised_grid, resize_image, sample_images

SAMPLE_POINT_COUNT = 9000
"""The approximate number of pixels of each image that enter a fit. An empirical choice."""
FIT_ITERATION_COUNT = 60
"""L-BFGS iterations for the shared parameters. An empirical choice."""
MAX_GAIN_ITERATION_COUNT = 20
LOG_GAIN_TOLERANCE = 0.003
"""Gauss-Newton on one image's gains stops at a smaller step, or at the limit above. Empirical choices."""
MAX_REGISTERED_PAIR_COUNT = 8
"""The number of pairs in the search for the homography. An empirical choice."""
INITIAL_GAMMAS = (1.0, 1 / 2.2, 2.2)
"""For a truth that is encoded like the result, a display-encoded truth, and a display-encoded result."""
MAX_UNFILTERED_SCALE = 2.0
"""Result pixels per truth pixel. A finer result is shrunk first: bilinear sampling would skip pixels."""

_WARP_UNIT = 0.05
"""In half-widths of the result. This and `_BLACK_UNIT` give all parameters gradients of similar size."""
_BLACK_UNIT = 0.2
_MIN_INTENSITY = 1e-4
"""Keeps the derivative of the power law finite at black."""
_MAX_LOG_GAIN_STEP = 0.7
"""Limits one Gauss-Newton step to a factor of 2."""
_EPSILON = 1e-12


class DisplayModel(nn.Module):
    """The mapping from results to a region of their truths."""

    def __init__(self, homography: Tensor, points: Tensor, result_shape: Shape, channel_count: int) -> None:
        """Starts with no warp, neutral colour, no vignetting and a linear tone curve.

        Args:
            homography: (3, 3), from the truth's coordinates to the result's. Both run from -1 to 1.
            points: (height, width, 2), the (x, y) in the truth of each pixel that is scored.
            result_shape: The (height, width) to which results are resized before they are sampled.
            channel_count: Of both results and truths.
        """
        super().__init__()
        x, y = points.unbind(-1)
        self.result_shape = result_shape
        self._monomials = torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y], dim=-1)
        self._unwarped_points = apply_homography(homography, points)
        self.sample_stride = max(1, round(math.sqrt(x.numel() / SAMPLE_POINT_COUNT)))
        self.warp = nn.Parameter(torch.zeros(6, 2))
        self.colour_matrix = nn.Parameter(torch.eye(channel_count))
        self.log_vignetting = nn.Parameter(torch.zeros(6))
        self.log_gamma = nn.Parameter(torch.zeros(()))
        self.black_level = nn.Parameter(torch.zeros(()))

    def sample_results(self, results: Tensor, stride: int) -> Tensor:
        """Warps and vignettes (batch, channels, *result_shape) results onto every `stride`th scored pixel."""
        monomials = self._monomials[::stride, ::stride].contiguous()
        points = self._unwarped_points[::stride, ::stride] + monomials @ (_WARP_UNIT * self.warp)
        return sample_images(results, points) * (monomials @ self.log_vignetting).exp()

    def render_samples(self, samples: Tensor, gains: Tensor) -> Tensor:
        """Applies (batch, channels) gains, the colour and the tone to (batch, channels, rows, columns)."""
        intensity = (self.colour_matrix * gains[:, None]) @ samples.flatten(2)
        return self._apply_tone_curve(intensity).view_as(samples)

    def _apply_tone_curve(self, intensity: Tensor) -> Tensor:
        """Maps linear intensity of any shape to displayed values from 0 to 1."""
        encoded = (intensity.clamp(min=_MIN_INTENSITY).log() * self.log_gamma.exp()).exp()
        return (encoded + _BLACK_UNIT * self.black_level).clamp(0, 1)

    def estimate_gains(self, samples: Tensor, truths: Tensor) -> Tensor:
        """Returns (batch, channels) gains that match the means of two (batch, channels, rows, columns)."""
        linear_truths = truths.clamp(min=0) ** (-self.log_gamma).exp()
        return linear_truths.mean((2, 3)).clamp(min=_MIN_INTENSITY) / samples.mean((2, 3)).clamp(min=_EPSILON)

    @torch.no_grad()
    def render_result(self, result: Tensor, truth: Tensor) -> Tensor:
        """Maps a (channels, height, width) result onto `truth`, which is cropped to the scored region."""
        samples = self.sample_results(_normalise_results(result[None], self.result_shape), stride=1)
        subset = (..., slice(None, None, self.sample_stride), slice(None, None, self.sample_stride))
        gains = self._fit_gains(samples[subset], truth[None][subset])
        return self.render_samples(samples, gains)[0]

    def _fit_gains(self, samples: Tensor, truths: Tensor) -> Tensor:
        """Minimises one image's squared error over its log gains by Gauss-Newton.

        `samples` and `truths` are (1, channels, rows, columns). Returns the (1, channels) gains.
        """
        gains = self.estimate_gains(samples, truths)
        inputs, targets = samples[0].flatten(1), truths[0].flatten(1)
        damping = _MIN_INTENSITY * torch.eye(len(inputs))
        for _ in range(MAX_GAIN_ITERATION_COUNT):
            mixing = self.colour_matrix * gains
            intensity = (mixing @ inputs).clamp(min=_MIN_INTENSITY)
            displayed = self._apply_tone_curve(intensity)
            slope = self.log_gamma.exp() * (displayed - _BLACK_UNIT * self.black_level) / intensity
            slope *= (intensity > _MIN_INTENSITY) & (displayed > 0) & (displayed < 1)
            # One row for each input channel's log gain, and one column for each output sample.
            jacobian = (mixing.T[:, :, None] * inputs[:, None] * slope).flatten(1)
            gradient = jacobian @ (targets - displayed).flatten()
            step = torch.linalg.solve(jacobian @ jacobian.T + damping, gradient)
            gains = gains * step.clamp(-_MAX_LOG_GAIN_STEP, _MAX_LOG_GAIN_STEP).exp()
            if step.abs().max() < LOG_GAIN_TOLERANCE:
                break
        return gains


def fit_display(results: Tensor, truths: Tensor, region: Sequence[int] | None = None) -> DisplayModel:
    """Returns the display model that maximises the mean PSNR of `results` against `truths`.

    Args:
        results: (pairs, channels, height, width) on the CPU, each on any scale.
        truths: (pairs, channels, truth height, truth width), from 0 to 1.
        region: The (top, left, height, width) of the truths that is scored, or None for all.
    """
    result_shape = (results.shape[-2], results.shape[-1])
    truth_shape = (truths.shape[-2], truths.shape[-1])
    top, left, height, width = region or (0, 0, *truth_shape)
    points = make_normalised_grid(truth_shape)[top : top + height, left : left + width]
    scored_truths = truths[..., top : top + height, left : left + width]

    results = _normalise_results(results, result_shape)
    grey_results = results[:MAX_REGISTERED_PAIR_COUNT].mean(dim=1)
    grey_truths = truths[:MAX_REGISTERED_PAIR_COUNT].mean(dim=1)
    homography = register_truths(ReconstructionTarget, grey_results, grey_truths)
    covered_pixel_count = float(torch.linalg.det(homography[:2, :2]).abs()) * math.prod(result_shape)
    scale = math.sqrt(covered_pixel_count / math.prod(truth_shape))
    if scale > MAX_UNFILTERED_SCALE:
        result_shape = (round(result_shape[0] / scale), round(result_shape[1] / scale))
        results = _normalise_results(results, result_shape)

    model = DisplayModel(homography, points, result_shape, results.shape[1])
    _fit_parameters(model, results, scored_truths[..., :: model.sample_stride, :: model.sample_stride])
    return model.requires_grad_(False)


def _normalise_results(results: Tensor, shape: Shape) -> Tensor:
    """Returns (batch, channels, *shape) results, non-negative and each with a mean of 1."""
    results = resize_image(results.clamp(min=0), shape)
    return results.div_(results.mean((1, 2, 3), keepdim=True).clamp(min=torch.finfo(results.dtype).tiny))


def _fit_parameters(model: DisplayModel, results: Tensor, targets: Tensor) -> None:
    """Fits `model` in place.

    Args:
        model: The initial display model.
        results: (pairs, channels, *model.result_shape), from `_normalise_results`.
        targets: (pairs, channels, rows, columns), every `model.sample_stride`th scored pixel of the truths.
    """
    log_gains = torch.zeros(results.shape[:2], requires_grad=True)

    def compute_loss() -> Tensor:
        samples = model.sample_results(results, model.sample_stride)
        # The colour matrix absorbs the mean, so `estimate_gains` stays a good start for other images.
        gains = model.estimate_gains(samples, targets) * (log_gains - log_gains.mean(dim=0)).exp()
        squared_errors = (model.render_samples(samples, gains) - targets).square().mean((1, 2, 3))
        return (squared_errors + _EPSILON).log().mean()

    @torch.no_grad()
    def compute_gamma_loss(gamma: float) -> float:
        model.log_gamma.fill_(math.log(gamma))
        return float(compute_loss())

    model.log_gamma.data.fill_(math.log(min(INITIAL_GAMMAS, key=compute_gamma_loss)))
    optimiser = torch.optim.LBFGS(
        [*model.parameters(), log_gains], max_iter=FIT_ITERATION_COUNT, line_search_fn="strong_wolfe"
    )

    def compute_gradients() -> Tensor:
        optimiser.zero_grad()
        loss = compute_loss()
        loss.backward()
        return loss.detach()

    optimiser.step(compute_gradients)
