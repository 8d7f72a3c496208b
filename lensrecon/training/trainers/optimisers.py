"""Which parameters each way of training updates, and at which peak learning rates.

The rates are empirical, unless they are the papers'. Checkpoints store the moments by parameter index, so the
order of the groups is fixed.
"""

from lensrecon.models.camera.model import CameraModel
from lensrecon.models.layers.convolution import split_parameters
from lensrecon.models.trained import TrainedModel
from lensrecon.optim.optimiser import Optimiser, ParameterGroup

PAPER_INITIAL_LEARNING_RATE, PAPER_FINAL_LEARNING_RATE = 1e-4, 1e-6
"""From Zeng and Lam 2021."""
PENALTY_LEARNING_RATE = 2e-2
"""For the logarithms of ADMM penalties."""
NETWORK_STAGE_CAMERA_SCALE = 0.25
"""Scales the camera's rates while the network trains, as the camera is nearly converged by then."""
PHYSICS_LEARNING_RATE_SCALE = 0.2
"""For the fitted physics, relative to its solver. Larger noisy steps would spoil the fit."""
_QUICK_LEARNING_RATE = 2e-3
_UNET_ADAM_LEARNING_RATE, _UNET_MUON_LEARNING_RATE = 3e-4, 6e-4
_PENALTY_NAME_PREFIXES = ("admm.", "prior")


def list_camera_groups(camera: CameraModel, scale: float, prior_scale: float = 1) -> list[ParameterGroup]:
    """`scale` multiplies every rate, and `prior_scale` also that of the learned priors.

    A linear camera trains only on its own simulation, which can improve its solver but not its physics.
    """
    if (optics := camera.optics) is None:
        return _list_rendering_groups(camera, scale)
    solver_groups: list[ParameterGroup] = [
        (optics.admm.parameters(), 0.06 * scale),
        ([optics.support], 0.1 * scale),
        (optics.priors.parameters(), 1e-3 * scale * prior_scale),
    ]
    if camera.is_linear:
        return solver_groups
    scale *= PHYSICS_LEARNING_RATE_SCALE
    # The truth's loss sees only the screen, so its steps would spoil the physics for the rest of the field.
    optics_scale = 0 if camera.default_view == "scene" else scale
    return [
        *_list_rendering_groups(camera, scale),
        *solver_groups,
        ([optics.variation], 0.01 * optics_scale),
        ([optics.log_gain, optics.offset], 5e-4 * optics_scale),
    ]


def build_mmcn_optimiser(model: TrainedModel, trains_camera: bool, scale: float = 1) -> Optimiser:
    """Uses Muon for the U-Net's kernels. `scale` multiplies the rates of the convolutional networks."""
    assert model.calibration is not None
    kernels, others = split_parameters(model.mmcn.unet)
    groups: list[ParameterGroup] = [
        (others, _UNET_ADAM_LEARNING_RATE * scale),
        (model.mmcn.admm.parameters(), PENALTY_LEARNING_RATE),
    ]
    if trains_camera:
        groups += list_camera_groups(model.calibration, NETWORK_STAGE_CAMERA_SCALE, scale)
    return Optimiser(groups, (kernels, _UNET_MUON_LEARNING_RATE * scale))


def build_adam_optimiser(model: TrainedModel, trains_camera: bool, schedule: str) -> Optimiser:
    """Uses Adam alone, as the papers do. `schedule` is the value of `--schedule`."""
    assert model.calibration is not None
    parameters = {
        name: value for name, value in model.network.named_parameters() if not name.startswith("coarse.")
    }
    if schedule == "paper":
        camera_groups = list_camera_groups(model.calibration, 1) if trains_camera else []
        trained = [*parameters.values(), *(value for group, _ in camera_groups for value in group)]
        return Optimiser(
            [(trained, PAPER_INITIAL_LEARNING_RATE)], schedule=_compute_paper_factor, betas=(0.9, 0.999)
        )
    penalties = [value for name, value in parameters.items() if name.startswith(_PENALTY_NAME_PREFIXES)]
    others = [value for name, value in parameters.items() if not name.startswith(_PENALTY_NAME_PREFIXES)]
    return Optimiser([(others, _QUICK_LEARNING_RATE), (penalties, PENALTY_LEARNING_RATE)])


def _compute_paper_factor(progress: float) -> float:
    return 1 + progress * (PAPER_FINAL_LEARNING_RATE / PAPER_INITIAL_LEARNING_RATE - 1)


def _list_rendering_groups(camera: CameraModel, scale: float) -> list[ParameterGroup]:
    rendering = camera.rendering
    return [
        ([rendering.colour], 2e-3 * scale),
        ([rendering.log_gain], 5e-3 * scale),
        ([rendering.shift], 2e-4 * scale),
        ([rendering.log_tint], 2e-3 * scale),
        ([rendering.log_gamma, rendering.shoulder], 5e-3 * scale),
        ([rendering.black], 2e-4 * scale),
    ]
