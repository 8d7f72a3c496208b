"""A fitted camera's problem on the coarse canvas, or on a smaller one, where fixed ADMM iterations run."""

import math
from collections import deque
from collections.abc import Callable
from itertools import repeat

from torch import Tensor

from lensrecon.models.camera.field_model import FieldModel
from lensrecon.physics import bands
from lensrecon.physics.coarse import downsample_measurement, downsample_operator
from lensrecon.physics.measurement import Measurement
from lensrecon.physics.operator import Operator, next_fast_length
from lensrecon.solvers.admm.step import AdmmState, Mismatch, StepParameters, initialise_state, iterate_admm
from lensrecon.solvers.priors import ProximalMap

RELAXATION = 1.7
"""An empirical choice, on which saved weights depend."""


class CoarseLevel:
    """Takes the full-size problem, and divides the sides of `field_model`'s canvas by about `factor`."""

    def __init__(
        self, operator: Operator, measurement: Measurement, field_model: FieldModel, factor: int = 1
    ) -> None:
        canvas = coarse_canvas = (field_model.support.shape[0], field_model.support.shape[1])
        if factor > 1:
            height, width = (min(size, next_fast_length(size // factor)) for size in canvas)
            canvas = (height, width)
        self._coarse_operator = downsample_operator(operator, coarse_canvas)
        self.operator = downsample_operator(operator, canvas)
        self.measurement = downsample_measurement(operator, measurement, canvas)
        self.field_model = field_model if canvas == coarse_canvas else field_model.downsample(canvas)

    def run_iterations(
        self, state: AdmmState, count: int, factors: Tensor, prior: ProximalMap, mismatch: Mismatch
    ) -> AdmmState:
        """Takes and returns a state on this level's canvas. See `StepParameters.from_factors`."""
        schedule = [StepParameters.from_factors(self.measurement, factors, RELAXATION)] * count
        states = iterate_admm(
            self.operator, self.measurement.extended, state, schedule, repeat(prior), mismatch
        )
        return deque(states, maxlen=1).pop()

    def improve_state(self, state: AdmmState, solve: Callable[[AdmmState], AdmmState]) -> AdmmState:
        """Applies `solve`, on this level's canvas, to the low frequencies of a state on the coarse canvas."""
        canvas, coarse_canvas = self.operator.canvas, self._coarse_operator.canvas
        if canvas == coarse_canvas:
            return solve(state)
        spectrum = bands.downsample_spectrum(state.amplitudes, canvas) * math.prod(coarse_canvas)
        change = solve(initialise_state(self.operator, spectrum)).amplitudes - spectrum / math.prod(canvas)
        amplitudes = bands.add_narrow_spectrum(state.amplitudes, bands.pad_spectrum(change, coarse_canvas))
        return AdmmState(self._coarse_operator.amplitudes_to_canvas(amplitudes), amplitudes)
