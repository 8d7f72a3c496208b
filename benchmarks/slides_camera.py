"""Trains a simulated camera on slides that fill 40% of its frame, and scores full-field photographs.

The faulty camera has 40% vignetting, a fixed pattern, dust and a rotated PSF. `recovered` is the fraction of
the gap between `mmcn` on that camera and `mmcn` on a faultless one that `--view scene` closes. SHARED holds
data/photos. Each case takes --minutes, and half a minute more.
"""

import argparse
import json
import tempfile
from pathlib import Path

import faulty_camera
import numpy as np
import torch
from faulty_camera import APERTURE_SHAPE, FRAME_SHAPE, NOISE_FRACTION, PHOTO_GAMMA, measure_psnr

import lensrecon
from lensrecon.physics.images import crop_or_pad, resize_image
from lensrecon.physics.magnification import magnify_psf
from lensrecon.simulation.camera import SimulatedCamera
from lensrecon.slideshow.drawing import draw_slide
from lensrecon.slideshow.manifest import MANIFEST_FILE_NAME

CASES = {"faulty": (True, True), "faulty-no-psf": (True, False), "faultless": (False, True)}
"""Whether the camera has faults, and whether `train` is given a PSF."""
SLIDE_COUNT, SLIDE_SIZE, SCREEN_SHAPE = 60, (640, 360), (106, 188)
PAIR_NOISE_FRACTION = 0.004
"""`pair` averages several frames of each slide."""
FOCUS_VALUES = (1.0, 1.08)
SCORED_COUNT = 12


def measure_case(case: str, shared: Path, directory: Path, minutes: float, seed: int) -> dict[str, object]:
    (has_faults, has_psf), rng = CASES[case], np.random.default_rng(seed)
    camera = SimulatedCamera.from_mask(rng, "contour", FRAME_SHAPE, APERTURE_SHAPE, 0)
    true_psf = psf = camera.calibration_psf
    response, photos = faulty_camera.draw_sensor_response(rng), faulty_camera.list_photos(shared, rng)
    if has_faults:
        psf = faulty_camera.rotate_psf(true_psf)
    else:
        response = torch.ones_like(response)
    slide_rng = np.random.default_rng(0)
    slides = np.stack([draw_slide(slide_rng, index, SLIDE_SIZE) for index in range(SLIDE_COUNT)])
    truths = resize_image((torch.from_numpy(slides).permute(0, 3, 1, 2) / 255) ** PHOTO_GAMMA, SCREEN_SHAPE)
    captures = camera.capture(crop_or_pad(truths, FRAME_SHAPE), PAIR_NOISE_FRACTION) * response
    faulty_camera.save_images(directory / "pairs/raw", captures)
    faulty_camera.save_images(directory / "pairs/truth", truths)
    (directory / "pairs" / MANIFEST_FILE_NAME).write_text('{"sensor_options": {}, "black_level": 0}')
    weights = directory / "camera.safetensors"
    lensrecon.train(directory / "pairs", psf[0].numpy() if has_psf else None, minutes=minutes, output=weights)

    scenes, figures = faulty_camera.load_scenes(photos[:SCORED_COUNT], FRAME_SHAPE), {}
    for focus in FOCUS_VALUES:
        magnified_psf = torch.from_numpy(magnify_psf(true_psf.numpy(), focus))
        captures = SimulatedCamera(rng, magnified_psf, FRAME_SHAPE, 0).capture(scenes, NOISE_FRACTION)
        faultless = measure_psnr(captures, scenes, psf=true_psf[0].numpy())
        general = measure_psnr(captures * response, scenes, psf=psf[0].numpy())
        trained = measure_psnr(captures * response, scenes, model=weights, view="scene")
        recovered = round((trained - general) / (faultless - general), 2) if has_faults else None
        figures[f"focus {focus:g}"] = {
            "mmcn": general,
            "scene": trained,
            "faultless": faultless,
            "recovered": recovered,
        }
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument(
        "--seed", type=int, default=0, help="chooses the mask, the faults and the photographs"
    )
    arguments = parser.parse_args()
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as directory:
            figures = measure_case(case, arguments.shared, Path(directory), arguments.minutes, arguments.seed)
            print(json.dumps({"case": case} | figures), flush=True)
