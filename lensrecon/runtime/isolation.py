"""Context managers that isolate a job from the caller's global torch state."""

import contextlib
import sys
from collections.abc import Iterator

from lensrecon.runtime.errors import OutOfMemoryError
from lensrecon.runtime.memory import is_out_of_memory


@contextlib.contextmanager
def isolate_torch_state() -> Iterator[None]:
    """Runs a block or a function with torch's default gradient mode, autocast state, dtype and device.

    Allocation failures become `OutOfMemoryError`. Torch is not imported if the process has not loaded it.
    """
    with contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(device_type, enabled=False))
            if (caller_dtype := torch.get_default_dtype()) != torch.float32:
                stack.callback(torch.set_default_dtype, caller_dtype)
                torch.set_default_dtype(torch.float32)
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise OutOfMemoryError from error
            raise


@contextlib.contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seeds torch's CPU generator for a block, and restores the caller's generator state afterwards."""
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
