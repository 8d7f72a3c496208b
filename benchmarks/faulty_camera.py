"""A simulated camera with known faults, for the benchmarks of `train` and `adapt`."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import lensrecon
from lensrecon.evaluation.scores import score_image
from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import crop_or_pad, draw_white_noise, make_centred_coordinates, warp_image
from lensrecon.sensor.pictures import read_picture
from lensrecon.simulation.scenes import resize_to_fill

FRAME_SHAPE, APERTURE_SHAPE = (192, 256), (152, 152)
NOISE_FRACTION = 0.01
PHOTO_GAMMA = 2.2
PSF_ROTATION_RADIANS = 0.008


def draw_sensor_response(rng: np.random.Generator) -> Tensor:
    """Returns a (height, width) response: 40% vignetting in the corners, a 1% pattern and six dust spots."""
    y, x = make_centred_coordinates(FRAME_SHAPE)
    response = 1 - 1.6 * (y * y + x * x) / (FRAME_SHAPE[0] ** 2 + FRAME_SHAPE[1] ** 2)
    response = response * (1 + draw_white_noise(rng, FRAME_SHAPE) / 100)
    for row, column in (rng.random((6, 2)) - 0.5) * FRAME_SHAPE:
        response *= 1 - 0.15 * torch.exp(-((torch.hypot(y - row, x - column) / rng.uniform(2, 6)) ** 2))
    return response


def rotate_psf(psf: Tensor) -> Tensor:
    y, x = make_centred_coordinates(FRAME_SHAPE)
    return warp_image(psf, PSF_ROTATION_RADIANS * x, -PSF_ROTATION_RADIANS * y)


def list_photos(shared: Path, rng: np.random.Generator) -> list[Path]:
    """Returns them in random order."""
    return rng.permutation(sorted((shared / "data/photos").rglob("*.jpg"))).tolist()


def load_scenes(photos: Sequence[Path], shape: Shape) -> Tensor:
    """Returns (count, 3, *FRAME_SHAPE) linear scenes, in each of which a photo fills a centred `shape`."""
    pictures = (torch.from_numpy(read_picture(path, "photo")).expand(3, -1, -1) for path in photos)
    return crop_or_pad(
        torch.stack([resize_to_fill(picture, shape) for picture in pictures]) ** PHOTO_GAMMA, FRAME_SHAPE
    )


def save_images(directory: Path, images: Tensor) -> Path:
    """Writes each of (count, channels, height, width) images as an NPY file."""
    directory.mkdir(parents=True)
    for index, image in enumerate(images):
        np.save(directory / f"{index:03}.npy", image.permute(1, 2, 0).numpy())
    return directory


def measure_psnr(captures: Tensor, scenes: Tensor, **options: object) -> float:
    """Returns the mean PSNR in dB, after fitting a gain. The options are those of `Reconstructor`."""
    reconstruct = lensrecon.Reconstructor(**options)
    results = (torch.from_numpy(reconstruct(capture.permute(1, 2, 0).numpy())) for capture in captures)
    scores = (
        score_image(result.permute(2, 0, 1), scene, fit_gain=True)[0]
        for result, scene in zip(results, scenes, strict=True)
    )
    return round(statistics.fmean(scores), 2)
