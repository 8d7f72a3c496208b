"""`--view scene`: a fitted camera's physics in front of the general network.

The PSF, flat field and field variation hold for any scene. The support, learned priors and tuned network hold
only for scenes like the training set, so this view uses none of them. It estimates the scene on the coarse
canvas, subtracts the light of the field variation, and passes the shift-invariant remainder to the network.

The constants are empirical. The penalties and the threshold were chosen on training pairs of DLMD.
"""

import functools

import torch
from torch import Tensor

from lensrecon.models.camera.coarse_level import CoarseLevel
from lensrecon.models.camera.field_model import FieldModel, apply_field_kernels
from lensrecon.models.camera.model import CameraModel
from lensrecon.models.camera.optics import WIENER_LOG_FACTORS, Optics
from lensrecon.physics import bands
from lensrecon.physics.arrays import cached
from lensrecon.physics.coarse import compute_frame_coordinates
from lensrecon.physics.images import apply_gaussian_blur
from lensrecon.physics.magnification import magnify_psf
from lensrecon.physics.measurement import prepare_measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers.admm.step import AdmmState, Mismatch, initialise_state
from lensrecon.solvers.priors import ProximalMap
from lensrecon.solvers.wiener import compute_wiener_spectrum

SMALL_CANVAS_FACTOR, SMALL_STAGE_COUNT, COARSE_STAGE_COUNT = 2, 3, 1
"""The first stages run on a canvas that is smaller than the coarse one by that factor."""
ITERATIONS_PER_STAGE, MISMATCH_INTERVAL = 8, 4
"""The prior is reweighted before each stage, and the field kernels' light at that interval."""
_LOG_PENALTY_FACTORS = (-3.0, 3.2, 7.0, 2.2)
"""Logarithms of the four factors of `StepParameters.from_factors`."""
_MAX_THRESHOLD = 0.12
"""The soft threshold of the L1 prior where the scene is black, relative to the scene's lit level."""
_DARK_LEVEL = 0.1
"""The local brightness, relative to the lit level, at which that threshold is halved."""
_BRIGHTNESS_SIGMA_PIXELS = 3.0
"""The local brightness is the scene under a Gaussian blur of this width, on the coarse canvas."""
_FIELD_OF_VIEW = 1.25
"""The scene may be lit up to this distance from the frame's centre, in half-frames."""
_FADE_SIGMA_PIXELS = 4.0
"""On the coarse canvas. The non-linear field terms vanish about twice this far from the observed area."""
_LINEAR_TERM_COUNT = 3
"""The constant, x and y come first among the field terms."""


def build_scene_operator(camera: CameraModel, focus: float = 1.0) -> Operator:
    """Returns the convolution with the fitted PSF, magnified by `focus`."""
    return camera.build_operator(_magnify_kernels(camera.psf, focus))


def correct_scene_captures(
    operator: Operator, camera: CameraModel, captures: Tensor, focus: float = 1.0
) -> Tensor:
    """Returns the captures that a uniform sensor would have recorded through `operator` alone.

    Args:
        operator: From `build_scene_operator`, with the same focus. It caches the camera's constants.
        camera: Without optics, the captures are returned unchanged.
        captures: (batch, channels, height, width), where white is 1.
        focus: The factor by which the field kernels are magnified.
    """
    if camera.optics is None:
        return captures
    return _get_correction(operator, camera.optics, focus)(operator, captures)


@cached
@torch.no_grad()
def _get_correction(operator: Operator, optics: Optics, focus: float) -> _CaptureCorrection:
    return _CaptureCorrection(optics, operator, focus)


class _CaptureCorrection:
    """Holds the constants of `correct_scene_captures` for one camera and focus."""

    def __init__(self, optics: Optics, operator: Operator, focus: float) -> None:
        self._gain, self._offset = optics.compute_gain(), optics.compute_offset()
        field_terms = extrapolate_field_terms(optics.field, optics.support > 0)
        kernels = torch.fft.fftshift(torch.fft.irfft2(optics.compute_kernel_spectra()), dim=(-2, -1))
        kernels = _magnify_kernels(kernels, focus)
        kernel_spectra = torch.fft.rfft2(torch.fft.ifftshift(kernels, dim=(-2, -1)))
        distances = compute_frame_coordinates(operator, optics.coarse_canvas).abs().amax(dim=-1)
        self._field_model = FieldModel(field_terms, kernel_spectra, (distances < _FIELD_OF_VIEW).float())
        self._penalty_factors = self._gain.new_tensor(_LOG_PENALTY_FACTORS).exp()
        self._wiener_factors = self._gain.new_tensor(WIENER_LOG_FACTORS).exp()

    def __call__(self, operator: Operator, captures: Tensor) -> Tensor:
        captures = (captures - self._offset) * self._gain
        coarse_scenes = self._solve_coarse(operator, captures)
        field_terms, kernel_spectra, _ = self._field_model
        variation = apply_field_kernels(coarse_scenes, field_terms, kernel_spectra)
        return captures - operator.crop(
            operator.to_canvas(bands.upsample_spectrum(variation, operator.canvas))
        )

    def _solve_coarse(self, operator: Operator, captures: Tensor) -> Tensor:
        """Returns (batch, channels, *coarse canvas) scenes, by ADMM with a reweighted L1 prior.

        The prior (Candès et al. 2008) finds each scene's own dark regions, in place of a fixed support.
        """
        measurement = prepare_measurement(operator, captures)
        level = CoarseLevel(operator, measurement, self._field_model)
        smoothness, ridge = self._wiener_factors
        spectrum = compute_wiener_spectrum(
            level.operator,
            level.measurement,
            smoothness * level.measurement.noise_ratio,
            ridge * level.measurement.cutoff_power,
        )
        state = initialise_state(level.operator, spectrum)
        small_level = CoarseLevel(operator, measurement, self._field_model, SMALL_CANVAS_FACTOR)
        solve_small = functools.partial(self._run_stages, small_level, SMALL_STAGE_COUNT)
        state = self._run_stages(level, COARSE_STAGE_COUNT, small_level.improve_state(state, solve_small))
        return self._make_prior(level, state.scene)(state.scene) * measurement.scale

    def _run_stages(self, level: CoarseLevel, stage_count: int, state: AdmmState) -> AdmmState:
        for _ in range(stage_count):
            prior = self._make_prior(level, state.scene)
            mismatch = Mismatch(functools.partial(_compute_field_light, level, prior), MISMATCH_INTERVAL)
            state = level.run_iterations(state, ITERATIONS_PER_STAGE, self._penalty_factors, prior, mismatch)
        return state

    def _make_prior(self, level: CoarseLevel, scenes: Tensor) -> ProximalMap:
        """Returns the soft threshold that is reweighted by (batch, channels, rows, columns) scenes."""
        support = level.field_model.support
        sigma = _BRIGHTNESS_SIGMA_PIXELS * len(support) / len(self._field_model.support)
        threshold = _compute_threshold(scenes.relu() * support, sigma)
        return lambda values: (values - threshold).relu() * support


def _compute_field_light(level: CoarseLevel, prior: ProximalMap, scenes: Tensor) -> Tensor:
    return level.field_model.compute_light(prior(scenes))


def extrapolate_field_terms(field_terms: Tensor, is_observed: Tensor) -> Tensor:
    """Fades the non-linear field terms to zero outside the area where the calibration observed the scene.

    Parallax is linear in the field position, so the linear terms are kept.

    Args:
        field_terms: (terms, 1, rows, columns).
        is_observed: (rows, columns), boolean.
    """
    linear, higher = field_terms.tensor_split([_LINEAR_TERM_COUNT])
    observed = higher * is_observed
    limited = higher.clamp(observed.amin(dim=(2, 3), keepdim=True), observed.amax(dim=(2, 3), keepdim=True))
    weights = (2 * apply_gaussian_blur(is_observed.float(), _FADE_SIGMA_PIXELS)).clamp(0, 1)
    return torch.cat([linear, limited * weights])


def _compute_threshold(scenes: Tensor, sigma_pixels: float) -> Tensor:
    """Returns the (batch, 1, rows, columns) soft threshold for non-negative coarse scenes."""
    grey = scenes.mean(dim=1, keepdim=True)
    brightness = apply_gaussian_blur(grey, sigma_pixels).clamp(min=1e-9)
    lit_level = brightness.square().sum(dim=(2, 3), keepdim=True) / brightness.sum(dim=(2, 3), keepdim=True)
    return _MAX_THRESHOLD * lit_level / (1 + (brightness / (_DARK_LEVEL * lit_level)).square())


def _magnify_kernels(kernels: Tensor, scale: float) -> Tensor:
    """Magnifies centred (..., height, width) kernels, and keeps their sums."""
    if scale == 1:
        return kernels
    magnified = magnify_psf(kernels.numpy(force=True), scale) / scale**2
    return torch.as_tensor(magnified, device=kernels.device)
