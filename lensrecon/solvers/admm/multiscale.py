"""ADMM from a small canvas up to the largest at which the noise leaves any detail.

ADMM converges last at the lowest frequencies, and model error corrupts them most. So most iterations run on
the coarsest canvas, where they also estimate that error. Each larger canvas starts from the one before, and
has only its new detail to find. All iteration counts are fixed, so a frame's result does not depend on its
batch, and the host waits for the device only to choose the model and the last canvas.
"""

import dataclasses
import math

import torch
from torch import Tensor

from lensrecon.physics.arrays import Shape, cached
from lensrecon.physics.batches import solve_by_choice
from lensrecon.physics.channels import split_channels
from lensrecon.physics.coherence import apply_noise_floor
from lensrecon.physics.measurement import estimate_truncation_error, prepare_measurement
from lensrecon.physics.operator import Operator, next_fast_length
from lensrecon.physics.overfill import choose_pattern_model, classify_pattern, prepare_pattern_measurement
from lensrecon.solvers.admm.coarsest import CoarseSolution, solve_coarsest_level
from lensrecon.solvers.admm.fine_level import FineLevel
from lensrecon.solvers.admm.level import Problem
from lensrecon.solvers.admm.schedules import SCHEDULES_PATH, Constants, read_groups
from lensrecon.solvers.options import SolverOptions

# These constants are empirical choices, and the fitted ones depend on them.
COARSEST_CANVAS_PIXELS = 13_000
MAX_CANVAS_SIDE_RATIO = 2.8
"""Between one canvas and the next larger one."""
MAX_TRUNCATION_ERROR = 0.035
"""A middle canvas is the last if finer detail would lower the squared error by less than this fraction."""
UNIFORM_SCENE_CONTRAST = 1.0
"""A contrast c below half of this becomes this minus c. Photographs have 0.6 or more, a flat field 0.1."""
_PASS_BAND = 0.35
"""A canvas keeps nearly all detail up to so many cycles per one of its pixels."""
_SIDE_ROUNDING_PIXELS = 3
"""A side is rounded down by up to this much to reach a fast FFT length, and otherwise up."""


def solve_multiscale(operator: Operator, captures: Tensor, options: SolverOptions) -> Tensor:
    """Reconstructs (batch, channels, *sensor) captures with the shipped constants."""

    def solve_frames(operator: Operator, captures: Tensor, is_pattern_model: bool) -> Tensor:
        constants, regularisation = load_constants(operator), options.get("regularisation", 1)
        problem = build_problem(operator, captures, is_pattern_model, constants, regularisation)
        return solve_problem(problem, options)

    return solve_by_choice(operator, captures, choose_pattern_model(operator, captures), solve_frames)


@cached
def load_constants(operator: Operator) -> Constants:
    """Returns the shipped constants, with the operator's precision and device."""
    return Constants.from_groups(read_groups(SCHEDULES_PATH, operator.transfer.real))


def build_problem(
    operator: Operator, captures: Tensor, is_pattern_model: bool, constants: Constants, regularisation: float
) -> Problem:
    """Measures (batch, channels, *sensor) captures."""
    pattern_kind = classify_pattern(operator) if is_pattern_model else None
    if is_pattern_model:
        operator, measurement = prepare_pattern_measurement(operator, captures)
    else:
        measurement = prepare_measurement(operator, captures)
    white_noise_ratio, measurement = measurement.noise_ratio, apply_noise_floor(operator, measurement)
    log_incoherence = (measurement.noise_ratio / white_noise_ratio).log()
    # A nearly uniform scene gets a higher contrast at the same noise variance, which weakens the priors.
    contrast = measurement.contrast.maximum(UNIFORM_SCENE_CONTRAST - measurement.contrast)
    noise_ratio = measurement.noise_ratio * (measurement.contrast / contrast).square()
    measurement = dataclasses.replace(measurement, contrast=contrast, noise_ratio=noise_ratio)
    return Problem(operator, measurement, log_incoherence, pattern_kind, regularisation, constants)


def solve_problem(problem: Problem, options: SolverOptions) -> Tensor:
    """Returns (batch, channels, *sensor) scenes. Of the options, `iterations` and `callback` apply."""
    coarsest, *canvases = choose_canvases(problem.operator)
    last_indices = _choose_last_canvases(problem, canvases, options)
    used_indices = set(last_indices.flatten().tolist())
    solution = solve_coarsest_level(problem, coarsest)
    results = {}
    for index, canvas in enumerate(canvases[: max(used_indices) + 1]):
        if canvas == problem.operator.canvas:
            results[index] = _solve_full_size(problem, solution, options)
            break
        is_last = index == max(used_indices)
        fine_level = FineLevel(problem, canvas, solution, options if is_last else SolverOptions())
        if index in used_indices:
            results[index] = fine_level.compute_result()
        solution = solution._replace(scene_spectrum=fine_level.compute_scene_spectrum())
        del fine_level
    _, result = results.popitem()
    for index, scenes in results.items():
        result = scenes.where(last_indices == index, result)
    return result


def _solve_full_size(problem: Problem, solution: CoarseSolution, options: SolverOptions) -> Tensor:
    """Returns (batch, channels, *sensor) scenes. A large frame is solved one channel at a time."""
    canvas, scenes = problem.operator.canvas, []
    if options.get("callback"):  # It receives all channels together.
        return FineLevel(problem, canvas, solution, options).compute_result()
    for operator, measurement, channels in split_channels(problem.operator, problem.measurement):
        group_problem = problem._replace(operator=operator, measurement=measurement)
        group_solution = CoarseSolution(
            solution.scene_spectrum[:, channels], solution.error_spectrum[:, channels], solution.statistics
        )
        scenes.append(FineLevel(group_problem, canvas, group_solution, options).compute_result())
        del group_problem, measurement
    return torch.cat(scenes, dim=1)


def choose_canvases(operator: Operator) -> list[Shape]:
    """Returns the coarsest canvas, any middle ones, and the operator's own."""
    coarsest_factor = max(1, math.sqrt(math.prod(operator.canvas) / COARSEST_CANVAS_PIXELS))
    step_count = max(1, math.ceil(math.log(coarsest_factor, MAX_CANVAS_SIDE_RATIO)))
    factors = [coarsest_factor ** (step / step_count) for step in range(step_count, -1, -1)]

    def divide_side(side: int, factor: float) -> int:
        return min(next_fast_length(max(1, round(side / factor) - _SIDE_ROUNDING_PIXELS)), side)

    height, width = operator.canvas
    return [(divide_side(height, factor), divide_side(width, factor)) for factor in factors]


def _choose_last_canvases(problem: Problem, canvases: list[Shape], options: SolverOptions) -> Tensor:
    """Returns (batch, 1, 1, 1): the index in `canvases` at which each frame stops."""
    operator, noise_ratio = problem.operator, problem.measurement.noise_ratio * problem.regularisation
    indices = torch.zeros_like(noise_ratio, dtype=torch.int64)
    if options.get("iterations"):
        return indices + (len(canvases) - 1)
    for height, _ in canvases[:-1]:
        frequency = _PASS_BAND * height / operator.canvas[0]
        indices += estimate_truncation_error(operator, noise_ratio, frequency) > MAX_TRUNCATION_ERROR
    return indices
