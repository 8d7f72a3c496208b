"""Batches give the results that single frames do."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import lensrecon
from lensrecon.reconstruction.batch_solver import BatchSolver
from lensrecon.reconstruction.pipeline import ReconstructionPipeline
from lensrecon.sensor.pictures import read_picture
from lensrecon.solvers.admm import classical


@pytest.fixture
def batch_sizes(monkeypatch):
    """Makes every model take batches of four. Returns the size of each batch that was tried."""
    sizes, initialise, solve = [], BatchSolver.__init__, BatchSolver._solve_batch

    def initialise_with_batches(solver, *arguments):
        initialise(solver, *arguments)
        solver._batch_pixels = 4 * 64 * 80

    monkeypatch.setattr(BatchSolver, "__init__", initialise_with_batches)
    monkeypatch.setattr(
        BatchSolver, "_solve_batch", lambda *arguments: sizes.append(len(arguments[1])) or solve(*arguments)
    )
    return sizes


@pytest.mark.parametrize("model", ["wiener", "admm", "mmcn"])
def test_batched_results_match_single_results(pairs, batch_sizes, monkeypatch, model):
    monkeypatch.setattr(classical, "STOPPING_RULE", classical.STOPPING_RULE._replace(tolerance=0.004))
    frames = [read_picture(path, "") for path in sorted((pairs / "raw").iterdir())]
    frames += [frames[0].clip(max=0.9 * frames[0].max()), frames[1][0]]
    reconstructor = lensrecon.Reconstructor(pairs / "psf.npy", model)
    results = reconstructor.batch(frames)
    assert batch_sizes == [1, 4, 2, 1]
    for frame, result in zip(frames, results, strict=True):
        np.testing.assert_allclose(result, reconstructor(frame), atol=1e-3)


def test_batch_size_is_halved_when_memory_runs_out(cli, pairs, batch_sizes, monkeypatch):
    solve, max_batch_size = classical.solve_admm, 2

    def solve_with_limited_memory(operator, captures):
        if len(captures) > max_batch_size:
            raise torch.OutOfMemoryError
        return solve(operator, captures)

    monkeypatch.setattr(classical, "solve_admm", solve_with_limited_memory)
    shutil.copytree(pairs / "raw", "raw")
    Path("raw/0005.png").write_bytes(b"")
    outcomes = lensrecon.reconstruct_files("raw", pairs / "psf.npy", "admm", output="out", format="npy")
    assert batch_sizes == [1, 4, 2, 2] and [bool(outcome.error) for outcome in outcomes] == [False] * 5 + [
        True
    ]
    for outcome in outcomes[:5]:
        expected = lensrecon.reconstruct(outcome.input, pairs / "psf.npy", "admm")
        np.testing.assert_allclose(np.load(outcome.output), expected, atol=1e-3)
    max_batch_size = 0
    failed = cli("reconstruct", "raw/0000.png", "--psf", pairs / "psf.npy", "--model", "admm", status=1)
    assert "do not fit in memory" in failed.stderr


def test_a_computer_with_little_memory_gets_smaller_batches(pairs, monkeypatch):
    def get_batch_size(gigabytes):
        monkeypatch.setattr(
            "lensrecon.reconstruction.batch_solver.get_physical_memory_bytes", lambda: gigabytes * 10**9
        )
        pipeline = ReconstructionPipeline(pairs / "psf.npy", "admm", {"device": "cpu"}, lensrecon.Progress())
        return pipeline.get_batch_size(pipeline.read_capture(pairs / "raw/0000.png"))

    assert 3 * get_batch_size(1) < get_batch_size(4)
