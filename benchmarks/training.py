"""Times `train` and `calibrate` as whole commands, and scores them on pairs that they were not given.

SHARED holds data/dlmd, data/paired, data/photos and tools/score.py. Use a quiet machine: all cases take about
30 minutes, and `scale` takes three times --minutes more.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

from dlmd_scoring import score_on_dlmd
from measuring import LENSRECON_COMMAND, print_table, run_command

import lensrecon

DLMD_CASES = {"167": (167, 10, True), "10": (10, 3, True), "10-no-psf": (10, 3, False)}
"""The number of pairs, the minutes, and whether a PSF is given."""
SIMULATED_CASES = {
    "contour": {"mask": "contour", "size": (200, 200)},
    "grey-microlens": {"mask": "microlens", "size": (150, 260), "grey": True},
}
CALIBRATION_PAIR_COUNT = 20
SCALE_PAIR_COUNTS, SCALE_FRAME_SHAPE, SCALE_SCORED_COUNT = (100, 1_000, 10_000), (32, 40), 100


def measure_command_seconds(*arguments: object) -> float:
    start_time = time.perf_counter()
    run_command(*LENSRECON_COMMAND, *arguments)
    return time.perf_counter() - start_time


def copy_pairs(source: Path, destination: Path, selection: slice) -> Path:
    for subdirectory in ("raw", "truth"):
        (destination / subdirectory).mkdir(parents=True)
        for path in sorted((source / subdirectory).iterdir())[selection]:
            shutil.copy(path, destination / subdirectory)
    return destination


def measure_case(case: str, shared: Path, directory: Path, offset: int) -> dict[str, object]:
    """`offset` is the index of the first training pair of DLMD."""
    dlmd, weights = shared / "data/dlmd", directory / "camera.safetensors"
    if case == "shipped":
        scene_scores = score_on_dlmd(shared, "--model", "mmcn-diffusercam", "--view", "scene", fit="display")
        return {"truth": score_on_dlmd(shared, "--model", "mmcn-diffusercam"), "scene": scene_scores}
    if case == "calibrate":
        pairs = copy_pairs(
            dlmd / "train", directory / "pairs", slice(offset, offset + CALIBRATION_PAIR_COUNT)
        )
        seconds = measure_command_seconds("calibrate", pairs, "-o", psf := directory / "psf.npy")
        return {"seconds": seconds, **score_on_dlmd(shared, "--psf", psf, "--model", "admm", fit="gain")}
    if case in DLMD_CASES:
        count, minutes, has_psf = DLMD_CASES[case]
        pairs = copy_pairs(dlmd / "train", directory / "pairs", slice(offset, offset + count))
        psf_options = ["--psf", dlmd / "psf.npy"] if has_psf else []
        seconds = measure_command_seconds("train", pairs, *psf_options, "--minutes", minutes, "-o", weights)
        return {"seconds": seconds, **score_on_dlmd(shared, "--model", weights)}
    if case == "lenslet":
        lenslet = shared / "data/paired/lenslet"
        pairs = copy_pairs(lenslet / "train", directory / "pairs", slice(None))
        seconds = measure_command_seconds("train", pairs, "--minutes", 3, "-o", weights)
        return {"seconds": seconds, "trained": lensrecon.evaluate(lenslet / "val", models=weights)[0].psnr}
    photos = sorted((shared / "data/photos").rglob("*.jpg"))[:30]
    all_pairs = lensrecon.simulate(directory / "all", photos, mismatch=1, **SIMULATED_CASES[case])
    pairs, psf = copy_pairs(all_pairs, directory / "pairs", slice(20)), all_pairs / "psf.npy"
    scored_pairs = copy_pairs(all_pairs, directory / "scored", slice(20, 30))
    measure_command_seconds("train", pairs, "--psf", psf, "--minutes", 2, "-o", weights)
    return {
        "general": lensrecon.evaluate(scored_pairs, psf, fit_gain=True)[0].psnr,
        "trained": lensrecon.evaluate(scored_pairs, models=weights)[0].psnr,
    }


def print_scaling_table(pair_counts: list[int], minutes: float, directory: Path) -> None:
    """Trains for a fixed time on increasing numbers of pairs from one simulated camera."""
    total_count = SCALE_SCORED_COUNT + max(pair_counts)
    all_pairs = lensrecon.simulate(directory / "all", size=SCALE_FRAME_SHAPE, count=total_count, mismatch=1)
    scored_pairs, rows = copy_pairs(all_pairs, directory / "scored", slice(SCALE_SCORED_COUNT)), []
    for count in pair_counts:
        pairs = copy_pairs(
            all_pairs, directory / str(count), slice(SCALE_SCORED_COUNT, SCALE_SCORED_COUNT + count)
        )
        weights = pairs.with_suffix(".safetensors")
        trained = lensrecon.train(pairs, all_pairs / "psf.npy", minutes=minutes, output=weights)
        (score,) = lensrecon.evaluate(scored_pairs, models=weights)
        rows.append([f"{count:,}", f"{trained.epochs:.1f}", f"{score.psnr:.2f}", f"{score.ssim:.3f}"])
    print_table([f"Pairs, for {minutes:g} minutes", "Epochs", "PSNR (dB)", "SSIM"], rows)


if __name__ == "__main__":
    cases = ["shipped", *DLMD_CASES, "lenslet", "calibrate", *SIMULATED_CASES, "scale"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"))
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--offset", type=int, default=0, help="the first DLMD pair, for another draw")
    parser.add_argument(
        "--counts", nargs="+", type=int, default=SCALE_PAIR_COUNTS, help="of pairs, for scale"
    )
    parser.add_argument("--minutes", type=float, default=8, help="of each run, for scale")
    arguments = parser.parse_args()
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as directory:
            if case == "scale":
                print_scaling_table(arguments.counts, arguments.minutes, Path(directory))
            else:
                figures = measure_case(case, arguments.shared, Path(directory), arguments.offset)
                print(json.dumps({"case": case} | figures), flush=True)
