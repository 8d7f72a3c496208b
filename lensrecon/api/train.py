"""`train`: weights for one camera, from a directory of its pairs."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Unpack

from lensrecon.api.extract_pairs import extract_pairs
from lensrecon.calibration.pair_reader import get_dark_directory
from lensrecon.io.datasets.cache import open_dataset
from lensrecon.io.output.locks import lock_output
from lensrecon.io.pairs import Pair, find_pairs
from lensrecon.io.sources import PathLike, Source, filter_paths
from lensrecon.models.registry import DEFAULT_MODEL
from lensrecon.models.storage import weights
from lensrecon.runtime.devices import select_device
from lensrecon.runtime.distributed import join_process_group
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.isolation import isolate_torch_state
from lensrecon.runtime.options import select_non_default_options, validate_options
from lensrecon.runtime.progress import SILENT, Progress
from lensrecon.sensor.options import CaptureReadoutOptions
from lensrecon.simulation.marker_file import SIMULATED_PAIRS_WARNING, is_simulated
from lensrecon.slideshow.manifest import read_sensor_options
from lensrecon.training.data.photos import find_photos
from lensrecon.training.options import TrainOptions
from lensrecon.training.run.budget import TrainingBudget
from lensrecon.training.run.checkpoint import Checkpoint
from lensrecon.training.run.initial_model import ModelInitialiser, ModelSource
from lensrecon.training.run.output_paths import OutputPaths
from lensrecon.training.run.resume import create_history, load_matching_checkpoint
from lensrecon.training.run.stages import RunContext, receive_checkpoint
from lensrecon.training.run.supervised import SupervisedRun


class Trained(NamedTuple):
    """The scores are the mean PSNR on the held-out pairs, in dB."""

    weights: Path
    psnr_before: float
    psnr_after: float
    epochs: float


@isolate_torch_state()
def train(
    pairs: PathLike | Sequence[PathLike],
    psf: Source | None = None,
    model: PathLike = DEFAULT_MODEL,
    *,
    progress: Progress = SILENT,
    **options: Unpack[TrainOptions],
) -> Trained:
    """Trains on `pairs`, and saves the weights that score best on held-out pairs.

    With `slides`, `pairs` is a recording of them, as for `extract_pairs`. The options are those of
    `lensrecon train`. A `KeyboardInterrupt` also saves the best weights.
    """
    options = validate_options(TrainOptions, options, "train")
    inputs = [pairs] if isinstance(pairs, str | os.PathLike) else list(pairs)
    if options["slides"] is not None and inputs:
        return _train_on_recording(inputs, options["slides"], psf, model, options, progress)
    if len(inputs) != 1:
        raise LensreconError("PAIRS must be one directory.", "For a recording, give --slides.")
    return _train_on_pairs(inputs[0], psf, model, options, progress)


def _train_on_recording(
    recording: Sequence[PathLike],
    slides: PathLike,
    psf: Source | None,
    model: PathLike,
    options: TrainOptions,
    progress: Progress,
) -> Trained:
    """Extracts the pairs into a temporary directory. A resumed run extracts the same pairs again."""
    default_stem_path = Path(recording[0]).absolute()
    if len(recording) > 1:
        default_stem_path = default_stem_path.parent
    elif not default_stem_path.is_dir():
        default_stem_path = default_stem_path.with_suffix("")
    destination = OutputPaths.from_output(options["output"], default_stem_path)
    # An unusable output is refused now, as pairing can take a minute.
    inputs = filter_paths(*recording, slides, psf, options["dark"])
    destination.select_working_paths(inputs, options["resume"], options["overwrite"])
    with tempfile.TemporaryDirectory(prefix=".lensrecon-", dir=destination.weights.parent) as name:
        sensor_options = select_non_default_options(CaptureReadoutOptions, options)
        pairs = extract_pairs(recording, slides, Path(name, "pairs"), progress=progress, **sensor_options)
        options = {**options, "output": destination.weights, "dark": None}
        return _train_on_pairs(pairs.directory, psf, model, options, progress)


def _train_on_pairs(
    pairs: PathLike, psf: Source | None, model: PathLike, options: TrainOptions, progress: Progress
) -> Trained:
    directory, ambient_directory = open_dataset(pairs, for_testing=False, progress=progress)
    given_sensor_options = select_non_default_options(CaptureReadoutOptions, options)
    options.update(read_sensor_options(directory) | given_sensor_options)
    if options["dark"] is None:
        options["dark"] = ambient_directory
    budget = TrainingBudget(options["minutes"], options["epochs"])
    all_pairs, destination = find_pairs(directory), OutputPaths.from_output(options["output"], directory)
    if len(all_pairs) < 2:
        raise LensreconError(
            "holds one pair.", "Training needs two or more, as some are held out.", directory
        )
    photos = [] if options["photos"] is None else find_photos(Path(options["photos"]))
    source = ModelSource.from_options(model, options["widths"])

    with join_process_group(select_device(options["device"], progress)) as group:
        context = RunContext(
            photos, get_dark_directory(options["dark"]), destination, budget, group, progress
        )
        if not group.is_primary:
            run = SupervisedRun(receive_checkpoint(group), all_pairs, context)
            run.train_network()
            path, *scores = group.broadcast_value(("", 0.0, 0.0, 0.0))
            return Trained(Path(path), *scores)
        with lock_output(destination.weights):
            inputs = filter_paths(source.weights, psf, options["dark"], *photos, *itertools.chain(*all_pairs))
            outputs, is_resuming = destination.select_working_paths(
                inputs, options["resume"], options["overwrite"]
            )
            start_run = _resume_run if is_resuming else _start_new_run
            run = start_run(all_pairs, directory, psf, source, options, context._replace(outputs=outputs))
            if outputs != destination:
                progress.note(f"They replace {destination.weights} when the run completes.")
            with run.save_on_interrupt():
                run.calibrate_camera()
                run.broadcast_checkpoint()
                run.train_network()
            weights_path = _publish_outputs(run, outputs, destination, progress)
        if is_simulated(directory):
            progress.note(SIMULATED_PAIRS_WARNING)
        trained = Trained(weights_path, run.history.psnr_before, run.history.psnr_best, run.epochs)
        group.broadcast_value((str(weights_path), *trained[1:]))
        return trained


def _start_new_run(
    pairs: Sequence[Pair],
    directory: Path,
    psf: Source | None,
    source: ModelSource,
    options: TrainOptions,
    context: RunContext,
) -> SupervisedRun:
    history = create_history(pairs, directory, psf, source, options)
    initialiser = ModelInitialiser(
        source, directory, psf, options, history, context.group.device, context.progress
    )
    run = SupervisedRun(Checkpoint(initialiser.build_model(pairs), history), pairs, context)
    context.outputs.prepare_new_run()
    _report_plan(run, context)
    if initialiser.has_new_rendering:
        run.match_exposure()
    run.record_initial_score()
    context.progress.note(f"Before training: {history.psnr_before:.2f} dB on the held-out pairs.")
    return run


def _resume_run(
    pairs: Sequence[Pair],
    directory: Path,
    psf: Source | None,
    source: ModelSource,
    options: TrainOptions,
    context: RunContext,
) -> SupervisedRun:
    checkpoint = load_matching_checkpoint(context.outputs.checkpoint, pairs, directory, psf, source, options)
    run = SupervisedRun(checkpoint, pairs, context)
    context.budget.previous_seconds = checkpoint.history.seconds
    _report_plan(run, context)
    context.progress.note(f"Resuming at epoch {run.epochs:.1f}.")
    run.restore_best_score()
    return run


def _report_plan(run: SupervisedRun, context: RunContext) -> None:
    context.progress.note(
        f"Training on {len(run.training_pairs)} pairs with {run.loss.description}, and validating on "
        f"{len(run.validation_pairs)}. It stops {context.budget}. "
        f"The best weights go to {context.outputs.weights}."
    )


def _publish_outputs(
    run: SupervisedRun, outputs: OutputPaths, destination: OutputPaths, progress: Progress
) -> Path:
    """Returns the final path of the new weights. An untrained network does not replace valid weights."""
    if outputs == destination:
        return destination.weights
    if run.history.pairs_read == 0:
        with contextlib.suppress(LensreconError):
            weights.load_weights(destination.weights)
            progress.note(f"The run is not complete, so {destination.weights} is unchanged.")
            return outputs.weights
    outputs.move_to(destination)
    return destination.weights
