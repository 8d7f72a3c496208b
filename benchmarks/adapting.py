"""Times `adapt`, and scores it and `mmcn` on other captures than it was given.

SHARED holds data/dlmd, data/photos and tools/score.py. All cases take about 40 minutes.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import faulty_camera
import numpy as np
from dlmd_scoring import score_on_dlmd
from faulty_camera import APERTURE_SHAPE, FRAME_SHAPE, NOISE_FRACTION, measure_psnr

import lensrecon
from lensrecon.simulation.camera import SimulatedCamera

DLMD_CASES = {"dlmd-64": (64, 5), "dlmd-12": (12, 2)}
"""The number of captures, and the minutes."""
SCREEN_SHAPE, SMALL_SUBJECT_SHAPE = (144, 192), (40, 52)
SIMULATED_CASES = {
    "diffuser": ("diffuser", 1, SCREEN_SHAPE),
    "speckle": ("speckle", 1, SCREEN_SHAPE),
    "microlens": ("microlens", 1, SCREEN_SHAPE),
    "small-subjects": ("diffuser", 1, SMALL_SUBJECT_SHAPE),
    "exact": ("contour", 0, SCREEN_SHAPE),
    "vignetted": ("contour", 0, SCREEN_SHAPE),
}
"""The mask, the mismatch and the size of the scenes."""
GIVEN_COUNT, SCORED_COUNT, SIMULATED_MINUTES = 64, 12, 5


def run_adapt(captures: object, psf: object, minutes: float, weights: Path) -> dict[str, object]:
    start_time = time.perf_counter()
    adapted = lensrecon.adapt(captures, psf, minutes=minutes, output=weights)
    seconds = round(time.perf_counter() - start_time)
    return {
        "seconds": seconds,
        "helped": adapted.helped,
        "saving": adapted.saving,
        "estimated_gain": adapted.estimated_gain,
    }


def measure_dlmd(case: str, shared: Path, weights: Path) -> dict[str, object]:
    (count, minutes), dlmd = DLMD_CASES[case], shared / "data/dlmd"
    figures = run_adapt(sorted((dlmd / "train/raw").iterdir())[:count], dlmd / "psf.npy", minutes, weights)
    figures["mmcn"] = score_on_dlmd(shared, "--psf", dlmd / "psf.npy", fit="display")
    for view in ("scene", "truth"):
        figures[view] = score_on_dlmd(shared, "--model", weights, "--view", view, fit="display")
    return figures


def measure_simulation(case: str, shared: Path, weights: Path) -> dict[str, object]:
    (mask, mismatch, scene_shape), rng = SIMULATED_CASES[case], np.random.default_rng([*case.encode()])
    camera = SimulatedCamera.from_mask(rng, mask, FRAME_SHAPE, APERTURE_SHAPE, mismatch)
    photos, psf, response = faulty_camera.list_photos(shared, rng), camera.calibration_psf, 1
    if case == "vignetted":
        psf, response = faulty_camera.rotate_psf(psf), faulty_camera.draw_sensor_response(rng)
    psf = psf.permute(1, 2, 0).numpy()
    captures = (
        camera.capture(faulty_camera.load_scenes(photos[:GIVEN_COUNT], scene_shape), NOISE_FRACTION)
        * response
    )
    figures = run_adapt(list(captures.permute(0, 2, 3, 1).numpy()), psf, SIMULATED_MINUTES, weights)
    for layout, shape in {"same layout": scene_shape, "full field": FRAME_SHAPE}.items():
        scenes = faulty_camera.load_scenes(photos[-SCORED_COUNT:], shape)
        captures = camera.capture(scenes, NOISE_FRACTION) * response
        figures[layout] = {"mmcn": measure_psnr(captures, scenes, psf=psf)} | {
            view: measure_psnr(captures, scenes, model=weights, view=view) for view in ("scene", "truth")
        }
    return figures


if __name__ == "__main__":
    cases = [*DLMD_CASES, *SIMULATED_CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"))
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    arguments = parser.parse_args()
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as directory:
            measure = measure_dlmd if case in DLMD_CASES else measure_simulation
            figures = measure(case, arguments.shared, Path(directory) / "adapted.safetensors")
            print(json.dumps({"case": case} | figures), flush=True)
