"""The estimator's inputs: a stage's scene and residual, and how well each camera fault would explain them.

The two faults are parallax and vignetting, in that order. The scale factors in this file bring each input
to about unit size. They are empirical, and saved weights depend on them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lensrecon.models.coarse.problem import CoarseProblem
from lensrecon.physics.operator import Operator
from lensrecon.physics.parallax import compute_parallax_spectrum
from lensrecon.runtime.devices import is_eager_cpu

PLANE_COUNT = 12
STATISTIC_COUNT = 13
"""Without the one-hot index of the stage."""
STAGE_INDEX_COLUMN = 9
"""The column of the statistics at which that index starts."""
_MAX_COEFFICIENT = 2
"""Bounds the magnitude of a regression coefficient."""
_IMAGE_AXES = (1, 2, 3)


class FaultSignature(NamedTuple):
    """The effect of a fault with a coefficient of 1. Images are (batch, 3, *coarse canvas)."""

    light: Tensor
    """On the sensor."""
    artefact: Tensor
    """In the Wiener solution."""


class StageEvidence(NamedTuple):
    planes: Tensor
    """(batch, PLANE_COUNT, *coarse canvas)."""
    statistics: Tensor
    """(batch, STATISTIC_COUNT + stage count)."""
    scene_rms: Tensor
    """(batch, 1, 1, 1)."""
    artefacts: Tensor
    """(batch, 2 faults, 3, *coarse canvas)."""
    coefficients: Tensor
    """(batch, 2 faults, 2): how much of each fault is in the residual, and in the scene's negative values."""


class EvidenceBuilder:
    """Builds the estimator's inputs, and caches the terms that all stages of one problem share."""

    def __init__(
        self, problem: CoarseProblem, operator: Operator, wiener_filter: Tensor, conditions: Tensor
    ) -> None:
        """`wiener_filter` gave the first iterate, and `conditions` are (batch, 1, 1, 2)."""
        self._problem, self._operator = problem, operator
        self._wiener_filter, self._conditions = wiener_filter.detach(), conditions.flatten(1)
        self._vignetting = self._decode_fault(
            operator.to_spectrum(problem.capture * -problem.camera.squared_radii)
        )
        self._grey_vignetting_artefact = self._vignetting.artefact.mean(dim=1, keepdim=True)
        self._vignetting_magnitude = self._vignetting.artefact.abs().mean(_IMAGE_AXES, keepdim=True)
        geometry = (operator.sensor_mask, problem.camera.distances.clamp(max=2) - 1)
        self._geometry_planes = [plane.expand(len(problem.capture), -1, -1, -1) for plane in geometry]
        self._capture_plane = problem.capture.mean(dim=1, keepdim=True) - 1

    def compute_parallax_spectrum(self, scenes: Tensor) -> Tensor:
        """Returns the spectrum of the unit parallax term of (batch, 3, *coarse canvas) scenes."""
        camera = self._problem.camera
        return compute_parallax_spectrum(scenes, camera.offsets, camera.parallax_spectra)

    def build_evidence(
        self, scene: Tensor, residual: Tensor, faults: Tensor, stage_code: Tensor
    ) -> StageEvidence:
        """Only the planes of `scene` and `residual` carry gradients.

        Args:
            scene, residual: (batch, 3, *coarse canvas).
            faults: (batch, 2), as the previous stage estimated them.
            stage_code: (stage count,), one-hot.
        """
        fixed_scene, fixed_residual = scene.detach(), residual.detach()
        scene_rms = fixed_scene.square().mean(_IMAGE_AXES, keepdim=True).sqrt() + 1e-20
        residual_scale = scene_rms * self._problem.power.sqrt()
        negative_part = fixed_scene.clamp(max=0)
        parallax = self._decode_fault(self.compute_parallax_spectrum(fixed_scene))

        lights = torch.stack([parallax.light, self._vignetting.light], dim=1)
        artefacts = torch.stack([parallax.artefact, self._vignetting.artefact], dim=1)
        coefficients = torch.stack(
            [regress_gradients(fixed_residual, lights), regress_gradients(negative_part, artefacts)], dim=-1
        )
        parallax_statistics, vignetting_statistics = torch.asinh(20 * coefficients).unbind(1)

        errors = (fixed_residual, fixed_residual.diff(dim=-1), negative_part, parallax.artefact)
        magnitudes = [error.abs().mean(_IMAGE_AXES, keepdim=True) for error in errors]
        scales = [residual_scale, residual_scale, scene_rms, scene_rms, scene_rms]
        ratios = torch.cat([*magnitudes, self._vignetting_magnitude], dim=1) / torch.cat(scales, dim=1)
        log_ratios = (ratios.flatten(1) + 1e-4).log() / 2 + 2
        statistics = [
            log_ratios[:, :4],
            parallax_statistics,
            faults[:, :1],
            self._conditions,
            stage_code.expand(len(scene), -1),
            vignetting_statistics,
            4 * faults[:, 1:],
            log_ratios[:, 4:],
        ]
        planes = [
            scene / scene_rms,
            _compute_asinh(residual * (4 / residual_scale)) / 2,
            parallax.artefact.mean(dim=1, keepdim=True) * (2 / scene_rms),
            *self._geometry_planes,
            _compute_asinh(self._grey_vignetting_artefact / scene_rms),
            self._capture_plane,
        ]
        return StageEvidence(
            torch.cat(planes, dim=1), torch.cat(statistics, dim=1), scene_rms, artefacts, coefficients
        )

    def _decode_fault(self, spectrum: Tensor) -> FaultSignature:
        """Takes the spectrum of the light that a fault adds."""
        operator = self._operator
        light = operator.to_canvas(spectrum) * operator.sensor_mask
        return FaultSignature(light, operator.to_canvas(spectrum * self._wiener_filter))


def _compute_asinh(values: Tensor) -> Tensor:
    """Equals `torch.asinh`, which is not vectorised on a CPU and takes ten times as long."""
    if not is_eager_cpu(values):
        return values.asinh()
    signs = values.new_ones(()).copysign(values.detach())
    return signs * (signs * values + (values.square() + 1).sqrt()).log()


def regress_gradients(images: Tensor, patterns: Tensor) -> Tensor:
    """Returns the (batch, patterns) least-squares coefficients of each pattern's gradient in the image's.

    `images` are (batch, channels, height, width), and `patterns` (batch, patterns, channels, height, width).
    """
    images = images[:, None]
    products, powers = [], []
    for axis in (-2, -1):
        differences = patterns.diff(dim=axis).flatten(2)
        products.append(torch.linalg.vecdot(images.diff(dim=axis).flatten(2), differences))
        powers.append(torch.linalg.vecdot(differences, differences))
    coefficients = (products[0] + products[1]) / (powers[0] + powers[1] + 1e-8)
    return coefficients.clamp(-_MAX_COEFFICIENT, _MAX_COEFFICIENT)
