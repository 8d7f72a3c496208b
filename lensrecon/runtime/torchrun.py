"""The rank of this process, from the environment that `torchrun` sets. Does not import torch."""

import os


def get_rank_and_world_size() -> tuple[int, int]:
    """Returns (0, 1) without `torchrun`."""
    if "LOCAL_RANK" not in os.environ:
        return 0, 1
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def get_local_rank() -> int | None:
    """Returns the rank among the processes on this machine, or None if the job has only one process."""
    _, world_size = get_rank_and_world_size()
    return int(os.environ["LOCAL_RANK"]) if world_size > 1 else None
