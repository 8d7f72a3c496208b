"""Conjugate gradients, against a dense solve."""

import numpy as np

from lensrecon.solvers.conjugate_gradients import solve_conjugate_gradients


def test_conjugate_gradients_agree_with_a_dense_solve():
    rng = np.random.default_rng(0)
    root, target = rng.normal(size=(12, 12)), rng.normal(size=12)
    matrix = root @ root.T + np.eye(12)
    solution = solve_conjugate_gradients(matrix.dot, target, lambda x: x / matrix.diagonal(), np.dot, 20)
    np.testing.assert_allclose(solution, np.linalg.solve(matrix, target))
