"""The model mismatch compensation network (Zeng and Lam 2021, section IV), for any PSF.

    capture -> coarse solver -> ADMM blocks -> U-Net -> refinement -> scene

Weights for one camera have no refinement, and their fitted optics usually replace the coarse solver.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

from torch import Tensor, nn

from lensrecon.models.coarse.estimate import CoarseEstimate
from lensrecon.models.coarse.problem import compute_radial_gain
from lensrecon.models.coarse.solver import CoarseSolver
from lensrecon.models.layers.unrolled_admm import NO_GUIDANCE, Guidance, UnrolledAdmm, compute_conditions
from lensrecon.models.mmcn.binning import (
    BinningMode,
    bin_guided_problem,
    is_detail_below_noise,
    is_large_frame,
)
from lensrecon.models.mmcn.iterates import AdmmIterates
from lensrecon.models.mmcn.lens_correction import apply_lens_correction
from lensrecon.models.mmcn.refinement import Refinement, ResidualProblem
from lensrecon.models.mmcn.sizes import MmcnSizes
from lensrecon.models.mmcn.tiling import run_tiled
from lensrecon.models.mmcn.unet import CompensatedUNet
from lensrecon.physics.arrays import Shape
from lensrecon.physics.batches import solve_by_choice
from lensrecon.physics.channels import split_channels
from lensrecon.physics.coherence import apply_noise_floor
from lensrecon.physics.half_resolution import bin_images, bin_operator
from lensrecon.physics.measurement import Measurement, prepare_measurement
from lensrecon.physics.operator import Operator

type ChannelGroups = Iterable[tuple[Operator, Measurement, slice]]
"""As `split_channels` yields them."""


class Mmcn(nn.Module):
    """Captures and scenes are (batch, 1 or 3, height, width), linear, and on any one scale.

    With `has_noise_floor`, it counts error that does not follow the PSF, such as compression's, as noise.
    """

    def __init__(
        self, sizes: MmcnSizes, binning: BinningMode = "never", has_noise_floor: bool = False
    ) -> None:
        super().__init__()
        self._widths, self._refinement_widths = sizes.widths, sizes.refinement_widths
        self.coarse = None
        if sizes.coarse_stage_count:
            self.coarse = CoarseSolver(sizes.coarse_stage_count, sizes.coarse_block_count)
        self.admm = UnrolledAdmm(sizes.block_count)
        self.unet = CompensatedUNet(sizes.widths)
        self.refinement = Refinement(sizes.refinement_widths) if sizes.refinement_widths else None
        self.binning, self.has_noise_floor = binning, has_noise_floor

    @property
    def sizes(self) -> MmcnSizes:
        stage_count, block_count = self.coarse.blocks.shape[:2] if self.coarse else (0, 0)
        refinement_widths = self._refinement_widths if self.refinement else ()
        return MmcnSizes(self._widths, len(self.admm.blocks), stage_count, block_count, refinement_widths)

    def forward(self, operator: Operator, captures: Tensor, regularisation: float = 1.0) -> Tensor:
        """Returns scenes, which may be negative. `regularisation` multiplies the estimated noise ratio."""
        if self.binning != "auto" or not is_large_frame(operator):
            return self._solve_captures(operator, captures, self.binning == "always", regularisation)

        binned_measurement = self._measure_captures(bin_operator(operator), bin_images(captures))
        # The only host synchronisation of a batch.
        choices = is_detail_below_noise(operator, binned_measurement.noise_ratio).tolist()
        if all(choices):
            return self._solve_captures(operator, captures, True, regularisation, binned_measurement)
        del binned_measurement
        solve_frames = functools.partial(self._solve_captures, regularisation=regularisation)
        return solve_by_choice(operator, captures, choices, solve_frames)

    def freeze_binning_mode(self, operator: Operator, captures: Iterable[Tensor]) -> None:
        """Replaces `binning="auto"` by the majority choice for (channels, height, width) `captures`."""
        if self.binning != "auto":
            return
        votes = []
        for capture in captures if is_large_frame(operator) else ():
            measurement = self._measure_captures(bin_operator(operator), bin_images(capture[None]))
            votes.append(bool(is_detail_below_noise(operator, measurement.noise_ratio)))
        self.binning = "always" if 2 * sum(votes) > len(votes) else "never"

    def compute_iterates(self, operator: Operator, captures: Tensor, is_binned: bool) -> AdmmIterates:
        """Runs the coarse solver and the ADMM blocks, which precede the U-Net."""
        return self._unroll_captures(operator, captures, is_binned)[0]

    def compute_guided_iterates(
        self, operator: Operator, measurement: Measurement, guidance: Guidance
    ) -> AdmmIterates:
        """Runs the ADMM blocks on a measurement that a fitted camera has corrected."""
        sensor = operator.sensor
        if self.binning == "always":
            operator, measurement, guidance = bin_guided_problem(operator, measurement, guidance)
        return self._run_admm_blocks(operator, measurement, guidance)[0]._replace(sensor=sensor)

    def refine_iterates(self, iterates: AdmmIterates) -> Tensor:
        """Runs the U-Net, and returns scenes."""
        return iterates.to_scene(self.run_unets(iterates)[-1])

    def unroll_channel_groups(
        self, groups: ChannelGroups, estimate: CoarseEstimate | None
    ) -> tuple[AdmmIterates, list[ResidualProblem]]:
        """Runs the ADMM blocks from the coarse `estimate`. Also returns the refinement's inputs."""
        parts, problems = [], []
        for operator, measurement, channels in groups:
            guidance = NO_GUIDANCE
            if self.coarse and estimate:
                measurement, guidance = self.coarse.correct_measurement(
                    operator, measurement, estimate, channels
                )
            iterates, problem = self._run_admm_blocks(operator, measurement, guidance)
            parts.append(iterates)
            if self.refinement:
                problems.append(problem)
            del measurement, problem
        return AdmmIterates.concatenate(parts, axis=1), problems

    def run_unets(self, iterates: AdmmIterates, problems: Sequence[ResidualProblem] = ()) -> list[Tensor]:
        """Returns the U-Net's result and, given `problems`, the refinement's, at the working size."""
        height, width = iterates.last_iterate.shape[-2:]
        results = [run_tiled(self.unet, iterates.images, iterates.conditions, (height, width))]
        if self.refinement and problems:
            results.append(self.refinement(problems, iterates.images[1], results[0], iterates.conditions))
        return results

    def _measure_captures(self, operator: Operator, captures: Tensor) -> Measurement:
        measurement = prepare_measurement(operator, captures)
        return apply_noise_floor(operator, measurement) if self.has_noise_floor else measurement

    def _solve_captures(
        self,
        operator: Operator,
        captures: Tensor,
        is_binned: bool,
        regularisation: float,
        measurement: Measurement | None = None,
    ) -> Tensor:
        iterates, problems = self._unroll_captures(operator, captures, is_binned, regularisation, measurement)
        scenes = iterates.to_scene(self.run_unets(iterates, problems)[-1])
        if self.coarse and operator.is_compact:
            return apply_lens_correction(operator, captures, scenes)
        return scenes

    def _unroll_captures(
        self,
        operator: Operator,
        captures: Tensor,
        is_binned: bool,
        regularisation: float = 1.0,
        measurement: Measurement | None = None,
    ) -> tuple[AdmmIterates, list[ResidualProblem]]:
        """Takes the `measurement` at the working resolution, if that is known already."""
        sensor = operator.sensor
        if is_binned:
            operator = bin_operator(operator)
        if measurement is None:
            measurement = self._measure_captures(operator, bin_images(captures) if is_binned else captures)
        if regularisation != 1:
            measurement = dataclasses.replace(
                measurement, noise_ratio=regularisation * measurement.noise_ratio
            )
        estimate = self.coarse(operator, measurement) if self.coarse else None
        groups = split_channels(operator, measurement)
        del measurement  # A large frame's channels are then freed one by one.
        iterates, problems = self.unroll_channel_groups(groups, estimate)
        gain = iterates.gain
        if estimate:
            gain = gain * compute_falloff_gain(iterates.last_iterate, estimate.falloff, sensor)
        return iterates._replace(sensor=sensor, gain=gain), problems

    def _run_admm_blocks(
        self, operator: Operator, measurement: Measurement, guidance: Guidance
    ) -> tuple[AdmmIterates, ResidualProblem]:
        """Level n of the U-Net takes iterate n. Levels beyond the blocks take the last iterate but one."""
        unet, block_count = self.unet, len(self.admm.blocks)
        captures = unet.pad_image(operator.crop(measurement.extended))
        pyramid: list[Tensor] = []
        for index, canvas in enumerate(self.admm(operator, measurement, guidance)):
            if index < min(block_count, unet.level_count):
                image = unet.pad_image(operator.crop(canvas))
                for _ in range(index):
                    image = bin_images(image)
                pyramid.append(image)
        while len(pyramid) < unet.level_count:
            pyramid.append(bin_images(pyramid[-1]))
        last_iterate = unet.pad_image(operator.crop(canvas))

        iterates = AdmmIterates(
            operator.sensor,
            [captures, *pyramid, last_iterate],
            operator.crop(last_iterate),
            compute_conditions(measurement),
            measurement.scale,
        )
        problem = ResidualProblem(
            operator, operator.crop(captures), canvas, measurement.noise_ratio, measurement.cutoff_power
        )
        return iterates, problem


def build_mmcn(_operator: Operator, _channel_count: int, widths: Sequence[int]) -> Mmcn:
    """Returns a new network for one camera, with one ADMM block for each level, as in the paper."""
    return Mmcn(MmcnSizes(tuple(widths), block_count=len(widths)))


def compute_falloff_gain(scenes: Tensor, falloff: Tensor, sensor: Shape) -> Tensor:
    """Returns the (batch, 1, *sensor) gain that undoes exp(-falloff r²) and keeps each scene's total light.

    `scenes` are (batch, channels, height, width), binned or not, and `falloff` is (batch, 1, 1, 1).
    """
    light = scenes.detach().relu().mean(dim=1, keepdim=True) + 1e-30
    corrected = light * compute_radial_gain(falloff, (light.shape[2], light.shape[3]))
    normalisation = light.sum((2, 3), keepdim=True) / corrected.sum((2, 3), keepdim=True)
    return compute_radial_gain(falloff, sensor) * normalisation
