"""The iteration counts of a fitted camera's coarse solver. A weights file stores them."""

from typing import Any, NamedTuple, Self

MAX_ITERATION_COUNT = 64
"""A design choice that bounds the time which a file's metadata can request."""


class CoarseSchedule(NamedTuple):
    block_count: int = 12
    """Learned ADMM blocks."""
    warm_start_count: int = 0
    """Fixed iterations before those blocks. They resolve the crop and the support, without gradients."""
    warm_start_factor: int = 1
    """The coarse canvas's side over that of the canvas on which they run."""
    mismatch_interval: int = 2
    """The light of the field kernels is updated once in so many iterations."""

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> Self:
        """Raises ValueError if a count is out of range."""
        schedule = cls(**metadata)
        if not all(isinstance(count, int) and 0 <= count <= MAX_ITERATION_COUNT for count in schedule):
            raise ValueError(f"{schedule} is out of range")
        if 0 in (schedule.block_count, schedule.warm_start_factor, schedule.mismatch_interval):
            raise ValueError(f"{schedule} is out of range")
        return schedule

    @property
    def prior_block_indices(self) -> range:
        """The blocks that have a learned prior: every third, except the last block."""
        return range(2, self.block_count - 1, 3)


BLIND_SCHEDULE = CoarseSchedule()
PAIRED_SCHEDULE = CoarseSchedule(block_count=7, warm_start_count=16, warm_start_factor=2, mismatch_interval=4)
"""For `adapt` and for `train`. They are empirical choices."""
