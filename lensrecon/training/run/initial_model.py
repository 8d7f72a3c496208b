"""The model that a new run of `train` starts from, and its first camera model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from lensrecon.calibration.duplicates import select_distinct_pairs
from lensrecon.calibration.initialisation import (
    INITIAL_PAIR_COUNT,
    build_matcher,
    filter_matching_pairs,
    initialise_camera_model,
)
from lensrecon.calibration.matching import UNRELATED_DISTANCE, PairMatcher
from lensrecon.calibration.pair_reader import PairReader
from lensrecon.diagnosis.dataset import prepare_dataset_psf
from lensrecon.io.pairs import Pair, find_psf
from lensrecon.io.sources import PathLike, Source
from lensrecon.models.camera.model import CameraModel
from lensrecon.models.mmcn.sizes import MAX_LAYER_WIDTH, MAX_LEVEL_COUNT
from lensrecon.models.registry import find_model, lookup_model
from lensrecon.models.storage import weights
from lensrecon.models.trained import TrainedModel
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.isolation import use_seed
from lensrecon.runtime.options import select_non_default_options
from lensrecon.runtime.progress import DeduplicatingProgress, Progress
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.sensor.prepared_psf import EMBEDDED_PSF_NOTE, PreparedPsf
from lensrecon.training.losses.catalogue import needs_aligned_pairs
from lensrecon.training.options import TrainOptions
from lensrecon.training.run.checkpoint import RunHistory
from lensrecon.training.run.validation import (
    PRECHECKED_PAIR_COUNT,
    count_validation_pairs,
    remove_biasing_pairs,
    shuffle_pairs,
    split_pairs,
)


class ModelSource(NamedTuple):
    """Saved weights, or the architecture and widths of a new network."""

    name: str
    weights: Path | None
    widths: Sequence[int] = ()

    @classmethod
    def from_options(cls, model: PathLike, widths: Sequence[int] | None) -> ModelSource:
        """Takes the values of `--model` and `--widths`."""
        name = os.fspath(model)
        entry = lookup_model(name)
        if widths is None and not (entry and entry.network and not entry.weights):
            if (path := find_model(model)[1].weights) is None:
                raise LensreconError("has nothing to train.", "Use --model mmcn, or a weights file.", model)
            return cls(name, Path(path))
        if not (entry and entry.network):
            raise LensreconError(
                f"--widths starts a new network, so it cannot go with {name}.", "Omit one of them."
            )
        widths = entry.widths if widths is None else widths
        max_width = MAX_LAYER_WIDTH
        if not (0 < len(widths) <= MAX_LEVEL_COUNT and all(0 < width <= max_width for width in widths)):
            raise LensreconError(f"--widths takes up to {MAX_LEVEL_COUNT} numbers from 1 to {max_width}.")
        return cls(name, None, widths)

    def __str__(self) -> str:
        return self.weights.name if self.weights else f"a new {self.name} network"


class ModelInitialiser:
    """Gives a model a camera, and records in the history which pairs and stages the run skips."""

    def __init__(
        self,
        source: ModelSource,
        directory: Path,
        psf: Source | None,
        options: TrainOptions,
        history: RunHistory,
        device: torch.device,
        progress: Progress,
    ) -> None:
        self._source, self._directory, self._history, self._device = source, directory, history, device
        self._downsample = options["downsample"]
        self._readout = select_non_default_options(ReadoutOptions, options)
        self._progress = DeduplicatingProgress(progress)
        self._is_aligned = needs_aligned_pairs(history.loss)
        self._saved_model = weights.load_weights(source.weights).to(device) if source.weights else None
        self._saved_camera = self._saved_model.calibration if self._saved_model else None
        self._psf = psf
        if self._saved_camera is None:
            self._psf = find_psf(directory) if psf is None else psf
            if self._psf is None and not self._is_aligned:
                raise LensreconError("unaligned pairs cannot give a PSF.", "Give it with --psf.", directory)
        elif psf is not None:
            progress.note(EMBEDDED_PSF_NOTE.format(source.name))

    @property
    def has_new_rendering(self) -> bool:
        """Whether the rendering is registered anew, so that its exposure is still to be matched."""
        return self._saved_camera is None or self._saved_camera.is_linear

    def build_model(self, pairs: Sequence[Pair]) -> TrainedModel:
        camera, reader, training_pairs = self._register_usable_pairs(shuffle_pairs(pairs, self._history.seed))
        if self.has_new_rendering and not self._is_aligned:
            matcher = PairMatcher(camera, *reader.read_batch(training_pairs, INITIAL_PAIR_COUNT))
            if not matcher.typical_distance < UNRELATED_DISTANCE:
                self._progress.note("The truths share no homography, so each is assumed to fill the frame.")
                camera.rendering.homography.copy_(torch.eye(3))
        camera.default_view = "scene" if (self._directory / "slides.json").is_file() else "truth"
        if (model := self._saved_model) is None:
            with use_seed(self._history.seed):
                model = TrainedModel.from_architecture(self._source.name, self._source.widths, camera)
        else:
            model.attach_camera(camera)
        summary = f"Trained for one camera on {len(training_pairs)} pairs, from {self._source}."
        model.card = make_card(summary, model)
        if model.is_mmcn and model.mmcn.binning == "auto":
            captures, _ = reader.read_batch(training_pairs, INITIAL_PAIR_COUNT // 2)
            model.mmcn.freeze_binning_mode(camera.build_operator(), captures)
        if not (model.is_mmcn and self._is_aligned):
            self._history.stage = "network"
        return model

    def _register_usable_pairs(
        self, shuffled_pairs: list[Pair]
    ) -> tuple[CameraModel, PairReader, list[Pair]]:
        """Returns a camera that was fitted to usable training pairs only, its reader, and those pairs."""
        checked_pairs = shuffled_pairs[:PRECHECKED_PAIR_COUNT]
        unchecked_pairs = shuffled_pairs[PRECHECKED_PAIR_COUNT:]
        _, first_pairs = split_pairs(shuffled_pairs)
        camera, prepared_psf = self._initialise_camera(first_pairs, buffer := _NoteBuffer())
        usable_pairs = checked_pairs
        if self._is_aligned:
            reader = PairReader(prepared_psf, camera)
            matcher = build_matcher(camera, reader, first_pairs)
            usable_pairs = filter_matching_pairs(matcher, reader, checked_pairs, self._progress)
        validation_count = count_validation_pairs(len(usable_pairs) + len(unchecked_pairs))
        usable_pairs = remove_biasing_pairs(usable_pairs, validation_count, self._progress)
        if len(usable_pairs) < 2:
            remedy = "Training needs two or more, of different scenes."
            raise LensreconError("too few pairs match and differ.", remedy, self._directory)
        self._history.left_out = [
            index for index, pair in enumerate(checked_pairs) if pair not in usable_pairs
        ]
        _, training_pairs = split_pairs(usable_pairs + unchecked_pairs)
        # The first fit may have used bad pairs, or pairs that now replace those in the validation set.
        if self._history.left_out and (
            select_distinct_pairs(training_pairs, INITIAL_PAIR_COUNT)
            != select_distinct_pairs(first_pairs, INITIAL_PAIR_COUNT)
        ):
            camera, prepared_psf = self._initialise_camera(training_pairs, buffer := _NoteBuffer())
        for note in buffer.notes:
            self._progress.note(note)
        return camera, PairReader(prepared_psf, camera), training_pairs

    def _initialise_camera(self, pairs: list[Pair], progress: Progress) -> tuple[CameraModel, PreparedPsf]:
        if (saved := self._saved_camera) is None:
            prepared_psf, frame = prepare_dataset_psf(
                pairs[0].raw, self._psf, self._downsample, self._readout, self._progress
            )
            return initialise_camera_model(
                pairs, prepared_psf, frame, self._psf is not None, self._device, progress
            )
        prepared_psf = saved.build_prepared_psf(self._source.name, self._downsample, self._readout)
        saved.store_preprocessing(prepared_psf)
        if not saved.is_linear:
            return saved, prepared_psf
        # Weights from `adapt` keep their optics, but have yet to be registered to the truths.
        frame = read_frame(pairs[0].raw, "capture", prepared_psf.readout, prepared_psf.has_real_spikes)
        camera, prepared_psf = initialise_camera_model(
            pairs, prepared_psf, frame, True, self._device, progress
        )
        if saved.optics and saved.scene_channels == camera.scene_channels:
            camera.psf, camera.optics = saved.psf, saved.optics
        return camera, prepared_psf


def make_card(summary: str, parent: TrainedModel) -> dict[str, str]:
    """Returns the card of weights that derive from `parent`, with its credits."""
    return {"summary": summary} | {key: text for key, text in parent.card.items() if key == "credits"}


class _NoteBuffer(Progress):
    """Holds the notes of a fit that may be repeated."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, message: str) -> None:
        self.notes.append(message)
