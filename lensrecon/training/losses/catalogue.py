"""The values of `--loss`, each with the validation loss that selects the best weights."""

import abc

import torch.nn.functional as F
from torch import Tensor

from lensrecon.evaluation.lpips import FeatureExtractor, Lpips
from lensrecon.runtime.distributed import ProcessGroup
from lensrecon.training.losses.contextual import compute_contextual_loss
from lensrecon.training.losses.discriminator import Discriminator
from lensrecon.training.losses.pixel import SSIM_WEIGHT_DB, compute_pixel_loss

MSE_PRETRAINING_FRACTION = 0.5
"""The fraction of the training that uses MSE alone. A design choice, as the paper does not state it."""
LPIPS_WEIGHT, ADVERSARIAL_WEIGHT = 1.2, 0.6
"""From Zeng and Lam 2021."""
_CONTEXTUAL_STAGE_COUNT = 3
"""The contextual loss compares the features after this many stages of the pretrained network."""


class Loss(abc.ABC):
    """Results and truths are (batch, channels, height, width), where white is 1."""

    description: str

    @abc.abstractmethod
    def __call__(self, results: Tensor, truths: Tensor, progress: float) -> Tensor:
        """Returns a scalar. `progress` is the completed fraction of the training."""

    def compute_validation_loss(self, results: Tensor, truths: Tensor) -> Tensor | None:
        """Returns the loss that selects the best weights, or None if the PSNR does."""
        return None

    def state_dict(self) -> dict[str, Tensor]:
        return {}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:  # noqa: B027
        """Only a loss with a state overrides this."""


class PixelLoss(Loss):
    description = "a pixel loss"

    def __call__(self, results: Tensor, truths: Tensor, progress: float) -> Tensor:
        return compute_pixel_loss(results, truths, SSIM_WEIGHT_DB)


class MseLoss(Loss):
    description = "MSE"

    def __call__(self, results: Tensor, truths: Tensor, progress: float) -> Tensor:
        return F.mse_loss(results, truths)


class LpipsLoss(Loss):
    def __init__(self, network_name: str, group: ProcessGroup) -> None:
        self._lpips = Lpips(network_name).to(group.device)
        self.description = f"MSE, and from halfway LPIPS ({network_name})"

    def __call__(self, results: Tensor, truths: Tensor, progress: float) -> Tensor:
        if progress < MSE_PRETRAINING_FRACTION:
            return F.mse_loss(results, truths)
        return self.compute_validation_loss(results, truths)

    def compute_validation_loss(self, results: Tensor, truths: Tensor) -> Tensor:
        return F.mse_loss(results, truths) + LPIPS_WEIGHT * self._lpips(results, truths).mean()


class AdversarialLoss(LpipsLoss):
    def __init__(self, network_name: str, group: ProcessGroup, discriminator: Discriminator) -> None:
        super().__init__(network_name, group)
        self._discriminator = discriminator
        self.description += " and a discriminator"

    def __call__(self, results: Tensor, truths: Tensor, progress: float) -> Tensor:
        loss = super().__call__(results, truths, progress)
        if progress < MSE_PRETRAINING_FRACTION:
            return loss
        return loss + ADVERSARIAL_WEIGHT * self._discriminator(results, truths)

    def state_dict(self) -> dict[str, Tensor]:
        return self._discriminator.state_dict()

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        self._discriminator.load_state_dict(tensors)


class ContextualLoss(Loss):
    def __init__(self, network_name: str, group: ProcessGroup) -> None:
        self._extract_features = FeatureExtractor(network_name).to(group.device)
        self.description = f"the contextual loss ({network_name})"

    def __call__(self, results: Tensor, truths: Tensor, progress: float) -> Tensor:
        return self.compute_validation_loss(results, truths)

    def compute_validation_loss(self, results: Tensor, truths: Tensor) -> Tensor:
        features = (
            self._extract_features(images, _CONTEXTUAL_STAGE_COUNT)[-1] for images in (results, truths)
        )
        return compute_contextual_loss(*features).mean()


def needs_aligned_pairs(loss_name: str) -> bool:
    return loss_name != "contextual"


def create_loss(
    loss_name: str, network_name: str, channel_count: int, group: ProcessGroup, seed: int
) -> Loss:
    """`network_name` is the pretrained network, and `channel_count` that of the truths."""
    match loss_name:
        case "mse":
            return MseLoss()
        case "lpips":
            return LpipsLoss(network_name, group)
        case "adversarial":
            return AdversarialLoss(network_name, group, Discriminator(channel_count, group, seed))
        case "contextual":
            return ContextualLoss(network_name, group)
        case _:
            return PixelLoss()
