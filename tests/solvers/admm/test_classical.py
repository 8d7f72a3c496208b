"""ADMM on a stated problem, against a generic optimiser."""

import numpy as np
import pytest
import scipy.optimize
import torch

from lensrecon.models.layers.unrolled_admm import UnrolledAdmm
from lensrecon.physics.measurement import prepare_measurement
from lensrecon.solvers.admm.classical import STOPPING_RULE, solve_admm
from lensrecon.solvers.admm.step import StepParameters
from lensrecon.solvers.wiener import MAX_RIDGE
from tests.support.dense import DenseProblem


@pytest.mark.slow
def test_admm_reaches_the_solution_of_a_generic_optimiser():
    problem, tv = DenseProblem((4, 4)), 0.01
    system, psi = problem.crop @ problem.convolution, problem.gradient
    pixel_count = system.shape[1]

    def compute_objective(values):  # The scene, followed by a bound on each absolute difference.
        residual = system @ values[:pixel_count] - problem.data
        gradient = np.concatenate([system.T @ residual, np.full(len(psi), tv)])
        return residual @ residual / 2 + tv * values[pixel_count:].sum(), gradient

    identity = np.eye(len(psi))
    expected = scipy.optimize.minimize(
        compute_objective,
        np.zeros(3 * pixel_count),
        jac=True,
        method="SLSQP",
        bounds=scipy.optimize.Bounds(0),
        constraints=scipy.optimize.LinearConstraint(np.block([[psi, identity], [-psi, identity]]), 0),
        options={"ftol": 1e-13, "maxiter": 1000},
    )
    result = solve_admm(
        problem.operator, problem.captures, iterations=3000, tv=tv, penalties=(0.1, 0.01, 0.01)
    )
    np.testing.assert_allclose(result.numpy().ravel(), problem.crop @ expected.x[:pixel_count], atol=2e-3)


def test_unrolled_blocks_with_a_constant_schedule_are_classical_admm():
    problem = DenseProblem((12, 13))
    measurement = prepare_measurement(problem.operator, problem.captures)
    factors = torch.tensor([0.3, 2.0, 5.0, 0.7], dtype=torch.float64)
    network = UnrolledAdmm(4).double().requires_grad_(False)
    network.start.copy_(torch.tensor([1.5, min(0.6, MAX_RIDGE / measurement.cutoff_power.item())]).log())
    network.blocks.copy_(factors.log())
    parameters = StepParameters.from_factors(measurement, factors)
    options = {
        "tv": parameters.total_variation.weight.item(),
        "penalties": [*map(float, parameters.penalties)],
    }
    _, *scenes = network(problem.operator, measurement)
    for count, scene in enumerate(scenes, start=1):
        expected = solve_admm(problem.operator, problem.captures, iterations=count, **options)
        torch.testing.assert_close(problem.operator.crop(scene), expected, atol=1e-5, rtol=0)


def count_iterations(**options):
    problem, iterates = DenseProblem((12, 13)), []
    solve_admm(problem.operator, problem.captures, callback=iterates.append, **options)
    return len(iterates)


@pytest.mark.parametrize("iterations", [1, 7, 45])
def test_a_given_iteration_count_runs_exactly(iterations):
    assert count_iterations(iterations=iterations) == iterations


def test_admm_stops_once_the_scene_converges():
    assert STOPPING_RULE.min_iterations <= count_iterations() < STOPPING_RULE.max_iterations
