"""`list_models`: each model's card."""

from pathlib import Path

from lensrecon.models.registry import list_model_names, lookup_model
from lensrecon.models.storage import weights
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.isolation import isolate_torch_state


@isolate_torch_state()
def list_models() -> dict[str, dict[str, str]]:
    """Returns the model card of each registered name, including those of other packages."""
    return {name: _read_card(name) for name in list_model_names()}


def _read_card(name: str) -> dict[str, str]:
    try:
        model = lookup_model(name)
        assert model is not None
        if model.weights:
            return {"summary": model.summary} | weights.load_weights(Path(model.weights)).card
    except LensreconError as error:
        return {"error": str(error)}
    card = {"summary": model.summary}
    if not model.solver:
        card["weights"] = "None are shipped. Give this name to `train`."
    return card
