"""The sizes of an MMCN. A weights file stores them, so one architecture opens every file."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

# Design choices that bound the memory which a file's metadata can request.
MAX_LAYER_WIDTH = 1024
MAX_LEVEL_COUNT = 8
MAX_BLOCK_COUNT = 16


class MmcnSizes(NamedTuple):
    widths: tuple[int, ...]
    """The channels at each level of the U-Net."""
    block_count: int
    """ADMM blocks before the U-Net."""
    coarse_stage_count: int = 0
    """Stages of the coarse solver. With 0 there is none."""
    coarse_block_count: int = 0
    """ADMM blocks in each of those stages."""
    refinement_widths: tuple[int, ...] = ()
    """The channels at each level of the refinement's U-Net. With none there is no refinement."""

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> Self:
        """Raises ValueError if a size is out of range."""
        sizes = cls(
            tuple(metadata["widths"]),
            metadata["block_count"],
            metadata["coarse_stage_count"],
            metadata["coarse_block_count"],
            tuple(metadata["refinement_widths"]),
        )
        if sizes.refinement_widths and not are_widths_valid(sizes.refinement_widths):
            raise ValueError(f"refinement_widths={sizes.refinement_widths} is out of range")
        counts = (sizes.block_count, sizes.coarse_stage_count, sizes.coarse_block_count)
        if sizes.block_count < 1 or not all(0 <= count <= MAX_BLOCK_COUNT for count in counts):
            raise ValueError(f"the block and stage counts {counts} are out of range")
        return sizes


def are_widths_valid(widths: Sequence[int]) -> bool:
    return 0 < len(widths) <= MAX_LEVEL_COUNT and all(0 < width <= MAX_LAYER_WIDTH for width in widths)
