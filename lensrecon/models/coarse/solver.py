"""The general weights' first pass: ADMM on a small canvas, with a network after each stage of blocks.

ADMM converges last at the lowest frequencies, and model error spoils those most. On a canvas of fixed size
they get many iterations for the cost of one, and the network sees the whole scene at any resolution.

The constants in this file are empirical, and saved weights depend on them.
"""

import dataclasses
from collections import deque

import torch
from torch import Tensor, nn

from lensrecon.models.coarse.estimate import CoarseEstimate
from lensrecon.models.coarse.estimator import CoarseEstimator
from lensrecon.models.coarse.evidence import PLANE_COUNT, STATISTIC_COUNT, EvidenceBuilder, regress_gradients
from lensrecon.models.coarse.problem import (
    CoarseProblem,
    build_coarse_problem,
    compute_radial_gain,
    get_coarse_canvas,
    roll_to_centre,
)
from lensrecon.models.layers.convolution import RGB_CHANNEL_COUNT
from lensrecon.models.layers.unrolled_admm import CONDITION_LIMIT, Guidance
from lensrecon.physics import bands
from lensrecon.physics.coarse import extend_with_scene
from lensrecon.physics.images import compute_radial_frequency
from lensrecon.physics.measurement import Measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers.admm.step import StepParameters, initialise_state, iterate_admm
from lensrecon.solvers.priors import ProximalMap
from lensrecon.solvers.wiener import compute_wiener_filter

MAX_CUTOFF_POWER_RATIO = 12.0
"""Bounds the cutoff power divided by the noise ratio, as a lens's spectrum stays above the noise."""
MAX_SATURATED_FRACTION = 0.25
"""A coarse sample counts as measured unless more of its area is saturated."""
_MIN_NOISE_RATIO = 1e-3
"""Relative to the PSF's power. It represents the error of the coarse canvas itself."""
_MIN_FALLOFF_RADIUS = 0.2
"""The PSF's support radius, over the frame's shorter side, below which the estimated falloff fades out."""
_FIRST_BLOCK_LOG_FACTORS, _LAST_BLOCK_LOG_FACTORS = (-3.0, -1.5, 4.5, 1.0), (-5.0, 2.5, 8.0, 1.0)
"""Initial values, in the order of `StepParameters.from_factors`."""


class CoarseSolver(nn.Module):
    """Estimates a low-resolution scene and the camera's faults. See docs/mmcn.md."""

    largest_power: Tensor
    max_saturated_fraction: Tensor

    def __init__(self, stage_count: int, block_count: int) -> None:
        super().__init__()
        # The logarithms of the Wiener start's factors, and of each block's. The conditions shift the latter.
        self.start = nn.Parameter(torch.tensor([1.0, -2.0]))
        first, last = torch.tensor(_FIRST_BLOCK_LOG_FACTORS), torch.tensor(_LAST_BLOCK_LOG_FACTORS)
        stage = first.lerp(last, torch.linspace(0, 1, block_count)[:, None])
        self.blocks = nn.Parameter(stage.repeat(stage_count, 1, 1))
        self.adaptation = nn.Parameter(torch.zeros(2, 4))
        # For parallax and then vignetting: the weights of the previous estimate, and of three regressions.
        self.evidence = nn.Parameter(torch.tensor([0.7, 0.0, 0.0, 0.0]).repeat(stage_count, 2))
        # The log bandwidth in which the scene replaces the capture: an offset, and a slope by mismatch.
        self.handover = nn.Parameter(torch.tensor([-2.3, 0.0]))
        self.register_buffer("largest_power", torch.tensor(MAX_CUTOFF_POWER_RATIO))
        self.register_buffer("max_saturated_fraction", torch.tensor(MAX_SATURATED_FRACTION))
        self.network = CoarseEstimator(PLANE_COUNT, STATISTIC_COUNT + stage_count)

    def forward(self, operator: Operator, measurement: Measurement) -> CoarseEstimate:
        """Returns the last stage's estimate, with the measurement's channel count."""
        estimate = self.solve_problem(build_coarse_problem(operator, measurement))[-1]
        # Through a compact PSF, falloff is indistinguishable from a scene with darker edges.
        relative_radius = max(operator.support_radius) / min(operator.sensor) / _MIN_FALLOFF_RADIUS
        if relative_radius < 1:
            estimate = estimate._replace(falloff=estimate.falloff * relative_radius**2)
        if measurement.extended.shape[1] == RGB_CHANNEL_COUNT:
            return estimate
        return estimate._replace(
            scene=estimate.scene.mean(1, keepdim=True),
            parallax_light=estimate.parallax_light.mean(1, keepdim=True),
        )

    def solve_problem(self, problem: CoarseProblem) -> list[CoarseEstimate]:
        """Returns the estimate after each stage."""
        valid_mask = problem.camera.interior_mask
        if problem.saturated_fractions is not None:
            valid_mask = valid_mask * (problem.saturated_fractions <= self.max_saturated_fraction)
        operator = Operator.periodic(problem.camera.transfer, valid_mask)
        capture, power = problem.capture, problem.power
        noise_ratio = problem.noise_ratio + _MIN_NOISE_RATIO * power
        spectrum = operator.to_spectrum(capture)
        measurement = Measurement(
            torch.ones_like(power), capture, spectrum, noise_ratio, problem.contrast, power
        )
        # The offsets and the divisor bring both conditions to about unit size.
        conditions = torch.cat([(noise_ratio / power).log() + 4, power.log() + 9], dim=-1) / 3
        conditions = conditions.clamp(-CONDITION_LIMIT, CONDITION_LIMIT)

        smoothness, ridge = self.start.exp()
        wiener_filter = compute_wiener_filter(operator, smoothness * noise_ratio, ridge * power)
        state = initialise_state(operator, spectrum * wiener_filter)
        builder = EvidenceBuilder(problem, operator, wiener_filter, conditions)
        stage_log_factors = self.blocks[:, :, None, None, None] + conditions @ self.adaptation

        estimates: list[CoarseEstimate] = []
        previous = None
        for stage_index, log_factors in enumerate(stage_log_factors):
            priors: list[ProximalMap] = []
            if previous:
                gain = (previous.vignetting * problem.camera.squared_radii).exp()
                capture = problem.capture * gain - previous.parallax_light
                log_factors = log_factors + previous.log_penalty_shifts
                priors = [previous.apply_prior] * len(log_factors)
            schedule = [StepParameters.from_factors(measurement, factors) for factors in log_factors.exp()]
            (state,) = deque(iterate_admm(operator, capture, state, schedule, priors), maxlen=1)
            predicted = operator.amplitudes_to_canvas(operator.apply_transfer(state.amplitudes))
            residual = (capture - predicted) * valid_mask
            previous = self._estimate_stage(stage_index, operator, builder, state.scene, residual, previous)
            estimates.append(previous)
        return estimates

    def correct_measurement(
        self,
        operator: Operator,
        measurement: Measurement,
        estimate: CoarseEstimate,
        channels: slice = slice(None),
    ) -> tuple[Measurement, Guidance]:
        """Removes the estimated faults from a full-size `measurement` of the estimate's `channels`."""

        def upsample_image(image: Tensor) -> Tensor:
            spectrum = operator.to_spectrum(roll_to_centre(operator, image[:, channels], -1))
            return bands.upsample_spectrum(spectrum, operator.canvas)

        scene_spectrum = upsample_image(estimate.scene)
        inverse_vignetting = compute_radial_gain(estimate.vignetting, operator.sensor)
        captures = operator.crop(measurement.extended) * inverse_vignetting
        captures = captures - operator.crop(operator.to_canvas(upsample_image(estimate.parallax_light)))
        measurement = extend_with_scene(operator, measurement, scene_spectrum, captures)

        # At the lowest frequencies, what the scene does not explain is model error.
        coarse_canvas = get_coarse_canvas(operator)
        log_bandwidth = self.handover[0] + self.handover[1] * estimate.mismatch + estimate.log_bandwidth_shift
        frequencies = compute_radial_frequency(coarse_canvas, log_bandwidth.device) / log_bandwidth.exp()
        error_fraction = torch.exp(-frequencies.square().clamp(max=30))
        residual = bands.add_narrow_spectrum(
            bands.crop_spectrum(measurement.spectrum, coarse_canvas),
            -bands.crop_spectrum(operator.apply_transfer(scene_spectrum), coarse_canvas),
        )
        correction = bands.pad_spectrum(-error_fraction * residual, operator.canvas)

        noise_ratio = measurement.noise_ratio * estimate.log_noise_shift.exp()
        corrected = dataclasses.replace(
            measurement,
            extended=measurement.extended + operator.to_canvas(correction),
            spectrum=bands.add_narrow_spectrum(measurement.spectrum, correction),
            noise_ratio=noise_ratio,
            cutoff_power=measurement.cutoff_power.minimum(self.largest_power * noise_ratio),
            mismatch=estimate.mismatch,
        )
        return corrected, Guidance(prior_mean=scene_spectrum)

    def _estimate_stage(
        self,
        stage_index: int,
        operator: Operator,
        builder: EvidenceBuilder,
        scene: Tensor,
        residual: Tensor,
        previous: CoarseEstimate | None,
    ) -> CoarseEstimate:
        """Runs the network on a (batch, 3, *coarse canvas) scene and residual, and bounds its outputs."""
        if previous:
            previous_faults = torch.cat([previous.parallax, previous.vignetting], dim=1).flatten(1)
        else:
            previous_faults = scene.new_zeros(len(scene), 2)
        stage_code = torch.eye(len(self.blocks), device=scene.device)[stage_index]
        evidence = builder.build_evidence(scene, residual, previous_faults, stage_code)
        prediction = self.network(
            evidence.planes, evidence.statistics, previous.features if previous else None
        )
        support = (4 * prediction.support_logit + 4).sigmoid()
        denoised = scene.addcmul(prediction.scene_change, evidence.scene_rms, value=0.5) * support

        # Each fault's estimate adds a learned mix of its previous value and three regressions.
        mask = operator.sensor_mask
        removed = regress_gradients((scene.detach() - denoised) * mask, evidence.artefacts * mask[:, None])
        terms = torch.cat(
            [previous_faults[..., None], 2 * evidence.coefficients, 2 * removed[..., None]], dim=-1
        )
        mixes = (terms * self.evidence[stage_index].view(2, -1)).sum(dim=-1)
        parallax_mix, vignetting_mix = mixes[..., None, None].split(1, dim=1)

        mismatch, falloff, parallax, vignetting, bandwidth, noise = prediction.faults.split(1, dim=1)
        parallax = 4 * ((parallax + parallax_mix) / 4).tanh()
        unit_parallax = operator.to_canvas(builder.compute_parallax_spectrum(denoised.detach()))
        return CoarseEstimate(
            scene=denoised,
            prior_weight=(4 * prediction.prior_weight_logit - 2).sigmoid(),
            log_penalty_shifts=3 * prediction.log_penalty_shifts.tanh(),
            mismatch=2 * (2 * mismatch - 1).sigmoid(),
            falloff=(2 * falloff - 2).sigmoid(),
            parallax=parallax,
            parallax_light=parallax * unit_parallax,
            vignetting=(vignetting / 4 + vignetting_mix).tanh(),
            log_bandwidth_shift=3 * (bandwidth / 2).tanh(),
            log_noise_shift=2 * (noise / 2).tanh(),
            features=prediction.features,
        )
