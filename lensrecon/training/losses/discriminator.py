"""The discriminator of the adversarial loss (Zeng and Lam 2021), and its training."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lensrecon.optim.optimiser import Optimiser
from lensrecon.runtime.distributed import ProcessGroup
from lensrecon.runtime.isolation import use_seed

WIDTHS = (32, 64, 128, 256)
"""This and the learning rate are our own choices."""
LEARNING_RATE = 1e-4


def _build_network(channel_count: int) -> nn.Sequential:
    """The network maps (batch, channels, height, width) images to the (batch, 1) logits of being a truth."""
    layers = (
        nn.Sequential(nn.Conv2d(input_width, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.SiLU())
        for input_width, width in zip([channel_count, *WIDTHS], WIDTHS, strict=False)
    )
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTHS[-1], 1))


class Discriminator:
    def __init__(self, channel_count: int, group: ProcessGroup, seed: int) -> None:
        with use_seed(seed):
            self.network = _build_network(channel_count).to(group.device)
        self._group = group
        self._optimiser = Optimiser([(self.network.parameters(), LEARNING_RATE)], schedule=lambda _: 1.0)

    @functools.cached_property
    def _parallel_network(self) -> nn.Module:
        """Is built lazily, because that blocks until all processes arrive."""
        return self._group.wrap_data_parallel(self.network)

    def __call__(self, results: Tensor, truths: Tensor) -> Tensor:
        """Takes one training step, and returns the generator's non-saturating loss.

        Both arguments are (batch, channels, height, width).
        """
        # One batch holds both, so that batch normalisation cannot hide their difference.
        result_logits, truth_logits = self._parallel_network(torch.cat([results.detach(), truths])).chunk(2)
        self._optimiser.step((F.softplus(result_logits) + F.softplus(-truth_logits)).mean(), 0)
        frozen = {name: value.detach() for name, value in self.network.named_parameters()}
        logits = torch.func.functional_call(self.network, frozen, torch.cat([results, truths]))
        result_logits, _ = logits.chunk(2)
        return F.softplus(-result_logits).mean()

    def state_dict(self) -> dict[str, Tensor]:
        moments = {f"optimiser.{name}": value for name, value in self._optimiser.state_dict().items()}
        return self.network.state_dict() | moments

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        parameters = {name: tensors[name] for name in self.network.state_dict()}
        self.network.load_state_dict(parameters)
        moment_names = tensors.keys() - parameters.keys()
        moments = {name.removeprefix("optimiser."): tensors[name] for name in moment_names}
        self._optimiser.load_state_dict(moments)
