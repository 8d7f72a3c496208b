"""Prints lensrecon's quality and speed beside LenslessPiCam's, from one run. Use a quiet machine.

SHARED holds data/dlmd, tools/score.py and tools/peer_admm.py. The peer is AGPL and pins an old NumPy, so
it runs in an environment of its own, which the first run creates with python3.11.
"""

import argparse
import functools
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from measuring import (
    FRAME_SIZES,
    LENSRECON_COMMAND,
    load_resampled_camera,
    measure_median_seconds,
    print_table,
    run_command,
)

from lensrecon.reconstruction.batch_solver import Solution
from lensrecon.reconstruction.pipeline import ReconstructionPipeline
from lensrecon.runtime.progress import SILENT
from lensrecon.sensor.pictures import read_picture

METHODS = ("wiener", "admm --iterations 1", "admm", "fista", "mmcn", "mmcn-diffusercam")
STREAM_MODELS = METHODS[2:]
FFT_FUNCTION_NAMES = ("rfft2", "irfft2", "ifft", "irfft")
PEER_ITERATIONS = 100
PEER_OPERATOR_CODE = (
    "from lensless.recon.rfft_convolve import RealFFTConvolve2D as Operator; "
    "a = Operator(psf[None, ..., None].repeat(1, 1, 1, 3)); x = torch.rand(1, 1, *psf.shape, 3); "
    "apply_both = lambda: a.deconvolve(a.convolve(x))"
)
OWN_OPERATOR_CODE = (
    "from lensrecon import Operator; a = Operator(psf); x = torch.rand(1, 3, *psf.shape); "
    "apply_both = lambda: a.adjoint(a(x))"
)
MAX_COLOUR_PIXELS = 10_000_000
"""A larger frame is timed in grey, as the peer's colour frame would not fit in memory."""
MAX_REPEATED_PIXELS = 1_000_000
"""A larger frame is timed once."""
TIMED_PIXEL_ITERATIONS = 6_000_000
"""The frame's pixels times the number of timed iterations, which is kept from 4 to 100."""


@dataclass(frozen=True)
class Comparison:
    shared_directory: Path
    peer_python: Path
    device: str
    temporary_directory: Path
    methods: Sequence[str]
    """The rows of the quality table, after the peer's."""
    capture_count: int | None
    """The number of validation captures to use. None is all of them."""

    @property
    def psf_path(self) -> Path:
        return self.shared_directory / "data/dlmd/psf.npy"

    @property
    def capture_paths(self) -> list[Path]:
        return sorted((self.shared_directory / "data/dlmd/val/raw").iterdir())[: self.capture_count]

    def measure_peer_seconds(self, capture_paths: list[Path], psf_path: Path, iterations: int) -> float:
        """Returns the time for one capture. The results go to the subdirectory `peer`."""
        script = (self.peer_python, self.shared_directory / "tools/peer_admm.py", "--device", self.device)
        options = ("--psf", psf_path, "-o", self.temporary_directory / "peer", "--iterations", iterations)
        return json.loads(run_command(*script, *capture_paths, *options))["seconds_per_image"]

    def print_quality_table(self) -> None:
        seconds = {"peer": self.measure_peer_seconds(self.capture_paths, self.psf_path, PEER_ITERATIONS)}
        command = (*LENSRECON_COMMAND, "reconstruct", *self.capture_paths, "--psf", self.psf_path, "--json")
        for method in self.methods:
            options = ("--format", "npy", "--device", self.device, "-o", self.temporary_directory / method)
            lines = run_command(*command, *options, "--model", *method.split()).splitlines()
            seconds[method] = statistics.median(json.loads(line)["seconds"] for line in lines)
        scorer = (sys.executable, self.shared_directory / "tools/score.py")
        truth_directory, rows = self.temporary_directory / "truth", []
        truth_directory.mkdir()
        for path in self.capture_paths:  # The scorer expects a result for every truth.
            shutil.copy(self.shared_directory / f"data/dlmd/val/truth/{path.stem}.png", truth_directory)
        for name, method_seconds in seconds.items():
            row = [name]
            for fit in ("--fit-display", "--fit-gain"):
                score = json.loads(
                    run_command(*scorer, self.temporary_directory / name, truth_directory, fit)
                )
                row += [f"{score['psnr_screen']:.2f}", f"{score['ssim_screen']:.3f}"]
            rows.append([*row, f"{method_seconds * 1000:.1f}", f"{seconds['peer'] / method_seconds:.0f}x"])
        score_titles = ["Display PSNR (dB)", "Display SSIM", "Gain PSNR (dB)", "Gain SSIM"]
        print_table(["Method", *score_titles, "Solver (ms)", "Faster than the peer"], rows)

    def print_operator_table(self) -> None:
        """Times one forward and one adjoint pass of a colour frame, each library in its own process."""
        setup = f"import numpy, torch, timeit; psf = torch.tensor(numpy.load({str(self.psf_path)!r})).float()"
        timing = "print(sorted(timeit.repeat(apply_both, number=1, repeat=61))[30])"
        peer_seconds, own_seconds = (
            float(run_command(python, "-c", f"{setup}; {code}; {timing}"))
            for python, code in ((self.peer_python, PEER_OPERATOR_CODE), (sys.executable, OWN_OPERATOR_CODE))
        )
        row = [
            f"{peer_seconds * 1000:.1f}",
            f"{own_seconds * 1000:.1f}",
            f"{peer_seconds / own_seconds:.1f}x",
        ]
        print_table(["Peer's operator (ms)", "Ours (ms)", "Faster"], [row])

    def print_iterations_table(self) -> None:
        header = ["Frame", "Peer iteration (ms)", "Ours (ms)", "Faster", "Fraction in FFTs"]
        print_table(header, [self.measure_iteration(size) for size in FRAME_SIZES])

    def measure_iteration(self, size: tuple[int, int]) -> list[str]:
        """Returns one row. The difference between two iteration counts excludes each solver's set-up."""
        psf, capture = load_resampled_camera(self.shared_directory, size)
        pixel_count = size[0] * size[1]
        capture = capture[:1] if pixel_count > MAX_COLOUR_PIXELS else capture
        psf_path, capture_path = self.temporary_directory / "psf.npy", self.temporary_directory / "raw.npy"
        np.save(psf_path, psf[0])
        np.save(capture_path, capture.transpose(1, 2, 0))
        iteration_count = min(max(TIMED_PIXEL_ITERATIONS // pixel_count, 4), 100)
        round_count, repeat_count = (5, 3) if pixel_count < MAX_REPEATED_PIXELS else (1, 1)

        def prepare_solve(iterations: int) -> Callable[[], list[Solution]]:
            options = {"downsample": 1, "device": self.device, "iterations": iterations}
            pipeline = ReconstructionPipeline(psf, "admm", options, SILENT)
            return functools.partial(pipeline.solve_batch, [pipeline.read_capture(capture)])

        solve_short, solve_long = prepare_solve(1), prepare_solve(1 + iteration_count)
        measure_peer = functools.partial(self.measure_peer_seconds, [capture_path] * repeat_count, psf_path)
        measure_own = functools.partial(measure_median_seconds, repeat_count=repeat_count)
        rounds = [
            (
                measure_peer(1 + iteration_count) - measure_peer(1),
                measure_own(solve_long) - measure_own(solve_short),
            )
            for _ in range(round_count)
        ]
        peer_seconds, own_seconds = np.median(rounds, axis=0) / iteration_count
        fft_seconds, total_seconds = np.subtract(
            self.measure_fft_seconds(solve_long), self.measure_fft_seconds(solve_short)
        )
        return [
            f"{size[0]}x{size[1]}{', grey' * (len(capture) == 1)}",
            f"{peer_seconds * 1000:.1f}",
            f"{own_seconds * 1000:.2f}",
            f"{peer_seconds / own_seconds:.1f}x",
            f"{fft_seconds / total_seconds:.0%}",
        ]

    def measure_fft_seconds(self, solve: Callable[[], list[Solution]]) -> tuple[float, float]:
        """Returns the time in FFTs, and the solver's total time."""
        durations, synchronise = [], torch.get_device_module(self.device).synchronize

        def call_timed(transform: Callable, *args: object, **kwargs: object) -> torch.Tensor:
            synchronise()
            start_time = time.perf_counter()
            result = transform(*args, **kwargs)
            synchronise()
            durations.append(time.perf_counter() - start_time)
            return result

        wrappers = {
            name: functools.partial(call_timed, getattr(torch.fft, name)) for name in FFT_FUNCTION_NAMES
        }
        with mock.patch.multiple(torch.fft, **wrappers):
            total_seconds = solve()[0].seconds
        return sum(durations), total_seconds

    def print_streams_table(self) -> None:
        header = ["Model", "One frame (ms)", "Batch", "Frames/s", "Maximum difference from the CPU"]
        print_table(header, [self.measure_stream(model) for model in STREAM_MODELS])

    def measure_stream(self, model: str) -> list[str]:
        """Returns one row: one frame from its array, with autofocus, and the solver alone on a batch."""
        pipeline, cpu_pipeline = (
            ReconstructionPipeline(self.psf_path, model, {"device": device}, SILENT)
            for device in (self.device, "cpu")
        )
        path = self.capture_paths[0]
        frame, capture = read_picture(path, "capture"), pipeline.read_capture(path)
        batch = [capture] * pipeline.solver.get_batch_size(capture)
        frame_seconds = measure_median_seconds(
            lambda: pipeline.solve_batch([pipeline.read_capture(frame)]), 15
        )
        batch_seconds = measure_median_seconds(lambda: pipeline.solve_batch(batch))
        result = pipeline.solve_batch([capture])[0].image
        expected = cpu_pipeline.solve_batch([cpu_pipeline.read_capture(path)])[0].image
        difference = np.abs(result - expected).max() / expected.max()
        frame_rate = len(batch) / batch_seconds
        return [
            model,
            f"{frame_seconds * 1000:.1f}",
            str(len(batch)),
            f"{frame_rate:.0f}",
            f"{difference:.1e}",
        ]


TABLES = {
    "quality": Comparison.print_quality_table,
    "operator": Comparison.print_operator_table,
    "iterations": Comparison.print_iterations_table,
    "streams": Comparison.print_streams_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"))
    parser.add_argument("--peer-env", type=Path, default=Path(".venv-peer"))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--methods", nargs="+", default=METHODS, help="for the quality table")
    parser.add_argument("--captures", type=int, help="use only this many validation captures")
    args = parser.parse_args()

    peer_python = args.peer_env / "bin/python"
    if not peer_python.exists():
        run_command("python3.11", "-m", "venv", args.peer_env)
        run_command(peer_python, "-m", "pip", "install", "-q", "torch", "lensless")
    with tempfile.TemporaryDirectory() as temporary_directory:
        comparison = Comparison(
            args.shared, peer_python, args.device, Path(temporary_directory), args.methods, args.captures
        )
        for table in args.tables:
            TABLES[table](comparison)


if __name__ == "__main__":
    main()
