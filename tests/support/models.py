"""Helpers for tests of models and operators."""

import dataclasses

from lensrecon.models.registry import MODELS

PAPER_MODEL_NAMES = [name for name, model in MODELS.items() if model.network and not model.weights]


def move_to_meta_device(operator):
    """Returns a copy that raises an error on any operation that takes a CPU tensor or reads a value."""
    return dataclasses.replace(operator, transfer=operator.transfer.to("meta"), cache={})
