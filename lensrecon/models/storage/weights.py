"""The weights format: a safetensors file from which its model can be rebuilt. See docs/weights.md."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor

from lensrecon.io.filesystem import require_file, write_atomically
from lensrecon.io.limits import MAX_PIXEL_COUNT
from lensrecon.models.camera.model import CameraModel
from lensrecon.models.mmcn.network import Mmcn
from lensrecon.models.mmcn.sizes import MmcnSizes, are_widths_valid
from lensrecon.models.registry import DEFAULT_MODEL
from lensrecon.models.storage.migration import migrate_weights
from lensrecon.models.trained import TrainedModel
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.isolation import use_seed

FORMAT_VERSION = 7
MAX_FILE_BYTES = 6 * 10**9
"""A checkpoint of the widest and deepest network fits."""
_MAX_FIELD_TERM_COUNT = 15
"""The polynomials in x and y up to degree 4."""
_METADATA_KEY = "lensrecon"
_TRAINING_PREFIX = "training."
_DAMAGED_FILE_ERRORS = (
    safetensors.SafetensorError,
    OSError,
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
)


class TrainingState(NamedTuple):
    """The contents of a checkpoint in addition to the weights."""

    tensors: dict[str, Tensor]
    metadata: dict[str, Any]


def save_weights(path: Path, model: TrainedModel, training: TrainingState | None = None) -> None:
    write_atomically(path, serialise_weights(model, training))


def serialise_weights(model: TrainedModel, training: TrainingState | None = None) -> bytes:
    """Returns the content of a weights file or, with `training`, of a checkpoint."""
    metadata: dict[str, Any] = {
        "format": FORMAT_VERSION,
        "architecture": model.architecture,
        "widths": model.widths,
        "card": model.card,
    }
    tensors = dict(model.state_dict())
    if model.is_mmcn:
        mmcn = model.mmcn
        metadata |= mmcn.sizes._asdict() | {"binning": mmcn.binning, "has_noise_floor": mmcn.has_noise_floor}
    if model.calibration is not None:
        metadata["camera"] = model.calibration.to_metadata()
    if training is not None:
        metadata["training"] = training.metadata
        tensors |= {_TRAINING_PREFIX + name: tensor for name, tensor in training.tensors.items()}
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(tensors, {_METADATA_KEY: json.dumps(metadata)})


def load_weights(path: Path) -> TrainedModel:
    return load_checkpoint(path)[0]


def load_checkpoint(path: Path) -> tuple[TrainedModel, TrainingState]:
    """Opens a file of any format version. The training state of a plain weights file is empty."""
    require_file(path)
    if path.stat().st_size > MAX_FILE_BYTES:
        problem = f"is over the limit of {MAX_FILE_BYTES // 10**9} GB for weights."
        raise LensreconError(problem, "Check the path.", path)
    try:
        metadata, tensors = _read_contents(path)
        _validate_sizes(metadata, tensors)
        migrate_weights(metadata, tensors)
        training_tensors = {
            name.removeprefix(_TRAINING_PREFIX): tensors.pop(name)
            for name in list(tensors)
            if name.startswith(_TRAINING_PREFIX)
        }
        model = _rebuild_model(metadata, tensors)
    except LensreconError as error:
        raise LensreconError(error.problem, error.remedy, path) from error
    except PermissionError as error:
        raise LensreconError(f"cannot be read ({error.strerror}).", "Check its permissions.", path) from error
    except _DAMAGED_FILE_ERRORS as error:
        cause = str(error).partition("\n")[0]
        problem = f"damaged, or not a safetensors file ({cause})."
        raise LensreconError(problem, "Copy or train it again.", path) from error
    return model, TrainingState(training_tensors, metadata.get("training", {}))


def _read_contents(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns the file's metadata and tensors, as they are stored."""
    with _open_safetensors(path) as file:
        if _METADATA_KEY not in (file.metadata() or {}):
            raise LensreconError("these are not lensrecon weights.", "Use a file from `lensrecon train`.")
        metadata = json.loads(file.metadata()[_METADATA_KEY])
        if metadata["format"] > FORMAT_VERSION:
            raise LensreconError("a newer lensrecon wrote these weights.", "Upgrade lensrecon.")
        return metadata, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


@contextlib.contextmanager
def _open_safetensors(path: Path) -> Iterator[Any]:
    """safetensors takes only UTF-8 paths, so it gets any other file by its descriptor."""
    with path.open("rb") as file:
        name = os.fspath(path)
        if name.encode(errors="replace") != os.fsencode(name):
            name = f"/dev/fd/{file.fileno()}"
        # The default backend maps the file, and Windows cannot replace a mapped file.
        with safetensors.safe_open(name, "pt", backend="pread") as contents:
            yield contents


def _validate_sizes(metadata: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Raises ValueError for metadata that would cause an unbounded allocation."""
    if not are_widths_valid(metadata["widths"]):
        raise ValueError("its widths are out of range")
    camera = metadata.get("camera")
    if camera is None:
        return
    capture_shape = camera["capture_shape"]
    are_shapes_valid = all(
        shape[0] in (1, 3) and min(shape) >= 1 and math.prod(shape[1:]) <= MAX_PIXEL_COUNT
        for shape in (capture_shape, camera.get("truth_shape", capture_shape))
    )
    is_frame_within_psf = all(
        0 < size // camera["downsample"] <= psf_size
        for size, psf_size in zip(capture_shape[1:], tensors["calibration.psf"].shape[1:], strict=True)
    )
    if not (
        are_shapes_valid
        and is_frame_within_psf
        and camera.get("scene_channels", 1) in (1, 3)
        and 0 < camera.get("field_terms", 1) <= _MAX_FIELD_TERM_COUNT
    ):
        raise ValueError("the camera does not match the tensors")


def _rebuild_model(metadata: dict[str, Any], tensors: dict[str, Tensor]) -> TrainedModel:
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("it holds NaN or infinity")
    architecture, widths, card = metadata["architecture"], metadata["widths"], metadata["card"]
    with use_seed(0):  # New layers draw random numbers, which must not advance the caller's generator.
        calibration = None
        if camera := metadata.get("camera"):
            psf, ambient = tensors["calibration.psf"], tensors.get("calibration.ambient")
            calibration = CameraModel(psf, **camera, ambient=ambient)
        if architecture == DEFAULT_MODEL:
            mmcn = Mmcn(MmcnSizes.from_metadata(metadata), metadata["binning"], metadata["has_noise_floor"])
            model = TrainedModel(mmcn, widths, calibration, card)
        elif calibration:
            model = TrainedModel.from_architecture(architecture, widths, calibration, card)
        else:
            raise ValueError("it has no camera")
    model.load_state_dict(tensors)
    return model.eval()
