"""`demo`: simulates a capture of a drawn scene, and compares the models on it."""

from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from PIL import Image, ImageDraw

from lensrecon.api.reconstruct import reconstruct
from lensrecon.evaluation.scores import score_image
from lensrecon.io.filesystem import require_picture_suffix
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.images import to_interleaved, to_picture
from lensrecon.io.output.sheets import draw_contact_sheet
from lensrecon.io.sources import PathLike
from lensrecon.reconstruction.options import DemoOptions
from lensrecon.runtime.isolation import isolate_torch_state
from lensrecon.runtime.options import validate_options
from lensrecon.simulation.camera import SimulatedCamera
from lensrecon.simulation.scenes import to_tensor

# The simulated camera's sizes, in pixels, and its faults are design choices.
_HEIGHT, _WIDTH = 240, 320
_APERTURE_PIXELS = (192, 192)
_MISMATCH = 0.3
"""On the scale of `simulate --mismatch`, where 1 is a typical home-built camera."""
_NOISE_FRACTION = 0.004
"""Of the capture's mean."""


@isolate_torch_state()
def demo(output: PathLike = "lensrecon-demo.png", **options: Unpack[DemoOptions]) -> dict[str, float]:
    """Saves the comparison picture, and returns each model's PSNR at the best-fitting exposure."""
    path, options = Path(output), validate_options(DemoOptions, options, "demo")
    require_picture_suffix(path)
    guard = WriteGuard(overwrite=options["overwrite"])
    guard.prepare([path])
    scene = to_tensor(_draw_scene())
    camera = SimulatedCamera.from_mask(
        np.random.default_rng(0), "diffuser", (_HEIGHT, _WIDTH), _APERTURE_PIXELS, _MISMATCH
    )
    psf, capture = camera.calibration_psf.numpy(), camera.capture(scene, noise=_NOISE_FRACTION).numpy()
    panels = {"scene": scene.numpy(), "PSF": psf / psf.max() * 2, "raw capture": capture / capture.max()}
    scores = {}
    for model in ("wiener", "admm", "mmcn"):
        result = reconstruct(capture, psf, model, device=options["device"]).transpose(2, 0, 1)
        scores[model], _ = score_image(torch.from_numpy(result), scene, fit_gain=True)
        panels[f"{model}: {scores[model]:.1f} dB"] = result
    pictures = [
        (name, to_picture(to_interleaved(image), auto_expose=False)) for name, image in panels.items()
    ]
    guard.write_image(path, draw_contact_sheet(pictures, column_count=3))
    return scores


def _draw_scene() -> Image.Image:
    """Draws a sky gradient, the sun, mountains, a field, a house and two lines of text."""
    picture = Image.new("RGB", (_WIDTH, _HEIGHT))
    draw = ImageDraw.Draw(picture)
    for row in range(35, 205):
        fraction = (row - 35) / 170
        draw.line(
            [45, row, 275, row],
            (int(20 + 230 * fraction), int(60 + 90 * fraction), int(170 - 110 * fraction)),
        )
    draw.ellipse([200, 100, 240, 140], "#fff0a0")
    draw.polygon([45, 180, 100, 110, 140, 155, 175, 125, 240, 180], "#38305c")
    draw.rectangle([45, 180, 275, 204], "#1f6b3a")
    draw.rectangle([215, 165, 250, 192], "#eeeeee")
    draw.polygon([210, 165, 232, 148, 255, 165], "#c02a20")
    draw.rectangle([228, 175, 237, 192], "#402010")
    draw.text((160, 66), "lensrecon", "white", anchor="mm", font_size=40)
    draw.text((120, 192), "no lens needed", "white", anchor="mm", font_size=16)
    return picture
