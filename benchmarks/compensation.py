"""Tests the papers' central claim: that a compensation branch helps under model mismatch.

Each network trains for the same time on DLMD, and on one simulated mask at several levels of mismatch.
Finished runs stay in the work directory, so the script resumes, and several copies can share the runs.
"""

import argparse
import json
from pathlib import Path

import torch
from measuring import print_table
from papers import train_once
from training import copy_pairs

import lensrecon

NETWORKS = ("le-admm-u", "mmcn-paper", "multi-branch")
WIDTHS = (12, 24, 32, 48, 64)
"""Narrower than the papers', so that a CPU takes thousands of steps."""
FRAME_SHAPE, TRAINING_PAIR_COUNT, SCORED_PAIR_COUNT = (64, 64), 2000, 200


def simulate_pairs(directory: Path, mismatch: float) -> Path:
    if not (directory / "val").exists():
        lensrecon.simulate(
            directory, size=FRAME_SHAPE, count=TRAINING_PAIR_COUNT + SCORED_PAIR_COUNT, mismatch=mismatch
        )
        copy_pairs(directory, directory / "train", slice(TRAINING_PAIR_COUNT))
        copy_pairs(directory, directory / "val", slice(TRAINING_PAIR_COUNT, None))
    return directory


def measure_networks(
    camera: str, networks: list[str], shared: Path, work: Path, minutes: float
) -> list[list[str]]:
    is_real, table_rows = camera == "dlmd", []
    directory = shared / "data/dlmd" if is_real else simulate_pairs(work / camera, float(camera))
    for network in networks:
        weights = work / f"{camera}-{network}.safetensors"
        options = {"downsample": 3 if is_real else 1, "widths": WIDTHS}
        train_once(weights, directory / "train", directory / "psf.npy", network, minutes, **options)
        (score,) = lensrecon.evaluate(directory / "val", models=weights)
        epochs = json.loads(weights.with_suffix(".metrics.jsonl").read_text().splitlines()[-1])["epoch"]
        table_rows.append([camera, network, f"{score.psnr:.2f}", f"{score.ssim:.3f}", f"{epochs:.1f}"])
    return table_rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"))
    parser.add_argument("--work", type=Path, default=Path("build/compensation"))
    parser.add_argument("--minutes", type=float, default=7, help="for each run")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cameras", nargs="+", default=["0", "1", "2", "dlmd"], help="mismatches, or dlmd")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    table_rows = (
        measure_networks(camera, arguments.networks, arguments.shared, arguments.work, arguments.minutes)
        for camera in arguments.cameras
    )
    print_table(
        ["Camera", "Network", "PSNR (dB)", "SSIM", "Epochs"], [row for rows in table_rows for row in rows]
    )
