"""`adapt`: weights for one camera, from its PSF and captures alone."""

import itertools
import os
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

from lensrecon.calibration.pair_reader import get_dark_directory
from lensrecon.io.captures import find_captures
from lensrecon.io.output.locks import lock_output
from lensrecon.io.sources import Source, filter_paths, get_path
from lensrecon.io.video.movies import expand_movies
from lensrecon.models.registry import MODELS
from lensrecon.runtime.devices import select_device
from lensrecon.runtime.distributed import join_process_group
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.isolation import isolate_torch_state
from lensrecon.runtime.options import select_non_default_options, validate_options
from lensrecon.runtime.progress import SILENT, Progress
from lensrecon.sensor.frames import make_decode_options
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.training.adaptation.blind_run import BlindRun
from lensrecon.training.adaptation.initial_state import (
    create_checkpoint,
    load_matching_checkpoint,
    shuffle_sources,
)
from lensrecon.training.data.photos import find_photos
from lensrecon.training.options import AdaptOptions
from lensrecon.training.run.budget import TrainingBudget
from lensrecon.training.run.output_paths import OutputPaths
from lensrecon.training.run.stages import RunContext, receive_checkpoint

DEFAULT_MINUTES = 5
MAX_FRAMES_PER_MOVIE = 480
"""This and the next limit bound the time and memory, even for an endless iterable."""
MAX_INPUT_COUNT = 65_536


class Adapted(NamedTuple):
    weights: Path
    helped: bool
    """If false, the weights are `mmcn` with the PSF as it was given."""
    reason: str | None
    """Why it could not help."""
    saving: float | None
    """The fraction by which the fitted camera lowers the misfit of held-out captures."""
    sheet: Path | None
    """Those captures, before and after."""
    estimated_gain: float | None = None
    """In dB of PSNR over `mmcn`, on captures that the fitted camera simulates."""


@isolate_torch_state()
def adapt(
    raws: Source | Iterable[Source],
    psf: Source,
    *,
    progress: Progress = SILENT,
    **options: Unpack[AdaptOptions],
) -> Adapted:
    """Fits a camera to captures of varied scenes, and saves weights that need no PSF.

    Each capture is a file, a directory, an array or a movie. The options are those of `lensrecon adapt`. A
    `KeyboardInterrupt` also saves the best weights.
    """
    options = validate_options(AdaptOptions, options, "adapt")
    budget = TrainingBudget(options["minutes"] or DEFAULT_MINUTES, None)
    inputs = _list_inputs(raws, filter_paths(psf, options["dark"]))
    decode_options = make_decode_options("capture", select_non_default_options(ReadoutOptions, options))
    sources = list(expand_movies(inputs, decode_options, MAX_FRAMES_PER_MOVIE))
    photos = [] if options["photos"] is None else find_photos(Path(options["photos"]))
    destination = OutputPaths.from_output(options["output"], Path("adapted"))

    with join_process_group(select_device(options["device"], progress)) as group:
        context = RunContext(
            photos, get_dark_directory(options["dark"]), destination, budget, group, progress
        )
        if not group.is_primary:
            run = BlindRun(receive_checkpoint(group), (), context)
            run.train_network()
            return _summarise_run(run, OutputPaths.from_output(group.broadcast_value(""), Path()))
        with lock_output(destination.weights):
            input_paths = filter_paths(psf, options["dark"], *inputs, *photos)
            outputs, is_resuming = destination.select_working_paths(
                input_paths, options["resume"], options["overwrite"]
            )
            if is_resuming:
                checkpoint = load_matching_checkpoint(outputs.checkpoint, sources, psf, options)
                budget.previous_seconds = checkpoint.history.seconds
                progress.note("Resuming.")
            else:
                checkpoint = create_checkpoint(sources, psf, options, progress)
                outputs.prepare_new_run()
            progress.note(f"It stops {budget}. The weights go to {destination.weights}.")
            run = BlindRun(
                checkpoint,
                shuffle_sources(sources, checkpoint.history.seed),
                context._replace(outputs=outputs),
            )
            with run.save_on_interrupt():
                run.calibrate_camera()
                run.broadcast_checkpoint()
                run.train_network()
            run.write_sheet()
            if outputs != destination and run.history.evidence["reason"] and destination.weights.exists():
                progress.note(f"No better camera was found, so {destination.weights} is unchanged.")
            elif outputs != destination:
                outputs.move_to(destination)
                outputs = destination
        group.broadcast_value(str(outputs.weights))
        return _summarise_run(run, outputs)


def _list_inputs(raws: Source | Iterable[Source], excluded_paths: Sequence[Path]) -> list[Source]:
    """Expands directories to their files."""
    is_single = isinstance(raws, str | os.PathLike) or getattr(raws, "ndim", 0) == 2
    given: list[Source] = [raws] if is_single else [*itertools.islice(raws, MAX_INPUT_COUNT)]  # type: ignore[list-item,arg-type]
    files = find_captures(filter_paths(*given), excluded_paths, MODELS, include_videos=True)
    inputs = [*files, *(source for source in given if get_path(source) is None)]
    if not inputs:
        raise LensreconError("no captures were given.", "Give files, directories or arrays.")
    return inputs


def _summarise_run(run: BlindRun, outputs: OutputPaths) -> Adapted:
    evidence = run.history.evidence
    return Adapted(
        outputs.weights,
        helped=evidence["reason"] is None,
        reason=evidence["reason"],
        saving=statistics.fmean(evidence["savings"]) if evidence["savings"] else None,
        sheet=outputs.sheet if evidence["pictured"] else None,
        estimated_gain=evidence.get("estimated_gain"),
    )
