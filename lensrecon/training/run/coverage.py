"""Reports when a run is too short to read all of its pairs, and how to continue."""

from lensrecon.runtime.progress import Progress
from lensrecon.training.run.budget import TrainingBudget

RECOMMENDED_EPOCH_COUNT = 3
"""The run length that the notes suggest. A design choice."""


class CoverageMonitor:
    """Measures the rate at which pairs are read, from its creation on."""

    def __init__(self, pair_count: int, pairs_read: int, budget: TrainingBudget, progress: Progress) -> None:
        self._pair_count, self._budget, self._progress = pair_count, budget, progress
        self._initial_pairs_read, self._start_seconds = pairs_read, budget.elapsed_seconds
        self._has_warned = False

    def report_forecast(self, pairs_read: int) -> None:
        """Warns once, as soon as the rate predicts that most of the pairs will not be read."""
        if self._has_warned or pairs_read == self._initial_pairs_read or self._budget.is_expired:
            return
        seconds_per_pair = self._measure_seconds_per_pair(pairs_read)
        expected_count = pairs_read + self._budget.remaining_seconds / seconds_per_pair
        if expected_count < self._pair_count / 2:
            self._has_warned = True
            self._progress.note(
                f"At this rate there is time for about {expected_count:,.0f} of the {self._pair_count:,} "
                f"pairs. To use them all, stop now or let it end, and {self._format_advice(pairs_read)}"
            )

    def report_result(self, pairs_read: int) -> None:
        if self._initial_pairs_read < pairs_read < self._pair_count:
            self._progress.note(
                f"It read only {pairs_read:,} of the {self._pair_count:,} pairs, so more training should do "
                f"better. To use them all, {self._format_advice(pairs_read)}"
            )

    def _measure_seconds_per_pair(self, pairs_read: int) -> float:
        seconds = max(self._budget.elapsed_seconds - self._start_seconds, 1e-9)
        return seconds / (pairs_read - self._initial_pairs_read)

    def _format_advice(self, pairs_read: int) -> str:
        remaining_count = RECOMMENDED_EPOCH_COUNT * self._pair_count - pairs_read
        minutes = remaining_count * self._measure_seconds_per_pair(pairs_read) / 60
        duration = f"{max(2, minutes):.0f} minutes" if minutes < 120 else f"{minutes / 60:.0f} hours"
        options = f"--resume --epochs {RECOMMENDED_EPOCH_COUNT}"
        return f"continue with {options}, which would take about {duration} here."
