"""What each model is, which options it takes, and how it is built, trained and stored."""

import functools
import os
import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lensrecon.io.sources import PathLike
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.resources import SHIPPED_WEIGHTS_DIRECTORY

DEFAULT_MODEL = "mmcn"
WEIGHTS_SUFFIX = ".safetensors"
PUBLISHED_WIDTHS = (24, 64, 128, 256, 512)
"""Of the U-Net in Zeng and Lam (2021)."""
ENTRY_POINT_GROUP = "lensrecon.models"


class Model(NamedTuple):
    """Declares a model by its `solver`, `network` or `weights`.

    A `solver` or `network` is a callable, or a `module:name` string that is imported on first use.
    """

    summary: str
    solver: Callable[..., Any] | str | None = None
    """`solver(operator, captures, **options)` returns scenes."""
    options: Sequence[str] = ()
    """The names of the `SolverOptions` that the solver takes."""
    takes_numpy: bool = False
    """Whether the solver runs on NumPy arrays too, which avoids importing torch."""
    network: Callable[..., Any] | str | None = None
    """`network(operator, channels, widths)` is a module, and `module(operator, captures)` returns scenes."""
    widths: Sequence[int] = PUBLISHED_WIDTHS
    """The channels at each level of a new network."""
    weights: PathLike | None = None
    """The weights file that is loaded for this model's name."""
    needs_psf: bool = True


def _declare_paper_model(network: str, summary: str) -> Model:
    return Model(summary, network=f"lensrecon.models.papers.{network}")


_GENERAL_WEIGHTS_OPTIONS = ("regularisation",)
_ITERATIVE_OPTIONS = ("regularisation", "iterations", "tv", "prior", "callback")
MODELS = {
    "wiener": Model(
        "One-step deconvolution with edge extension. The quickest.",
        "lensrecon.solvers.wiener:solve_wiener",
        ["regularisation"],
        takes_numpy=True,
    ),
    "admm": Model(
        "Iterative deconvolution with total variation and non-negativity. Uses no weights.",
        "lensrecon.solvers.admm.classical:solve_admm",
        [*_ITERATIVE_OPTIONS, "penalties"],
    ),
    "fista": Model(
        "Accelerated proximal gradient, with total variation.",
        "lensrecon.solvers.fista:solve_fista",
        _ITERATIVE_OPTIONS,
    ),
    "mmcn": Model(
        "Unrolled ADMM and a U-Net, for any PSF.",
        options=_GENERAL_WEIGHTS_OPTIONS,
        network="lensrecon.models.mmcn.network:build_mmcn",
        weights=SHIPPED_WEIGHTS_DIRECTORY / "mmcn.safetensors",
    ),
    "mmcn-diffusercam": Model(
        "mmcn, trained for one camera.",
        weights=SHIPPED_WEIGHTS_DIRECTORY / "mmcn-diffusercam.safetensors",
        needs_psf=False,
    ),
    "le-admm": _declare_paper_model("le_admm:LeAdmm", "Five ADMM blocks with learned penalties."),
    "unet": _declare_paper_model("unet:Unet", "A U-Net on the capture, with no physics."),
    "le-admm-u": _declare_paper_model("le_admm:LeAdmmU", "Learned ADMM, and then a U-Net."),
    "mmcn-paper": _declare_paper_model("mmcn:PublishedMmcn", "MMCN at its published size."),
    "mmcn-dg": _declare_paper_model(
        "mmcn:DowngradedMmcn", "mmcn-paper with only the last iterate in its compensation branch."
    ),
    "flatnet": _declare_paper_model(
        "flatnet:FlatNet", "FlatNet-gen: a trainable inversion, and then a U-Net."
    ),
    "multi-branch": _declare_paper_model(
        "multi_branch:MultiBranch", "A U-Net on the capture, guided by each ADMM iterate."
    ),
}


def resolve_callable(reference: Callable[..., Any] | str | None) -> Any:
    """Imports a `module:name` string. Anything else is returned as it is."""
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference


@functools.cache
def _load_entry_points() -> Any:
    import importlib.metadata

    return importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)


def list_model_names() -> list[str]:
    return [*MODELS, *sorted(_load_entry_points().names - MODELS.keys())]


def lookup_model(name: str) -> Model | None:
    """Returns the built-in model called `name`, or one that an installed package declares."""
    if name in MODELS or name not in _load_entry_points().names:
        return MODELS.get(name)
    try:
        model = _load_entry_points()[name].load()
    except Exception as error:
        raise LensreconError(
            f"its package fails to load ({error!r}).", "Reinstall that package.", name
        ) from error
    if not isinstance(model, Model):
        raise LensreconError(
            "its entry point is not a lensrecon.Model.", "Report this to that package's authors.", name
        )
    return model


def find_model(model: PathLike) -> tuple[str, Model]:
    """Takes a name, or the path of a weights file. Returns a label for results, and a model that can run."""
    name, path = os.fspath(model), Path(model)
    if path.suffix.lower() != WEIGHTS_SUFFIX and (entry := lookup_model(name)):
        if not (entry.solver or entry.weights):
            remedy = f"Run `lensrecon train PAIRS --model {name}`, and give its file."
            raise LensreconError("has no shipped weights.", remedy, name)
        return name, entry
    if path.suffix.lower() != WEIGHTS_SUFFIX and not path.is_file():
        raise LensreconError(
            "no such model.", f"See `lensrecon models`, or give a {WEIGHTS_SUFFIX} file.", name
        )
    return path.stem, Model("", options=_GENERAL_WEIGHTS_OPTIONS, weights=path, needs_psf=False)
