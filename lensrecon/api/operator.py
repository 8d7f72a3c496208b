"""`Operator`: the camera's forward model, for a user's own torch code."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lensrecon.io.sources import Source, get_path
from lensrecon.physics import operator as physics
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.memory import raise_mmap_threshold
from lensrecon.sensor.prepared_psf import read_psf


class Operator(nn.Module):
    """Convolves (batch, channels, height, width) scenes with a PSF, and crops them to the sensor.

    Each channel of the PSF is scaled to unit sum. A file also loses its pedestal and hot pixels, as it does
    for `reconstruct`. A PSF that is a `Parameter` is this module's parameter.
    """

    psf: Tensor

    def __init__(self, psf: Source) -> None:
        super().__init__()
        values = read_psf(psf) if get_path(psf) else psf
        if isinstance(values, Tensor):
            tensor = values
        else:
            tensor = torch.from_numpy(np.array(values, np.result_type(np.asarray(values), np.float32)))
        planes = _to_planar(tensor.detach())
        has_valid_shape = planes.ndim == 3 and len(planes) in (1, 3)
        if not (has_valid_shape and planes.isfinite().all() and (planes.sum((1, 2)) > 0).all()):
            problem = (
                f"a PSF of shape {tuple(tensor.shape)} is not a finite grey or RGB image with light in it."
            )
            raise LensreconError(problem, "Give height x width, with any RGB first or last.", "Operator")
        if isinstance(tensor, nn.Parameter):
            self.psf = tensor
        else:
            self.register_buffer("psf", tensor)
        raise_mmap_threshold()
        self._cached: _CachedOperator | None = None

    @property
    def device(self) -> torch.device:
        return self.psf.device

    def forward(self, scene: Tensor) -> Tensor:
        """Returns the noiseless capture of a (batch, channels, height, width) scene, in the same shape."""
        scene = torch.as_tensor(scene, device=self.device)
        return self._get_operator(scene)(scene)

    def adjoint(self, capture: Tensor) -> Tensor:
        """Applies the adjoint of `forward` to a (batch, channels, height, width) capture."""
        capture = torch.as_tensor(capture, device=self.device)
        return self._get_operator(capture).adjoint(capture)

    @torch.no_grad()
    def norm(self) -> float:
        """Returns the largest singular value. Its square is the Lipschitz constant of least squares."""
        return self._get_operator(_to_planar(self.psf).float()).norm()

    def _get_operator(self, images: Tensor) -> physics.Operator:
        """Returns the operator for (..., height, width) images. It is cached until the PSF changes."""
        psf = _to_planar(self.psf).to(images.dtype)
        height, width = psf.shape[1:]
        if images.shape[-2:] != (height, width) or images.dtype not in (torch.float32, torch.float64):
            actual = f"{images.dtype} {tuple(images.shape)}"
            problem = f"takes float32 or float64 images of {height}x{width}, not {actual}."
            raise LensreconError(problem, "Give (batch, channels, height, width).", "Operator")
        # Half a frame of margin makes the convolution linear for any PSF, however training changes it.
        canvas = (physics.next_fast_length(height * 3 // 2), physics.next_fast_length(width * 3 // 2))
        if psf.requires_grad and torch.is_grad_enabled():
            return physics.Operator.from_psf(psf, canvas=canvas)
        # Tensors from inference mode cannot be used with autograd later.
        key = (psf.dtype, psf.device, torch.is_inference_mode_enabled())
        if self._cached is None or self._cached.key != key or not self._cached.psf.equal(psf):
            psf = psf.detach().clone()
            self._cached = _CachedOperator(key, psf, physics.Operator.from_psf(psf, canvas=canvas))
        return self._cached.operator


class _CachedOperator(NamedTuple):
    key: object
    psf: Tensor
    operator: physics.Operator


def _to_planar(psf: Tensor) -> Tensor:
    """Takes a grey PSF, or one with its colour axis first or last, to (channels, height, width)."""
    psf = psf.squeeze()
    if psf.ndim == 2:
        return psf[None]
    return psf.movedim(-1, 0) if psf.shape[-1:] == (3,) else psf
