"""Migrates the metadata and tensors of earlier weights files to the current format, in place.

Each function migrates one format to the next, and gives new parameters values that change no result.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lensrecon.models.camera.rendering import Rendering
from lensrecon.models.layers.convolution import split_parameters
from lensrecon.models.mmcn.unet import CompensatedUNet

type Metadata = dict[str, Any]
type Tensors = dict[str, Tensor]

_PREFIXES_RENAMED_IN_FORMAT_3 = {
    "network.scout.network.verdict.": "network.coarse.network.scalars.",
    "network.scout.": "network.coarse.",
    "training.twin.": "training.simulator.",
    "training.critic.": "training.discriminator.",
}
_TENSORS_WIDENED_IN_FORMAT_4 = {
    "evidence": (1, 4),
    "network.encoder.0.0.weight": (1, 8),
    "network.statistics.weight": (1, 4),
    "network.scalars.3.weight": (0, 3),
    "network.scalars.3.bias": (0, 3),
}
"""The axis along which each of the coarse solver's tensors grew, and the count of new entries."""
_FORMAT_1_CONDITION_COUNT = 3


def migrate_weights(metadata: Metadata, tensors: Tensors) -> None:
    migrations = (
        _migrate_format_1,
        _migrate_format_2,
        _migrate_format_3,
        _migrate_format_4,
        _migrate_format_5,
        _migrate_format_6,
    )
    for migrate_format in migrations[metadata["format"] - 1 :]:
        migrate_format(metadata, tensors)


def _migrate_format_6(metadata: Metadata, _: Tensors) -> None:
    """MMCN had a noise floor if it had a refinement. Of a camera's schedule, only the warm start varied."""
    if camera := metadata.get("camera"):
        camera["schedule"] = {"warm_start_count": camera.pop("warm_start", 0)}
    metadata["has_noise_floor"] = bool(metadata.get("refinement_widths"))


def _migrate_format_5(metadata: Metadata, tensors: Tensors) -> None:
    """MMCN's sizes were fixed, and its coarse solver treated inpainted saturated samples as measured."""
    stage_count = block_count = 0
    if "network.coarse.blocks" in tensors:
        stage_count, block_count, _ = tensors["network.coarse.blocks"].shape
        tensors["network.coarse.max_saturated_fraction"] = torch.tensor(1.0)
    metadata.setdefault("binning", "never")
    metadata |= {
        "block_count": len(metadata["widths"]),
        "coarse_stage_count": stage_count,
        "coarse_block_count": block_count,
        "refinement_widths": [],
    }


def _migrate_format_4(_: Metadata, tensors: Tensors) -> None:
    """The field's kernels shared one envelope."""
    for name in [name for name in tensors if name.endswith(".optics.envelope")]:
        tensors[name] = tensors[name].expand_as(tensors[name.removesuffix("envelope") + "field"])


def _migrate_format_3(_: Metadata, tensors: Tensors) -> None:
    """The coarse solver had no vignetting, no features between stages, and no bound on the cutoff power."""
    if "network.coarse.start" not in tensors:
        return
    for name, (axis, count) in _TENSORS_WIDENED_IN_FORMAT_4.items():
        key = f"network.coarse.{name}"
        tensors[key] = F.pad(tensors[key].movedim(axis, -1), (0, count)).movedim(-1, axis)
    tensors["network.coarse.network.memory"] = torch.zeros(32, 1, 1)
    tensors["network.coarse.largest_power"] = torch.tensor(1e30)


def _migrate_format_2(_: Metadata, tensors: Tensors) -> None:
    """Some modules had other names."""
    for old_prefix, new_prefix in _PREFIXES_RENAMED_IN_FORMAT_3.items():
        for name in [name for name in tensors if name.startswith(old_prefix)]:
            tensors[new_prefix + name.removeprefix(old_prefix)] = tensors.pop(name)


def _migrate_format_1(metadata: Metadata, tensors: Tensors) -> None:
    """The network was named `mmcn` and had no mismatch condition. The rendering had only three tensors."""
    for name in [name for name in tensors if name.startswith("mmcn.")]:
        tensors["network" + name.removeprefix("mmcn")] = _insert_mismatch_condition(name, tensors.pop(name))
    camera, training = metadata.get("camera"), metadata.get("training")
    if training is not None:
        _migrate_format_1_optimiser(metadata["widths"], tensors, has_camera=camera is not None)
    if camera is None:
        return
    channel_count, height, width = camera["capture_shape"]
    factor = camera["downsample"]
    truth_shape = (len(tensors["calibration.colour"]), height // factor, width // factor)
    camera |= {"truth_shape": truth_shape, "scene_channels": channel_count}
    for name, identity in Rendering(channel_count, truth_shape).state_dict().items():
        tensors[f"calibration.rendering.{name}"] = tensors.pop(f"calibration.{name}", identity)
    if training is not None:
        training |= {"pairs_read": training.pop("steps"), "stage": "network"}


def _migrate_format_1_optimiser(widths: list[int], tensors: Tensors, has_camera: bool) -> None:
    """`train` used Adam for the convolution kernels too. Adam's first moment becomes Muon's momentum."""
    with torch.device("meta"):
        kernels, _ = split_parameters(CompensatedUNet(widths))
    kernel_count = len(kernels) if has_camera else 0
    parameter_names = [
        *["kernel"] * kernel_count,
        "mmcn.unet.head.weight",
        *(f"mmcn.unet.gates.{level}.weight" for level in range(len(widths) - 1)),
        *("mmcn.admm.start", "mmcn.admm.blocks", "mmcn.admm.adaptation"),
        *("colour", "log_gain", "shift"),
    ]
    prefix = "training.optimiser" if has_camera else "training"
    old_state = {key: tensors.pop(key) for key in list(tensors) if key.startswith("training.")}
    for key, tensor in old_state.items():
        _, optimiser_index, parameter_index, state_name = key.split(".")
        index = int(parameter_index)
        if optimiser_index == "1":
            tensors[key] = tensor
        elif index >= kernel_count:
            migrated = _insert_mismatch_condition(parameter_names[index], tensor)
            tensors[f"{prefix}.0.{index - kernel_count}.{state_name}"] = migrated
        elif state_name == "exp_avg":
            tensors[f"{prefix}.1.{index}.momentum_buffer"] = tensor.permute(0, 2, 3, 1).flatten(1)


def _insert_mismatch_condition(name: str, tensor: Tensor) -> Tensor:
    """Gives the fourth condition a weight of zero, if the parameter `name` takes conditions."""
    if tensor.ndim == 0 or not name.startswith(("mmcn.admm.adaptation", "mmcn.unet.gates.")):
        return tensor
    axis = 0 if tensor.ndim == 2 else 1
    before, after = tensor.tensor_split([_FORMAT_1_CONDITION_COUNT], axis)
    return torch.cat([before, torch.zeros_like(tensor.narrow(axis, 0, 1)), after], axis)
