"""`depth_files`: volumes, depth maps and pictures from files and directories of captures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from lensrecon.diagnosis.camera_diagnostics import CameraDiagnostics
from lensrecon.io.captures import find_captures
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.naming import make_result_paths, parse_output_file
from lensrecon.io.output.provenance import build_recipe, compute_fingerprint
from lensrecon.io.sources import PathLike, Sources, filter_paths, get_path, list_sources
from lensrecon.io.video.movies import to_frame_rate
from lensrecon.models.registry import MODELS
from lensrecon.reconstruction.depth.pipeline import DepthPipeline
from lensrecon.reconstruction.depth.writer import DepthWriter, make_depth_targets
from lensrecon.reconstruction.files.movie_loop import MovieLoop
from lensrecon.reconstruction.options import DepthFileOptions, DepthRecipeOptions
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import select_non_default_options, validate_options
from lensrecon.runtime.progress import SILENT, Outcome, Progress, SubtaskProgress
from lensrecon.sensor.psf_stack import expand_psf_sources


def depth_files(
    raws: PathLike | Sequence[PathLike],
    psfs: Sources,
    *,
    progress: Progress = SILENT,
    **options: Unpack[DepthFileOptions],
) -> list[Outcome]:
    """Saves five files for each capture. An outcome's `output` is the volume, and `others` are the rest.

    The options are those of `lensrecon depth`. A capture that fails gets an `error`, and the rest continue.
    """
    options = validate_options(DepthFileOptions, options, "depth_files")
    psf_sources = list(expand_psf_sources(psfs))
    other_inputs = filter_paths(*psf_sources, options["dark"])
    captures = find_captures(filter_paths(*list_sources(raws)), other_inputs, MODELS, include_videos=True)
    if output_file := parse_output_file(options["output"], 1, None):
        raise LensreconError("is one file, but each capture gives five.", "Give -o a directory.", output_file)
    directory = get_path(options["output"]) or Path()
    make_result_paths(captures, directory, "volume.tiff", model_label="")  # Refuses two captures of one stem.

    pipeline = DepthPipeline(psf_sources, options, progress, CameraDiagnostics(is_multi_depth=True))
    movies = {capture: pipeline.reader.find_movie(capture) for capture in captures}
    targets = {
        capture: make_depth_targets(capture, movie is not None, directory, options["format"])
        for capture, movie in movies.items()
    }
    guard = WriteGuard([*captures, *other_inputs], options["overwrite"])
    guard.prepare_targets([target for files in targets.values() for target in files])
    recipe_options = dict(select_non_default_options(DepthRecipeOptions, options))
    if pipeline.axis.depths_mm:  # A checksum, because the record has no room for hundreds of depths.
        recipe_options["depths"] = compute_fingerprint(np.array(pipeline.axis.depths_mm))
    recipe = build_recipe("depth", recipe_options, {"psf": psf_sources, "dark": options["dark"]})

    def can_skip(capture: Path) -> bool:
        files = targets[capture]
        return options["skip_existing"] and all(guard.is_up_to_date(target, recipe) for target in files)

    pending = [capture for capture in captures if not can_skip(capture)]
    if skipped_count := len(captures) - len(pending):
        progress.note(f"Skipping {skipped_count} of {len(captures)} captures, whose results exist.")
    stills = [capture for capture in captures if movies[capture] is None]
    still_pipeline = pipeline.specialise_for_series(stills if pending else [])

    outcomes = []
    for index, capture in enumerate(pending):
        movie = movies[capture]
        frame_rate = movie and (to_frame_rate(options["fps"]) if options["fps"] else movie.frame_rate)
        writer = DepthWriter(guard, targets[capture], recipe, pipeline.axis, options, frame_rate)
        capture_progress = SubtaskProgress(progress, index, len(pending))
        if movie:
            outcomes += MovieLoop(pipeline.specialise_for_movie(movie), movie, writer, capture_progress).run()
        else:
            paths = [target.output for target in targets[capture]]
            outcome = Outcome(capture, paths[0], others=paths[1:])
            outcomes.append(_process_still(still_pipeline, writer, outcome, capture_progress))
            progress.result(outcomes[-1])
    return outcomes


def _process_still(
    pipeline: DepthPipeline, writer: DepthWriter, outcome: Outcome, progress: Progress
) -> Outcome:
    """Completes an `outcome` that holds only paths."""
    try:
        solution = pipeline.solve_capture(pipeline.read_capture(outcome.input), progress)
        writer.write_still(solution)
    except LensreconError as error:
        return outcome._replace(
            error=LensreconError(error.problem, error.remedy, error.file or outcome.input)
        )
    return outcome._replace(seconds=solution.seconds, findings=solution.capture.findings)
