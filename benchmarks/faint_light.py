"""Prints the fraction of a faint feature's light that each model keeps.

Each scene is captured twice through a measured PSF, with and without its faint features, and with the same
draw of shot noise. The fraction is the difference between the two results around the features, over the
light that the features have. The last column shows false structure: the background's RMS in the disc scene.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.signal
from measuring import print_table

import lensrecon
from lensrecon.physics.arrays import Shape
from lensrecon.sensor.pictures import read_picture

RELATIVE_NOISE = 0.005
"""The standard deviation of the shot noise at the mean signal, as a fraction of that signal."""
FEATURE_POSITIONS = ((0.25, 0.25), (0.72, 0.75), (0.3, 0.68), (0.7, 0.33))
"""As fractions of the frame's height and width."""
APERTURE_MARGIN_PIXELS = 2
"""A feature's light is summed up to this far beyond its edge. A design choice."""


class FaintScene(NamedTuple):
    """Both images are (height, width), and the brightest level is 1."""

    name: str
    background: np.ndarray
    features: np.ndarray


def draw_disc(shape: Shape, position: tuple[float, float], radius: float) -> np.ndarray:
    """Returns an antialiased disc. `position` is in fractions of `shape`, and `radius` in pixels."""
    y, x = np.indices(shape)
    return (radius + 0.5 - np.hypot(y - position[0] * shape[0], x - position[1] * shape[1])).clip(0, 1)


def generate_scenes(shape: Shape) -> Iterator[FaintScene]:
    rng, (height, width) = np.random.default_rng(0), shape

    def draw_features(level: float, radius: float) -> np.ndarray:
        return level * sum(draw_disc(shape, position, radius) for position in FEATURE_POSITIONS)

    beads = [level * draw_disc(shape, rng.uniform(0.35, 0.65, 2), 2) for level in np.linspace(0.3, 1, 12)]
    yield FaintScene("Bead at 2%", np.max(beads, axis=0), draw_features(0.02, 2))
    yield FaintScene(
        "Disc at 3%", draw_disc(shape, (0.5, 0.5), 0.15 * height), draw_features(0.03, 0.04 * height)
    )
    flat_field = np.zeros(shape)
    flat_field[height // 8 : -height // 8, width // 8 : -width // 8] = 1
    yield FaintScene("10% spot on a flat field", flat_field, draw_features(0.1, 0.03 * height))


def simulate_captures(scene: FaintScene, psf: np.ndarray) -> list[np.ndarray]:
    """Returns the captures without and with the features, through a (height, width) PSF of unit sum."""
    (height, width), captures = psf.shape, []
    noise = np.random.default_rng(1).normal(0, RELATIVE_NOISE, psf.shape)
    for image in (scene.background, scene.background + scene.features):
        light = scipy.signal.fftconvolve(image, psf)[height // 2 :, width // 2 :][:height, :width].clip(0)
        captures.append((light + noise * np.sqrt(light * light.mean())).astype(np.float32))
    return captures


def measure_model(model: str, psf: np.ndarray) -> list[str]:
    """Returns the cells of one row."""
    reconstructor = lensrecon.Reconstructor(psf, model, focus=1, downsample=1)
    fractions, background_rms = [], []
    for scene in generate_scenes(psf.shape):
        without_features, with_features = map(reconstructor, simulate_captures(scene, psf))
        aperture = scipy.ndimage.binary_dilation(scene.features > 0, iterations=APERTURE_MARGIN_PIXELS)
        fractions.append((with_features - without_features)[aperture].sum() / scene.features.sum())
        is_dark = ~scipy.ndimage.binary_dilation(scene.background > 0, iterations=4 * APERTURE_MARGIN_PIXELS)
        background_rms.append(np.sqrt(np.mean(without_features[is_dark] ** 2)))
    return [model, *(f"{fraction:.2f}" for fraction in fractions), f"{background_rms[1]:.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("psf", type=Path, nargs="?", default=Path("../shared/data/dlmd/psf.npy"))
    parser.add_argument(
        "--models", nargs="+", default=["wiener", "admm", "fista", "mmcn"], help="names or weights"
    )
    args = parser.parse_args()
    psf = read_picture(args.psf, "PSF").mean(axis=0).clip(0)
    psf = psf / psf.sum()
    header = ["Model", *(scene.name for scene in generate_scenes(psf.shape)), "Background RMS"]
    print_table(header, [measure_model(model, psf) for model in args.models])


if __name__ == "__main__":
    main()
