"""The ADMM step, against its published equations and a generic optimiser."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import torch

from lensrecon.physics.measurement import prepare_measurement
from lensrecon.solvers.admm.step import Penalties, StepParameters, initialise_state, iterate_admm
from lensrecon.solvers.admm.terms import DataFidelity, NonNegativity, TotalVariation
from lensrecon.solvers.wiener import compute_initial_spectrum
from tests.support.dense import DenseProblem


def to_scalars(*values):
    return torch.tensor(values, dtype=torch.float64).view(-1, 1, 1, 1, 1)


@pytest.mark.parametrize("shape", [(5, 6), (6, 7)])
@pytest.mark.parametrize("has_autograd", [True, False])
@pytest.mark.parametrize("huber", [0, 0.25])
def test_steps_follow_the_published_equations_as_penalties_change(shape, has_autograd, huber):
    problem = DenseProblem(shape)
    operator, h, crop, psi = problem.operator, problem.convolution, problem.crop, problem.gradient
    rng = np.random.default_rng(2)
    rows, s = rng.uniform(0.05, 0.6, (6, 4)), rng.normal(size=len(h))
    schedule = []
    for *penalties, tv in rows:
        total_variation = TotalVariation(*(to_scalars(tv, huber) if huber else to_scalars(tv)))
        schedule.append(StepParameters(Penalties(*to_scalars(*penalties)), total_variation))
    spectrum = operator.to_spectrum(torch.from_numpy(s.reshape(1, 1, *operator.canvas)))
    with torch.set_grad_enabled(has_autograd):
        capture, state = operator.pad(problem.captures), initialise_state(operator, spectrum)
        _, *states = iterate_admm(operator, capture, state, schedule)

    # The symbols are those of Zeng and Lam (2021), equations 5 to 10, with unscaled duals u.
    identity, ux, uy, uz = np.eye(len(h)), 0, 0, 0
    for (rx, ry, rz, tv), state in zip(rows, states, strict=True):
        x = np.linalg.solve(crop.T @ crop + rx * identity, crop.T @ problem.data + ux + rx * h @ s)
        y = np.maximum(s + uy / ry, 0)
        v = psi @ s + uz / rz
        z = np.where(abs(v) > huber + tv / rz, v - np.sign(v) * tv / rz, v * huber / (huber + tv / rz))
        right_hand_side = h.T @ (rx * x - ux) + psi.T @ (rz * z - uz) + ry * y - uy
        s = np.linalg.solve(rx * h.T @ h + rz * psi.T @ psi + ry * identity, right_hand_side)
        ux, uy, uz = ux + rx * (h @ s - x), uy + ry * (s - y), uz + rz * (psi @ s - z)
        np.testing.assert_allclose(state.scene.numpy().ravel(), s, atol=1e-10)


@pytest.mark.parametrize("relaxation", [1, 1.7])
def test_weighted_terms_and_model_error_reach_the_minimum_of_their_objective(relaxation):
    problem, rng, tv, huber = DenseProblem((4, 5)), np.random.default_rng(3), 0.02, 0.3
    operator, h, psi = problem.operator, problem.convolution, problem.gradient
    tv_weights, l1_weights, data_weights = rng.uniform(0.2, 1, (3, len(h))) * [[1], [0.01], [1]]
    error_power = 0.5 / (1 + sum(operator.get_gradient_powers()))
    impulses = np.eye(len(h)).reshape(-1, *operator.canvas)
    error_filter = np.fft.irfft2(np.fft.rfft2(impulses) * error_power.sqrt().numpy()).reshape(h.shape)
    sensor_weights, thresholds = problem.crop @ data_weights, huber * np.tile(tv_weights, 2)

    def compute_objective(values):
        scene, white_error = np.split(values, 2)
        residual = problem.crop @ (h @ scene + error_filter @ white_error) - problem.data
        differences = psi @ scene
        prior = tv / huber * scipy.special.huber(thresholds, differences).sum() + l1_weights @ scene
        light_gradient = problem.crop.T @ (sensor_weights * residual)
        prior_gradient = tv / huber * psi.T @ differences.clip(-thresholds, thresholds) + l1_weights
        gradients = h.T @ light_gradient + prior_gradient, error_filter @ light_gradient + white_error
        data_cost = (sensor_weights @ residual**2 + white_error @ white_error) / 2
        return prior + data_cost, np.concatenate(gradients)

    def to_canvas(values):
        return torch.from_numpy(values).view(operator.canvas)

    bounds = [(0, None)] * len(h) + [(None, None)] * len(h)
    options = {"ftol": 1e-15, "gtol": 1e-10}
    expected = scipy.optimize.minimize(
        compute_objective, np.zeros(2 * len(h)), jac=True, bounds=bounds, options=options
    )
    parameters = StepParameters(
        Penalties(*to_scalars(0.1, 0.01, 0.03)),
        TotalVariation(*to_scalars(tv, huber), [to_canvas(tv_weights)] * 2),
        DataFidelity(to_canvas(data_weights), error_power),
        NonNegativity(to_canvas(l1_weights)),
        relaxation,
    )
    capture = operator.pad(problem.captures)
    with torch.no_grad():
        state = initialise_state(operator, 0 * operator.to_spectrum(capture))
        *_, state = iterate_admm(operator, capture, state, [parameters] * 600)
    np.testing.assert_allclose(state.scene.ravel(), expected.x[: len(h)], atol=1e-3)


def solve_two_steps(operator, captures, factors):
    measurement = prepare_measurement(operator, captures)
    state = initialise_state(operator, compute_initial_spectrum(operator, measurement))
    schedule = [StepParameters.from_factors(measurement, factors * scale, 1.5) for scale in (1, 2)]
    *_, state = iterate_admm(operator, measurement.extended, state, schedule)
    return state.scene


def test_gradients_of_the_factors_match_finite_differences():
    problem = DenseProblem((5, 6))
    factors = torch.tensor([0.3, 2.0, 5.0, 0.7], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda values: solve_two_steps(problem.operator, problem.captures, values).square().sum(), factors
    )


@pytest.mark.slow
def test_measurement_and_steps_export_as_a_static_program():
    problem, factors = DenseProblem((6, 7)), torch.tensor([0.3, 2.0, 5.0, 0.7], dtype=torch.float64)

    class Solver(torch.nn.Module):
        def forward(self, captures):
            return solve_two_steps(problem.operator, captures, factors)

    with torch.no_grad():
        expected = Solver()(problem.captures.flip(-1))  # It also fills the operator's cache.
        program = torch.export.export(Solver(), (problem.captures,))
        torch.testing.assert_close(program.module()(problem.captures.flip(-1)), expected)
