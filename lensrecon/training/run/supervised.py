"""One run of `train`. The constants are empirical."""

import math
from collections.abc import Sequence

import torch

from lensrecon.calibration.initialisation import build_matcher
from lensrecon.calibration.optics_setup import add_optics
from lensrecon.calibration.pair_reader import PairReader, build_training_psf
from lensrecon.calibration.paired_fit import PairedFit
from lensrecon.io.pairs import Pair
from lensrecon.models.camera.optics import PAIRED_FIELD_TERM_COUNT
from lensrecon.models.camera.schedule import PAIRED_SCHEDULE
from lensrecon.models.storage import weights
from lensrecon.models.trained import TrainedModel
from lensrecon.runtime.errors import LensreconError
from lensrecon.training.data.datasets import PairDataset, choose_real_fraction
from lensrecon.training.data.simulator import PairSimulator, SimulatorState
from lensrecon.training.losses.catalogue import create_loss, needs_aligned_pairs
from lensrecon.training.run.checkpoint import Checkpoint
from lensrecon.training.run.coverage import CoverageMonitor
from lensrecon.training.run.resume import make_other_pairs_error
from lensrecon.training.run.stages import RunContext, StagedRun
from lensrecon.training.run.validation import (
    PRECHECKED_PAIR_COUNT,
    ValidationResult,
    shuffle_pairs,
    split_pairs,
    validate_model,
)
from lensrecon.training.trainers.factory import PAPER_EPOCH_COUNT

PHYSICS_TIME_FRACTION, BLOCKS_TIME_FRACTION = 0.3, 0.2
"""The largest fraction of the run that each stage may take."""
_MAX_SCORE_DRIFT_DB = 2.0
"""Another device or version scores the same weights on the same pairs slightly differently."""
_PSNR_DIFFERENCE_DEVIATION_DB = 0.6
"""The standard deviation, over pairs, of the difference between two models' PSNRs."""
_GPU_MEMORY_FACTOR = 3
"""A GPU fits the physics to this many times as many pairs as a CPU."""
_VALIDATION_PAIRS_PER_CYCLE = 6
"""A larger validation set is scored less often, so that it takes a bounded fraction of the time."""
_VALIDATION_TIME_MARGIN = 1.5
"""The time reserved for the last validation, relative to the duration of the previous one."""
_EXPOSURE_PAIR_COUNT, _EXPOSURE_SIZE = 8, (32, 32)


class SupervisedRun(StagedRun):
    """The weights file holds the model with the best validation score so far, or a final one that ties."""

    def __init__(self, checkpoint: Checkpoint, pairs: Sequence[Pair], context: RunContext) -> None:
        history = checkpoint.history
        shuffled_pairs = shuffle_pairs(pairs, history.seed)
        usable_pairs = [pair for index, pair in enumerate(shuffled_pairs) if index not in history.left_out]
        self.validation_pairs, self.training_pairs = split_pairs(usable_pairs)
        super().__init__(checkpoint, context, len(self.training_pairs))
        self.model, self._camera = checkpoint.model, checkpoint.camera
        prepared_psf = build_training_psf(self._camera, "this camera", context.dark_directory)
        self._reader = PairReader(prepared_psf, self._camera)
        channel_count = self._camera.rendering.truth_shape[0]
        self.loss = create_loss(history.loss, history.lpips, channel_count, self._group, history.seed)
        if checkpoint.discriminator:
            self.loss.load_state_dict(checkpoint.discriminator)
        self._has_unchecked_pairs = len(pairs) > PRECHECKED_PAIR_COUNT and needs_aligned_pairs(history.loss)
        if history.schedule == "paper":
            self._budget.set_default_epochs(PAPER_EPOCH_COUNT)

    @property
    def epochs(self) -> float:
        return self.history.pairs_read / len(self.training_pairs)

    @torch.no_grad()
    def match_exposure(self) -> None:
        """Scales each channel of the rendering so that the results have the truths' mean."""
        operator = self._camera.build_operator()
        captures, truths = self._reader.read_batch(self.training_pairs, _EXPOSURE_PAIR_COUNT)
        self.model.eval()
        results = torch.cat([self.model(operator, capture[None], _EXPOSURE_SIZE) for capture in captures])
        result_means, truth_means = (images.relu().mean(dim=(0, 2, 3)) for images in (results, truths))
        gains = torch.where(result_means * truth_means > 0, truth_means / result_means, 1)
        self._camera.rendering.exposure *= gains[:, None, None]

    def record_initial_score(self) -> None:
        """Saves the current model as the best one, whatever its score."""
        history, result = self.history, self._validate(self.model)
        if not history.log:
            history.psnr_before = result.psnr
            self.checkpoint.pictures = {"before": result.thumbnails["after"]}
        self._append_log_row(result)
        history.psnr_best, history.loss_best = result.psnr, result.loss
        self.save_checkpoint()  # It is written first, because weights without one could not be resumed.
        self._save_as_best(result)
        self._outputs.write_log(history.log)

    def restore_best_score(self) -> None:
        """Scores the saved weights again, because an interruption may leave them ahead of the checkpoint."""
        try:
            saved_model = weights.load_weights(self._outputs.weights).to(self._group.device)
        except LensreconError:
            self.record_initial_score()
            return
        if saved_model.card != self.model.card:
            remedy = "Move them, and resuming will write its own."
            raise LensreconError("these weights are not from this run.", remedy, self._outputs.weights)
        history, result = self.history, self._validate(saved_model)
        if history.contents is None and result.psnr < history.psnr_best - _MAX_SCORE_DRIFT_DB:
            raise make_other_pairs_error(self._outputs.checkpoint)
        history.psnr_best, history.loss_best = result.psnr, result.loss

    def calibrate_camera(self) -> None:
        """Runs those of the physics and blocks stages that are not complete, while there is time."""
        if self.history.stage == "physics" and not self._budget.is_expired:
            self._progress.note("Calibrating the camera.")
            self._fit_physics()
            self._record_score()
        if self.history.stage == "blocks" and not self._budget.is_expired:
            self._progress.note("Tuning the ADMM blocks.")
            self._run_block_tuner(self._build_dataset(), BLOCKS_TIME_FRACTION)
            self._record_score()

    def train_network(self) -> None:
        """All processes call this."""
        history, is_primary = self.history, self._group.is_primary
        if history.stage == "network":
            dataset = self._build_dataset()
            cycles_per_validation = math.ceil(len(self.validation_pairs) / _VALIDATION_PAIRS_PER_CYCLE)
            coverage = CoverageMonitor(
                len(self.training_pairs), history.pairs_read, self._budget, self._progress
            )
            for _ in self._run_cycles(dataset, self.loss, cycles_per_validation):
                if is_primary:
                    psnr = self._record_score(self._budget.compute_training_progress(self.epochs) >= 1)
                    self._budget.update_early_stopping(history.stale_validations)
                    self._progress.note(
                        f"Epoch {self.epochs:.1f}: {psnr:.2f} dB (best {history.psnr_best:.2f})."
                    )
                    coverage.report_forecast(history.pairs_read)
            if is_primary:
                coverage.report_result(history.pairs_read)
        if is_primary and history.pairs_read == 0:
            self._report_timeout()

    def _fit_physics(self) -> None:
        camera, seed = self._camera, self.history.seed
        # Weights from `adapt` keep the general coarse solver, and no truth has checked their optics.
        is_new_camera = camera.optics is None or self.model.mmcn.coarse is not None
        memory_factor = 1 if self._group.device.type == "cpu" else _GPU_MEMORY_FACTOR
        captures, truths = self._reader.read_batch(self.training_pairs, memory_factor=memory_factor)
        optics = camera.optics or add_optics(camera, seed, PAIRED_FIELD_TERM_COUNT)
        self.model.mmcn.coarse = None  # The optics replace it.
        fit = PairedFit(camera, captures, truths, seed)
        iterate_steps = self._make_step_iterator(PHYSICS_TIME_FRACTION)
        if is_new_camera:
            optics.enable_warm_start(PAIRED_SCHEDULE)
            fit.fit_camera(iterate_steps)
        else:
            fit.fit_latent_light(iterate_steps)
        self.checkpoint.simulator = SimulatorState.from_paired_fit(fit)
        self.history.stage = "blocks" if is_new_camera else "network"

    def _build_dataset(self) -> PairDataset:
        pairs, state = self.training_pairs, self.checkpoint.simulator
        return PairDataset(
            self._reader,
            pairs,
            matcher=build_matcher(self._camera, self._reader, pairs) if self._has_unchecked_pairs else None,
            simulator=PairSimulator(state.to(self._group.device), self._reader.truth_size) if state else None,
            rendering=(state.calibration if state else self._camera).rendering,
            real_fraction=choose_real_fraction(len(pairs), self._budget.minutes),
            photos=self._photos,
            progress=self._progress,
        )

    def _record_score(self, is_final: bool = False) -> float:
        """Validates, and writes the checkpoint, the log and any better weights. Returns the PSNR in dB."""
        result = self._validate(self.model)
        self._append_log_row(result)
        self.history.stale_validations += 1
        if self._is_best(result) or (is_final and self._is_within_sampling_error(result)):
            self._save_as_best(result)
        self.save_checkpoint()
        self._outputs.write_log(self.history.log)
        return result.psnr

    def _save_if_best(self) -> None:
        if self._is_best(result := self._validate(self.model)):
            self._save_as_best(result)

    def _is_best(self, result: ValidationResult) -> bool:
        if result.loss is None:
            return result.psnr > self.history.psnr_best
        return result.loss < (self.history.loss_best or 0)

    def _is_within_sampling_error(self, result: ValidationResult) -> bool:
        """A few pairs may favour an earlier model by chance, though the final one is usually better."""
        history = self.history
        error_db = _PSNR_DIFFERENCE_DEVIATION_DB / math.sqrt(len(self.validation_pairs))
        return result.loss is None and result.psnr > max(history.psnr_best - error_db, history.psnr_before)

    def _save_as_best(self, result: ValidationResult) -> None:
        history = self.history
        weights.save_weights(self._outputs.weights, self.model)
        history.psnr_best, history.loss_best, history.stale_validations = result.psnr, result.loss, 0
        capture_column = {"capture": result.thumbnails["capture"]}
        self._outputs.write_sheet(capture_column | self.checkpoint.pictures | result.thumbnails)

    def _validate(self, model: TrainedModel) -> ValidationResult:
        """Also reserves the time for a last validation."""
        start_seconds = self._budget.elapsed_seconds
        result = validate_model(model, self._reader, self.validation_pairs, self.loss)
        validation_seconds = self._budget.elapsed_seconds - start_seconds
        self._budget.reserved_seconds = _VALIDATION_TIME_MARGIN * validation_seconds
        return result

    def _append_log_row(self, result: ValidationResult) -> None:
        seconds = round(self._budget.elapsed_seconds, 1)
        row = {"seconds": seconds, "epoch": self.epochs, "psnr": result.psnr, "ssim": result.ssim}
        self.history.log.append(row if result.loss is None else row | {"loss": result.loss})
