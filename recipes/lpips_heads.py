"""Converts the linear heads in the `lpips` package to `weights/lpips.safetensors`.

That package depends on torchvision, whose installation would replace the user's build of torch.
"""

import importlib.metadata
from pathlib import Path

import safetensors.torch
from torch import Tensor

from lensrecon.evaluation.lpips import load_verified

SHA256_BY_NETWORK = {
    "vgg": "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868",
    "alex": "df73285e35b22355a2df87cdb6b70b343713b667eddbda73e1977e0c860835c0",
}


def load_published_heads(network: str) -> dict[str, Tensor]:
    """Returns the (1, channels, 1, 1) weights of each feature layer's head, by their published names."""
    path = importlib.metadata.distribution("lpips").locate_file(f"lpips/weights/v0.1/{network}.pth")
    return load_verified(Path(path), SHA256_BY_NETWORK[network])


if __name__ == "__main__":
    heads = {
        f"{network}.{layer}": head
        for network in SHA256_BY_NETWORK
        for layer, (_, head) in enumerate(sorted(load_published_heads(network).items()))
    }
    safetensors.torch.save_file(heads, "weights/lpips.safetensors")
