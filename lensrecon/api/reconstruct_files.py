"""`reconstruct_files`: files, directories and pipes of captures to files of results."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack, cast

from lensrecon.diagnosis.camera_diagnostics import CameraDiagnostics
from lensrecon.io.captures import find_captures
from lensrecon.io.filesystem import require_picture_suffix
from lensrecon.io.listing import list_images
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.naming import STDOUT, OutputNaming
from lensrecon.io.output.provenance import build_recipe
from lensrecon.io.sources import PathLike, Source, Sources, filter_paths, get_path
from lensrecon.io.video.pipes import PipeReader, is_pipe
from lensrecon.models.registry import DEFAULT_MODEL, MODELS, Model, find_model
from lensrecon.reconstruction.files.comparison import run_comparison
from lensrecon.reconstruction.files.result_writer import ResultWriter
from lensrecon.reconstruction.files.runner import FileRunner
from lensrecon.reconstruction.options import FileOptions, RecipeOptions
from lensrecon.reconstruction.pipeline import ReconstructionPipeline, distribute_solver_options
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import select_non_default_options, validate_options
from lensrecon.runtime.progress import SILENT, DeduplicatingProgress, Outcome, Progress
from lensrecon.sensor.frames import make_decode_options
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.sensor.psf_stack import expand_psf_sources

# How long a live source's frame may wait before it is dropped. Both are design choices.
MAX_DISPLAY_LATENCY_SECONDS = 0.04
MAX_FILE_LATENCY_SECONDS = 1.0


def reconstruct_files(
    raws: PathLike | Sequence[PathLike],
    psf: Sources | None = None,
    model: PathLike | Sequence[PathLike] = DEFAULT_MODEL,
    *,
    shard: tuple[int, int] = (0, 1),
    progress: Progress = SILENT,
    **options: Unpack[FileOptions],
) -> list[Outcome]:
    """Reconstructs captures and saves the results.

    Args:
        raws: Images, movies and directories, or one pipe.
        psf: One PSF or a stack. Weights that were trained for one camera need none.
        model: A name or a weights file, or several, each of which gives its own results.
        shard: (index, count) selects every `count`th capture, from `index`.
        progress: Also receives an outcome for each frame of a movie.
        options: Those of `lensrecon reconstruct`.

    Returns:
        An outcome for each model and each still or movie that was not skipped. A bad capture has an `error`,
        and does not stop the others.
    """
    options = validate_options(FileOptions, options, "reconstruct_files")
    if not 0 <= shard[0] < shard[1]:
        raise LensreconError(f"shard={shard}: index must be zero or more, and less than count.")
    raws = _to_list(raws)
    model_names = list(dict.fromkeys(os.fspath(name) for name in _to_list(model)))
    models = _find_models(model_names)
    labels = list(models)
    paths, pipe_name = list(map(Path, raws)), next(filter(is_pipe, raws), None)
    is_live = pipe_name is not None or options["watch"]
    _validate_sources(paths, pipe_name, options["watch"], shard)

    psf_sources, dark_sources = list(expand_psf_sources(psf)), _list_dark_sources(options["dark"])
    other_inputs = filter_paths(*psf_sources, *dark_sources, *(found.weights for found in models.values()))
    naming = OutputNaming.from_options(options["output"], options["format"], labels[0], 1, is_live)
    _validate_outputs(options, naming, is_live, len(models))
    captures = []
    if not is_live:
        is_one_movie = naming.file is not None
        captures = find_captures(paths, other_inputs, {*labels, *MODELS}, True, is_one_movie)
        naming = OutputNaming.from_options(
            options["output"], options["format"], labels[0], len(captures), False
        )
    guard = WriteGuard([*paths, *captures, *other_inputs], options["overwrite"])

    notes = DeduplicatingProgress(progress) if len(models) > 1 else progress
    options_by_model = distribute_solver_options(options, list(models.values()))

    def build_runner(index: int) -> FileRunner:
        label, own_options = labels[index], cast(FileOptions, options_by_model[index])
        pipeline = ReconstructionPipeline(psf, model_names[index], own_options, notes, CameraDiagnostics())
        files: dict[str, Any] = {
            "weights": models[label].weights,
            "psf": None if pipeline.solver.calibration else psf_sources,
            "dark": dark_sources,
        }
        recipe = build_recipe(label, select_non_default_options(RecipeOptions, own_options), files)
        writer = ResultWriter(guard, recipe, own_options, pipeline.is_calibrated, pipeline.solver.calibration)
        return FileRunner(pipeline, writer, naming._replace(label=label), shard, len(models) > 1)

    if pipe_name is not None:
        decode_options = make_decode_options("capture", select_non_default_options(ReadoutOptions, options))
        max_latency = MAX_DISPLAY_LATENCY_SECONDS if naming.file == STDOUT else MAX_FILE_LATENCY_SECONDS
        # The pipe is opened first, so that the camera does not block while the model loads.
        with PipeReader(pipe_name, decode_options, options["live"], max_latency) as pipe:
            return build_runner(0).run_pipe(paths[0], pipe, progress)
    if options["watch"]:
        return build_runner(0).run_watched(paths, other_inputs, progress)
    runners = [build_runner(index) for index in range(len(models))]
    sheet_path = get_path(options["sheet"]) if shard[0] == 0 else None
    return run_comparison(runners, captures, guard, sheet_path, progress)


def _to_list(paths: PathLike | Sequence[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _find_models(names: Sequence[str]) -> dict[str, Model]:
    """Returns the models by the labels that their results' names will have."""
    if not names:
        raise LensreconError("model is an empty list.", "Give a name, or a weights file.")
    models: dict[str, Model] = {}
    for name in names:
        label, model = find_model(name)
        if label.casefold() in map(str.casefold, models):
            problem = f"has the same label as another --model, {label}, so their results would share a name."
            raise LensreconError(problem, "Rename the file.", name)
        models[label] = model
    return models


def _list_dark_sources(dark: Source | None) -> list[Source]:
    """Expands a directory that has one dark frame for each capture."""
    if (path := get_path(dark)) and path.is_dir():
        return list(list_images(path, include_videos=True))
    return [] if dark is None else [dark]


def _validate_sources(
    paths: Sequence[Path], pipe_name: PathLike | None, is_watching: bool, shard: tuple[int, int]
) -> None:
    if pipe_name is not None and (len(paths) > 1 or shard[1] > 1):
        raise LensreconError(
            "a pipe must be the only capture, of one process.", "Run it on its own.", pipe_name
        )
    for path in paths:
        if is_watching and not path.is_dir():
            raise LensreconError("is not a directory, which --watch needs.", "Check the path.", path)


def _validate_outputs(options: FileOptions, naming: OutputNaming, is_live: bool, model_count: int) -> None:
    if options["sheet"] is not None:
        require_picture_suffix(Path(options["sheet"]))
    if is_live and (model_count > 1 or options["sheet"] is not None):
        problem = "A pipe or --watch is read only once, so it takes one --model and no --sheet."
        raise LensreconError(problem, "Record the captures, and compare the models on the files.")
    if naming.file == STDOUT and (model_count > 1 or options["residual"]):
        problem = "-o - carries one movie, so it takes one --model and no --residual."
        raise LensreconError(problem, "Give -o a file or a directory.")
