"""Preconditioned conjugate gradients, for NumPy arrays and torch tensors."""

from collections.abc import Callable

from lensrecon.physics.arrays import Array

_MIN_DIVISOR = 1e-30
"""Keeps an iteration finite after the residual has reached zero."""


def solve_conjugate_gradients(
    apply_matrix: Callable[[Array], Array],
    right_hand_side: Array,
    precondition: Callable[[Array], Array],
    compute_inner_product: Callable[[Array, Array], Array],
    iterations: int,
    tolerance: float = 0,
) -> Array:
    """Solves A x = `right_hand_side`, starting from zero.

    Args:
        apply_matrix: Applies A, which is symmetric and positive definite under the inner product.
        right_hand_side: Of any shape, which is also the result's.
        precondition: Applies an approximate inverse of A.
        compute_inner_product: Its result broadcasts to that shape. Axes that it keeps are separate systems.
        iterations: The maximum count.
        tolerance: Stops once every residual's norm is this fraction of its first. 0 runs all iterations,
            and never reads a value on the host.
    """
    solution, residual = 0 * right_hand_side, right_hand_side
    direction = precondition(residual)
    initial_squared_norm = squared_norm = compute_inner_product(residual, direction)
    for _ in range(iterations):
        mapped_direction = apply_matrix(direction)
        step_size = squared_norm / compute_inner_product(direction, mapped_direction).clip(_MIN_DIVISOR)
        solution = solution + step_size * direction
        residual = residual - step_size * mapped_direction
        preconditioned = precondition(residual)
        previous_squared_norm, squared_norm = squared_norm, compute_inner_product(residual, preconditioned)
        if tolerance and (squared_norm <= tolerance**2 * initial_squared_norm).all():
            break
        direction = preconditioned + squared_norm / previous_squared_norm.clip(_MIN_DIVISOR) * direction
    return solution
