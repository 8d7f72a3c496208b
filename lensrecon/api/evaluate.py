"""`evaluate`: scores models, functions and saved results on pairs."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Unpack

from lensrecon.evaluation.evaluator import Evaluator
from lensrecon.evaluation.methods import (
    DirectoryMethod,
    ModelSpecification,
    build_model_methods,
    get_default_name,
)
from lensrecon.evaluation.options import EvaluateOptions
from lensrecon.evaluation.outputs import ScoreWriter
from lensrecon.evaluation.scores import Score
from lensrecon.io.datasets.cache import open_dataset
from lensrecon.io.pairs import find_pairs, find_psf
from lensrecon.io.sources import PathLike, Sources, filter_paths, list_sources
from lensrecon.models.registry import DEFAULT_MODEL, Model
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.isolation import isolate_torch_state
from lensrecon.runtime.options import validate_options
from lensrecon.runtime.progress import SILENT, DeduplicatingProgress, Progress

type Models = ModelSpecification | Sequence[ModelSpecification] | Mapping[str, ModelSpecification]


@isolate_torch_state()
def evaluate(
    pairs: PathLike,
    psf: Sources | None = None,
    models: Models | None = None,
    *,
    results: Mapping[str, PathLike] | None = None,
    progress: Progress = SILENT,
    **options: Unpack[EvaluateOptions],
) -> list[Score]:
    """Scores each model, and then each directory of results, against the truths.

    Args:
        pairs: A directory of pairs, a data set in Parquet files, or hf://datasets/OWNER/NAME.
        psf: One PSF or a stack. The default is the data set's own.
        models: One model, a list, or a dictionary by the name to report. Each is a registered name, a
            weights file, a `Model`, a function or a torch module. The default is "mmcn" without `results`.
        results: Directories of images that another program saved, by the name to report.
        progress: Receives notes and the completed fraction.
        **options: Those of `lensrecon evaluate`.
    """
    options = validate_options(EvaluateOptions, options, "evaluate")
    result_directories = {name: Path(directory) for name, directory in (results or {}).items()}
    if models is None:
        models = [] if result_directories else DEFAULT_MODEL
    named_models = _name_models(models, reserved_names=result_directories)
    if not named_models and not result_directories:
        raise LensreconError("There is nothing to score.", "Give `models` or `results`.")

    dataset = open_dataset(pairs, for_testing=True, progress=progress)
    dataset_pairs = find_pairs(dataset.directory, for_testing=True)
    if psf is None:
        psf = find_psf(dataset.directory)
    if options["dark"] is None:
        options["dark"] = dataset.ambient_directory
    directory_methods = {
        name: DirectoryMethod(path, dataset_pairs) for name, path in result_directories.items()
    }

    input_paths = filter_paths(options["dark"], *list_sources(psf), *itertools.chain(*dataset_pairs))
    for method in directory_methods.values():
        input_paths.extend(method.result_paths.values())
    writer = ScoreWriter(options, input_paths)

    methods = build_model_methods(named_models, psf, options, DeduplicatingProgress(progress))
    is_exposure_fitted = options["fit_gain"] or options["fit_display"]
    if not is_exposure_fitted and not all(method.is_calibrated for method in methods.values()):
        progress.note("Models not trained on this camera keep the capture's exposure; --fit-gain matches it.")
    evaluator = Evaluator({**methods, **directory_methods}, options, progress)
    scores, gallery_rows = evaluator.score_pairs(dataset_pairs, writer.gallery_row_count)
    writer.write_outputs(os.fspath(pairs), scores, gallery_rows)
    return scores


def _name_models(models: Models, reserved_names: Iterable[str]) -> dict[str, ModelSpecification]:
    """Returns the models by unique names. A name that is taken gets a number: "admm (2)"."""
    if isinstance(models, Mapping):
        entries = list(models.items())
    elif isinstance(models, str | os.PathLike | Model) or callable(models):
        entries = [(get_default_name(models), models)]
    else:
        entries = [(get_default_name(model), model) for model in models]
    named_models = {}
    used_names = set(reserved_names)
    for name, model in entries:
        candidates = itertools.chain([name], (f"{name} ({number})" for number in itertools.count(2)))
        unique_name = next(candidate for candidate in candidates if candidate not in used_names)
        used_names.add(unique_name)
        named_models[unique_name] = model
    return named_models
