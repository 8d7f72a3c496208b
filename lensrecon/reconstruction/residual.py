"""The residual of `--residual`: the part of a capture that its result does not explain."""

import math
from typing import TYPE_CHECKING

import numpy as np

from lensrecon.physics.arrays import cached, compute_power, to_numpy
from lensrecon.physics.measurement import prepare_measurement
from lensrecon.physics.operator import Operator
from lensrecon.runtime.isolation import isolate_torch_state
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf

if TYPE_CHECKING:
    from lensrecon.models.camera.model import CameraModel

_NOISE_FREQUENCY_FRACTION = 0.15
"""The noise is measured in this fraction of the spectrum, where the least signal passes. Empirical."""


def compute_residual(capture: Capture, scene: np.ndarray, camera_model: CameraModel | None) -> np.ndarray:
    """Returns (capture - forward projection of the scene) / sigma, with a noise level sigma for each channel.

    Args:
        capture: The solver's input.
        scene: The solver's output, (channels, height, width), linear and registered to the capture.
        camera_model: That of trained weights, whose fitted optics are part of the projection.

    Returns:
        Float32 of the shape of `scene`. It is 0 where the capture is saturated.
    """
    image, saturated = capture.image, capture.saturated
    if len(scene) < len(image):  # Weights that were trained on grey truth.
        image = image.mean(axis=0, keepdims=True)
        saturated = None if saturated is None else saturated.any(axis=0, keepdims=True)
    operator = _build_operator(capture.prepared_psf, len(scene))
    if camera_model is not None and camera_model.optics is not None:
        difference = _subtract_fitted_projection(
            camera_model, image, scene.clip(0), capture.prepared_psf.focus
        )
    else:
        difference = image - operator(scene.clip(0))
    sigmas = [
        _estimate_noise(operator.select_channels(slice(index, index + 1)), channel)
        for index, channel in enumerate(image)
    ]
    residual = (difference / np.reshape(sigmas, (-1, 1, 1))).astype(np.float32)
    if saturated is not None:
        residual[saturated] = 0
    return residual


def _estimate_noise(operator: Operator, image: np.ndarray) -> float:
    """Returns the standard deviation of the white noise in one (height, width) channel, in its units."""
    measurement = prepare_measurement(operator, image[None, None])
    row_power, column_power = operator.get_gradient_powers()
    # A natural scene's power is inversely proportional to that of the gradient operator.
    signal_power = operator.transfer_power[0] / (row_power + column_power).clip(np.finfo(np.float32).eps)
    is_noise = signal_power <= np.quantile(signal_power, _NOISE_FREQUENCY_FRACTION)
    powers = compute_power(measurement.spectrum[0, 0][is_noise]) / image.size
    variance = np.median(powers) / math.log(2)  # The powers are exponentially distributed.
    return measurement.scale.item() * math.sqrt(variance) or 1.0


@isolate_torch_state()
def _subtract_fitted_projection(
    camera_model: CameraModel, image: np.ndarray, scene: np.ndarray, focus: float | None
) -> np.ndarray:
    """Takes and returns (channels, height, width), on the capture's scale.

    `focus` is the magnification that `--view scene` solved with. It is None under `--view truth`.
    """
    import torch

    from lensrecon.models.camera.scene_view import build_scene_operator, correct_scene_captures

    optics, operator = camera_model.optics, build_scene_operator(camera_model, focus or 1)
    assert optics is not None
    captures, scenes = (torch.tensor(array[None], device=operator.device) for array in (image, scene))
    if focus is None:
        difference = optics.correct_captures(captures) - optics.project_scenes(operator, operator.pad(scenes))
    else:
        difference = correct_scene_captures(operator, camera_model, captures, focus) - operator(scenes)
    return to_numpy(difference[0] / optics.compute_gain())


@cached
def _build_operator(prepared_psf: PreparedPsf, channel_count: int) -> Operator:
    return Operator.from_psf(prepared_psf.get_psf(channel_count), prepared_psf.binned_size)
