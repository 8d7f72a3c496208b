"""`load_module`: any weights as a torch module, for a user's own torch code."""

from pathlib import Path

import torch
from torch import Tensor, nn

from lensrecon.io.sources import PathLike, Source
from lensrecon.models.camera.model import View
from lensrecon.models.mmcn.binning import BinningMode
from lensrecon.models.registry import DEFAULT_MODEL, find_model
from lensrecon.models.storage.general import load_general_model
from lensrecon.models.storage.weights import load_weights
from lensrecon.models.torch_module import ReconstructionModule
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.memory import raise_mmap_threshold
from lensrecon.sensor.prepared_psf import read_psf


def load_module(
    model: PathLike = DEFAULT_MODEL,
    psf: Source | None = None,
    *,
    view: View | None = None,
    binned: bool = False,
) -> nn.Module:
    """Returns a differentiable module, on the CPU and in evaluation mode, that `torch.export` accepts.

    It maps linear float32 captures of shape (batch, channels, height, width), with white at 1, to results.
    It does not focus, and does not look for hot pixels, saturation or an unknown black level.

    Args:
        model: The name of shipped weights, or the path of a weights file.
        psf: Grey or RGB, of the captures' size. Weights for one camera hold their own.
        view: For weights of one camera, as for `reconstruct`. None is their default.
        binned: Whether general weights solve on 2x2 bins, which `reconstruct` decides for each frame.
    """
    _, entry = find_model(model)
    if entry.weights is None:
        raise LensreconError("has no weights.", "Give mmcn, or a weights file.", model)
    if view not in (None, "truth", "scene"):
        raise LensreconError(f"view={view!r} is unknown.", "Give 'truth' or 'scene'.", model)
    trained = load_weights(Path(entry.weights))
    raise_mmap_threshold()
    binning: BinningMode = "always" if binned else "never"
    camera = trained.calibration
    if camera is None:
        if view == "truth":
            raise LensreconError("has no ground truth, so view='truth' does not apply.", "Omit view.", model)
        trained.mmcn.binning = binning
        return ReconstructionModule(trained, _read_psf_planes(psf, model))
    if psf is not None:
        raise LensreconError("holds its own camera.", "Omit psf.", model)
    if (view or camera.default_view) == "truth":
        if binned:
            raise LensreconError("was trained at one resolution.", "Omit binned.", model)
        return ReconstructionModule(trained)
    general = load_general_model()
    general.mmcn.binning = binning
    return ReconstructionModule(general, scene_camera=camera)


def _read_psf_planes(psf: Source | None, model: PathLike) -> Tensor:
    """Returns (1 or 3, height, width)."""
    if psf is None:
        raise LensreconError("needs the camera's PSF.", "Give it as the second argument.", model)
    planes = torch.tensor(read_psf(psf))
    if len(planes) not in (1, 3):
        problem = f"the PSF has {len(planes)} channels."
        raise LensreconError(problem, "Load one module for each channel.", model)
    return planes
