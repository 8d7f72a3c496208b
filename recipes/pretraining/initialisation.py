"""Starts a network from general weights that may have other stage and block counts."""

import torch
from torch import Tensor

from lensrecon.models.coarse.evidence import STAGE_INDEX_COLUMN
from lensrecon.models.mmcn.network import Mmcn


@torch.no_grad()
def copy_parameters(source: Mmcn, target: Mmcn) -> None:
    """Copies what both networks have. Of stages and blocks, it keeps evenly spaced ones and the last."""
    assert source.coarse is not None and target.coarse is not None
    parameters = dict(source.named_parameters())
    stage_count, block_count, _ = target.coarse.blocks.shape
    stages = _select_indices(len(source.coarse.blocks), stage_count)
    blocks = _select_indices(source.coarse.blocks.shape[1], block_count)
    parameters["coarse.blocks"] = source.coarse.blocks[stages][:, blocks]
    parameters["coarse.evidence"] = source.coarse.evidence[stages]
    parameters["admm.blocks"] = source.admm.blocks[
        _select_indices(len(source.admm.blocks), len(target.admm.blocks))
    ]

    statistics = source.coarse.network.statistics.weight
    before, one_hot, after = statistics.tensor_split(
        [STAGE_INDEX_COLUMN, STAGE_INDEX_COLUMN + len(source.coarse.blocks)], 1
    )
    parameters["coarse.network.statistics.weight"] = torch.cat([before, one_hot[:, stages], after], dim=1)
    target.load_state_dict(parameters, strict=False)


def _select_indices(available_count: int, count: int) -> Tensor:
    """Returns `count` indices that are evenly spaced from the first to the last."""
    return torch.linspace(available_count - 1, 0, count).round().long().flip(0)
