"""`align`: measures frames of a point source while a camera is being built, and saves the best as its PSF."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from lensrecon.diagnosis.alignment.measurement import AlignmentMonitor, Measurement
from lensrecon.diagnosis.alignment.options import AlignOptions
from lensrecon.io.captures import find_captures
from lensrecon.io.image_data import DecodeOptions
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.images import FORMAT_OF_SUFFIX, to_interleaved
from lensrecon.io.output.preprocessed import encode_preprocessed_png
from lensrecon.io.reading import read_image
from lensrecon.io.sources import Source, Sources, filter_paths, get_path, list_sources
from lensrecon.io.video.movies import find_movie
from lensrecon.io.video.pipes import PipeReader, is_pipe
from lensrecon.io.video.watching import watch_directories
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import select_non_default_options, validate_options
from lensrecon.runtime.progress import SILENT, Progress
from lensrecon.sensor.frames import make_decode_options
from lensrecon.sensor.options import ReadoutOptions

_MAX_LATENCY_SECONDS = 0.1
"""A live pipe's older frames are dropped, so that the display does not lag. A design choice."""


class Alignment(NamedTuple):
    measurements: list[Measurement]
    """One for each frame that could be read."""
    best: Measurement | None
    """The first of the best steady frames, or None if no frame showed a pattern."""
    best_frame_count: int
    output: Path | None
    """The file that holds their mean."""
    errors: list[LensreconError]
    """One for each frame that could not be read."""


def align(
    sources: Sources,
    *,
    callback: Callable[[Measurement, np.ndarray], object] | None = None,
    progress: Progress = SILENT,
    **options: Unpack[AlignOptions],
) -> Alignment:
    """Measures each frame until the sources end, or until a `KeyboardInterrupt`.

    Args:
        sources: Files, directories, movies or arrays, or "-" for standard input.
        callback: Receives each measurement, and a small (height, width) linear copy of its frame.
        progress: Receives notes and warnings.
        options: Those of `lensrecon align`.
    """
    options = validate_options(AlignOptions, options, "align")
    readout = select_non_default_options(ReadoutOptions, options)
    output = get_path(options["output"])
    source_list = list_sources(sources)
    other_inputs = filter_paths(readout.get("dark"))
    guard = WriteGuard([*filter_paths(*source_list), *other_inputs], options["overwrite"])
    if output is not None:
        if FORMAT_OF_SUFFIX.get(output.suffix.lower()) not in ("png", "tiff", "npy"):
            raise LensreconError(
                "a PSF must be saved without loss.", "End the name in .png, .tiff or .npy.", output
            )
        guard.prepare([output])

    monitor = AlignmentMonitor(readout)
    measurements, errors = [], []
    decode_options = make_decode_options("capture", readout)
    frames = _generate_frames(source_list, other_inputs, decode_options, options["watch"])
    with contextlib.closing(frames), contextlib.suppress(KeyboardInterrupt):
        for frame in frames:
            try:
                measurements.append(monitor.measure_frame(frame))
            except LensreconError as error:
                errors.append(error.with_traceback(None))
                progress.note(f"Error: {error}")
                continue
            if callback:
                callback(measurements[-1], monitor.preview)

    best, frame_count = monitor.get_best_run() or (None, 0)
    if output is not None:
        if best is None:
            raise LensreconError("is not written, as no frame showed a pattern.", "Check the light.", output)
        _write_psf(monitor, guard, output, progress)
    return Alignment(measurements, best, frame_count, output, errors)


def _generate_frames(
    sources: list[Source], other_inputs: list[Path], options: DecodeOptions, watch: bool
) -> Generator[Source]:
    """Yields each still and each movie frame, from files, from a pipe or from watched directories."""
    paths = filter_paths(*sources)

    def expand_movies(stills_and_movies: Iterable[Source]) -> Generator[Source]:
        for source in stills_and_movies:
            movie = find_movie(source, options)
            yield from movie.read_frames() if movie else [source]

    def is_readable(path: Path) -> bool:
        with contextlib.suppress(LensreconError):
            return all(read_image(frame, "frame", options) for frame in expand_movies([path]))
        return False

    if watch:
        if not paths or len(paths) < len(sources) or not all(path.is_dir() for path in paths):
            raise LensreconError("--watch takes only directories.", "Check the path.")
        yield from expand_movies(watch_directories(paths, other_inputs, is_readable))
    elif any(map(is_pipe, paths)):
        if len(sources) > 1:
            raise LensreconError("A pipe must be the only source.", "Run it on its own.")
        with PipeReader(os.fspath(paths[0]), options, "auto", _MAX_LATENCY_SECONDS) as pipe:
            yield from pipe.open_movie(options).read_frames()
    else:
        for source in sources:
            path = get_path(source)
            if path is not None and path.is_dir():
                files = find_captures([path], other_inputs, (), include_videos=True, natural_order=True)
                yield from expand_movies(files)
            else:
                yield from expand_movies([source])


def _write_psf(monitor: AlignmentMonitor, guard: WriteGuard, path: Path, progress: Progress) -> None:
    frame = monitor.compute_best_frame()
    if frame.candidate_patterns:
        progress.note(
            "Warning: the frames are a Bayer mosaic, so the PSF is saved as grey. For colour, give --bayer "
            f"{' or --bayer '.join(frame.candidate_patterns)}."
        )
    if path.suffix.lower() != ".png":
        guard.write_image(path, to_interleaved(frame.image), provenance=None)
    elif len(frame.image) in (1, 3):
        scale = 1 if frame.white_level > 1 else frame.image.max()  # A float file's scale is arbitrary.
        guard.write_bytes(path, encode_preprocessed_png(frame.image / scale))
    else:
        raise LensreconError(f"cannot hold {len(frame.image)} channels.", "End the name in .tiff.", path)
