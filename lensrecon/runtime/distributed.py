"""Communication between the processes that `torchrun` starts. A single process needs none."""

import contextlib
import datetime
import os
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from lensrecon.runtime.torchrun import get_rank_and_world_size

_COLLECTIVE_TIMEOUT = datetime.timedelta(hours=2)
"""An empirical upper bound on calibration, which rank 0 runs while the other ranks wait."""


@dataclass(frozen=True)
class ProcessGroup:
    """This process's device and rank within a job."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_primary(self) -> bool:
        return self.rank == 0

    def broadcast_value[T](self, value: T) -> T:
        """Returns rank 0's `value` on every rank."""
        buffer = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(buffer, 0, weights_only=True)
        return buffer[0]

    def wrap_data_parallel(self, module: nn.Module) -> nn.Module:
        """Returns a wrapper of `module` that averages its gradients over the ranks."""
        if self.world_size == 1:
            return module
        return DistributedDataParallel(module, forward_sync_buffers=False, find_unused_parameters=True)


@contextlib.contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    """Initialises `torch.distributed` for a block, if the job has more than one process."""
    _, world_size = get_rank_and_world_size()
    if world_size == 1:
        yield ProcessGroup(device)
        return
    # Windows has no NCCL, and NCCL does not support two ranks on one GPU.
    local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    has_exclusive_gpu = device.type == "cuda" and local_world_size <= torch.cuda.device_count()
    backend = "nccl" if has_exclusive_gpu and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, timeout=_COLLECTIVE_TIMEOUT)
    try:
        yield ProcessGroup(device, dist.get_rank(), dist.get_world_size())
        dist.barrier()  # A rank that exited early would break the other ranks' pending operations.
    finally:
        dist.destroy_process_group()
