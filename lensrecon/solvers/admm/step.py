"""One iteration of ADMM, which every classical and unrolled solver uses.

    minimise  data_fidelity(x) + non_negativity(y) + total_variation(z)
    subject to  x = H s + e,  y = s,  z = Ψ s

This is the splitting of Zeng and Lam, "Robust Reconstruction With Deep Learning to Handle Model Mismatch in
Lensless Imaging" (2021), equations 5 to 10, with an optional model error e.

Write each constraint as a = A s, with the penalty μ and the scaled dual u. The state keeps one tensor for
each, the *target* t = a - u. The updated dual is then A s - t, so neither a nor u is stored.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lensrecon.physics.measurement import Measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers.admm.terms import (
    DataFidelity,
    NonNegativity,
    TotalVariation,
    clip_above,
    clip_magnitude,
)
from lensrecon.solvers.differences import IMAGE_AXES, apply_difference, apply_difference_adjoint
from lensrecon.solvers.priors import ProximalMap
from lensrecon.solvers.wiener import compute_normal_spectrum


class Penalties(NamedTuple):
    """The penalty μ of each constraint, of shape (batch, 1, 1, 1). They set only the rate of convergence."""

    data: Tensor
    """For x = H s + e."""
    positivity: Tensor
    """For y = s."""
    gradient: Tensor
    """For z = Ψ s."""


class StepParameters(NamedTuple):
    """The penalties and the objective of one iteration."""

    penalties: Penalties
    total_variation: TotalVariation
    data_fidelity: DataFidelity = DataFidelity()
    non_negativity: NonNegativity = NonNegativity()
    relaxation: float = 1
    """From 1 to 2. Over-relaxation lengthens the step, and leaves the solution as it is."""

    @classmethod
    def from_factors(cls, measurement: Measurement, factors: Tensor, relaxation: float = 1) -> StepParameters:
        """Scales four factors, which mean the same for every camera and noise level, by a measurement.

        `factors` is (4,) or (batch, 1, 1, 4): the data penalty, and the factors of the ridge, the smoothness
        and the total variation.
        """
        data, ridge, smoothness, variation = factors.split(1, dim=-1)
        penalties = Penalties(
            data=data.expand_as(measurement.noise_ratio),
            positivity=data * ridge * measurement.cutoff_power,
            gradient=data * smoothness * measurement.noise_ratio,
        )
        total_variation = TotalVariation(variation * measurement.noise_ratio * measurement.contrast)
        return cls(penalties, total_variation, relaxation=relaxation)


class AdmmState(NamedTuple):
    """The iterate. Images are (batch, channels, *canvas). Without targets, the duals are zero."""

    scene: Tensor
    amplitudes: Tensor
    """The scene's spectrum, divided by the canvas's pixel count."""
    penalties: Penalties | None = None
    """Those that the duals are scaled by."""
    data_target: Tensor | None = None
    positivity_target: Tensor | None = None
    gradient_targets: Sequence[Tensor | None] = (None, None)
    error: Tensor | None = None
    """The amplitudes of the model error e."""


def initialise_state(operator: Operator, spectrum: Tensor) -> AdmmState:
    """Returns the state with zero duals at the scene of a (batch, channels, rows, columns) spectrum."""
    amplitudes = spectrum * (1 / math.prod(operator.canvas))
    return AdmmState(operator.amplitudes_to_canvas(amplitudes), amplitudes)


class AdmmStep:
    """An iteration with fixed parameters. It takes four FFTs, and can be applied any number of times."""

    def __init__(self, operator: Operator, parameters: StepParameters) -> None:
        self.operator, self.parameters = operator, parameters
        data, positivity, gradient = parameters.penalties
        self._ridge, self._smoothness = positivity / data, gradient / data
        self._data_gain = parameters.data_fidelity.compute_gain(operator.sensor_mask, data)
        self._positivity_bound = parameters.non_negativity.compute_bound(positivity)
        total_variation = parameters.total_variation
        self._gradient_bounds, self._gradient_gain = total_variation.compute_bounds_and_gain(gradient)

        # Eliminating e weights each frequency of the data constraint by W = 1 / (1 + μx error_power).
        error_power = parameters.data_fidelity.error_power
        self._frequency_weights = None if error_power is None else 1 / (1 + data * error_power)
        self._adjoint = operator.transfer_adjoint
        if self._frequency_weights is not None:
            self._adjoint = self._adjoint * self._frequency_weights
            self._error_filter = (1 - self._frequency_weights) / math.prod(operator.canvas) + 0j
        normal = compute_normal_spectrum(operator, self._smoothness, self._ridge, self._frequency_weights)
        normal = normal.mul_(math.prod(operator.canvas))
        # One copy each for the real and the imaginary part, as torch is slow to mix complex and real.
        self._divisor = torch.view_as_real(torch.complex(normal, normal))

    def apply(self, capture: Tensor, state: AdmmState, prior: ProximalMap | None = None) -> AdmmState:
        """Returns the next state. Without autograd it overwrites the tensors of `state`, except its scene.

        Args:
            capture: (batch, channels, *canvas). Its margin is ignored.
            state: The current iterate.
            prior: Replaces the proximal map of `non_negativity`.
        """
        operator, scene = self.operator, state.scene
        data_scale, positivity_scale, gradient_scale = self._compute_dual_scales(state)

        # y = prox(s + u)
        def compute_positivity_residual(v: Tensor) -> Tensor:
            return clip_above(v, self._positivity_bound) if prior is None else v - prior(v)

        positivity_target = self._update_target(
            scene, state.positivity_target, positivity_scale, compute_positivity_residual
        )
        right_hand_side = positivity_target * self._ridge

        # z = prox(Ψ s + u), along each axis
        gradient_targets = []
        axis_terms = zip(IMAGE_AXES, state.gradient_targets, self._gradient_bounds, strict=True)
        for axis, target, bound in axis_terms:
            target = self._update_target(
                apply_difference(scene, axis),
                target,
                gradient_scale,
                functools.partial(clip_magnitude, bound=bound),
                self._gradient_gain,
            )
            right_hand_side.addcmul_(apply_difference_adjoint(target, axis), self._smoothness)
            gradient_targets.append(target)
        right_hand_side = operator.to_spectrum(right_hand_side)

        # x = prox(H s + e + u)
        light = torch.mul(state.amplitudes, operator.transfer, out=_get_buffer(state.amplitudes))
        data_target = self._update_target(
            operator.amplitudes_to_canvas(light if state.error is None else light + state.error),
            state.data_target,
            data_scale,
            lambda v: v.sub_(capture),
            self._data_gain,
        )
        data_spectrum = operator.to_spectrum(data_target)
        right_hand_side.addcmul_(data_spectrum, self._adjoint)

        # s = (μx W |H|² + μy + μz |Ψ|²)⁻¹ (μx W Hᵀ tx + μy ty + μz Ψᵀ tz)
        buffer = _get_buffer(torch.view_as_real(light))
        amplitudes = torch.view_as_complex(
            torch.div(torch.view_as_real(right_hand_side), self._divisor, out=buffer)
        )
        del right_hand_side

        # e = (1 - W) (tx - H s)
        error = None
        if self._frequency_weights is not None:
            pixel_count = math.prod(operator.canvas)
            unexplained = torch.sub(data_spectrum, operator.apply_transfer(amplitudes), alpha=pixel_count)
            error = unexplained * self._error_filter
        del data_spectrum

        targets = data_target, positivity_target, gradient_targets
        scene = operator.amplitudes_to_canvas(amplitudes)
        return AdmmState(scene, amplitudes, self.parameters.penalties, *targets, error)

    def _compute_dual_scales(self, state: AdmmState) -> Sequence[Tensor | float]:
        """Returns 1 + previous μ / current μ for each constraint, which rescales its dual."""
        penalties = self.parameters.penalties
        if state.penalties is None or state.penalties is penalties:
            return 2.0, 2.0, 2.0
        return [1 + previous / current for previous, current in zip(state.penalties, penalties, strict=True)]

    def _update_target(
        self,
        value: Tensor,
        target: Tensor | None,
        dual_scale: Tensor | float,
        compute_residual: Callable[[Tensor], Tensor],
        gain: Tensor | None = None,
    ) -> Tensor:
        """Updates the dual and the auxiliary variable of one constraint, and returns its new target.

            v = A s + u,  with  u = (previous μ / μ) (A s - t)
            t = A s + (relaxation - 1) u - relaxation (v - prox(v))

        Args:
            value: A s.
            target: The previous t.
            dual_scale: From `_compute_dual_scales`.
            compute_residual: Takes v, which it may overwrite, to (v - prox(v)) / gain.
            gain: None means 1.
        """
        relaxation = self.parameters.relaxation
        if target is None:
            v = value.clone()
        else:
            v = torch.lerp(target, value, dual_scale, out=_get_buffer(target))
            if relaxation != 1:
                value = torch.lerp(value, v, relaxation - 1)
        residual = compute_residual(v)
        if gain is None:
            return torch.sub(value, residual, alpha=relaxation, out=_get_buffer(v))
        return torch.addcmul(value, residual, gain, value=-relaxation, out=_get_buffer(v))


def _get_buffer(tensor: Tensor) -> Tensor | None:
    """Returns `tensor` for reuse as an output, which stays within a CPU's cache. Autograd forbids that."""
    return None if torch.is_grad_enabled() else tensor


class Mismatch(NamedTuple):
    """A known correction of the forward model, which lags the iterate."""

    compute_light: Callable[[Tensor], Tensor]
    """Takes a scene to the light that the convolution misses."""
    interval: int
    """It is called once in so many steps."""


def iterate_admm(
    operator: Operator,
    capture: Tensor,
    state: AdmmState,
    schedule: Iterable[StepParameters],
    priors: Iterable[ProximalMap | None] = (),
    mismatch: Mismatch | None = None,
) -> Iterator[AdmmState]:
    """Yields the given state, and then the state after each step.

    Args:
        operator: The camera.
        capture: (batch, channels, *canvas).
        state: The first iterate.
        schedule: The parameters of each step. A repeated object is prepared only once.
        priors: The `prior` of each step. Steps beyond its length have none.
        mismatch: Its light is subtracted from the capture.
    """
    corrected_capture, priors, step = capture, iter(priors), None
    yield state
    for index, parameters in enumerate(schedule):
        if mismatch and index % mismatch.interval == 0:
            corrected_capture = capture - mismatch.compute_light(state.scene)
        if step is None or step.parameters is not parameters:
            step = None  # Frees the previous coefficients first.
            step = AdmmStep(operator, parameters)
        state = step.apply(corrected_capture, state, next(priors, None))
        yield state
