"""Helpers that let one function serve NumPy arrays and torch tensors, without importing torch."""

import functools
import sys
from collections.abc import Callable
from typing import Any, Concatenate

import numpy as np

type Array = Any
"""A NumPy array or a torch tensor."""
type Shape = tuple[int, int]
"""Height and width, in pixels."""


def get_namespace(array: Array) -> Any:
    """Returns the module, `numpy` or `torch`, that `array` belongs to."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def to_numpy(array: Array) -> np.ndarray:
    """Returns `array` on the host, detached from any autograd graph."""
    return array if isinstance(array, np.ndarray) else array.numpy(force=True)


def convert_like(values: Array, like: Array) -> Array:
    """Returns `values` with the library, dtype and device of `like`."""
    return get_namespace(like).asarray(values, dtype=like.dtype, device=like.device)


def arange_like(count: int, like: Array) -> Array:
    """Returns 0 to `count - 1`, with the library, dtype and device of `like`."""
    return get_namespace(like).arange(count, dtype=like.dtype, device=like.device)


def compute_power(spectrum: Array) -> Array:
    """Returns the squared magnitude of each element of a complex array."""
    return spectrum.real**2 + spectrum.imag**2


def cached[Owner, **P, Result](
    function: Callable[Concatenate[Owner, P], Result],
) -> Callable[Concatenate[Owner, P], Result]:
    """Memoises `function` in the `cache` dictionary of its first argument, which frees the results."""

    @functools.wraps(function)
    def call_cached(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> Result:
        key = (function, *args, *kwargs.items())
        if key not in owner.cache:
            owner.cache[key] = function(owner, *args, **kwargs)
        return owner.cache[key]

    return call_cached
