"""Errors for insufficient memory."""

import numpy as np
import pytest
import torch

import lensrecon
from lensrecon.solvers.admm import classical


@pytest.mark.parametrize(
    "allocate_too_much", [lambda: torch.empty(1 << 60, dtype=torch.uint8), lambda: np.empty(1 << 60, "u1")]
)
def test_cpu_allocation_failure_reports_a_remedy(cli, pairs, monkeypatch, allocate_too_much):
    monkeypatch.setattr(classical, "solve_admm", lambda *_: allocate_too_much())
    monkeypatch.setattr(
        "lensrecon.calibration.initialisation.register_truths", lambda *_: allocate_too_much()
    )
    for command in [
        ("reconstruct", pairs / "raw", "--psf", pairs / "psf.npy", "--model", "admm"),
        ("train", pairs),
    ]:
        assert "do not fit in memory. Use a larger --downsample" in cli(*command, status=1).stderr


def test_frame_larger_than_physical_memory_is_rejected(pairs, monkeypatch):
    monkeypatch.setattr("lensrecon.reconstruction.batch_solver.get_physical_memory_bytes", lambda: 500_000)
    with pytest.raises(lensrecon.LensreconError, match="do not fit in memory"):
        lensrecon.wiener(pairs / "raw/0000.png", pairs / "psf.npy")
    assert lensrecon.wiener(pairs / "raw/0000.png", pairs / "psf.npy", downsample=2).shape == (32, 40, 3)
