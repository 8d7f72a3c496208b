"""A network with its model card and its camera model: the content of a weights file."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from lensrecon.models.camera.model import CameraModel
from lensrecon.models.layers.unrolled_admm import Guidance
from lensrecon.models.mmcn.iterates import AdmmIterates
from lensrecon.models.mmcn.network import Mmcn
from lensrecon.models.registry import DEFAULT_MODEL, lookup_model, resolve_callable
from lensrecon.physics.arrays import Shape
from lensrecon.physics.measurement import Measurement
from lensrecon.physics.operator import Operator
from lensrecon.runtime.devices import has_fast_bfloat16
from lensrecon.runtime.errors import LensreconError

MAX_END_TO_END_PIXELS = 700_000
"""Up to this frame size, backpropagation through all of `mmcn` takes under about 2 GB."""


class TrainedModel(nn.Module):
    """A network with its card and, if it was trained for one camera, the model of that camera.

    Captures are (batch, channels, height, width), linear, with white at 1.
    """

    def __init__(
        self,
        network: nn.Module,
        widths: Sequence[int],
        calibration: CameraModel | None = None,
        card: dict[str, str] | None = None,
        architecture: str = DEFAULT_MODEL,
    ) -> None:
        super().__init__()
        self.network, self.widths, self.calibration = network, tuple(widths), calibration
        self.card, self.architecture = card or {}, architecture

    @classmethod
    def from_architecture(
        cls,
        architecture: str,
        widths: Sequence[int],
        calibration: CameraModel,
        card: dict[str, str] | None = None,
    ) -> Self:
        """Returns an untrained network of the registry's model `architecture`."""
        model = lookup_model(architecture)
        if not (model and model.network):
            remedy = "Install the package that provides it, or upgrade lensrecon."
            raise LensreconError(f"needs the model {architecture}, which is not installed.", remedy)
        build_network = resolve_callable(model.network)
        network = build_network(calibration.build_operator(), calibration.scene_channels, tuple(widths))
        return cls(network, widths, calibration, card, architecture)

    def attach_camera(self, camera: CameraModel) -> None:
        """Makes these the weights of one camera.

        That removes the refinement: it corrects the general U-Net's errors, and training changes that U-Net.
        """
        self.calibration = camera
        if self.is_mmcn:
            self.mmcn.refinement = None

    @property
    def is_mmcn(self) -> bool:
        """If so, `train` fits the camera's optics for it, and simulates pairs."""
        return isinstance(self.network, Mmcn)

    @property
    def mmcn(self) -> Mmcn:
        assert isinstance(self.network, Mmcn)
        return self.network

    @property
    def can_train_end_to_end(self) -> bool:
        assert self.calibration is not None
        return math.prod(self.calibration.frame_shape) <= MAX_END_TO_END_PIXELS

    def forward(self, operator: Operator, captures: Tensor, size: Shape | None = None) -> Tensor:
        """Returns results in the ground truth's geometry and values, at its size or at `size`."""
        return self.render_scenes(self.reconstruct_scenes(operator, captures), size)

    def reconstruct_scenes(self, operator: Operator, captures: Tensor, regularisation: float = 1.0) -> Tensor:
        """Returns linear (batch, channels, height, width) scenes, registered to the captures."""
        if self.calibration is None:
            return self.network(operator, captures, regularisation)
        if operator.valid_mask is not None and self.calibration.scene_channels == 1:
            grey_mask = operator.valid_mask.all(dim=-3, keepdim=True)
            operator = dataclasses.replace(operator, valid_mask=grey_mask)
        if self.calibration.optics:
            return self.mmcn.refine_iterates(self.compute_iterates(operator, captures))
        return self.network(operator, self._match_channels(captures))

    def compute_iterates(self, operator: Operator, captures: Tensor) -> AdmmIterates:
        """Runs the coarse solver or the fitted optics, and the ADMM blocks, which precede the U-Net."""
        if self.calibration and self.calibration.optics:
            return self.mmcn.compute_guided_iterates(operator, *self.compute_guidance(operator, captures))
        is_binned = self.mmcn.binning == "always"
        return self.mmcn.compute_iterates(operator, self._match_channels(captures), is_binned)

    def compute_guidance(self, operator: Operator, captures: Tensor) -> tuple[Measurement, Guidance]:
        """Corrects captures by the fitted optics. Any coarse solver then removes the remaining error."""
        assert self.calibration is not None and self.calibration.optics is not None
        measurement, guidance = self.calibration.optics(operator, self._match_channels(captures))
        coarse_solver = self.mmcn.coarse
        if coarse_solver is None:
            return measurement, guidance
        with torch.no_grad():
            estimate = coarse_solver(operator, measurement)
        measurement, coarse_guidance = coarse_solver.correct_measurement(operator, measurement, estimate)
        return measurement, guidance._replace(prior_mean=coarse_guidance.prior_mean)

    def to_half_precision(self) -> Self:
        """Returns a copy whose convolutions work in bfloat16, or itself where that is no quicker."""
        if not (self.is_mmcn and has_fast_bfloat16(self.mmcn.admm.start.device)):
            return self
        model = copy.deepcopy(self, {id(self.calibration): self.calibration})
        for layer in model.network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.bfloat16()
        return model

    def render_scenes(self, scenes: Tensor, size: Shape | None = None) -> Tensor:
        """Maps linear (batch, channels, height, width) scenes to the ground truth's view, if there is one."""
        return scenes if self.calibration is None else self.calibration.rendering(scenes, size)

    def _match_channels(self, captures: Tensor) -> Tensor:
        return captures if self.calibration is None else self.calibration.match_channels(captures)
