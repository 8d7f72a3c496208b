"""Tiny networks in which no parameter has its initial value."""

import torch

from lensrecon.calibration.optics_setup import add_optics
from lensrecon.models.camera.model import CameraModel
from lensrecon.models.camera.schedule import PAIRED_SCHEDULE
from lensrecon.models.mmcn.network import Mmcn
from lensrecon.models.mmcn.sizes import MmcnSizes
from lensrecon.models.trained import TrainedModel
from lensrecon.physics.operator import Operator
from tests.support.synthetic import make_speckle_psf

FRAME_SHAPE = (40, 52)
PSF = torch.from_numpy(make_speckle_psf(FRAME_SHAPE)[None]).float()
GENERAL_SIZES = MmcnSizes(
    (8, 12, 16), 2, coarse_stage_count=2, coarse_block_count=2, refinement_widths=(8, 8)
)
CAMERA_SIZES = MmcnSizes((8, 12, 16), 3)
GENERAL_KINDS = ["general", "general, binned"]
MODEL_KINDS = [*GENERAL_KINDS, "camera", "camera, binned"]


def perturb_parameters(module):
    generator = torch.Generator().manual_seed(0)
    for parameter in module.parameters():
        parameter.data += 0.02 * torch.randn(parameter.shape, generator=generator)
    return module.eval()


def make_tiny_model(kind):
    """Returns a model of one of MODEL_KINDS, and its operator."""
    binning = "always" if "binned" in kind else "never"
    torch.manual_seed(0)
    if kind in GENERAL_KINDS:
        model = TrainedModel(
            Mmcn(GENERAL_SIZES, binning, True), GENERAL_SIZES.widths, card={"summary": "café"}
        )
        return perturb_parameters(model), Operator.from_psf(PSF)
    camera = CameraModel(PSF, (3, 80, 104), 2, (3, *FRAME_SHAPE), 3)
    add_optics(camera, 0)
    if binning == "always":
        camera.optics.enable_warm_start(PAIRED_SCHEDULE)
    for buffer in (camera.optics.field, camera.optics.amplitude, camera.optics.envelope):
        buffer.uniform_()
    camera.rendering.shoulder.data += 0.5
    model = perturb_parameters(TrainedModel(Mmcn(CAMERA_SIZES, binning), CAMERA_SIZES.widths, camera))
    return model, camera.build_operator()
