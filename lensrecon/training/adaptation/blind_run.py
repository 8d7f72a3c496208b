"""One run of `adapt`. The constants are empirical."""

import copy
import statistics
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from lensrecon.calibration.optics_setup import StepIterator, add_optics
from lensrecon.calibration.pair_reader import build_training_psf, convert_capture
from lensrecon.evaluation.metrics import compute_psnr
from lensrecon.evaluation.scores import score_image
from lensrecon.evaluation.thumbnails import make_thumbnail
from lensrecon.io.sources import Source
from lensrecon.models.camera.scene_view import correct_scene_captures
from lensrecon.models.storage import weights
from lensrecon.models.storage.general import load_general_model
from lensrecon.models.trained import TrainedModel
from lensrecon.training.adaptation.camera_fit import CameraFitter, FittedCamera
from lensrecon.training.adaptation.captures import CaptureSet
from lensrecon.training.adaptation.simulated_dataset import SimulatedDataset
from lensrecon.training.data.simulator import Example
from lensrecon.training.losses.catalogue import PixelLoss
from lensrecon.training.run.checkpoint import Checkpoint
from lensrecon.training.run.stages import RunContext, StagedRun

READING_TIME_FRACTION, BLOCKS_TIME_FRACTION = 0.08, 0.11
"""The largest fraction of the run's time that each stage may take."""
PLANES_PER_MINUTE, MIN_PLANE_COUNT, MAX_PLANE_COUNT = 14, 30, 120
"""The number of planes that the fit uses. A plane is one channel of one capture."""
MIN_SAVING = 0.04
"""The fraction by which the held-out captures' cost must fall. With an exact PSF it falls by less."""
MIN_ESTIMATED_GAIN_DB = 0.5
"""A smaller gain on simulated captures is within the error of that estimate."""
MIN_LIT_FRACTION = 0.35
"""Of the frame's area. Scenes that all lie in a smaller area give captures that resemble the PSF, so the fit
cannot separate the PSF's errors from the sensor's response. It then worsens the results."""
_SHEET_ROW_COUNT = 4
_VALIDATION_PAIR_COUNT, _GAIN_PAIR_COUNT = 4, 6
_VALIDATION_STREAM = 1 << 40
"""Seeds random numbers that no training position reaches."""
_VALIDATION_TIME_MARGIN = 2.5
"""The time reserved for the last validation, relative to the duration of the previous one."""
_NO_SAVING_REASON = (
    "it found no camera that explains the held-out captures better. Either the PSF is right already, or it "
    "needs more scenes, or more time: repeat the command with --resume and a larger --minutes."
)


class BlindRun(StagedRun):
    """The weights file always holds the best model so far. At first that is `mmcn` with the given PSF.

    The keys of `history.evidence` are stored:
        scenes: The number of distinct captures.
        savings: The fraction by which the fit lowered the cost of each held-out capture.
        estimated_gain: In dB, on simulated captures. Absent if the savings were too small.
        reason: Why the fit was rejected, or None.
        pictured: The indices of the sources on the comparison sheet.
        is_screen: Whether all scenes fill one area.
    """

    def __init__(self, checkpoint: Checkpoint, sources: Sequence[Source], context: RunContext) -> None:
        super().__init__(checkpoint, context)
        self._sources, self._evidence = sources, checkpoint.history.evidence
        self._prepared_psf = build_training_psf(checkpoint.camera, "the PSF", context.dark_directory)
        self._general_network = load_general_model().network.to(self._group.device)
        self._fitter: CameraFitter | None = None

    def calibrate_camera(self) -> None:
        """Runs those of the physics and blocks stages that are not complete."""
        self._write_state(includes_weights=False)
        if self.history.stage == "physics":
            self._fit_camera()
        if self.history.stage == "blocks" and not self._budget.is_expired:
            self._progress.note("Tuning the network on a simulation of that camera.")
            dataset = self._build_dataset()
            if not self.history.log:
                self.history.psnr_before = self.history.psnr_best = self._validate(dataset)
            self._run_block_tuner(dataset, BLOCKS_TIME_FRACTION)
            self._record_score(dataset)
        if self.history.stage == "blocks":
            self._report_timeout()

    def train_network(self) -> None:
        """All processes call this."""
        if self.history.stage != "network" or not self.checkpoint.model.can_train_end_to_end:
            return
        # Objects on black make poor pictures, from which the U-Net would forget more than it learns.
        if self._evidence["is_screen"] or self._photos:
            dataset = self._build_dataset()
            for _ in self._run_cycles(dataset, PixelLoss()):
                if self._group.is_primary:
                    self._record_score(dataset)

    def write_sheet(self) -> None:
        """Shows held-out captures through the saved weights."""
        model = weights.load_weights(self._outputs.weights).to(self._group.device)
        if self._evidence["pictured"]:
            captures, results = self._make_thumbnails(model)
            self._outputs.write_sheet(
                {"capture": captures, "before": self.checkpoint.pictures["before"], "after": results}
            )

    @torch.no_grad()
    def _fit_camera(self) -> None:
        """Leaves the model and the stage as they are, unless it finds a better camera."""
        checkpoint, evidence = self.checkpoint, self._evidence
        initial_camera = copy.deepcopy(checkpoint.camera)
        add_optics(initial_camera, self.history.seed)
        iterate_steps = self._make_step_iterator(1)
        captures = CaptureSet(self._prepared_psf, initial_camera, self._progress)
        captures.read_sources(self._sources, iterate_steps(len(self._sources), READING_TIME_FRACTION))
        evidence.clear()
        evidence.update(scenes=len(captures), reason=captures.find_failure_reason(), savings=[])
        evidence["pictured"] = captures.source_indices[: min(_SHEET_ROW_COUNT, captures.validation_count)]
        if evidence["pictured"]:
            checkpoint.pictures = {"before": self._make_thumbnails(checkpoint.model)[1]}
        if not evidence["reason"]:
            self._progress.note(f"Fitting the camera to {len(captures)} captures.")
            plane_count = int(PLANES_PER_MINUTE * self._budget.minutes)
            plane_count = min(max(plane_count, MIN_PLANE_COUNT), MAX_PLANE_COUNT)
            fitter = CameraFitter(checkpoint.model, initial_camera, captures, plane_count, iterate_steps)
            fitted = self._run_fitter(fitter, iterate_steps)
            if fitted is not None:
                checkpoint.model, checkpoint.simulator = fitted.model, fitted.simulator
                checkpoint.pictures["scenes"] = fitted.pictures
                evidence["is_screen"] = fitted.is_screen
                self.history.stage = "blocks"
        self._write_state(includes_weights=True)
        self._fitter = None

    def _run_fitter(self, fitter: CameraFitter, iterate_steps: StepIterator) -> FittedCamera | None:
        """Returns the fitted camera, or None after storing the reason for its rejection."""
        if fitter.lit_fraction < MIN_LIT_FRACTION:
            self._evidence["reason"] = (
                f"the subjects cover only {fitter.lit_fraction:.0%} of the frame, and the fit needs "
                f"{MIN_LIT_FRACTION:.0%} or more. Capture larger scenes, such as pictures on a screen."
            )
            return None
        self._fitter = fitter
        fitter.fit_coarse_model(iterate_steps)
        return self._evaluate_fit(fitter, iterate_steps)

    @torch.no_grad()
    def _evaluate_fit(self, fitter: CameraFitter, iterate_steps: StepIterator) -> FittedCamera | None:
        """Returns the fitted camera if it explains held-out captures better, and visibly improves results."""
        savings = self._evidence["savings"] = fitter.compute_savings()
        if not (statistics.fmean(savings) > MIN_SAVING and statistics.median_low(savings) > 0):
            self._evidence["reason"] = _NO_SAVING_REASON
            return None
        fitted = fitter.complete_model(iterate_steps)
        gain_db = self._evidence["estimated_gain"] = self._estimate_gain(fitted)
        if not gain_db >= MIN_ESTIMATED_GAIN_DB:
            self._evidence["reason"] = (
                f"the errors that it found in the camera are too small to matter (about {gain_db:+.1f} dB)."
            )
            return None
        summary = f"Adapted to one camera from {self._evidence['scenes']} captures, with no ground truth."
        fitted.model.card = fitted.model.card | {"summary": summary}
        return fitted

    def _estimate_gain(self, fitted: FittedCamera) -> float:
        """Returns the PSNR gain over the given PSF, in dB, on captures that the fitted camera simulates."""
        dataset = SimulatedDataset(fitted.simulator, fitted.pictures, fitted.is_screen, (), self._progress)
        pairs = self._simulate_validation_pairs(dataset, _GAIN_PAIR_COUNT)
        before, after = (
            statistics.fmean(score_image(solve(capture), truth, fit_gain=True)[0] for capture, truth in pairs)
            for solve in map(self._make_default_solver, (self.checkpoint.model, fitted.model))
        )
        return after - before

    def _save_if_best(self) -> None:
        if self.history.stage == "physics":
            # The checkpoint stays at this stage, so that a resumed run fits the camera in full.
            if self._fitter and (fitted := self._evaluate_fit(self._fitter, lambda *_: ())):
                weights.save_weights(self._outputs.weights, fitted.model)
        elif self._fitter or self._validate(self._build_dataset()) > self.history.psnr_best:
            weights.save_weights(self._outputs.weights, self.checkpoint.model)

    def _record_score(self, dataset: SimulatedDataset) -> None:
        history, start_seconds = self.history, self._budget.elapsed_seconds
        psnr = self._validate(dataset)
        history.log.append(
            {"seconds": round(start_seconds, 1), "frames": history.pairs_read, "simulated_psnr": psnr}
        )
        is_best = psnr > history.psnr_best
        if is_best:
            weights.save_weights(self._outputs.weights, self.checkpoint.model)
            history.psnr_best = psnr
        self._write_state(includes_weights=False)
        validation_seconds = self._budget.elapsed_seconds - start_seconds
        self._budget.reserved_seconds = _VALIDATION_TIME_MARGIN * validation_seconds

    def _write_state(self, includes_weights: bool) -> None:
        """A kill must leave neither a checkpoint ahead of its weights, nor weights without a checkpoint."""
        if includes_weights:
            weights.save_weights(self._outputs.weights, self.checkpoint.model)
        self.save_checkpoint()
        if not self._outputs.weights.exists():
            weights.save_weights(self._outputs.weights, self.checkpoint.model)
        self._outputs.write_log(self.history.log or [{"seconds": round(self.history.seconds, 1)}])

    @torch.no_grad()
    def _validate(self, dataset: SimulatedDataset) -> float:
        """Returns the tuned network's mean PSNR on simulated pairs, in dB."""
        model, operator = self.checkpoint.model.eval(), self.checkpoint.camera.build_operator()
        pairs = self._simulate_validation_pairs(dataset, _VALIDATION_PAIR_COUNT)
        return statistics.fmean(
            float(compute_psnr(model(operator, capture[None]).relu(), truth[None]))
            for capture, truth in pairs
        )

    def _simulate_validation_pairs(self, dataset: SimulatedDataset, count: int) -> list[Example]:
        """Returns the same pairs on every call."""
        rng = np.random.default_rng([self.history.seed, _VALIDATION_STREAM])
        return [dataset.get_example(rng, index) for index in range(count)]

    def _make_default_solver(self, model: TrainedModel) -> Callable[[Tensor], Tensor]:
        """Returns the map from a (channels, height, width) capture to its result in the default view."""
        camera = model.calibration
        assert camera is not None
        operator = camera.build_operator()

        def solve(capture: Tensor) -> Tensor:
            if camera.default_view == "truth":
                return model(operator, capture[None])[0]
            return self._general_network(operator, correct_scene_captures(operator, camera, capture[None]))[0]

        return solve

    @torch.no_grad()
    def _make_thumbnails(self, model: TrainedModel) -> tuple[Tensor, Tensor]:
        """Returns the sheet's captures and their results, each (rows, channels, height, width)."""
        camera = self.checkpoint.camera
        operator = camera.build_operator()
        sources = [self._sources[index] for index in self._evidence["pictured"]]
        captures = [convert_capture(self._prepared_psf.read_capture(source), operator) for source in sources]
        capture_thumbnails, result_thumbnails = (
            torch.stack([make_thumbnail(image, camera.frame_shape, auto_expose=True) for image in images])
            for images in (captures, map(self._make_default_solver(model), captures))
        )
        return capture_thumbnails, result_thumbnails

    def _build_dataset(self) -> SimulatedDataset:
        assert self.checkpoint.simulator is not None
        simulator = self.checkpoint.simulator.to(self._group.device)
        pictures = self.checkpoint.pictures["scenes"]
        return SimulatedDataset(
            simulator, pictures, self._evidence["is_screen"], self._photos, self._progress
        )
