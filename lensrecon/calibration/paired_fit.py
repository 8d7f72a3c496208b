"""Fits a camera's physics, so that each pair's truth predicts its capture.

Gradient descent on the coarse canvas alternates with least squares for the PSF's fine detail. Light that a
truth does not record, because it is clipped or outside its frame, is a latent variable of that pair. The
constants are empirical.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.calibration import field_prior
from lensrecon.calibration.optics_setup import StepIterator, correct_fixed_pattern
from lensrecon.calibration.psf_estimation import (
    COARSE_VALUE_WEIGHT,
    compute_pattern_envelope,
    solve_psf_correction,
)
from lensrecon.calibration.sensor_response import SensorResponseFit
from lensrecon.models.camera.field_model import apply_field_kernels
from lensrecon.models.camera.model import CameraModel
from lensrecon.optim.optimiser import Optimiser, ParameterGroup
from lensrecon.physics import bands
from lensrecon.physics.arrays import Shape
from lensrecon.physics.coarse import compute_frame_coordinates, downsample_operator
from lensrecon.physics.extension import extend_edges
from lensrecon.physics.images import (
    compute_lit_level,
    compute_orthogonal_hull,
    interpolate_knots,
    resize_image,
    sample_images,
)

STEPS_PER_PHASE = 200
BATCH_SIZE = 4
VARIATION_PRIOR_WEIGHT = 50.0
PSF_PRIOR_POWER_FRACTION = 0.15
"""The prior power of a correction to the PSF, over the PSF's own power."""
OUTSIDE_LIGHT_WEIGHT = 5.0
"""The weight of the L1 penalty on latent light outside the truth's frame."""
CLIPPING_LEVEL = 0.9
"""A truth above this value may be clipped."""
LIT_THRESHOLD = 0.06
"""A pixel is lit if its mean over the pairs exceeds this fraction of the lit level."""
_LATENT_LEARNING_RATE, _LATENT_SCALE_LEARNING_RATE = 0.15, 0.15
_MAX_CPU_PSF_PAIR_COUNT, _PSF_ITERATIONS = 48, 6
_EXPOSURE_PAIR_COUNT = 8
_INITIAL_SHOULDER = 0.5
_SMOOTHNESS_WEIGHTS = (0.1, 100, 3)
"""The weights on the second differences of the truth's gain, the truth's warp and the sensor's gain."""
_MISFIT_FLOOR = 1e-7
"""Added to a pair's relative mean squared error, so that its logarithm is bounded."""
_SIGNAL_FLOOR_FRACTION = 0.15
"""The fraction of a capture's mean that is added to its signal before dividing a residual by it."""
_MIN_SUPPORT_COVERAGE = 0.3
"""A coarse pixel is in the support if more than this fraction of it, or of a neighbour, is lit."""
_MIN_TRUTH_MEAN = 1e-3
"""The floor on the mean by which a truth is normalised, where white is 1."""
_MAX_TRUTH_BLACK_FRACTION = 0.2
"""The truths' black level is the minimum of their mean image, up to this fraction of its mean."""


class PairedFit:
    """Fits a camera model that has optics, in place, to a batch of pairs on the model's device."""

    def __init__(self, camera: CameraModel, captures: Tensor, truths: Tensor, seed: int) -> None:
        """Takes (pairs, channels, height, width) captures, and truths of their own height and width."""
        assert camera.optics is not None
        self.camera, self.optics, self._rendering = camera, camera.optics, camera.rendering
        self.captures, self._truths = captures, truths
        self._rng = np.random.default_rng(seed)
        self._operator = camera.build_operator()
        self._factor = self.optics.coarse_factor
        self._points = compute_frame_coordinates(self._operator, self._operator.canvas)
        self._coarse_points = self._points[:: self._factor, :: self._factor].contiguous()
        self._capture_means = captures.abs().mean(dim=(1, 2, 3), keepdim=True)
        rows, columns = self.optics.coarse_canvas
        self._latent_light = captures.new_zeros(*captures.shape[:2], rows // 2, columns // 2).requires_grad_()
        self._log_latent_scale = captures.new_zeros(rows // 2, columns // 2).requires_grad_()
        """Shared by all pairs. Where no light is missing, it suppresses the noise of the latent light's
        updates. The fit would otherwise do that with false vignetting and field kernels."""
        height, width = (max(8, size // self._factor) for size in truths.shape[-2:])
        self._coarse_truths = resize_image(truths, (height, width))
        self._update_masks()

    def fit_camera(self, iterate_steps: StepIterator, phase_count: int = 2) -> None:
        """Fits everything. Each phase is gradient descent followed by a correction of the PSF."""
        self._initialise_parameters()
        for _ in range(phase_count):
            self._run_gradient_descent(iterate_steps(STEPS_PER_PHASE, 1 / phase_count), fits_camera=True)
            self._refine_psf()
        self._fit_flat_field()
        self._fit_support()

    def fit_latent_light(self, iterate_steps: StepIterator) -> None:
        """Fits only the light that the truths do not record, for a camera that is fitted already."""
        self._run_gradient_descent(iterate_steps(STEPS_PER_PHASE, 1), fits_camera=False)

    @torch.no_grad()
    def compute_scene_and_residual(self, index: int) -> tuple[Tensor, Tensor]:
        """Returns a pair's (channels, *canvas) scene, and its corrected capture minus the prediction."""
        scene = self._compute_scene(index)
        predicted = self.optics.project_scenes(self._operator, scene)
        return scene[0], self.optics.correct_captures(self.captures[index]) - predicted[0]

    @torch.no_grad()
    def _initialise_parameters(self) -> None:
        """Sets the exposure, the field terms and the kernels' prior."""
        optics, rendering, operator = self.optics, self._rendering, self._operator
        rendering.shoulder.fill_(_INITIAL_SHOULDER)
        optics.level.copy_(self._capture_means.mean())
        captures = self.captures[:_EXPOSURE_PAIR_COUNT]
        for _ in range(2):
            scenes = map(self._compute_recorded_scene, range(len(captures)))
            predicted = sum(operator(scene).mean(dim=(0, 2, 3)) for scene in scenes)
            ratio = predicted / captures.mean(dim=(2, 3)).sum(dim=0)
            ratio = torch.where((ratio > 0) & ratio.isfinite(), ratio, 1)
            if len(ratio) != len(rendering.exposure):
                ratio = ratio.mean()
            rendering.exposure *= ratio[..., None, None]
        lit_mask = self._downsample_canvas((self._is_lit & self._is_recorded).float())
        kernels = torch.fft.irfft2(optics.compute_kernel_spectra())  # Non-zero in weights from `adapt`.
        degrees = field_prior.choose_degrees(lit_mask, len(optics.field))
        optics.field.copy_(field_prior.compute_field_terms(self._coarse_points, lit_mask, degrees))
        field_prior.set_kernel_spectrum(optics, operator)
        field_prior.set_rim_envelopes(optics, operator, lit_mask, degrees)
        optics.set_kernels(kernels)

    def _list_camera_groups(self) -> list[ParameterGroup]:
        """Returns the camera's parameters, each with its peak learning rate."""
        optics, rendering = self.optics, self._rendering
        return [
            ([optics.variation], 0.03),
            ([rendering.log_gain, rendering.log_gamma], 0.012),
            ([rendering.shoulder], 0.05),
            ([rendering.log_tint, rendering.colour], 0.004),
            ([optics.log_gain, optics.offset], 0.001),
            ([rendering.shift, rendering.black], 4e-4),
        ]

    def _run_gradient_descent(self, steps: Iterable[float], fits_camera: bool) -> None:
        """Takes one step for each progress value. It always fits the latent light."""
        response = SensorResponseFit(self.camera, self._coarse_points)
        groups: list[ParameterGroup] = [
            ([self._latent_light], _LATENT_LEARNING_RATE),
            ([self._log_latent_scale], _LATENT_SCALE_LEARNING_RATE),
        ]
        if fits_camera:
            groups += [*self._list_camera_groups(), *response.list_parameter_groups()]
        optimiser = Optimiser(groups)
        with torch.no_grad():
            captures, corrections, unrecorded = map(
                torch.cat, zip(*self._generate_coarse_pairs(), strict=True)
            )
        for progress in steps:
            indices = self._rng.permutation(len(captures))[:BATCH_SIZE].tolist()
            means = self._capture_means[indices]
            latent_light = self._upsample_latent_light(indices, self.optics.coarse_canvas)
            scene_factor, psf_factor, sensor_factor = response.compute_coarse_factors()
            scenes = (self._compute_coarse_scenes(indices) + corrections[indices]) * scene_factor
            scenes = scenes + latent_light * unrecorded[indices]
            predicted = self._predict_coarse_captures(scenes, psf_factor, sensor_factor)
            errors = (predicted - captures[indices]) / means
            errors = errors[..., 1:-1, 1:-1]  # The outermost pixels are mixed with the edge extension.
            misfit = sum(errors.diff(dim=axis).square().mean(dim=(1, 2, 3)) for axis in (-2, -1))
            misfit = misfit + COARSE_VALUE_WEIGHT * errors.square().mean(dim=(1, 2, 3))
            outside_light = (latent_light / means * self._coarse_outside_mask).mean()
            samples_per_pair = errors[0].numel()
            regularisation = self._compute_regularisation_loss(samples_per_pair)
            regularisation = regularisation + response.compute_prior_cost() / samples_per_pair
            loss = (misfit + _MISFIT_FLOOR).log().mean() + OUTSIDE_LIGHT_WEIGHT * outside_light
            loss = loss + regularisation / len(captures)
            optimiser.step(loss, progress)
            self._latent_light.detach().clamp_(min=0)
            self._log_latent_scale.detach().clamp_(max=0)
        self.camera.zero_grad()
        response.apply_to_camera()
        self._operator = self.camera.build_operator()

    def _predict_coarse_captures(self, scenes: Tensor, psf_factor: Tensor, sensor_factor: Tensor) -> Tensor:
        """Maps (batch, channels, *coarse canvas) scenes to captures without the fixed pattern."""
        optics, factor = self.optics, self._factor
        operator = downsample_operator(self._operator, optics.coarse_canvas)
        variation = apply_field_kernels(scenes, optics.field, optics.compute_kernel_spectra())
        transfer = operator.to_spectrum(operator.to_canvas(operator.transfer) * psf_factor)
        light = operator.to_canvas(transfer * operator.to_spectrum(scenes) + variation)
        light = self._crop_coarse(light * sensor_factor)
        gain = interpolate_knots(optics.log_gain, optics.frame_shape)[:, ::factor, ::factor].exp()
        return light / gain + optics.compute_offset()[:, ::factor, ::factor]

    def _compute_regularisation_loss(self, samples_per_pair: int) -> Tensor:
        """Penalises the field kernels' size, and the second differences of the gains and of the warp."""
        loss = VARIATION_PRIOR_WEIGHT * self.optics.variation.square().sum() / samples_per_pair
        smooth_maps = (self._rendering.log_gain, self._rendering.shift, self.optics.log_gain)
        for knots, weight in zip(smooth_maps, _SMOOTHNESS_WEIGHTS, strict=True):
            for axis in (1, 2):
                loss = loss + weight * knots.diff(2, axis).square().sum()
        return loss

    @torch.no_grad()
    def _refine_psf(self) -> None:
        """Moves the constant term's kernel into the PSF, and corrects the PSF at all frequencies."""
        optics, operator = self.optics, self._operator
        indices = self._rng.permutation(len(self.captures)).tolist()
        if self.captures.is_cpu:
            indices = indices[:_MAX_CPU_PSF_PAIR_COUNT]
        spectra = operator.transfer.new_empty(
            len(indices), self.captures.shape[1], *operator.transfer.shape[-2:]
        )
        residuals = self.captures.new_empty(len(indices), *self.captures.shape[1:])
        for row, index in enumerate(indices):
            scene, residual = self.compute_scene_and_residual(index)
            shot_noise = (self._capture_means[index] * optics.level).sqrt()
            spectra[row], residuals[row] = operator.to_spectrum(scene / shot_noise), residual / shot_noise
        correction = solve_psf_correction(
            spectra,
            residuals,
            PSF_PRIOR_POWER_FRACTION * bands.compute_ring_means(operator.transfer_power),
            torch.fft.ifftshift(compute_pattern_envelope(self.camera.psf)),
            len(operator.transfer),
            COARSE_VALUE_WEIGHT / self._factor**2,
            _PSF_ITERATIONS,
        )
        constant_kernel = optics.compute_kernel_spectra()[0]
        if self._factor > 1:
            constant_kernel = constant_kernel * bands.compute_taper(optics.coarse_canvas, correction.device)
        correction = bands.add_narrow_spectrum(
            correction, bands.pad_spectrum(constant_kernel, operator.canvas)
        )
        optics.variation[0] = 0
        psf = self.camera.psf + torch.fft.fftshift(operator.to_canvas(correction), dim=(-2, -1))
        total = psf.sum(dim=(1, 2), keepdim=True)
        self.camera.psf = psf / total
        optics.log_gain.sub_(total.log())
        optics.amplitude /= total.mean()
        self._operator = self.camera.build_operator()
        self._update_masks()

    @torch.no_grad()
    def _fit_flat_field(self) -> None:
        residual_sums, signal_sums = self.captures.new_zeros(2, 2, *self.optics.frame_shape)
        for index, capture in enumerate(self.captures):
            _, residual = self.compute_scene_and_residual(index)
            residual_sums[index % 2] += residual.sum(dim=0)
            signal_floor = _SIGNAL_FLOOR_FRACTION * self._capture_means[index, 0]
            signal_sums[index % 2] += capture.abs().sum(dim=0) + signal_floor
        correct_fixed_pattern(self.optics, residual_sums / signal_sums.clamp(min=1e-30))

    @torch.no_grad()
    def _fit_support(self) -> None:
        """The support is where any truth is lit, and where the latent light is substantial."""
        scenes = (self._compute_scene(index) / mean for index, mean in enumerate(self._capture_means))
        mean_scene = sum(scenes, self.captures.new_zeros(())).mean(dim=(0, 1))
        has_latent_light = mean_scene > 2 * LIT_THRESHOLD * compute_lit_level(mean_scene)
        is_in_support = torch.where(self._is_recorded, self._is_lit, has_latent_light)
        self.optics.outline.copy_(self._is_lit)
        dilated = F.max_pool2d(self._downsample_canvas(is_in_support.float())[None], 3, 1, 1)[0]
        self.optics.set_support(dilated > _MIN_SUPPORT_COVERAGE)

    @torch.no_grad()
    def _update_masks(self) -> None:
        """Finds which pixels of the canvas the truths record, and which can be lit."""
        truth_points = self._rendering.locate_in_truth(self._points)
        self._is_recorded = truth_points.abs().amax(dim=-1) <= 1
        grey_truths = self._truths.mean(dim=1)
        truth_means = grey_truths.mean(dim=(1, 2), keepdim=True).clamp(min=_MIN_TRUTH_MEAN)
        mean_truth = (grey_truths / truth_means).mean(dim=0)
        mean_truth = mean_truth - mean_truth.min().clamp(max=_MAX_TRUTH_BLACK_FRACTION * mean_truth.mean())
        lit_mask = compute_orthogonal_hull(mean_truth > LIT_THRESHOLD * compute_lit_level(mean_truth))
        self._is_lit = sample_images(F.max_pool2d(lit_mask[None, None], 3, 1, 1), truth_points)[0, 0] > 0
        self._outside_mask = (self._is_lit & ~self._is_recorded).float()
        self._coarse_outside_mask = self._downsample_canvas(self._outside_mask)
        self._coarse_recorded_mask = self._downsample_canvas(self._is_recorded.float())

    def _compute_recorded_scene(self, index: int) -> Tensor:
        """Returns the (1, channels, *canvas) light that a truth records."""
        return self._rendering.invert_truths(self._truths[index, None], self._points) * self._is_recorded

    def _compute_unrecorded_mask(self, index: int) -> Tensor:
        """Returns (1, channels, *canvas) weights that are 1 where a truth is clipped or ends."""
        clipped = ((self._truths[index, None] - CLIPPING_LEVEL) / (1 - CLIPPING_LEVEL)).clamp(0, 1)
        clipped = sample_images(
            self.camera.match_channels(clipped), self._rendering.locate_in_truth(self._points)
        )
        return clipped * self._is_recorded + self._outside_mask

    def _compute_scene(self, index: int) -> Tensor:
        """Returns a pair's (1, channels, *canvas) recorded light plus its latent light."""
        latent_light = self._upsample_latent_light([index], self._operator.canvas)
        return self._compute_recorded_scene(index) + latent_light * self._compute_unrecorded_mask(index)

    def _upsample_latent_light(self, indices: list[int], canvas: Shape) -> Tensor:
        """Returns (len(indices), channels, *canvas) light, in the units of the captures."""
        light = self._latent_light[indices] * self._log_latent_scale.exp() * self._capture_means[indices]
        return F.interpolate(light, canvas, mode="bilinear")

    def _compute_coarse_scenes(self, indices: list[int]) -> Tensor:
        """Returns a cheap, differentiable approximation of the recorded scenes on the coarse canvas."""
        scenes = self._rendering.invert_truths(self._coarse_truths[indices], self._coarse_points, "bilinear")
        return scenes * self._coarse_recorded_mask

    def _generate_coarse_pairs(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yields each coarse capture, the error of `_compute_coarse_scenes`, and the unrecorded mask."""
        for index, capture in enumerate(self.captures):
            extended = extend_edges(self._operator, capture[None] * self.optics.flat)
            exact_scene = self._downsample_canvas(self._compute_recorded_scene(index))
            yield (
                self._crop_coarse(self._downsample_canvas(extended)),
                exact_scene - self._compute_coarse_scenes([index]),
                self._downsample_canvas(self._compute_unrecorded_mask(index)),
            )

    def _crop_coarse(self, images: Tensor) -> Tensor:
        """Crops (..., *coarse canvas) images to the sensor."""
        height, width = (math.ceil(size / self._factor) for size in self._operator.sensor)
        return images[..., :height, :width]

    def _downsample_canvas(self, images: Tensor) -> Tensor:
        """Maps (..., *canvas) images to (..., *coarse canvas)."""
        return torch.fft.irfft2(bands.downsample_spectrum(torch.fft.rfft2(images), self.optics.coarse_canvas))
