"""A middle or full-size level of multiscale ADMM, which adds detail to a coarser solution."""

import math

from torch import Tensor

from lensrecon.physics import bands
from lensrecon.physics.arrays import Shape
from lensrecon.physics.coarse import downsample_capture_spectrum
from lensrecon.solvers.admm.coarsest import CoarseSolution
from lensrecon.solvers.admm.debiasing import debias_scene, set_pedestal
from lensrecon.solvers.admm.level import Level, Problem
from lensrecon.solvers.admm.step import AdmmState, AdmmStep
from lensrecon.solvers.admm.terms import DataFidelity
from lensrecon.solvers.iterative import report_iterate
from lensrecon.solvers.options import SolverOptions

# These constants are empirical choices, and the fitted ones depend on them.
MIDDLE_ITERATIONS, MIDDLE_RELAXATION = 3, 1.7
FULL_ITERATIONS, FULL_RELAXATION = 5, 1.0
FULL_RAMP_ITERATIONS = 3
"""Later iterations at full size keep the last parameters."""


class FineLevel:
    """Runs ADMM on one canvas when it is constructed.

    Args:
        problem: For some or all channels.
        canvas: A middle canvas, or the operator's own.
        solution: Of a coarser canvas, for the same channels.
        options: `iterations` and `callback` apply.
    """

    def __init__(
        self, problem: Problem, canvas: Shape, solution: CoarseSolution, options: SolverOptions
    ) -> None:
        self._options, self._is_full_size = options, canvas == problem.operator.canvas
        schedule = problem.constants.full if self._is_full_size else problem.constants.middle
        self._level = level = Level(problem, canvas, schedule)
        self._conditions = level.compute_conditions(solution.statistics)
        self._subject_level = solution.statistics.subject_level
        self._ramp_length = FULL_RAMP_ITERATIONS if self._is_full_size else MIDDLE_ITERATIONS
        default_count = FULL_ITERATIONS if self._is_full_size else MIDDLE_ITERATIONS
        self._iteration_count = options.get("iterations") or default_count

        capture = problem.measurement.extended
        if not self._is_full_size:
            spectrum = downsample_capture_spectrum(problem.operator, problem.measurement.spectrum, canvas)
            capture = level.operator.to_canvas(spectrum)
        self._error = level.operator.to_canvas(bands.upsample_spectrum(solution.error_spectrum, canvas))
        self._capture = capture - self._error
        self._state = self._run_iterations(solution)

    def compute_scene_spectrum(self) -> Tensor:
        """Returns the (batch, channels, rows, columns) spectrum that the next level starts from."""
        return self._state.amplitudes * math.prod(self._level.operator.canvas)

    def compute_result(self) -> Tensor:
        """Returns the debiased (batch, channels, *sensor) scenes, on the captures' scale."""
        problem = self._level.problem
        if problem.is_pattern_model:
            scene = set_pedestal(self._level, self._state.scene, self._subject_level)
        else:
            scene = debias_scene(self._level, self._state, self._capture, self._error, self._conditions)
        scene = self._upsample_scene(scene)
        report_iterate(problem.operator, problem.measurement, self._options, self._iteration_count, scene)
        return problem.operator.crop(scene) * problem.measurement.scale

    def _run_iterations(self, solution: CoarseSolution) -> AdmmState:
        """Reports every iterate but the last, which `compute_result` reports after its correction."""
        level, problem = self._level, self._level.problem
        relaxation = FULL_RELAXATION if self._is_full_size else MIDDLE_RELAXATION
        data_fidelity = DataFidelity(level.compute_data_weights(self._conditions))
        coarser_spectrum = bands.upsample_spectrum(solution.scene_spectrum, level.operator.canvas)
        state = level.initialise_from_coarser(self._capture, coarser_spectrum, data_fidelity.weights)
        prior_weights = level.compute_prior_weights(state.scene, solution.statistics)
        for iteration in range(1, self._iteration_count + 1):
            if iteration <= self._ramp_length:
                progress = (iteration - 1) / (self._ramp_length - 1)
                parameters = level.build_parameters(
                    progress, self._conditions, prior_weights, data_fidelity, relaxation
                )
                step = AdmmStep(level.operator, parameters)
            state = step.apply(self._capture, state)
            if self._options.get("callback") and iteration < self._iteration_count:
                scene = self._upsample_scene(state.scene)
                report_iterate(problem.operator, problem.measurement, self._options, iteration, scene)
        return AdmmState(state.scene, state.amplitudes)  # Frees the targets.

    def _upsample_scene(self, scene: Tensor) -> Tensor:
        """Takes a (batch, channels, *canvas) scene to the full canvas."""
        if self._is_full_size:
            return scene
        operator = self._level.problem.operator
        return operator.to_canvas(bands.upsample_spectrum(operator.to_spectrum(scene), operator.canvas))
