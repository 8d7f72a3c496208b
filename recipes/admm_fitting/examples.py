"""The five kinds of example that the constants are fitted to. All ranges are empirical choices."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lensrecon.io.pairs import find_pairs
from lensrecon.physics.images import (
    apply_gaussian_blur,
    compute_lit_level,
    crop_or_pad,
    draw_log_uniform,
    draw_white_noise,
    make_centred_coordinates,
)
from lensrecon.physics.operator import Operator
from lensrecon.physics.overfill import choose_pattern_model
from lensrecon.reconstruction.pipeline import ReconstructionPipeline
from lensrecon.runtime.progress import SILENT
from lensrecon.sensor.pictures import read_picture
from lensrecon.simulation.camera import quantise_captures
from lensrecon.solvers.admm.level import Problem
from lensrecon.solvers.admm.multiscale import build_problem, solve_problem
from lensrecon.solvers.admm.schedules import Constants
from recipes.admm_fitting.losses import (
    DLMD_SCREEN,
    DisplayTransform,
    compute_faint_loss,
    compute_pair_loss,
    compute_scene_loss,
)
from recipes.pretraining.examples import expose_camera
from recipes.pretraining.faults import compress_as_jpeg
from recipes.pretraining.layouts import LAYOUT_PROBABILITIES, Layout
from recipes.pretraining.psfs import draw_true_psf
from recipes.pretraining.sources import SourceImages

type Rng = np.random.Generator

DLMD_PAIR_COUNT = 60
COMPRESSED_PAIR_INTERVAL, COMPRESSED_PAIR_QUALITY = 3, 65
"""Every third capture of DLMD passes through a JPEG, which removes fine detail as a video's codec does."""
DISPLAY_STEP_COUNT, DISPLAY_LEARNING_RATE, DISPLAY_BATCH_COUNT = 240, 0.03, 10
"""Of the fit of the display transform, in which the pairs are divided into batches."""
FAINT_KINDS = ("beads", "discs", "spots")
"""Beads among brighter ones, discs near a subject, and spots on a flat field."""
MIN_SIDE_PIXELS, MIN_FAINT_SIDE_PIXELS, MAX_SIDE_PIXELS = 128, 192, 448
MAX_REAL_PIXELS = 400_000
"""A larger real capture is binned further, which bounds the time of a step."""
GREY_PROBABILITY = 0.75
"""A grey example takes a third of the time."""
SUBJECT_SIGMA_PIXELS, SUBJECT_THRESHOLD = 4, 0.2
"""A real capture's subject is where the network's blurred result exceeds this fraction of its lit level."""


@dataclasses.dataclass
class Example:
    problem: Problem
    compute_loss: Callable[[Tensor], Tensor]
    """Takes (batch, channels, height, width) results to a scalar, in decibels."""

    def solve(self, constants: Constants) -> Tensor:
        # What is cached for these constants goes into a copy of the cache, and is freed with it.
        operator = dataclasses.replace(self.problem.operator, cache=dict(self.problem.operator.cache))
        return solve_problem(self.problem._replace(operator=operator, constants=constants), {}).relu()


def draw_simulated_examples(rng: Rng, sources: SourceImages, constants: Constants) -> list[Example]:
    """Returns a few captures of one camera from the simulator of the general weights."""
    exposure = expose_camera(rng, sources, _draw_layout(rng, MIN_SIDE_PIXELS))
    operator, (mismatch, *_) = Operator.from_psf(exposure.psf), exposure.faults
    examples = []
    for capture, truth in zip(exposure.captures[:, None], exposure.truths[:, None], strict=True):
        if rng.random() < GREY_PROBABILITY:
            capture, truth = capture[:, :1], truth[:, :1]
        problem = _select_problem(operator, capture, constants)
        keeps_light = not (mismatch or problem.is_pattern_model)
        examples.append(
            Example(problem, functools.partial(compute_scene_loss, truth=truth, keeps_light=keeps_light))
        )
    return examples


def load_real_example(capture_path: Path, psf_path: Path, constants: Constants) -> Example:
    """Takes a capture of a subject on black. Its target is `mmcn`'s result, with the background removed."""
    pipeline = ReconstructionPipeline(psf_path, "mmcn", {"device": "cpu"}, SILENT)
    capture = pipeline.read_capture(capture_path)
    if capture.image[0].size > MAX_REAL_PIXELS:
        downsample = capture.prepared_psf.downsample * math.ceil(
            math.sqrt(capture.image[0].size / MAX_REAL_PIXELS)
        )
        pipeline = ReconstructionPipeline(
            psf_path, "mmcn", {"device": "cpu", "downsample": downsample}, SILENT
        )
        capture = pipeline.read_capture(capture_path)
    result = torch.from_numpy(pipeline.solve_batch([capture])[0].image).clone()[None]
    brightness = apply_gaussian_blur(result.mean(dim=1, keepdim=True), SUBJECT_SIGMA_PIXELS)
    is_subject = brightness > SUBJECT_THRESHOLD * compute_lit_level(brightness)
    target = result * (4 * apply_gaussian_blur(is_subject.float(), SUBJECT_SIGMA_PIXELS)).clamp(0, 1)
    operator = Operator.from_psf(torch.from_numpy(capture.prepared_psf.get_psf(len(capture.image))))
    problem = _select_problem(operator, torch.from_numpy(capture.image)[None], constants)
    return Example(problem, functools.partial(compute_scene_loss, truth=target, keeps_light=False))


def draw_faint_example(
    rng: Rng, dlmd_operator: Operator, sources: SourceImages, constants: Constants, kind: str
) -> Example:
    """Draws captures without and with faint features of one of FAINT_KINDS."""
    operator = dlmd_operator
    if rng.random() < 0.75:
        layout = _draw_layout(rng, MIN_FAINT_SIDE_PIXELS)
        psf = draw_true_psf(rng, layout, sources.measured_psfs).psf
        operator = Operator.from_psf(crop_or_pad(psf, layout.sensor_shape))
    (height, width), (y, x) = operator.sensor, make_centred_coordinates(operator.sensor)

    def draw_disc(radius: float, offset_y: float, offset_x: float) -> Tensor:
        return (radius + 0.5 - torch.hypot(y - offset_y * height, x - offset_x * width)).clamp(0, 1)

    if kind == "beads":
        radius, level = rng.uniform(0.8, 3), draw_log_uniform(rng, 0.015, 0.04)
        beads = [
            rng.uniform(0.2, 1) * draw_disc(radius, *rng.uniform(-0.3, 0.3, 2))
            for _ in range(rng.integers(2, 25))
        ]
        background = torch.stack(beads).sum(dim=0)
        background = background / background.max()
    elif kind == "discs":
        radius, level = height * rng.uniform(0.025, 0.08), draw_log_uniform(rng, 0.02, 0.05)
        background = draw_disc(height * rng.uniform(0.08, 0.2), *rng.uniform(-0.06, 0.06, 2))
    else:
        radius, level = height * rng.uniform(0.02, 0.06), draw_log_uniform(rng, 0.07, 0.15)
        extent = min(1, rng.uniform(0.55, 1.1))
        background = crop_or_pad(torch.ones(int(height * extent), int(width * extent)), operator.sensor)
    distance_range = (0.08, 0.22) if kind == "spots" else (0.2, 0.36)
    features = level * torch.stack(
        [
            draw_disc(radius, *(rng.uniform(*distance_range, 2) * signs))
            for signs in ((1, 1), (1, -1), (-1, 1), (-1, -1))
        ]
    )
    light = operator(torch.stack([background, background + features.sum(dim=0)])[:, None]).relu()
    noise = draw_log_uniform(rng, 0.003, 0.008) * draw_white_noise(rng, operator.sensor)
    problem = _select_problem(operator, light + noise * (light * light.mean()).sqrt(), constants)
    return Example(problem, functools.partial(compute_faint_loss, background=background, features=features))


def load_dlmd_examples(
    directory: Path, operator: Operator, display: DisplayTransform, constants: Constants
) -> list[Example]:
    """Also fits `display` to the results of `constants`."""
    examples = []
    for index, path in enumerate(sorted((directory / "train/raw").iterdir())[:DLMD_PAIR_COUNT]):
        capture = torch.from_numpy(read_picture(path, "capture"))
        if index % COMPRESSED_PAIR_INTERVAL == 0:
            counts = quantise_captures(capture.clone(), capture.max(), 8)
            capture = compress_as_jpeg(counts, COMPRESSED_PAIR_QUALITY, 1) * (capture.max() / 255)
        truth = torch.from_numpy(read_picture(directory / "train/truth" / path.name, "truth"))
        compute_loss = functools.partial(display.compute_loss, truth=truth[DLMD_SCREEN], index=index)
        examples.append(Example(build_problem(operator, capture[None], False, constants, 1), compute_loss))
    with torch.no_grad():
        results = [solve_problem(example.problem, {}).relu() for example in examples]
    optimiser = torch.optim.Adam(display.parameters(), DISPLAY_LEARNING_RATE)
    for step in range(DISPLAY_STEP_COUNT):
        optimiser.param_groups[0]["lr"] = DISPLAY_LEARNING_RATE * (1 - step / DISPLAY_STEP_COUNT)
        optimiser.zero_grad()
        for index in range(step % DISPLAY_BATCH_COUNT, len(examples), DISPLAY_BATCH_COUNT):
            examples[index].compute_loss(results[index]).backward()
        optimiser.step()
    return examples


def load_registered_examples(directory: Path, constants: Constants) -> list[Example]:
    """Reads the training pairs of a camera whose truths are linear and registered to its captures."""
    operator = Operator.from_psf(torch.from_numpy(read_picture(directory / "psf.npy", "PSF")))
    examples = []
    for pair in find_pairs(directory / "train"):
        capture, truth = (
            torch.from_numpy(read_picture(path, "pair"))[None] for path in (pair.raw, pair.truth)
        )
        compute_loss = functools.partial(compute_pair_loss, truth=truth)
        examples.append(Example(_select_problem(operator, capture, constants), compute_loss))
    return examples


def _draw_layout(rng: Rng, min_side: int) -> Layout:
    layouts = [
        layout
        for layout in LAYOUT_PROBABILITIES
        if not layout.has_lens
        and min_side <= min(layout.sensor_shape) <= max(layout.sensor_shape) <= MAX_SIDE_PIXELS
    ]
    return layouts[rng.integers(len(layouts))]


def _select_problem(operator: Operator, captures: Tensor, constants: Constants) -> Problem:
    """Returns the problem of the model that `admm` would choose for the last of `captures`."""
    return build_problem(operator, captures, choose_pattern_model(operator, captures)[-1], constants, 1)
