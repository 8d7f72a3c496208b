"""Runs the papers' experiments at a small scale, with the same training time for each model.

SHARED holds data/dlmd and data/photos. Finished runs stay in the work directory, so the script resumes, and
several copies can share the experiments. It needs the lpips extra.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np
import torch
from measuring import print_table

import lensrecon
from lensrecon.evaluation import tables
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.images import to_interleaved, to_picture
from lensrecon.models.registry import MODELS
from lensrecon.physics.images import apply_gaussian_blur, crop_or_pad, make_centred_coordinates, warp_image
from lensrecon.simulation import diffraction, masks
from lensrecon.simulation.camera import SimulatedCamera
from lensrecon.simulation.scenes import sample_photo_crop
from lensrecon.training.data.photos import find_photos, load_photo

SENSOR_SHAPES = {"full": (160, 184), "cropped": (76, 108)}
"""An eighth of PhlatCam's."""
SCREEN_SHAPE, APERTURE_SHAPE = (72, 72), (88, 112)
DESIGN_GEOMETRY = diffraction.MaskGeometry(mask_pitch=2, pixel_pitch=6, distance=0.5, phase=math.tau)
BUILT_GEOMETRY = DESIGN_GEOMETRY._replace(distance=0.53, phase=0.9 * math.tau)
MOUNTING_ERROR_RADIANS = math.radians(1.5)
PHASE_RETRIEVAL_ITERATIONS, FABRICATION_BLUR_MASK_PIXELS, NOISE_FRACTION = 60, 0.4, 0.01
"""These and the two geometries are design choices."""
CROPS_PER_PHOTO, TEST_PHOTO_INTERVAL = 3, 10
BINNED_SCREEN_CROP = (30, 31, 105, 190)
"""Top, left, height and width in DLMD's binned frame. The rest of its frame is nearly black."""
PAPER_MODELS = [name for name, model in MODELS.items() if model.network and not model.weights]
PHLATCAM_MODELS = ("flatnet", "le-admm-u", "mmcn-paper")


def write_input_image(path: Path, samples: np.ndarray) -> None:
    """Saves (height, width, channels) samples without provenance, so that commands read them as input."""
    WriteGuard(overwrite=True).write_image(path, samples, provenance=None)


def design_mask(rng: np.random.Generator) -> torch.Tensor:
    """Returns (rows, columns) heights, from 0 to 1, that focus green light into contours."""
    oversampling = round(DESIGN_GEOMETRY.pixel_pitch / DESIGN_GEOMETRY.mask_pitch)
    target_amplitude = (
        masks.draw_contour_pattern(rng, APERTURE_SHAPE).sqrt().kron(torch.ones(oversampling, oversampling))
    )
    # Both are in mask pixels. The geometry has its pitches in micrometres, and its distance in millimetres.
    wavelength = diffraction.COLOUR_WAVELENGTHS[1] / DESIGN_GEOMETRY.mask_pitch
    distance = 1000 * DESIGN_GEOMETRY.distance / DESIGN_GEOMETRY.mask_pitch
    field = torch.ones(target_amplitude.shape, dtype=torch.complex64)
    for _ in range(PHASE_RETRIEVAL_ITERATIONS):
        sensor_field = target_amplitude * diffraction.propagate_field(field, wavelength, distance).sgn()
        field = diffraction.propagate_field(sensor_field, wavelength, -distance).sgn()
    return field.angle() / math.tau % 1


def compute_design_psf(heights: torch.Tensor) -> torch.Tensor:
    """Omits the mask's fabrication errors, its distance error and its rotation on the sensor."""
    y, x = make_centred_coordinates(SENSOR_SHAPES["full"])
    return warp_image(
        diffraction.compute_diffraction_psf(heights, DESIGN_GEOMETRY, SENSOR_SHAPES["full"]),
        MOUNTING_ERROR_RADIANS * x,
        -MOUNTING_ERROR_RADIANS * y,
    )


def simulate_phlatcam(directory: Path, photos: Path) -> None:
    """The simulated PSF follows the design. The calibrated one is measured on the camera as built."""
    rng, sensor = np.random.default_rng(0), SENSOR_SHAPES["full"]
    heights = design_mask(rng)
    built_heights = apply_gaussian_blur(heights, FABRICATION_BLUR_MASK_PIXELS)
    built = diffraction.compute_diffraction_psf(built_heights, BUILT_GEOMETRY, sensor)
    camera = SimulatedCamera(rng, built, sensor, mismatch=1)
    for index, photo_path in enumerate(find_photos(photos)):
        photo = (load_photo(photo_path).expand(3, -1, -1).clamp(0, 1) * 255).round().byte()
        split, view_count = ("train", CROPS_PER_PHOTO) if index % TEST_PHOTO_INTERVAL else ("test", 1)
        for view in range(view_count):
            scene = sample_photo_crop(rng, [photo], SCREEN_SHAPE)
            truth = to_picture(to_interleaved(scene.numpy()), auto_expose=False)
            capture = camera.capture(torch.from_numpy(truth).permute(2, 0, 1) / 255, NOISE_FRACTION)
            for name, size in SENSOR_SHAPES.items():
                for part, image in (
                    ("raw/{}.npy", to_interleaved(crop_or_pad(capture, size).numpy())),
                    ("truth/{}.png", truth),
                ):
                    path = directory / name / split / part.format(f"{index:03}-{view}")
                    path.parent.mkdir(parents=True, exist_ok=True)
                    write_input_image(path, image)
    write_input_image(directory / "calibrated.npy", to_interleaved(camera.calibration_psf.numpy()))
    write_input_image(directory / "simulated.npy", to_interleaved(compute_design_psf(heights).numpy()))


def train_once(weights: Path, pairs: Path, psf: Path, model: str, minutes: float, **options: object) -> Path:
    """Skips a run that an earlier invocation completed."""
    if not (completion_marker := weights.with_suffix(".done")).exists():
        loss = "pixel" if model == "mmcn" else "mse"
        lensrecon.train(
            pairs, psf, model, output=weights, minutes=minutes, loss=loss, overwrite=True, **options
        )
        weights.with_suffix(".checkpoint").unlink()
        completion_marker.touch()
    return weights


def print_report(title: str, pairs: Path, runs: list[Path], work: Path) -> None:
    scores = lensrecon.evaluate(pairs, models=runs, lpips="vgg", report=work / f"{title}.html")
    scores = [score._replace(model=run.stem) for score, run in zip(scores, runs, strict=True)]
    header, *rows = tables.build_summary_table(scores)
    logs = (run.with_suffix(".metrics.jsonl").read_text().splitlines() for run in runs)
    epochs = [f"{json.loads(log[-1])['epoch']:.1f}" for log in logs]
    print(f"{title}\n")
    print_table(
        [*header, "epochs"], [[*row, epoch_count] for row, epoch_count in zip(rows, epochs, strict=True)]
    )


def run_diffusercam(shared: Path, work: Path, minutes: float) -> None:
    dlmd = shared / "data/dlmd"
    runs = [
        train_once(
            work / f"{model}.safetensors", dlmd / "train", dlmd / "psf.npy", model, minutes, downsample=2
        )
        for model in (*PAPER_MODELS, "mmcn")
    ]
    print_report("dlmd", dlmd / "val", runs, work)
    scores = lensrecon.evaluate(dlmd / "val", models=runs, lpips="vgg", crop=BINNED_SCREEN_CROP)
    scores = [score._replace(model=Path(score.model).stem) for score in scores]
    for header, *rows in tables.build_profile_tables(scores):
        print_table(header, rows)


def run_phlatcam(sensor: str, shared: Path, work: Path, minutes: float) -> None:
    camera = work / "phlatcam"
    if not (camera / "simulated.npy").exists():
        simulate_phlatcam(camera, shared / "data/photos")
    runs = [
        train_once(
            work / sensor / f"{model}, {psf} PSF.safetensors",
            camera / sensor / "train",
            camera / f"{psf}.npy",
            model,
            minutes,
            cropped_sensor=sensor == "cropped",
        )
        for model in PHLATCAM_MODELS
        for psf in ("simulated", "calibrated")
    ]
    print_report(sensor, camera / sensor / "test", runs, work)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"))
    parser.add_argument("--work", type=Path, default=Path("build/papers"))
    parser.add_argument("--minutes", type=float, default=5, help="for each of the 20 runs")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--experiments", nargs="+", choices=["dlmd", *SENSOR_SHAPES], default=["dlmd", *SENSOR_SHAPES]
    )
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    for experiment in arguments.experiments:
        if experiment == "dlmd":
            run_diffusercam(arguments.shared, arguments.work, arguments.minutes)
        else:
            run_phlatcam(experiment, arguments.shared, arguments.work, arguments.minutes)
