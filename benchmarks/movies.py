"""Measures movies: the time per frame, a live pipe's latency, quality against stills, and memory.

SHARED holds data/dlmd. Its movie is the real one, and its PSF and pictures make the simulated ones. One unit
is an ADMM iteration of the peer on a 270x480 RGB frame. Use a quiet Linux machine.
"""

import argparse
import itertools
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import av
import numpy as np
import scipy.signal
from live_pipe import LIVE_SIZE, measure_live_pipe, pack_bggr10
from measuring import (
    CommandUsage,
    load_resampled_camera,
    measure_lensrecon_command,
    print_table,
    run_command,
)

import lensrecon
from lensrecon.sensor.pictures import read_picture

TABLES = ("speed", "live", "quality", "memory")
SPEED_MOVIES = ("real", "pan.mp4", "pan.npy", "still.npy")
"""The real movie, and each simulated one as its kind of scene and its file format."""
TRAINED_MODEL = "mmcn-diffusercam"
NOISE_FRACTION = 0.01
"""The noise's standard deviation over the capture's mean."""
CUT_FRAME_INDEX = 12
PAN_PERIOD_FRAMES = 40
SHORT_MOVIE_FRAME_COUNT = 20
LIVE_FRAME_RATES = (5, 20, 30)


def write_excerpt(movie: Path, excerpt: Path) -> int:
    """Copies the first `SHORT_MOVIE_FRAME_COUNT` packets of a movie, and returns how many it omitted."""
    with av.open(movie) as source, av.open(excerpt, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux(video=0) if packet.size]
        for packet in packets[:SHORT_MOVIE_FRAME_COUNT]:
            packet.stream = stream
            target.mux(packet)
    return len(packets) - SHORT_MOVIE_FRAME_COUNT


class MovieBenchmark:
    """Scenes and captures are (height, width, 3), in linear intensity."""

    def __init__(self, shared: Path, scratch: Path, models: list[str]) -> None:
        self.shared = shared
        self.scratch = scratch
        self.models = models
        self.general_models = [model for model in models if model != TRAINED_MODEL]
        self.psf_path = shared / "data/dlmd/psf.npy"
        self.psf = np.load(self.psf_path).squeeze()
        paths = sorted((shared / "data/dlmd/train/truth").iterdir())[:2]
        self.pictures = [read_picture(path, "picture").transpose(1, 2, 0) ** 2 for path in paths]

    def generate_scenes(self, kind: str, frame_count: int) -> Iterator[np.ndarray]:
        """`kind` is still, cut, or pan, which moves back and forth by two pixels a frame."""
        for index in range(frame_count):
            picture = self.pictures[kind == "cut" and index >= CUT_FRAME_INDEX]
            phase = abs(index % PAN_PERIOD_FRAMES - PAN_PERIOD_FRAMES // 2) - PAN_PERIOD_FRAMES // 4
            yield np.roll(picture, 2 * phase if kind == "pan" else 0, axis=1)

    def simulate_captures(self, scenes: Iterable[np.ndarray]) -> np.ndarray:
        """Returns (frames, height, width, 3)."""
        rng, (height, width) = np.random.default_rng(0), self.psf.shape
        captures = []
        for scene in scenes:
            full = scipy.signal.fftconvolve(scene, (self.psf / self.psf.sum())[..., None], axes=(0, 1))
            capture = full[height // 2 :, width // 2 :][:height, :width].astype(np.float32)
            noise = NOISE_FRACTION * capture.mean() * rng.standard_normal(capture.shape, np.float32)
            captures.append((capture + noise).clip(0))
        return np.stack(captures)

    def write_movie(self, captures: np.ndarray, frame_count: int, suffix: str) -> Path:
        """Repeats the captures up to `frame_count`, as 16-bit NPY or as 10-bit H.264."""
        path = self.scratch / f"{frame_count}{suffix}"
        counts = (captures * 60_000 / captures.max()).astype(np.uint16)
        if suffix == ".npy":
            np.save(path, counts[np.arange(frame_count) % len(counts)])
            return path
        with av.open(path, "w") as container:
            stream = container.add_stream("libx264", 30, {"crf": "12", "preset": "veryfast"})
            stream.cctx.height, stream.cctx.width = self.psf.shape
            stream.cctx.pix_fmt = "yuv420p10le"
            for index in range(frame_count):
                frame = av.VideoFrame.from_ndarray(counts[index % len(counts)], "rgb48le")
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        return path

    def measure_command(self, model: str, movie: Path) -> CommandUsage:
        """Reconstructs a movie into an MP4 file."""
        psf = () if model == TRAINED_MODEL else ("--psf", self.psf_path)
        options = ("--model", model, "--device", "cpu", "-o", self.scratch / "out.mp4", "--overwrite")
        return measure_lensrecon_command("reconstruct", movie, *psf, *options)

    def measure_unit_seconds(self, peer_python: Path) -> float:
        raw = self.scratch / "raw.npy"
        np.save(raw, self.simulate_captures(self.pictures)[0])
        script = self.shared / "tools/peer_admm.py"
        command = (peer_python, script, raw, raw, "--psf", self.psf_path, "-o", self.scratch / "peer")
        short, long = (json.loads(run_command(*command, "--iterations", count)) for count in (1, 41))
        return (long["seconds_per_image"] - short["seconds_per_image"]) / 40

    def print_speed_table(self, frame_count: int, unit_seconds: float, movie_names: Sequence[str]) -> None:
        """Subtracts a short run from a long one, which leaves out the start-up time."""
        rows = []

        def add_rows(label: str, short: Path, long: Path, extra_frame_count: int) -> None:
            for model in self.models:
                short_usage, long_usage = (self.measure_command(model, movie) for movie in (short, long))
                seconds = (long_usage.seconds - short_usage.seconds) / extra_frame_count
                cpu_seconds = (long_usage.cpu_seconds - short_usage.cpu_seconds) / extra_frame_count
                times = [f"{seconds * 1000:.1f}", f"{cpu_seconds * 1000:.1f}"]
                rows.append([model, label, *times, f"{seconds / unit_seconds:.2f}", f"{1 / seconds:.0f}"])

        for name in map(Path, movie_names):
            kind, suffix = name.stem, name.suffix
            if kind == "real":
                real_movie, excerpt = self.shared / "data/dlmd/movie.mkv", self.scratch / "excerpt.mkv"
                omitted_count = write_excerpt(real_movie, excerpt)
                add_rows("dlmd/movie.mkv to mp4", excerpt, real_movie, omitted_count)
                continue
            captures = self.simulate_captures(self.generate_scenes(kind, PAN_PERIOD_FRAMES))
            short = self.write_movie(captures, SHORT_MOVIE_FRAME_COUNT, suffix)
            long = self.write_movie(captures, SHORT_MOVIE_FRAME_COUNT + frame_count, suffix)
            add_rows(f"simulated {kind}, {suffix[1:]} to mp4", short, long, frame_count)
        print_table(["Model", "Movie", "Frame (ms)", "CPU (ms)", "Units", "Frames/s"], sorted(rows))

    def print_live_table(self, frame_count: int) -> None:
        rng = np.random.default_rng(0)
        psf, capture = load_resampled_camera(self.shared, LIVE_SIZE)
        psf_path = self.scratch / "psf.raw"
        psf_path.write_bytes(pack_bggr10(psf, rng))
        frames = [pack_bggr10(np.roll(capture, 4 * index, axis=2), rng) for index in range(4)]
        rows = []
        for model, frame_rate in itertools.product(self.general_models, LIVE_FRAME_RATES):
            latencies, picture_rate = measure_live_pipe(model, psf_path, frames, frame_count, frame_rate)
            milliseconds = np.quantile(latencies, [0.5, 0.95]) * 1000
            rows.append([model, *(f"{value:.0f}" for value in (frame_rate, picture_rate, *milliseconds))])
        header = ["Live raw pipe", "Frames/s", "Pictures/s", "Median latency (ms)", "95th percentile"]
        print_table(header, rows)

    def print_quality_table(self) -> None:
        """Leaves out the trained weights, whose results have their ground truth's geometry."""
        rows = []
        for model in self.general_models:
            for average in ("off", "on"):
                reconstructor = lensrecon.Reconstructor(self.psf_path, model, device="cpu", average=average)
                pan, cut = (self.measure_gains(reconstructor, kind) for kind in ("pan", "cut"))
                gains = (pan.mean(), cut[CUT_FRAME_INDEX], cut[CUT_FRAME_INDEX - 4 : CUT_FRAME_INDEX].mean())
                rows.append([model, average, *(f"{gain:+.2f}" for gain in gains)])
        print_table(["dB above stills", "--average", "Pan", "Just after a cut", "Still scene"], rows)

    def measure_gains(self, reconstructor: lensrecon.Reconstructor, kind: str) -> np.ndarray:
        """Returns each frame's PSNR in a movie minus its PSNR as a still, in dB."""
        scenes = np.stack(list(self.generate_scenes(kind, CUT_FRAME_INDEX + 3)))
        captures = list(self.simulate_captures(scenes))
        movie_errors, still_errors = (
            np.mean((np.stack(list(reconstruct(captures))) - scenes) ** 2, axis=(1, 2, 3))
            for reconstruct in (reconstructor.stream, reconstructor.batch)
        )
        return 10 * np.log10(still_errors / movie_errors)

    def print_memory_table(self, long_frame_count: int) -> None:
        captures = self.simulate_captures(self.generate_scenes("pan", PAN_PERIOD_FRAMES))
        movies = [self.write_movie(captures, count, ".mp4") for count in (100, long_frame_count)]
        rows = [
            [model, *(f"{self.measure_command(model, movie).peak_bytes / 1e6:.0f}" for movie in movies)]
            for model in self.models
        ]
        print_table(["Peak memory (MB)", "100 frames", f"{long_frame_count:,} frames"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"))
    parser.add_argument("--peer-env", type=Path, default=Path(".venv-peer"), help="compare.py creates it")
    parser.add_argument("--unit", type=float, help="the peer's ADMM iteration in ms, if it is known")
    parser.add_argument("--models", nargs="+", default=["wiener", "admm", "mmcn", TRAINED_MODEL])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--movies", nargs="+", choices=SPEED_MOVIES, default=SPEED_MOVIES, help="for speed")
    parser.add_argument("--frames", type=int, default=300, help="for the speed and live tables")
    parser.add_argument("--memory-frames", type=int, default=10_000, help="for the memory table")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        benchmark = MovieBenchmark(arguments.shared, Path(scratch), arguments.models)
        if "speed" in arguments.tables:
            if arguments.unit:
                unit_seconds = arguments.unit / 1000
            else:
                unit_seconds = benchmark.measure_unit_seconds(arguments.peer_env / "bin/python")
            print(f"One unit is {unit_seconds * 1000:.1f} ms.")
            benchmark.print_speed_table(arguments.frames, unit_seconds, arguments.movies)
        if "live" in arguments.tables:
            benchmark.print_live_table(arguments.frames)
        if "quality" in arguments.tables:
            benchmark.print_quality_table()
        if "memory" in arguments.tables:
            benchmark.print_memory_table(arguments.memory_frames)


if __name__ == "__main__":
    main()
