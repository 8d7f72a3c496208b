"""Muon for convolution kernels and Adam for all other parameters, behind one interface."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from lensrecon.optim.muon import Muon

type ParameterGroup = tuple[Iterable[Tensor], float]
"""Parameters and their peak learning rate."""

WARMUP_FRACTION = 0.02
"""The fraction of the run in which the learning rate rises. This and the next two values are empirical."""
INITIAL_LEARNING_RATE_FACTOR = 0.05
MAX_GRADIENT_NORM = 5.0


def compute_warmup_decay_factor(progress: float) -> float:
    """Returns the learning-rate factor at `progress` (0 to 1): a linear warm-up, then linear decay to 0."""
    return max(0.0, min(INITIAL_LEARNING_RATE_FACTOR + progress / WARMUP_FRACTION, 1 - progress))


class Optimiser:
    """Schedules by progress, not by step count, so that a run can be limited by time."""

    def __init__(
        self,
        groups: Iterable[ParameterGroup],
        kernels: ParameterGroup = ((), 0.0),
        schedule: Callable[[float], float] = compute_warmup_decay_factor,
        betas: tuple[float, float] = (0.9, 0.99),
    ) -> None:
        """
        Args:
            groups: The parameters for Adam.
            kernels: The convolution kernels for Muon.
            schedule: Maps progress, from 0 to 1, to a factor on every peak learning rate.
            betas: Adam's decay rates.
        """
        adam_groups = [{"params": list(parameters), "lr": rate} for parameters, rate in groups]
        self._optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(adam_groups, betas=betas, fused=True)
        ]
        if muon_kernels := list(kernels[0]):
            self._optimisers.append(Muon(muon_kernels, kernels[1]))
        self.parameters = [
            parameter
            for optimiser in self._optimisers
            for group in optimiser.param_groups
            for parameter in group["params"]
        ]
        self._progress = 0.0
        self._schedulers = [
            LambdaLR(optimiser, lambda _: schedule(self._progress)) for optimiser in self._optimisers
        ]
        # A step without gradients changes nothing, and stops the warning that the scheduler stepped first.
        for optimiser in self._optimisers:
            optimiser.zero_grad()
            optimiser.step()

    def step(self, loss: Tensor, progress: float) -> None:
        """Backpropagates a scalar loss, and updates the parameters."""
        loss.backward()
        self.update(progress)

    def update(self, progress: float) -> None:
        """Applies the accumulated gradients, unless their norm is not finite, and clears them."""
        self._progress = progress
        if torch.nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM).isfinite():
            for scheduler in self._schedulers:
                scheduler.step()
                scheduler.optimizer.step()
        for optimiser in self._optimisers:
            optimiser.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        """Returns the moments, keyed `OPTIMISER.PARAMETER.NAME`. Optimiser 0 is Adam, and 1 is Muon."""
        return {
            f"{optimiser_index}.{parameter_index}.{name}": value
            for optimiser_index, optimiser in enumerate(self._optimisers)
            for parameter_index, state in optimiser.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        states = [optimiser.state_dict() for optimiser in self._optimisers]
        for key, value in tensors.items():
            optimiser_index, parameter_index, name = key.split(".")
            if optimiser_index == "0" and value.ndim:
                # Fused Adam requires each moment in its parameter's memory format.
                value = torch.empty_like(self.parameters[int(parameter_index)]).copy_(value)
            states[int(optimiser_index)]["state"].setdefault(int(parameter_index), {})[name] = value
        for optimiser, state in zip(self._optimisers, states, strict=True):
            optimiser.load_state_dict(state)
