"""Features of pretrained networks, and LPIPS (Zhang et al. 2018) on them. Both need the `lpips` extra."""

import hashlib
import importlib.util
import io
from collections.abc import Iterator
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.isolation import use_seed
from lensrecon.runtime.resources import SHIPPED_WEIGHTS_DIRECTORY

FEATURE_LAYER_INDICES = {"vgg": (3, 8, 15, 22, 29), "alex": (1, 4, 7, 9, 11)}
"""The ReLU layers whose outputs LPIPS compares, as indices into torchvision's `features`."""
MIN_IMAGE_SIDE = 32
"""In pixels. The pooling layers reduce a smaller image to nothing."""
_VGG_REPOSITORY = "timm/vgg16.tv_in1k"
WEIGHTS_URLS = {
    "vgg": f"https://huggingface.co/{_VGG_REPOSITORY}",
    "alex": "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
}
_ALEXNET_SHA256 = "7be5be791159472b1fbf3c69796f7cb30dca7ad8466c2df70058c37116cdee02"
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STANDARD_DEVIATION = (0.229, 0.224, 0.225)
"""The RGB statistics with which torchvision's networks normalise their input."""


class FeatureExtractor(nn.Module):
    """The convolutional layers of VGG-16 ("vgg") or AlexNet ("alex"), with frozen ImageNet weights."""

    mean: Tensor
    standard_deviation: Tensor

    def __init__(self, network: str) -> None:
        super().__init__()
        if not importlib.util.find_spec("huggingface_hub"):
            raise LensreconError(
                "LPIPS and the contextual loss need pretrained networks.",
                'Install the lpips extra: pip install ".[lpips]" in a clone of lensrecon.',
            )
        self._feature_layer_indices = FEATURE_LAYER_INDICES[network]
        weights = load_pretrained_weights(network)
        with use_seed(0):  # Initialising the layers must not advance the caller's generator.
            self.layers = nn.Sequential(*(build_vgg_layers() if network == "vgg" else build_alexnet_layers()))
        self.layers.load_state_dict({name: weights[f"features.{name}"] for name in self.layers.state_dict()})
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN)[:, None, None])
        self.register_buffer("standard_deviation", torch.tensor(_IMAGENET_STANDARD_DEVIATION)[:, None, None])
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, depth: int = 5) -> list[Tensor]:
        """Returns the outputs of the first `depth` feature layers, each (batch, features, rows, columns).

        `images` is (batch, 1 or 3, height, width), with values from 0 to 1.
        """
        if min(images.shape[-2:]) < MIN_IMAGE_SIDE:
            raise LensreconError(
                f"The pretrained networks need {MIN_IMAGE_SIDE} pixels a side or more, not "
                f"{images.shape[-2]}x{images.shape[-1]}.",
                "Use a larger --crop or a smaller --downsample.",
            )
        activations = (images - self.mean) / self.standard_deviation
        features = []
        for index in range(self._feature_layer_indices[depth - 1] + 1):
            activations = self.layers[index](activations)
            if index in self._feature_layer_indices:
                features.append(activations)
        return features


def build_vgg_layers() -> Iterator[nn.Module]:
    input_width = 3
    for width, convolution_count in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        for _ in range(convolution_count):
            yield from (nn.Conv2d(input_width, width, 3, padding=1), nn.ReLU(inplace=True))
            input_width = width
        yield nn.MaxPool2d(2)


def build_alexnet_layers() -> Iterator[nn.Module]:
    for convolution in (nn.Conv2d(3, 64, 11, stride=4, padding=2), nn.Conv2d(64, 192, 5, padding=2)):
        yield from (convolution, nn.ReLU(inplace=True), nn.MaxPool2d(3, 2))
    for input_width, width in ((192, 384), (384, 256), (256, 256)):
        yield from (nn.Conv2d(input_width, width, 3, padding=1), nn.ReLU(inplace=True))


def load_pretrained_weights(network: str) -> dict[str, Tensor]:
    """Returns torchvision's ImageNet weights, which are downloaded on first use."""
    import huggingface_hub

    try:
        if network == "alex":
            return load_verified(_download_alexnet(), _ALEXNET_SHA256)
        path = huggingface_hub.hf_hub_download(_VGG_REPOSITORY, "model.safetensors")
        return safetensors.torch.load_file(path)
    except OSError as error:
        raise LensreconError(
            f"cannot be downloaded ({type(error).__name__}).",
            "Connect to the internet once, or choose the other network with --lpips.",
            WEIGHTS_URLS[network],
        ) from error


def _download_alexnet() -> Path:
    path = Path(torch.hub.get_dir(), "checkpoints", Path(WEIGHTS_URLS["alex"]).name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(WEIGHTS_URLS["alex"], str(path), progress=False)
    return path


def load_verified(path: Path, sha256: str) -> dict[str, Tensor]:
    """Unpickles a published torch file, but only if its hexadecimal SHA-256 digest equals `sha256`."""
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        remedy = "Delete it, so that it is downloaded again."
        raise LensreconError("is not the published file: its SHA-256 differs.", remedy, path)
    return torch.load(io.BytesIO(content), "cpu", weights_only=False)


class Lpips(nn.Module):
    """LPIPS version 0.1, with its authors' linear heads. Images are as for `FeatureExtractor.forward`."""

    def __init__(self, network: str) -> None:
        super().__init__()
        self.features = FeatureExtractor(network)
        heads = safetensors.torch.load_file(SHIPPED_WEIGHTS_DIRECTORY / "lpips.safetensors")
        layer_count = len(FEATURE_LAYER_INDICES[network])
        self.heads = nn.ParameterList(heads[f"{network}.{layer}"] for layer in range(layer_count))
        self.requires_grad_(False)

    def forward(self, results: Tensor, truths: Tensor) -> Tensor:
        """Returns the (batch,) distances. Identical images have a distance of 0."""
        return sum_distance_maps(self.compute_distance_maps(results, truths))

    def compute_distance_maps(self, results: Tensor, truths: Tensor) -> list[Tensor]:
        """Returns the (batch, 1, rows, columns) distances of each feature layer."""
        result_features = self._compute_unit_features(results)
        truth_features = self._compute_unit_features(truths)
        layers = zip(result_features, truth_features, self.heads, strict=True)
        return [torch.conv2d((result - truth).square(), head) for result, truth, head in layers]

    def _compute_unit_features(self, images: Tensor) -> list[Tensor]:
        return [nn.functional.normalize(features, dim=1, eps=1e-10) for features in self.features(images)]


def sum_distance_maps(distance_maps: list[Tensor]) -> Tensor:
    """Returns the (batch,) sums of the spatial means of (batch, 1, rows, columns) maps."""
    return torch.stack([distances.mean(dim=(1, 2, 3)) for distances in distance_maps]).sum(dim=0)
