"""Simulates a camera and a few captures, and prepares them as the network takes them."""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from lensrecon.models.coarse.problem import (
    CoarseProblem,
    build_coarse_problem,
    compute_radial_gain,
    get_coarse_canvas,
    roll_to_centre,
)
from lensrecon.models.layers.convolution import RGB_CHANNEL_COUNT
from lensrecon.physics import bands
from lensrecon.physics.coherence import apply_noise_floor
from lensrecon.physics.half_resolution import bin_images, bin_operator
from lensrecon.physics.images import crop_or_pad, draw_log_uniform
from lensrecon.physics.measurement import Measurement, prepare_measurement
from lensrecon.physics.operator import Operator
from lensrecon.simulation.camera import SimulatedCamera
from lensrecon.solvers.saturation import mask_saturated_samples
from recipes.pretraining import faults
from recipes.pretraining.layouts import Layout
from recipes.pretraining.psfs import draw_true_psf
from recipes.pretraining.scenes import draw_scene
from recipes.pretraining.sources import SourceImages

SCENES_PER_CAMERA = 3
"""A camera takes about as long to simulate as two captures."""
EXACT_CAMERA_PROBABILITY = 0.33
SATURATION_PROBABILITY = 0.05
DIM_CAPTURE_PROBABILITY = 0.025
MAX_PROBED_NOISE = 0.015
"""Relative to the mean signal. Faint features are scored only below it, and on exact cameras."""


class Frames(NamedTuple):
    """Captures of unit mean, at the resolution that the network works at. Each may have its own camera."""

    transfer: Tensor
    valid_mask: Tensor
    extended: Tensor
    noise_ratio: Tensor
    contrast: Tensor
    cutoff_power: Tensor
    truth: Tensor
    """(batch, 3, *sensor_shape), never binned."""
    feature_probe: Tensor
    """(batch, 1, *sensor_shape). See `Scene`."""

    def to_network_inputs(self, layout: Layout) -> tuple[Operator, Measurement]:
        factor = 2 if layout.is_binned else 1
        sensor_shape = (layout.sensor_shape[0] // factor, layout.sensor_shape[1] // factor)
        canvas_shape = (self.extended.shape[2], self.extended.shape[3])
        operator = Operator(
            self.transfer, canvas_shape, sensor_shape, sensor_shape, valid_mask=self.valid_mask
        )
        measurement = Measurement(
            torch.ones_like(self.contrast),
            self.extended,
            operator.to_spectrum(self.extended),
            self.noise_ratio,
            self.contrast,
            self.cutoff_power,
        )
        return operator, measurement


class CoarseTargets(NamedTuple):
    """The coarse solver's training targets."""

    light: Tensor
    """(batch, 3, *coarse canvas): the light that arrives from each point of the scene."""
    scene: Tensor
    """The same before the camera's falloff."""
    faults: Tensor
    """(batch, 3): mismatch, parallax and vignetting."""


class Examples(NamedTuple):
    frames: Frames
    coarse_problem: CoarseProblem
    coarse_targets: CoarseTargets


class Exposure(NamedTuple):
    """Images are (SCENES_PER_CAMERA, channels, *sensor_shape), and `psf` is (1, *sensor_shape)."""

    psf: Tensor
    captures: Tensor
    truths: Tensor
    scenes: Tensor
    feature_probes: Tensor
    faults: tuple[float, float, float]


@torch.no_grad()
def simulate_examples(rng: np.random.Generator, sources: SourceImages, layout: Layout) -> Examples:
    """Returns SCENES_PER_CAMERA examples of one new camera."""
    exposure = expose_camera(rng, sources, layout)
    captures, count = exposure.captures, SCENES_PER_CAMERA
    operator = Operator.from_psf(exposure.psf, canvas=layout.canvas_shape)
    operator = dataclasses.replace(
        operator, valid_mask=operator.pad(torch.ones_like(captures, dtype=torch.bool))
    )
    if rng.random() < SATURATION_PROBABILITY:
        captures, is_saturated = faults.saturate_captures(rng, captures)
        operator, captures = mask_saturated_samples(operator, captures, is_saturated.numpy())

    def to_working_size(images: Tensor) -> Tensor:
        return bin_images(images) if layout.is_binned else images

    def to_rgb(images: Tensor) -> Tensor:
        return images.expand(-1, RGB_CHANNEL_COUNT, -1, -1)

    def to_coarse_canvas(images: Tensor) -> Tensor:
        spectrum = operator.to_spectrum(operator.pad(to_working_size(images)))
        coarse_spectrum = bands.downsample_spectrum(spectrum, get_coarse_canvas(operator))
        return to_rgb(roll_to_centre(operator, torch.fft.irfft2(coarse_spectrum)))

    operator = bin_operator(operator) if layout.is_binned else operator
    measurement = apply_noise_floor(operator, prepare_measurement(operator, to_working_size(captures)))
    truths = exposure.truths / measurement.scale
    frames = Frames(
        operator.transfer.expand(count, -1, -1, -1),
        to_rgb(operator.valid_mask),
        to_rgb(measurement.extended),
        measurement.noise_ratio,
        measurement.contrast,
        measurement.cutoff_power,
        to_rgb(truths),
        exposure.feature_probes * measurement.scale,
    )
    fault_rows = torch.tensor([exposure.faults] * count)
    targets = CoarseTargets(to_coarse_canvas(truths), to_coarse_canvas(exposure.scenes), fault_rows)
    problem = build_coarse_problem(operator, measurement)
    return Examples(frames, tree_map(lambda field: field.expand(count, -1, -1, -1), problem), targets)


def expose_camera(rng: np.random.Generator, sources: SourceImages, layout: Layout) -> Exposure:
    """Draws a camera, and photographs a few scenes with it. The probabilities are design choices."""
    shape = layout.sensor_shape
    is_exact = rng.random() < (0.7 if layout.has_lens else EXACT_CAMERA_PROBABILITY)
    mismatch = 0.0 if is_exact else rng.uniform(0.15, 1.6)
    family, true_psf = draw_true_psf(rng, layout, sources.measured_psfs)
    camera = SimulatedCamera(rng, true_psf, shape, mismatch)

    drawn = [draw_scene(rng, sources.photos, shape) for _ in range(SCENES_PER_CAMERA)]
    scenes, feature_probes = (torch.stack(images) for images in zip(*drawn, strict=True))
    if rng.random() < 0.18:
        scenes = scenes.mean(dim=1, keepdim=True)
    noise = draw_log_uniform(rng, 0.0015, 0.04 if rng.random() < 0.92 else 1.0)
    captures, truths = camera.capture(scenes, noise), camera.compute_detected_scenes(scenes)
    psf, gain = camera.calibration_psf, camera.gain

    if not (is_exact or layout.has_lens):
        psf = faults.miscalibrate_psf(rng, psf, mismatch)
        if rng.random() < 0.2:
            extra_gain = faults.draw_sensor_gain(rng, shape)
            captures, truths, gain = captures * extra_gain, truths * extra_gain.mean(), gain * extra_gain
        if rng.random() < 0.6:  # The PSF was measured with the same sensor.
            psf = psf * gain
        if rng.random() < 0.45 and faults.is_cut_off(psf):
            illumination = faults.draw_illumination(rng, shape)
            captures, gain = captures * illumination, gain * illumination
        if rng.random() < 0.1:
            psf, captures = faults.apply_wrong_tone_curve(rng, psf, captures)
        if rng.random() < 0.3:
            captures = faults.add_response_errors(rng, captures, mismatch)
        if rng.random() < (0.7 if family == "spots" else 0.06):
            captures = faults.add_haze(rng, captures, 1.5 if family == "spots" else 0.25)

    captures = faults.apply_readout(rng, captures)
    if is_dim := rng.random() < DIM_CAPTURE_PROBABILITY:
        captures = faults.add_dark_noise(rng, captures)

    # An exact camera scales every scene by one factor, which the probes undo.
    is_probed = is_exact and noise < MAX_PROBED_NOISE and not is_dim
    scene_gain = camera.compute_detected_scenes(torch.ones(1, *shape)).mean()
    feature_probes = feature_probes * (is_probed / scene_gain)
    squared_radii = compute_radial_gain(torch.ones(()), shape).log()
    vignetting = -float((gain.log() * squared_radii).sum() / squared_radii.square().sum())
    return Exposure(
        psf,
        captures,
        truths,
        crop_or_pad(scenes, shape),
        feature_probes,
        (mismatch, camera.parallax, vignetting),
    )
