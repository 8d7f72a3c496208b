"""The methods that `evaluate` compares: lensrecon's models, plain functions and directories of results."""

import contextlib
import inspect
import itertools
import os
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from lensrecon.diagnosis.camera_diagnostics import CameraDiagnostics
from lensrecon.evaluation.options import EvaluateOptions
from lensrecon.io.image_data import DecodeOptions
from lensrecon.io.output.images import to_interleaved
from lensrecon.io.pairs import Pair, find_results
from lensrecon.io.reading import read_image
from lensrecon.io.sources import PathLike, Source, Sources
from lensrecon.models.registry import Model, find_model
from lensrecon.reconstruction.capture_reader import CaptureReader
from lensrecon.reconstruction.channels import list_channel_captures
from lensrecon.reconstruction.options import ReconstructOptions
from lensrecon.reconstruction.pipeline import ReconstructionPipeline, distribute_solver_options
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import format_flag, select_non_default_options
from lensrecon.runtime.progress import Progress
from lensrecon.sensor.frames import Frame, read_frame
from lensrecon.sensor.linearisation import to_unit_scale
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf
from lensrecon.sensor.psf_stack import PsfStack
from lensrecon.solvers.options import SolverOptions

type ModelSpecification = PathLike | Model | Callable[..., Any]
"""A registered name, the path of a weights file, a `Model`, a function or a torch module."""


class CaptureFile:
    """One pair's capture. It is decoded on first use, and once for all readers with equal preprocessing."""

    def __init__(self, path: Path, readout: ReadoutOptions) -> None:
        self.path = path
        self._readout = readout
        self._frames: dict[Hashable, Frame] = {}

    def read_capture(self, reader: CaptureReader) -> Capture:
        if reader.preprocessing_key not in self._frames:
            self._frames[reader.preprocessing_key] = reader.read_frame(self.path)
        return reader.prepare_capture(self._frames[reader.preprocessing_key])

    def read_image(self) -> np.ndarray:
        """Returns the linear (channels, height, width) frame, without the processing that needs a PSF."""
        if not self._frames:
            self._frames[None] = read_frame(self.path, "capture", self._readout)
        return next(iter(self._frames.values())).image


class MethodResult(NamedTuple):
    image: np.ndarray
    """(channels, height, width)."""
    seconds: float | None = None
    prepared_psf: PreparedPsf | None = None
    """Defines how the capture was binned, if lensrecon binned it."""


class Method(Protocol):
    is_calibrated: bool
    """Whether the results are known to have the geometry and values of the truth."""

    def compute_result(self, capture_file: CaptureFile, channel_count: int) -> MethodResult:
        """`channel_count` is the truth's, and identifies the channel axis of an array."""


class ModelMethod:
    """Reconstructs with one of lensrecon's models."""

    def __init__(self, pipeline: ReconstructionPipeline) -> None:
        self._pipeline = pipeline
        self.is_calibrated = pipeline.is_calibrated

    def compute_result(self, capture_file: CaptureFile, channel_count: int) -> MethodResult:
        capture = capture_file.read_capture(self._pipeline.reader)
        (solution,) = self._pipeline.solve_batch([capture])
        return MethodResult(solution.image, solution.seconds, capture.prepared_psf)


class FunctionMethod:
    """Calls `function(capture)` or `function(capture, psf)` on NumPy images, or a module on a batch."""

    is_calibrated = False

    def __init__(self, name: str, function: Callable[..., Any], reader: CaptureReader | None) -> None:
        """`reader` is None if there is no PSF."""
        self._name = name
        self._function = function
        self._reader = reader
        self._needs_psf = len(_list_required_parameters(function)) > 1
        if self._needs_psf and reader is None:
            raise LensreconError("this function needs the camera's PSF.", "Give it as `psf`.", name)

    def compute_result(self, capture_file: CaptureFile, channel_count: int) -> MethodResult:
        if self._reader is None:
            images, prepared_psf = [capture_file.read_image()], None
        else:
            capture = capture_file.read_capture(self._reader)
            self._reader.report_warnings([capture])
            images, prepared_psf = [capture.image], capture.prepared_psf
            if self._needs_psf:
                channels = list_channel_captures(capture)
                psfs = [channel.prepared_psf.get_psf(len(channel.image)) for channel in channels]
                images.append(np.concatenate(psfs))
        start_time = time.perf_counter()
        result = self._call_function(images)
        seconds = time.perf_counter() - start_time
        if not hasattr(result, "shape"):
            raise LensreconError(f"returned {type(result).__name__}.", "Return an image array.", self._name)
        image = _read_result(result, f"result of {self._name}", channel_count)
        return MethodResult(image, seconds, prepared_psf)

    def _call_function(self, images: Sequence[np.ndarray]) -> Any:
        """Passes copies of (channels, height, width) images, and returns the result with channels last."""
        if not isinstance(self._function, torch.nn.Module):
            return self._function(*map(to_interleaved, images))
        tensors = itertools.chain(self._function.parameters(), self._function.buffers())
        device = next(tensors, torch.empty(0)).device
        batches = [torch.tensor(image[None], device=device) for image in images]
        with torch.no_grad(), _use_evaluation_mode(self._function):
            return self._function(*batches)[0].movedim(0, -1).cpu()


@contextlib.contextmanager
def _use_evaluation_mode(module: torch.nn.Module) -> Iterator[None]:
    """Disables dropout and the updates of batch statistics, and then restores each submodule's mode."""
    training_modules = [submodule for submodule in module.modules() if submodule.training]
    for submodule in training_modules:
        submodule.training = False  # An exported module has no working `eval` method.
    try:
        yield
    finally:
        for submodule in training_modules:
            submodule.training = True


class DirectoryMethod:
    """Reads the results that another program saved. It may be used on several threads."""

    is_calibrated = False

    def __init__(self, directory: Path, pairs: Sequence[Pair]) -> None:
        self.result_paths = find_results(directory, pairs)

    def compute_result(self, capture_file: CaptureFile, channel_count: int) -> MethodResult:
        return MethodResult(_read_result(self.result_paths[capture_file.path], "result", channel_count))


def _read_result(source: Source, role: str, channel_count: int) -> np.ndarray:
    """Returns float32 (channels, height, width), in which white is 1."""
    is_grey_or_rgb = channel_count in (1, 3)  # The decoders recognise these layouts, also with alpha.
    options = DecodeOptions(channel_count=None if is_grey_or_rgb else channel_count)
    return to_unit_scale(read_image(source, role, options))


def get_default_name(model: ModelSpecification) -> str:
    """Returns the name under which a model is listed if the caller gives none."""
    if isinstance(model, Model):
        return model.summary or "model"
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if callable(model):
        return getattr(model, "__name__", type(model).__name__)
    problem = f"A model cannot be of type {type(model).__name__}."
    raise LensreconError(problem, "Give a name, a weights file, a lensrecon.Model or a function.")


def build_model_methods(
    models: Mapping[str, ModelSpecification],
    psf: Sources | None,
    options: EvaluateOptions,
    progress: Progress,
) -> dict[str, Method]:
    """Builds a method for each named model. `view` and the solver options go to the models that take them."""
    resolved_models = {name: _resolve_model(name, specification) for name, specification in models.items()}
    solver_models = {name: model for name, model in resolved_models.items() if isinstance(model, Model)}
    _require_applicable_options(options, list(solver_models.values()), ", ".join(models) or "--results")
    uncropped_options = {**options, "crop": None}  # Scoring crops both the result and the truth.
    distributed_options = distribute_solver_options(uncropped_options, list(solver_models.values()))
    options_by_name = dict(zip(solver_models, distributed_options, strict=True))

    methods: dict[str, Method] = {}
    for name, model in resolved_models.items():
        own_options = select_non_default_options(
            ReconstructOptions, options_by_name.get(name, uncropped_options)
        )
        if isinstance(model, Model):
            if model.needs_psf:
                own_options.pop("view", None)
            pipeline = ReconstructionPipeline(psf, name, own_options, progress, CameraDiagnostics(), model)
            methods[name] = ModelMethod(pipeline)
        else:
            methods[name] = FunctionMethod(name, model, _build_reader(psf, own_options, progress))
    return methods


def _require_applicable_options(options: EvaluateOptions, models: Sequence[Model], method_names: str) -> None:
    """Raises an error if `view` or a solver option is given, and none of `models` takes it."""
    unused_options = set(select_non_default_options(SolverOptions, options))
    unused_options.difference_update(*(model.options for model in models))
    if options.get("view") and all(model.needs_psf for model in models):
        unused_options.add("view")
    if unused_options:
        problem = f"{format_flag(min(unused_options))} does not apply to {method_names}."
        raise LensreconError(problem, "Drop it, or add a --model that takes it.")


def _resolve_model(name: str, specification: ModelSpecification) -> Model | Callable[..., Any]:
    """Returns a `Model` that can run, or a function on images."""
    if isinstance(specification, Model):
        if not (specification.solver or specification.weights):
            raise LensreconError("has neither a `solver` nor `weights`.", "Train its network first.", name)
        return specification
    if not callable(specification):
        return find_model(specification)[1]
    is_solver = _list_required_parameters(specification)[:1] == ["operator"]
    return Model(name, solver=specification) if is_solver else specification


def _build_reader(
    psf: Sources | None, options: ReconstructOptions, progress: Progress
) -> CaptureReader | None:
    if psf is None:
        return None
    psfs = PsfStack(psf, select_non_default_options(ReadoutOptions, options))
    return CaptureReader(psfs, options, progress, CameraDiagnostics())


def _list_required_parameters(function: Callable[..., Any]) -> list[str]:
    """Returns the names of the positional parameters that have no default."""
    signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    return [
        name
        for name, parameter in signature.parameters.items()
        if parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
