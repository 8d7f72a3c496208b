"""Prints how often the hypothesis tests and `check` decide correctly. SHARED holds data/."""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.ndimage
from measuring import print_table
from real_cameras import list_real_cameras

import lensrecon
from lensrecon.diagnosis.pair_lag import diagnose_pairs
from lensrecon.io.image_data import SRGB
from lensrecon.io.pairs import find_pairs
from lensrecon.reconstruction.hypotheses.selection import select_interpretation
from lensrecon.sensor.frames import Frame, read_frame
from lensrecon.sensor.linearisation import to_linear
from lensrecon.sensor.psf_stack import PsfStack
from lensrecon.simulation.masks import MASK_GENERATORS, draw_psf

SIMULATED_SIZE = (148, 200)
LAG_PAIR_COUNT = 10
FAULT_RECORDS = {
    "None": {},
    "Black level": {},
    "Mirrored": {"psf_flip": "horizontal"},
    "Half turn": {"psf_flip": "both"},
    "Corner origin": {"psf_origin": "corner"},
    "Untagged sRGB": {"psf_encoding": "srgb", "encoding": "srgb"},
    "False tag": {"psf_encoding": "linear", "encoding": "linear"},
}
"""The expected interpretation for each fault."""


def make_faulty_frame(image: np.ndarray, fault: str, is_psf: bool) -> Frame:
    """Returns a linear (channels, height, width) image as `read_frame` would from a faulty 8-bit file."""
    image = image.clip(0) * (0.8 / image.max())
    if fault == "Black level":
        image = image + 1 / 16
    elif fault == "Untagged sRGB":
        image = np.where(image <= 0.0031308, 12.92 * image, 1.055 * image ** (1 / 2.4) - 0.055)
    elif is_psf and fault == "Corner origin":
        image = np.fft.ifftshift(image, axes=(1, 2))
    elif is_psf and fault in ("Mirrored", "Half turn"):
        image = np.flip(image, 2 if fault == "Mirrored" else (1, 2))
    gamma = SRGB if fault == "False tag" else 1.0
    stored = (np.round(image * 255) / 255).astype(np.float32)
    return Frame("frame", to_linear(stored, gamma), None, 255, 204, gamma=gamma)


def simulate_cameras(
    mask: str, count: int, seed: int, scratch: Path, shared: Path
) -> Iterator[tuple[Path, Path]]:
    """Yields a PSF and a capture for each of `count` cameras. Every other one has a mismatch of 1."""
    photos = sorted(shared.glob("data/photos/*/*.jpg"))
    for index in range(count):
        camera_seed = seed + 100 * list(MASK_GENERATORS).index(mask) + index
        pairs = lensrecon.simulate(
            scratch / f"{mask}-{index}",
            [photos[camera_seed % len(photos)]],
            mask=mask,
            size=SIMULATED_SIZE,
            count=1,
            mismatch=index % 2,
            seed=camera_seed,
        )
        yield pairs / "psf.npy", next((pairs / "raw").iterdir())


def count_correct_interpretations(files: list[tuple[Path, Path]]) -> list[str]:
    """Takes PSFs and linear captures. Returns a cell for each fault, with wrong corrections in brackets."""
    correct_counts, wrong_counts = Counter(), Counter()
    for psf, raw in files:
        psf_image, image = read_frame(psf, "PSF", {}).image, read_frame(raw, "capture", {}).image
        for fault, expected in FAULT_RECORDS.items():
            frames = make_faulty_frame(psf_image, fault, True), make_faulty_frame(image, fault, False)
            record = select_interpretation(*frames, {}).to_record()
            correct_counts[fault] += record == expected
            wrong_counts[fault] += not record.items() <= expected.items()
    return [
        f"{correct_counts[fault]}" + (f" ({wrong_counts[fault]})" if wrong_counts[fault] else "")
        for fault in FAULT_RECORDS
    ]


def print_detection_rates(shared: Path, scratch: Path, count: int, seed: int) -> None:
    groups = {}
    for camera in list_real_cameras(shared)[:3]:  # Those that are known to be linear.
        groups[camera.name] = [(camera.psf, raw) for raw in camera.raws[-count:]]
    for mask in MASK_GENERATORS:
        groups[f"simulated `{mask}`"] = list(simulate_cameras(mask, count, seed, scratch, shared))
    rows = [[name, str(len(files)), *count_correct_interpretations(files)] for name, files in groups.items()]
    print_table(["Camera", "Captures", *FAULT_RECORDS], rows)


def print_real_interpretations(shared: Path) -> None:
    """Tests each real capture by itself, as it was saved."""
    rows = []
    for camera in list_real_cameras(shared):
        psf = PsfStack(camera.psf, {}).middle_frame
        readings = [select_interpretation(psf, read_frame(raw, "capture", {}), {}) for raw in camera.raws]
        corrections = Counter(str(reading.to_record()) for reading in readings if reading.to_record())
        ambiguous_count = sum(reading.is_encoding_ambiguous for reading in readings)
        rows.append([camera.name, str(len(readings)), str(dict(corrections) or "none"), str(ambiguous_count)])
    print_table(["Camera", "Captures", "Corrections", "Ambiguous curve"], rows)


def print_other_camera_rates(shared: Path, count: int, seed: int) -> None:
    psf = np.load(shared / "data/dlmd/psf.npy")
    raws = sorted(shared.glob("data/dlmd/train/raw/*"))[:count]
    psfs = {
        "Its own": psf,
        "Mirrored": psf[:, ::-1],
        "Rotated by 0.7 degrees, blurred by 0.7 pixels": scipy.ndimage.gaussian_filter(
            scipy.ndimage.rotate(psf, 0.7, reshape=False), 0.7
        ),
        "A simulated diffuser": draw_psf(
            np.random.default_rng(seed), "diffuser", psf.shape, (220, 220)
        ).numpy(),
    }
    rows = []
    for name, tested_psf in psfs.items():
        warning_count = sum(finding.topic == "other-camera" for finding in lensrecon.check(tested_psf, raws))
        rows.append([name, f"{warning_count} of {len(raws)}"])
    print_table(["PSF for DLMD's captures", "`other-camera` warnings"], rows)


def print_lag_rates(shared: Path, scratch: Path) -> None:
    """Links runs of real pairs into new directories, with the captures shifted from some index on."""
    rows = []
    for directory in (shared / "data/dlmd/train", shared / "data/paired/lenslet/train"):
        pairs, cells = find_pairs(directory.resolve()), []
        run_starts = range(0, len(pairs) - LAG_PAIR_COUNT, LAG_PAIR_COUNT)[:8]
        for lag_start in (LAG_PAIR_COUNT, 0, LAG_PAIR_COUNT // 2):
            lag_count = 0
            for run_start in run_starts:
                run = Path(tempfile.mkdtemp(dir=scratch))
                (run / "raw").mkdir()
                (run / "truth").mkdir()
                for index in range(LAG_PAIR_COUNT):
                    (run / f"raw/{index}.png").symlink_to(pairs[run_start + index + (index >= lag_start)].raw)
                    (run / f"truth/{index}.png").symlink_to(pairs[run_start + index].truth)
                lag_count += any(finding.topic == "lag" for finding in diagnose_pairs(run, {}))
            cells.append(f"{lag_count} of {len(run_starts)}")
        rows.append([directory.parent.name, *cells])
    print_table([f"`lag` warnings on {LAG_PAIR_COUNT} pairs", "No lag", "Lag in all", "Lag in half"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--count", type=int, default=8, help="captures for each camera or mask")
    parser.add_argument("--seed", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_real_interpretations(arguments.shared)
        print_detection_rates(arguments.shared, Path(scratch), arguments.count, arguments.seed)
        print_other_camera_rates(arguments.shared, 2 * arguments.count, arguments.seed)
        print_lag_rates(arguments.shared, Path(scratch))
