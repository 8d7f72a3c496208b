"""Fits to a screen that covers only part of the frame, as a phone's does."""

import numpy as np
import pytest
import torch

from lensrecon.calibration.initialisation import _estimate_centred_psf
from lensrecon.calibration.optics_setup import add_optics
from lensrecon.calibration.paired_fit import PairedFit
from lensrecon.models.camera.model import CameraModel
from lensrecon.physics.images import crop_or_pad
from lensrecon.simulation.camera import SimulatedCamera
from lensrecon.simulation.scenes import draw_shapes

FRAME_SHAPE, SCREEN_SHAPE = (48, 64), (24, 40)
HOMOGRAPHY = torch.tensor([40 / 64, 24 / 48, 1]).diag()


def capture_screen(pair_count, column_shift=0):
    """Returns the PSF, the captures and the truths of an exact camera."""
    rng = np.random.default_rng(0)
    camera = SimulatedCamera.from_mask(rng, "contour", FRAME_SHAPE, (40, 40), 0)
    truths = 0.8 * torch.stack([draw_shapes(rng, SCREEN_SHAPE)[:1] for _ in range(pair_count)])
    scenes = crop_or_pad(truths, FRAME_SHAPE).roll(column_shift, -1)
    return camera.calibration_psf, camera.capture(scenes, 0.003), truths


@pytest.mark.slow
def test_an_exact_camera_gets_no_false_vignetting():
    psf, captures, truths = capture_screen(20)
    camera = CameraModel(psf, (1, *FRAME_SHAPE), 1, (1, *SCREEN_SHAPE), 1)
    camera.rendering.homography.copy_(HOMOGRAPHY)
    optics = add_optics(camera, 0, 10)
    PairedFit(camera, captures, truths, 0).fit_camera(lambda *_: np.arange(80) / 80)
    log_gain = optics.compute_gain().detach().log()
    assert log_gain.std() < 0.02


@pytest.mark.parametrize("column_shift", [0, 12])
def test_without_a_psf_the_screen_is_centred_unless_that_cuts_the_psf_off(column_shift):
    psf, captures, truths = capture_screen(12, column_shift)
    arbitrary_translation = torch.tensor([[0, 0, -0.2], [0, 0, 0.1], [0, 0, 0]])
    estimate, homography = _estimate_centred_psf(HOMOGRAPHY + arbitrary_translation, captures, truths)
    assert homography[:2, 2].tolist() == pytest.approx([column_shift / 32, 0], abs=0.07)
    remaining_shift = round(column_shift - 32 * float(homography[0, 2]))
    assert np.corrcoef(estimate.ravel(), psf.roll(remaining_shift, -1).ravel())[0, 1] > 0.8
