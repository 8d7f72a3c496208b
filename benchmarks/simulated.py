"""Scores the models on simulated cameras with speckle masks, which no weights or constants were fitted to."""

import argparse
import itertools
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import lensrecon
from lensrecon.evaluation.scores import score_image
from lensrecon.physics.images import crop_or_pad
from lensrecon.simulation.camera import SimulatedCamera
from lensrecon.simulation.masks import MASK_GENERATORS
from lensrecon.simulation.scenes import resize_to_fill

SENSOR_WIDTHS = (128, 256, 512, 1024)
RELATIVE_NOISES = (0.003, 0.01, 0.03)
"""The noise's standard deviation at the mean signal, as a fraction of that signal."""
MISMATCHES = (0.5, 1.0, 2.0)
REGULARISATIONS = (0.03, 0.1, 0.3, 3, 10)
SCREEN_FRACTIONS = (0.6, 0.8, 1.0)
"""The fraction of each side of the frame that a picture fills."""
PICTURE_NAMES = ("astronaut", "coffee", "chelsea", "rocket", "immunohistochemistry")
"""From scikit-image. None is among the training photographs."""


class Case(NamedTuple):
    """All are (channels, height, width)."""

    psf: np.ndarray
    capture: np.ndarray
    scene: torch.Tensor


def generate_cases(width: int, noise: float, mismatch: float, count: int) -> Iterator[Case]:
    """Each case has its own camera, which is the same at every noise and mismatch."""
    import skimage.data

    sensor = (width * 3 // 4, width)
    for index in range(count):
        rng = np.random.default_rng([width, index])
        aperture = int(sensor[0] * rng.uniform(0.6, 0.95))
        camera = SimulatedCamera.from_mask(rng, "speckle", sensor, (aperture, aperture), mismatch)
        load_picture = getattr(skimage.data, PICTURE_NAMES[index % len(PICTURE_NAMES)])
        picture = torch.from_numpy(load_picture()).permute(2, 0, 1) / 255
        fraction = SCREEN_FRACTIONS[index % len(SCREEN_FRACTIONS)]
        screen = resize_to_fill(picture, (int(sensor[0] * fraction), int(width * fraction))) ** 2.2
        scene = crop_or_pad(screen, sensor)
        yield Case(camera.calibration_psf.numpy(), camera.capture(scene, noise).numpy(), scene)


def generate_cases_at_all_noises(width: int, mismatch: float, count: int) -> Iterator[Case]:
    """At the largest width, it takes half as many cameras."""
    count = count if width < SENSOR_WIDTHS[-1] else count // 2
    for noise in RELATIVE_NOISES:
        yield from generate_cases(width, noise, mismatch, count)


def measure_psnr(case: Case, model: str | Path, **options: float) -> float:
    """Returns decibels, after a fit of each channel's gain."""
    result = lensrecon.reconstruct(case.capture, case.psf, model, downsample=1, **options).transpose(2, 0, 1)
    return score_image(torch.from_numpy(result), case.scene, fit_gain=True)[0]


def print_header(*titles: str) -> None:
    print("\n| " + " | ".join(titles) + " |\n" + "|---" * len(titles) + "|")


def print_model_scores(title: str, rows: Iterable[tuple[str, Iterable[Case]]], network: str) -> None:
    """Prints each row's mean PSNRs, and the mean and the minimum of the network's gain over `admm`."""
    print_header(title, "wiener", "admm", "mmcn", "admm, 60 iterations", "Gain over admm", "Minimum gain")
    methods = [("wiener", {}), ("admm", {}), (network, {}), ("admm", {"iterations": 60})]
    for label, cases in rows:
        scores = np.array(
            [[measure_psnr(case, model, **options) for model, options in methods] for case in cases]
        )
        gains = scores[:, 2] - scores[:, 1]
        values = (*scores.mean(axis=0), gains.mean(), gains.min())
        print(f"| {label} | " + " | ".join(f"{value:.2f}" for value in values) + " |", flush=True)


def print_regularisation_losses(count: int) -> None:
    """Prints how far the default regularisation scores below the best of REGULARISATIONS."""
    print_header("Mismatch, noise", "wiener, below its best", "admm, below its best")
    for mismatch, noise in itertools.product((0, 1), RELATIVE_NOISES):
        cases, losses = list(generate_cases(256, noise, mismatch, count)), []
        for model in ("wiener", "admm"):
            scores = [
                statistics.fmean(measure_psnr(case, model, regularisation=factor) for case in cases)
                for factor in (1, *REGULARISATIONS)
            ]
            losses.append(max(scores) - scores[0])
        print(f"| {mismatch}, {noise:.1%} | {losses[0]:.2f} | {losses[1]:.2f} |", flush=True)


def print_flatness(model: str) -> None:
    """Compares 5x5 cells of a uniform screen's inner 90% with the central cell, on exact cameras."""
    print_header("Mask", "Maximum deviation from flat")
    for mask in MASK_GENERATORS:
        deviations = []
        for index, fraction in enumerate(SCREEN_FRACTIONS):
            camera = SimulatedCamera.from_mask(np.random.default_rng(index), mask, (192, 256), (152, 152), 0)
            height, width = int(192 * fraction), int(256 * fraction)
            capture = camera.capture(torch.full((3, height, width), 0.6), 0.01)
            result = lensrecon.reconstruct(capture.numpy(), camera.calibration_psf.numpy(), model)
            inner = crop_or_pad(
                torch.from_numpy(result.mean(axis=-1))[None], (height * 9 // 10, width * 9 // 10)
            )
            cells = torch.nn.functional.adaptive_avg_pool2d(inner, 5)[0]
            deviations.append(float((cells / cells[2, 2] - 1).abs().max()))
        print(f"| {mask} | {max(deviations):.1%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="mmcn", help="general weights to score")
    parser.add_argument("--count", type=int, default=6, help="cameras for each size and noise level")
    args = parser.parse_args()
    by_width = ((str(width), generate_cases_at_all_noises(width, 0, args.count)) for width in SENSOR_WIDTHS)
    print_model_scores("Width", by_width, args.model)
    by_mismatch = (
        (f"{value:g}", generate_cases_at_all_noises(256, value, args.count)) for value in MISMATCHES
    )
    print_model_scores("Mismatch", by_mismatch, args.model)
    print_flatness(args.model)
    print_regularisation_losses(args.count)


if __name__ == "__main__":
    main()
