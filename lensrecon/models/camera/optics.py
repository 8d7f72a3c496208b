"""How one real camera departs from a convolution, and the coarse ADMM blocks that invert it.

    capture = crop(H s + Σₖ Vₖ * (fₖ s)) / gain + offset

`s` is the scene and `H` the convolution with the PSF. The field kernels Vₖ, weighted by the smooth field
terms fₖ, make the PSF vary across the field. Most of that variation is at low frequencies, as when an
aperture above the mask uncovers another part of it. So it is modelled on a coarse canvas, where iterations
are cheap.

The constants are empirical. The counts and widths also fix the shapes of stored tensors.
"""

import functools
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensrecon.models.camera.coarse_level import CoarseLevel
from lensrecon.models.camera.field_model import FieldModel, apply_field_kernels
from lensrecon.models.camera.schedule import BLIND_SCHEDULE, CoarseSchedule
from lensrecon.models.layers.convolution import ResidualBlock
from lensrecon.models.layers.packing import unpack_blocks
from lensrecon.models.layers.unrolled_admm import Guidance, UnrolledAdmm, make_support_projection
from lensrecon.physics import bands
from lensrecon.physics.arrays import Shape
from lensrecon.physics.coarse import downsample_measurement, downsample_operator, extend_with_scene
from lensrecon.physics.fourier import rfft2
from lensrecon.physics.images import interpolate_knots
from lensrecon.physics.measurement import Measurement, prepare_measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers.admm.step import AdmmState, Mismatch

LEARNED_PRIOR_WIDTH = 32
WIENER_LOG_FACTORS = (2.0, -0.8)
"""The initial smoothness and ridge weights of the Wiener start, relative to noise ratio and cutoff power."""
BLIND_FIELD_TERM_COUNT = 6
"""The polynomials up to degree 2, which captures alone can determine."""
PAIRED_FIELD_TERM_COUNT = 10
"""Pairs also determine four cosines."""
_WARM_START_LOG_FACTORS = (-3.0, 3.8, 7.0, 2.5)
"""Logarithms of the four factors of `StepParameters.from_factors`, as are the next two."""
_INITIAL_LOG_FACTORS = (-2.7, 2.9, 5.5, 0.3)
_INITIAL_LAST_LOG_FACTORS = (-2.3, 3.4, 6.8, 2.5)
_GAIN_KNOT_COUNT, _OFFSET_KNOT_COUNT = 8, 4
"""Per side of the frame."""
_SUPPORT_LOGITS = (4.0, -2.0)
"""Inside and outside the support, before training."""
_FINE_SUPPORT_LOGIT_OFFSET = 3
"""Makes the support less restrictive at full resolution than on the coarse canvas."""


class OpticsConstants(NamedTuple):
    """What depends on the camera but not on the frame."""

    gain: Tensor
    """(channels, height, width)."""
    offset: Tensor
    """(channels, height, width), where white is 1."""
    field_model: FieldModel
    fine_support: Tensor
    """The support of `field_model` on the (rows, columns) canvas."""
    warm_start_factors: Tensor
    """(4,)."""


class LearnedPrior(nn.Module):
    """A small network that corrects a coarse scene inside an ADMM block. Untrained, it is a projection."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channel_count + 1, LEARNED_PRIOR_WIDTH, 4, stride=2, padding=1, bias=False)
        self.block = ResidualBlock(LEARNED_PRIOR_WIDTH)
        self.head = nn.Conv2d(LEARNED_PRIOR_WIDTH, 4 * channel_count, 3, padding=1, bias=False)
        nn.init.zeros_(self.head.weight)
        self.to(memory_format=torch.channels_last)

    def forward(self, scenes: Tensor, support: Tensor) -> Tensor:
        """Corrects (batch, channels, rows, columns) scenes within a (rows, columns) support."""
        inputs = torch.cat([scenes, support.expand(len(scenes), 1, -1, -1)], dim=1)
        features = self.block(self.first(inputs.contiguous(memory_format=torch.channels_last)).relu())
        return (scenes.relu() + unpack_blocks(self.head(features))) * support


class Optics(nn.Module):
    """Its attribute names are the keys of stored tensors.

    Attributes:
        level: The mean of a typical capture, where white is 1.
        flat: (height, width): the gain that cancels the sensor's fixed pattern.
        log_gain: (channels, knots, knots): the logarithm of the smooth part of the gain.
        offset: (channels, knots, knots), in units of `level`.
        field: (terms, 1, coarse rows, coarse columns): the fₖ.
        variation: The Vₖ in whitened form, of the same shape. Their prior is white Gaussian noise.
        amplitude: The amplitude spectrum by which `variation` is filtered.
        envelope: The window by which each filtered kernel is multiplied.
        outline: (rows, columns): where the scene can be lit on the canvas.
        support: (coarse rows, coarse columns): the logits of the scene's support.
    """

    flat: Tensor
    outline: Tensor
    field: Tensor
    envelope: Tensor
    amplitude: Tensor
    level: Tensor

    def __init__(
        self,
        channel_count: int,
        frame_shape: Shape,
        canvas: Shape,
        coarse_factor: int,
        term_count: int,
        schedule: CoarseSchedule = BLIND_SCHEDULE,
    ) -> None:
        super().__init__()
        self.coarse_factor, self.frame_shape = coarse_factor, frame_shape
        self.schedule = schedule
        self.coarse_canvas = rows, columns = (canvas[0] // coarse_factor, canvas[1] // coarse_factor)
        self.register_buffer("level", torch.ones(()))
        self.register_buffer("flat", torch.ones(frame_shape))
        self.log_gain = nn.Parameter(torch.zeros(channel_count, _GAIN_KNOT_COUNT, _GAIN_KNOT_COUNT))
        self.offset = nn.Parameter(torch.zeros(channel_count, _OFFSET_KNOT_COUNT, _OFFSET_KNOT_COUNT))
        self.register_buffer("field", torch.zeros(term_count, 1, rows, columns))
        self.variation = nn.Parameter(torch.zeros(term_count, 1, rows, columns))
        self.register_buffer("amplitude", torch.zeros(rows, columns // 2 + 1))
        self.register_buffer("envelope", torch.zeros(term_count, 1, rows, columns))
        self.register_buffer("outline", torch.ones(canvas, dtype=torch.bool))
        self.support = nn.Parameter(torch.zeros(rows, columns))
        self.admm = UnrolledAdmm(schedule.block_count)
        self.priors = nn.ModuleList(LearnedPrior(channel_count) for _ in schedule.prior_block_indices)
        with torch.no_grad():
            self.admm.start[:] = torch.tensor(WIENER_LOG_FACTORS)
            self.admm.blocks[:] = torch.tensor(_INITIAL_LOG_FACTORS)
            self.admm.blocks[-1] = torch.tensor(_INITIAL_LAST_LOG_FACTORS)
        self._frozen_constants: OpticsConstants | None = None

    @torch.no_grad()
    def enable_warm_start(self, schedule: CoarseSchedule) -> None:
        """Takes a schedule with no more blocks than now. Resets them to the warm start's penalties."""
        self.schedule, self.priors = schedule, self.priors[: len(schedule.prior_block_indices)]
        self.admm.blocks = nn.Parameter(
            self.support.new_tensor([_WARM_START_LOG_FACTORS] * schedule.block_count)
        )

    @torch.no_grad()
    def freeze_constants(self) -> None:
        """Computes the constants once. Later changes of parameters or device do not reach them."""
        self._frozen_constants = self.compute_constants()

    def compute_constants(self) -> OpticsConstants:
        logits = F.interpolate(self.support[None, None], scale_factor=self.coarse_factor, mode="bilinear")
        return OpticsConstants(
            self.compute_gain(),
            self.compute_offset(),
            FieldModel(self.field, self.compute_kernel_spectra(), self.support.sigmoid()),
            self.outline * (logits[0, 0] + _FINE_SUPPORT_LOGIT_OFFSET).sigmoid(),
            self.support.new_tensor(_WARM_START_LOG_FACTORS).exp(),
        )

    def compute_gain(self) -> Tensor:
        """Returns the (channels, height, width) flat-field correction."""
        return interpolate_knots(self.log_gain, self.frame_shape).exp() * self.flat

    def compute_offset(self) -> Tensor:
        """Returns the (channels, height, width) signal without light, where white is 1."""
        return interpolate_knots(self.offset, self.frame_shape) * self.level

    def correct_captures(self, captures: Tensor) -> Tensor:
        """Returns what a uniform sensor would have recorded for (..., channels, height, width) captures."""
        return (captures - self.compute_offset()) * self.compute_gain()

    def compute_kernel_spectra(self) -> Tensor:
        """Returns the spectra of the Vₖ, of shape (terms, 1, coarse rows, coarse columns // 2 + 1)."""
        filtered = torch.fft.irfft2(rfft2(self.variation) * self._compute_kernel_filter())
        return rfft2(filtered * self.envelope)

    @torch.no_grad()
    def set_kernels(self, kernels: Tensor) -> None:
        """Stores (terms, 1, coarse rows, coarse columns) kernels Vₖ, whose origin is the first pixel."""
        self.variation.copy_(torch.fft.irfft2(rfft2(kernels / self.envelope) / self._compute_kernel_filter()))

    @torch.no_grad()
    def set_support(self, is_in_support: Tensor) -> None:
        """Takes a boolean (coarse rows, coarse columns) mask."""
        self.support.copy_(torch.where(is_in_support, *_SUPPORT_LOGITS))

    def _compute_kernel_filter(self) -> Tensor:
        return self.amplitude / self.support.numel() ** 0.5

    def project_scenes(self, operator: Operator, scenes: Tensor) -> Tensor:
        """Returns the noiseless captures, on a uniform sensor, of (batch, channels, *canvas) scenes."""
        spectrum = operator.to_spectrum(scenes)
        coarse_scenes = torch.fft.irfft2(bands.downsample_spectrum(spectrum, self.coarse_canvas))
        variation = apply_field_kernels(coarse_scenes, self.field, self.compute_kernel_spectra())
        variation = bands.upsample_spectrum(variation, operator.canvas)
        capture_spectrum = bands.add_narrow_spectrum(operator.apply_transfer(spectrum), variation)
        return operator.crop(operator.to_canvas(capture_spectrum))

    def solve_coarse(
        self, operator: Operator, measurement: Measurement, constants: OpticsConstants
    ) -> Tensor:
        """Returns (batch, channels, coarse rows, coarse columns) scenes, in units of `measurement.scale`."""
        coarse_operator = downsample_operator(operator, self.coarse_canvas)
        coarse_measurement = downsample_measurement(operator, measurement, self.coarse_canvas)
        support = constants.field_model.support
        priors = [make_support_projection(support)] * self.schedule.block_count
        for block_index, network in zip(self.schedule.prior_block_indices, self.priors, strict=True):
            priors[block_index] = functools.partial(network, support=support)
        warm_start = functools.partial(self._run_warm_start, operator, measurement, constants)
        guidance = Guidance(
            priors,
            Mismatch(constants.field_model.compute_light, self.schedule.mismatch_interval),
            warm_start=warm_start if self.schedule.warm_start_count else None,
        )
        *_, scenes = self.admm(coarse_operator, coarse_measurement, guidance)
        return scenes * support

    @torch.no_grad()
    def _run_warm_start(
        self, operator: Operator, measurement: Measurement, constants: OpticsConstants, state: AdmmState
    ) -> AdmmState:
        """Returns `state`, which is on the coarse canvas, with its low frequencies nearly converged."""
        level = CoarseLevel(operator, measurement, constants.field_model, self.schedule.warm_start_factor)
        run_iterations = functools.partial(
            level.run_iterations,
            count=self.schedule.warm_start_count,
            factors=constants.warm_start_factors,
            prior=make_support_projection(level.field_model.support),
            mismatch=Mismatch(level.field_model.compute_light, self.schedule.mismatch_interval),
        )
        return level.improve_state(state, run_iterations)

    def forward(self, operator: Operator, captures: Tensor) -> tuple[Measurement, Guidance]:
        """Removes the sensor response and field variation from (batch, channels, height, width) captures.

        Returns:
            The measurement that a plain convolution would have made, and the coarse scene and support that
            guide the full-resolution ADMM blocks.
        """
        constants = self._frozen_constants or self.compute_constants()
        measurement = prepare_measurement(operator, (captures - constants.offset) * constants.gain)
        coarse_scenes = self.solve_coarse(operator, measurement, constants)
        prior_mean = bands.upsample_spectrum(rfft2(coarse_scenes), operator.canvas)
        variation = apply_field_kernels(coarse_scenes, self.field, constants.field_model.kernel_spectra)
        variation = operator.to_canvas(bands.upsample_spectrum(variation, operator.canvas))
        shift_invariant = operator.crop(measurement.extended) - operator.crop(variation)
        measurement = extend_with_scene(operator, measurement, prior_mean, shift_invariant)
        return measurement, Guidance(prior_mean=prior_mean, support=constants.fine_support)
