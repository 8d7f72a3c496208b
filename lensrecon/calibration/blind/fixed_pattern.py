"""The sensor's fixed pattern, which is too fine for the coarse canvas, from full-resolution residuals."""

import torch
from torch import Tensor

from lensrecon.calibration.optics_setup import correct_fixed_pattern
from lensrecon.models.camera.optics import Optics
from lensrecon.models.trained import TrainedModel
from lensrecon.physics.operator import Operator

_SIGNAL_FLOOR_FRACTION = 0.05
"""The fraction of its mean that is added to the signal before dividing by it. An empirical choice."""


def reconstruct_canvas(model: TrainedModel, operator: Operator, capture: Tensor) -> Tensor:
    """Maps a (channels, height, width) capture to a (channels, *canvas) scene, coarse outside the frame."""
    measurement, guidance = model.compute_guidance(operator, capture[None])
    assert guidance.prior_mean is not None
    scene = operator.to_canvas(guidance.prior_mean) * measurement.scale
    iterates = model.mmcn.compute_guided_iterates(operator, measurement, guidance)
    operator.crop(scene).copy_(model.mmcn.refine_iterates(iterates))
    return scene[0].relu()


def compute_residual(optics: Optics, operator: Operator, capture: Tensor, scene: Tensor) -> Tensor:
    """Returns the corrected (channels, height, width) capture minus the projection of its scene."""
    return optics.correct_captures(capture) - optics.project_scenes(operator, scene[None])[0]


def fit_fixed_pattern(model: TrainedModel, mean_captures: Tensor) -> None:
    """Corrects the model's flat field, from the (2, channels, height, width) means of two sets of captures.

    The mean of many scenes is smooth, so the solver leaves the pattern in the residual.
    """
    assert model.calibration is not None and model.calibration.optics is not None
    optics, operator = model.calibration.optics, model.calibration.build_operator()
    relative_residuals = []
    for capture in mean_captures:
        residual = compute_residual(optics, operator, capture, reconstruct_canvas(model, operator, capture))
        signal = optics.correct_captures(capture).abs().mean(dim=0)
        signal = signal + _SIGNAL_FLOOR_FRACTION * signal.mean()
        relative_residuals.append(residual.mean(dim=0) / signal)
    correct_fixed_pattern(optics, torch.stack(relative_residuals))
