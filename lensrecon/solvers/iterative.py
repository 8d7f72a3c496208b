"""What the iterative solvers share: the split by channel, the callback and the stopping rule."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from lensrecon.physics.channels import split_channels
from lensrecon.physics.measurement import Measurement, prepare_measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers.options import SolverOptions

type SceneGenerator = Callable[[Operator, Measurement, SolverOptions], Iterator[Tensor]]
"""Yields the (batch, channels, *canvas) scene after each iteration, without end."""


class Iterate(NamedTuple):
    """The argument of a callback."""

    iteration: int
    """Counted from 1."""
    scene: Tensor
    """(batch, channels, height, width), on the capture's scale."""
    residual: float
    """The norm of the capture minus the scene's forward projection, over the capture's norm."""


class StoppingRule(NamedTuple):
    """A frame has converged once an iteration changes its scene by under `tolerance` times its norm."""

    min_iterations: int
    max_iterations: int
    tolerance: float


@torch.no_grad()
def solve_iteratively(
    generate_scenes: SceneGenerator,
    rule: StoppingRule,
    operator: Operator,
    captures: Tensor,
    options: SolverOptions,
) -> Tensor:
    """Reconstructs (batch, channels, *sensor) captures. The result may be slightly negative."""
    measurement = prepare_measurement(operator, captures)
    if count := options.get("iterations"):
        rule = StoppingRule(min_iterations=count + 1, max_iterations=count, tolerance=0)
    if options.get("prior") or options.get("callback"):  # These receive all channels together.
        groups = iter([(operator, measurement, slice(None))])
    else:
        groups = split_channels(operator, measurement)
    del measurement
    results = []
    for operator, measurement, _ in groups:
        scenes = generate_scenes(operator, measurement, options)
        results.append(_run_until_converged(scenes, rule, operator, measurement, options))
        del scenes, measurement
    return torch.cat(results, dim=1)


def report_iterate(
    operator: Operator, measurement: Measurement, options: SolverOptions, iteration: int, scene: Tensor
) -> None:
    """Calls the option `callback`, if it is set, with a (batch, channels, *canvas) scene of unit scale."""
    if callback := options.get("callback"):
        capture, mask = operator.crop(measurement.extended), operator.crop(operator.sensor_mask)
        residual = _compute_norms((operator(scene) - capture) * mask) / _compute_norms(capture * mask)
        callback(Iterate(iteration, operator.crop(scene).relu() * measurement.scale, float(residual)))


def _run_until_converged(
    scenes: Iterator[Tensor],
    rule: StoppingRule,
    operator: Operator,
    measurement: Measurement,
    options: SolverOptions,
) -> Tensor:
    """Returns each frame's scene at the iteration where it converged, independently of the rest of its batch.

    A test for convergence makes the host wait for an accelerator, so there it is made only twice.
    """
    polled_iterations = (rule.min_iterations, (rule.min_iterations + rule.max_iterations) // 2)
    result, has_converged = measurement.scale, torch.zeros_like(measurement.scale, dtype=torch.bool)
    for iteration, canvas_scene in zip(range(1, rule.max_iterations + 1), scenes, strict=False):
        report_iterate(operator, measurement, options, iteration, canvas_scene)
        scene = operator.crop(canvas_scene)
        if iteration < rule.min_iterations:
            result = scene
            continue
        change = _compute_norms(scene - result)
        result = torch.where(has_converged, result, scene)
        has_converged |= change <= rule.tolerance * _compute_norms(scene)
        if (scene.is_cpu or iteration in polled_iterations) and has_converged.all():
            break
    return result * measurement.scale


def _compute_norms(images: Tensor) -> Tensor:
    """Returns the (batch, 1, 1, 1) Euclidean norms of (batch, channels, height, width) images."""
    return torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True)
