"""Decides which results the captures produce, stills or movies, and their paths."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lensrecon.io.output.images import FORMAT_OF_SUFFIX, MOVIE_FORMAT_OF_SUFFIX
from lensrecon.io.output.provenance import Provenance, compute_joint_fingerprint, compute_path_digests
from lensrecon.io.sources import PathLike, get_path
from lensrecon.runtime.errors import LensreconError

STDOUT = Path("-")
"""As an input, the same path means standard input."""
_MANY_FRAMES_REMEDY = "Give -o a directory, or a movie's name: .mp4, .mkv, .gif, .tiff or .npy."
_FILE_SUFFIX = re.compile(r"\.\d?[A-Za-z][A-Za-z0-9]*")
"""Does not match the `.5` of a directory name such as `tv-0.5`."""
_UNFINISHED_STEM = re.compile(r".+\.unfinished(-\d+)?(\.\d{5,})?")


class OutputTarget(NamedTuple):
    """One result: a still, a movie file, or a numbered series of frames."""

    inputs: Sequence[Path]
    output: Path
    format: str
    is_movie: bool = False
    is_numbered: bool = False
    """Whether each frame has its own file, at `make_frame_path(output, index)`."""
    is_pipe: bool = False
    """Whether the input is a pipe."""
    is_named: bool = False
    """Whether the user chose this file name, and not just its directory."""

    @property
    def is_float(self) -> bool:
        """Whether the format stores float32 measurements, and not 8-bit pictures."""
        return self.format in ("npy", "tiff")

    @property
    def required_capture(self) -> Path | None:
        """The capture whose earlier result this target may replace, or None if any result will do."""
        return None if self.is_named else self.inputs[0]

    def make_provenance(self, recipe: dict[str, Any]) -> Provenance:
        if self.is_pipe:  # No later stream can be identified as the same capture.
            return Provenance("-", [], "", recipe)
        first_input = self.inputs[0]
        path_digests = compute_path_digests(first_input, self.output)
        return Provenance(first_input.name, path_digests, compute_joint_fingerprint(self.inputs), recipe)

    def list_paths(self) -> list[Path]:
        """Returns the output file or, for a series, its first frame and every frame that exists."""
        if self.is_numbered:
            return sorted({make_frame_path(self.output, 0), *list_frame_paths(self.output)})
        return [] if self.output == STDOUT else [self.output]


class OutputNaming(NamedTuple):
    """The meaning of `-o` and `--format`."""

    file: Path | None
    """The one file that receives all results, if `-o` names a file."""
    directory: Path | None
    format: str | None
    label: str
    """The model's name, for default result names."""

    @classmethod
    def from_options(
        cls, output: PathLike | None, format: str | None, label: str, capture_count: int, is_live: bool
    ) -> OutputNaming:
        """Validates the options. `is_live` means a pipe or a watched directory, which yields many frames."""
        if output is not None and os.fspath(output) == "-":
            if format:
                raise LensreconError("-o - writes Y4M, so --format does not apply.", "Drop it.")
            if sys.stdout.isatty():
                raise LensreconError("-o - would write a movie to the terminal.", "Pipe it to `ffplay -`.")
            return cls(STDOUT, None, None, label)
        file = parse_output_file(output, capture_count, format)
        if file and is_live:
            get_movie_format(file)
        return cls(file, None if file else get_path(output), format, label)

    def make_targets(self, captures: Sequence[Path], are_movies: Sequence[bool]) -> list[OutputTarget]:
        """Returns one target for each capture, or one for all of them if `-o` names a file."""
        if self.file:
            still_format = FORMAT_OF_SUFFIX.get(self.file.suffix.lower())
            if still_format and len(captures) == 1 and not are_movies[0]:
                return [OutputTarget(captures, self.file, still_format, is_named=True)]
            return [self.make_movie_target(captures)]
        is_video_format = f".{self.format or 'png'}" not in FORMAT_OF_SUFFIX
        targets = [
            self.make_movie_target([capture])
            if is_movie or is_video_format
            else self._make_still_target(capture)
            for capture, is_movie in zip(captures, are_movies, strict=True)
        ]
        first_paths = [
            make_frame_path(target.output, 0) if target.is_numbered else target.output for target in targets
        ]
        _require_distinct_names(captures, first_paths)
        return targets

    def make_movie_target(self, inputs: Sequence[Path]) -> OutputTarget:
        if self.file:
            return OutputTarget(inputs, self.file, get_movie_format(self.file), is_movie=True, is_named=True)
        extension = self.format or ("png" if self.directory else "mp4")
        capture = Path("stdin") if inputs[0] == STDOUT else inputs[0]
        (output,) = make_result_paths([capture], self.directory, extension, self.label)
        movie_format = MOVIE_FORMAT_OF_SUFFIX.get(f".{extension}")
        still_format = FORMAT_OF_SUFFIX.get(f".{extension}")
        if still_format and (self.directory or not movie_format):
            return OutputTarget(inputs, output, still_format, is_movie=True, is_numbered=True)
        return OutputTarget(inputs, output, get_movie_format(output), is_movie=True)

    def _make_still_target(self, capture: Path) -> OutputTarget:
        (output,) = make_result_paths([capture], self.directory, self.format, self.label)
        return OutputTarget([capture], output, FORMAT_OF_SUFFIX[output.suffix])


def parse_output_file(output: PathLike | None, capture_count: int, format: str | None) -> Path | None:
    """Returns `output` if it names a result file, and None if it names a directory."""
    if output is None or os.fspath(output).endswith(("/", os.sep)):
        return None
    path = Path(output)
    suffix = path.suffix.lower()
    if path.is_dir() or not _FILE_SUFFIX.fullmatch(suffix):
        return None
    formats = FORMAT_OF_SUFFIX | MOVIE_FORMAT_OF_SUFFIX
    if suffix not in formats:
        remedy = f"Use {', '.join(formats)}, or end a new directory's name with a slash."
        raise LensreconError(f"results cannot be saved as {suffix}.", remedy, path)
    if capture_count > 1 and suffix not in MOVIE_FORMAT_OF_SUFFIX:
        problem = f"is one file, but there are {capture_count} captures."
        raise LensreconError(problem, _MANY_FRAMES_REMEDY, path)
    if format and formats[f".{format}"] != formats[suffix]:
        raise LensreconError(f"its suffix disagrees with --format {format}.", "Change one of them.", path)
    return path


def get_movie_format(path: Path) -> str:
    movie_format = "y4m" if path == STDOUT else MOVIE_FORMAT_OF_SUFFIX.get(path.suffix.lower())
    if movie_format is None:
        raise LensreconError("is one picture, but the result is a movie.", _MANY_FRAMES_REMEDY, path)
    return movie_format


def make_result_paths(
    captures: Sequence[Path], directory: Path | None, extension: str | None, model_label: str
) -> list[Path]:
    """Returns `directory/STEM.extension` for each capture, or `STEM.model_label.extension` if it is None."""
    extension = extension or "png"
    ending = f".{extension}" if directory else f".{model_label}.{extension}"
    paths = [(directory or Path()) / (capture.stem + ending) for capture in captures]
    _require_distinct_names(captures, paths)
    return paths


def make_frame_path(series: Path, frame_index: int) -> Path:
    return series.with_stem(f"{series.stem}.{frame_index:05d}")


def list_frame_paths(series: Path) -> list[Path]:
    """Returns the existing files that `make_frame_path(series, index)` names for any index."""
    if not series.parent.is_dir():
        return []
    pattern = re.compile(rf"{re.escape(series.stem)}\.[0-9]{{5,}}{re.escape(series.suffix)}")
    return [path for path in series.parent.iterdir() if pattern.fullmatch(path.name)]


def make_unfinished_path(path: Path, attempt: int) -> Path:
    """Returns `STEM.unfinished.EXT` for attempt 1, `STEM.unfinished-2.EXT` for attempt 2, and so on."""
    return path.with_stem(f"{path.stem}.unfinished" + (f"-{attempt}" if attempt > 1 else ""))


def is_unfinished_path(path: Path) -> bool:
    return _UNFINISHED_STEM.fullmatch(path.stem) is not None


def _require_distinct_names(captures: Sequence[Path], paths: Sequence[Path]) -> None:
    capture_of_name: dict[str, Path] = {}
    for capture, path in zip(captures, paths, strict=True):
        other = capture_of_name.setdefault(path.name.casefold(), capture)  # Many file systems ignore case.
        if other != capture:
            problem = f"{other} and {capture} would both be saved as {path}."
            raise LensreconError(problem, "Run them separately.")
