"""When a training run, and each of its stages, ends. The constants are empirical."""

import math
import time
from collections.abc import Iterator

from lensrecon.runtime.errors import LensreconError

DEFAULT_MINUTES = 30
MAX_STALE_VALIDATION_COUNT = 8
"""After this many validations without improvement, a run of unspecified length starts its cooldown."""
COOLDOWN_FRACTION = 0.25
"""The time in which the learning rate then decays to zero, relative to the elapsed time."""
PROCESS_OVERHEAD_SECONDS = 3.0
"""Reserved for the start and exit of the interpreter."""
_CALIBRATION_STEPS_PER_PAIR = 10
"""Under `--epochs`, a stage that may take the whole run gets this many steps per pair and epoch."""
_BASE_RUN_MINUTES, _MAX_STEP_FACTOR = 12, 3
"""A longer run gives its stages proportionally more steps, up to the factor."""


class TrainingBudget:
    """Minutes count from its creation. Epochs count from the start of training, across resumed runs.

    Attributes:
        previous_seconds: The time spent before this run resumed.
        calibration_seconds: The elapsed time at which the network's training started.
        reserved_seconds: The time kept for the last validation.
    """

    def __init__(self, minutes: float | None, epochs: int | None) -> None:
        if minutes is not None and epochs is not None:
            raise LensreconError("Give --minutes or --epochs, not both.")
        self._start_time = time.monotonic()
        self.epochs = epochs
        self.minutes = minutes or DEFAULT_MINUTES
        self._uses_early_stopping = minutes is None and epochs is None
        self._cooldown_start: tuple[float, float] | None = None  # Its elapsed seconds and progress.
        self.previous_seconds = self.calibration_seconds = self.reserved_seconds = 0.0

    def __str__(self) -> str:
        if self.epochs is not None:
            return f"after epoch {self.epochs}"
        if self._uses_early_stopping:
            return f"when validation stops improving, or after {self.minutes} minutes"
        return f"after {self.minutes:g} minutes"

    def set_default_epochs(self, epochs: int) -> None:
        """Has no effect if the user gave a length."""
        if self._uses_early_stopping:
            self.epochs, self._uses_early_stopping = epochs, False

    @property
    def elapsed_seconds(self) -> float:
        return self.previous_seconds + time.monotonic() - self._start_time

    @property
    def _deadline_seconds(self) -> float:
        return self.previous_seconds + 60 * self.minutes - PROCESS_OVERHEAD_SECONDS - self.reserved_seconds

    @property
    def remaining_seconds(self) -> float:
        return math.inf if self.epochs else max(0.0, self._deadline_seconds - self.elapsed_seconds)

    @property
    def is_expired(self) -> bool:
        return self.remaining_seconds == 0

    def compute_run_progress(self, completed_epochs: float) -> float:
        """Returns the completed fraction of the whole run, for display."""
        if self.epochs is not None:
            return completed_epochs / self.epochs
        return min(1.0, self.elapsed_seconds / max(self._deadline_seconds, 1e-9))

    def compute_training_progress(self, completed_epochs: float) -> float:
        """Returns the completed fraction of the network's training. At 1 or more, the run is over."""
        if self.epochs is not None:
            return completed_epochs / self.epochs
        elapsed = self.elapsed_seconds
        if elapsed >= self._deadline_seconds:
            return 1.0
        progress = (elapsed - self.calibration_seconds) / (self._deadline_seconds - self.calibration_seconds)
        if self._cooldown_start is None:
            return progress
        start_seconds, start_progress = self._cooldown_start
        cooldown_progress = (elapsed / start_seconds - 1) / COOLDOWN_FRACTION
        return max(progress, start_progress + (1 - start_progress) * cooldown_progress)

    def update_early_stopping(self, stale_validation_count: int) -> None:
        is_stalled = stale_validation_count >= MAX_STALE_VALIDATION_COUNT
        if self._uses_early_stopping and is_stalled and self._cooldown_start is None:
            self._cooldown_start = (self.elapsed_seconds, self.compute_training_progress(0))

    def iterate_steps(self, step_count: int, time_fraction: float, pair_count: int) -> Iterator[float]:
        """Yields a stage's progress, from 0 to 1, before each of its steps.

        Args:
            step_count: The nominal count. A long run takes more steps, and a short one fewer.
            time_fraction: The largest fraction of the run that the stage may take.
            pair_count: The length of an epoch.
        """
        if self.epochs is not None:
            max_step_count = math.ceil(self.epochs * pair_count * _CALIBRATION_STEPS_PER_PAIR * time_fraction)
            step_count = min(step_count, max_step_count)
            yield from (step / step_count for step in range(step_count))
            return
        if not self._uses_early_stopping:
            step_count = round(step_count * min(_MAX_STEP_FACTOR, max(1, self.minutes / _BASE_RUN_MINUTES)))
        start_seconds = self.elapsed_seconds
        allowed_seconds = min(60 * self.minutes * time_fraction, self.remaining_seconds)
        for step in range(step_count):
            if (stage_seconds := self.elapsed_seconds - start_seconds) >= allowed_seconds:
                return
            yield max(step / step_count, stage_seconds / allowed_seconds)
