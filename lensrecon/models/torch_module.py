"""Weights and their camera as one torch module, which is differentiable and has no branch on data."""

from collections.abc import Callable
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensrecon.models.camera.model import CameraModel
from lensrecon.models.camera.scene_view import correct_scene_captures
from lensrecon.models.layers.convolution import RGB_CHANNEL_COUNT
from lensrecon.models.trained import TrainedModel
from lensrecon.physics.operator import Operator
from lensrecon.physics.tiled_mask import restrict_to_resolved_field
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.black_level import broadcast_levels


class ReconstructionModule(nn.Module):
    """Maps linear (batch, channels, height, width) captures, with white at 1, to non-negative results."""

    psf: Tensor | None

    def __init__(
        self, model: TrainedModel, psf: Tensor | None = None, scene_camera: CameraModel | None = None
    ) -> None:
        """General weights need a (1 or 3, height, width) `psf` or, for the scene view, a `scene_camera`."""
        super().__init__()
        self.model, self.scene_camera = model, scene_camera
        self.register_buffer("psf", psf)
        self.eval()
        self._prepare_operators()

    def forward(self, captures: Tensor) -> Tensor:
        self._validate_captures(captures)
        camera = self.scene_camera or self.model.calibration
        if camera is None:
            return self._solve_general(captures).clamp(min=0)
        captures = F.avg_pool2d(captures, camera.downsample)
        if camera.ambient is not None:
            captures = captures - camera.ambient
        elif camera.black:
            # As for a file: the user may have subtracted the black level that the training captures had.
            levels = captures.new_tensor(broadcast_levels(camera.black, captures.shape[1]).tolist())
            minima = captures.mean(dim=1, keepdim=True).amin((2, 3), keepdim=True)
            has_black_level = minima >= levels.min() / 2
            captures = captures - levels * has_black_level
        if self.scene_camera:
            captures = correct_scene_captures(self._operator, camera, camera.match_channels(captures))
        return self.model(self._operator, captures).clamp(min=0)

    def _solve_general(self, captures: Tensor) -> Tensor:
        channel_count = captures.shape[1]
        if channel_count == RGB_CHANNEL_COUNT:
            return restrict_to_resolved_field(self._operator, self.model(self._operator, captures))
        grey_captures = captures.flatten(0, 1)[:, None]
        scenes = restrict_to_resolved_field(
            self._grey_operator, self.model(self._grey_operator, grey_captures)
        )
        return scenes[:, 0].unflatten(0, (-1, channel_count))

    def _validate_captures(self, captures: Tensor) -> None:
        camera = self.scene_camera or self.model.calibration
        expected_shape = camera.capture_shape if camera else self._operator.sensor
        has_expected_shape = captures.ndim == 4 and captures.shape[-len(expected_shape) :] == expected_shape
        if not (has_expected_shape and captures.dtype == torch.float32):
            sizes = ", ".join(map(str, expected_shape if camera else ("channels", *expected_shape)))
            problem = f"captures are {captures.dtype} of shape {tuple(captures.shape)}."
            raise LensreconError(problem, f"Give float32 of shape (batch, {sizes}).", "load_module")

    @torch.inference_mode(False)
    @torch.no_grad()
    def _prepare_operators(self) -> None:
        """Builds the operators on the module's device, and fills their caches, which `torch.export` needs."""
        camera = self.scene_camera or self.model.calibration
        if camera is not None:
            self._operator = camera.build_operator()
            self(camera.psf.new_ones(1, *camera.capture_shape))
            return
        assert self.psf is not None
        self._operator = self._grey_operator = Operator.from_psf(self.psf)
        self(self.psf[None])
        if len(self.psf) > 1:
            grey_psf = self.psf.mean(dim=0, keepdim=True)
            self._grey_operator = Operator.from_psf(grey_psf)
            self(grey_psf[None])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Rebuilds the operators if `to`, `cuda` or a similar method has changed the device."""
        super()._apply(fn, recurse)
        if next(self.parameters()).device != self._operator.device:
            self._prepare_operators()
        return self
