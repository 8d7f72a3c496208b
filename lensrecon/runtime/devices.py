"""Selection of the torch device, and queries of its capabilities."""

import os
import warnings

import torch

from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import SILENT, Progress
from lensrecon.runtime.torchrun import get_local_rank

_BFLOAT16_ISA_KEYWORDS = ("16", "AMX", "AVX10")
"""Substrings of the values of ONEDNN_MAX_CPU_ISA that include bfloat16 instructions."""


def select_device(name: str, progress: Progress = SILENT) -> torch.device:
    """Returns the device for `name`, which is "auto", "cpu", "cuda" or "mps".

    "auto" selects CUDA, and falls back to the CPU if that is absent or unusable. It never selects MPS, on
    which this library has not been run. A named accelerator that is absent or unusable raises an error.
    """
    if name == "cpu":
        return torch.device("cpu")
    device_type = "cuda" if name == "auto" else name
    # Torch warns about an old driver or GPU. The messages below replace that warning.
    with warnings.catch_warnings(action="ignore"):
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        if accelerator is None or accelerator.type != device_type:
            if name == "auto":
                return torch.device("cpu")
            problem = f"No {name.upper()} device is available to this build of torch."
            raise LensreconError(problem, "Use --device cpu.")
        try:
            return _initialise_accelerator(device_type)
        except RuntimeError as error:
            first_line = str(error).partition("\n")[0]
    problem = f"This build of torch cannot use the GPU ({first_line})."
    remedy = "Install a build of torch that supports this GPU and its driver."
    if name != "auto":
        raise LensreconError(problem, f"{remedy} Or use --device cpu.")
    progress.note(f"{problem} Using the CPU. {remedy}")
    return torch.device("cpu")


def _initialise_accelerator(device_type: str) -> torch.device:
    """Assigns GPUs to `torchrun` processes round-robin, and runs one kernel to verify that the GPU works."""
    local_rank = get_local_rank()
    if local_rank is not None:
        torch.accelerator.set_device_index(local_rank % torch.accelerator.device_count())
    return torch.ones(1, device=device_type).device


def get_free_memory_bytes(device: torch.device) -> int:
    """Returns what this process can still allocate on an accelerator, including torch's cached blocks."""
    free_bytes, _ = torch.accelerator.get_memory_info(device)
    return free_bytes + torch.accelerator.memory_reserved(device) - torch.accelerator.memory_allocated(device)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Returns whether `device` has bfloat16 instructions. Emulated bfloat16 is much slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "mps":
        return False
    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    is_enabled = max_isa in ("DEFAULT", "ALL") or any(word in max_isa for word in _BFLOAT16_ISA_KEYWORDS)
    return is_enabled and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def is_eager_cpu(tensor: torch.Tensor) -> bool:
    """If so, passes over memory limit the speed. On a GPU or in a graph, the number of operators does."""
    return tensor.is_cpu and not torch.compiler.is_compiling()
