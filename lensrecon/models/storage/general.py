"""The shipped general weights."""

from pathlib import Path

from lensrecon.models.registry import DEFAULT_MODEL, MODELS
from lensrecon.models.storage.weights import load_weights
from lensrecon.models.trained import TrainedModel


def load_general_model() -> TrainedModel:
    """Returns a new copy of `mmcn`, on the CPU."""
    path = MODELS[DEFAULT_MODEL].weights
    assert path is not None
    return load_weights(Path(path))
