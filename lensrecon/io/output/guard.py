"""The one place that decides whether a command may write to a path.

1. An input is never replaced. That includes a capture in an input directory, and the file that standard
   input is redirected from.
2. An existing image or movie is replaced only if its provenance record shows that it is an unmodified
   result of this program. If the program chose the file name, it must also be a result of the same capture.
3. `overwrite` lifts the second rule, and never the first.

The rules are applied before any work, and again immediately before each file is replaced.
"""

import os
import sys
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lensrecon.io.filesystem import (
    get_file_identity,
    get_stream_identity,
    make_temporary_path,
    make_write_error,
    write_atomically,
)
from lensrecon.io.metadata import ImageMetadata
from lensrecon.io.output.images import FORMAT_OF_SUFFIX, MOVIE_FORMAT_OF_SUFFIX, encode_image
from lensrecon.io.output.naming import (
    STDOUT,
    OutputTarget,
    is_unfinished_path,
    list_frame_paths,
    make_frame_path,
)
from lensrecon.io.output.provenance import (
    UNSOURCED,
    Provenance,
    compute_path_digests,
    embed_provenance,
    read_provenance,
)
from lensrecon.runtime.errors import LensreconError

_GUARDED_SUFFIXES = FORMAT_OF_SUFFIX.keys() | MOVIE_FORMAT_OF_SUFFIX.keys()


class WriteGuard:
    def __init__(self, inputs: Iterable[Path] = (), overwrite: bool = False) -> None:
        """Takes all that the command reads: files, directories, and `Path("-")` for standard input."""
        self.overwrite = overwrite
        self._input_files: set[Hashable] = set()
        self._input_directories: set[Hashable] = set()
        for path in inputs:
            self._add_input(path)

    def prepare(self, paths: Iterable[Path], capture: Path | None = None) -> None:
        """Call it before any work. Creates the directories of `paths`, and applies `check` to each."""
        self._prepare([(path, capture) for path in paths])

    def prepare_targets(self, targets: Sequence[OutputTarget]) -> None:
        """Applies `prepare` to all files of `targets`, and refuses stdout if that is an input file."""
        writes_stdout = any(target.output == STDOUT for target in targets)
        if writes_stdout and get_stream_identity(sys.stdout) in self._input_files:
            raise LensreconError("is redirected to an input.", "Choose another file.", "standard output")
        self._prepare([(path, target.required_capture) for target in targets for path in target.list_paths()])

    def check(self, path: Path, capture: Path | None = None) -> Provenance | None:
        """Raises a `LensreconError` if `path` must not be written.

        Args:
            path: The output file.
            capture: The capture that `path` was named after, or None if the user chose the name.

        Returns:
            The provenance of the existing file, if that is an unmodified result, of `capture` if given.
        """
        if not os.path.lexists(path):
            return None
        if path.is_dir():
            raise LensreconError("is a directory, so it cannot be written.", "Choose another -o.", path)
        if self._is_input(path):
            raise LensreconError("the result would overwrite an input.", "Choose another -o.", path)
        if path.suffix.lower() not in _GUARDED_SUFFIXES or (path.is_file() and not path.stat().st_size):
            return None
        provenance = read_provenance(path, verify_checksum=True)
        if provenance is None:
            problem = "already exists, and is not an unmodified result of lensrecon."
        elif capture and set(provenance.path_digests).isdisjoint(compute_path_digests(capture, path)):
            problem = f"is the result of another capture than {capture}."
        else:
            return provenance
        if self.overwrite:
            return None
        raise LensreconError(problem, "Choose another -o, or use --overwrite to replace it.", path)

    def is_up_to_date(
        self, target: OutputTarget, recipe: dict[str, Any], frame_count: int | None = None
    ) -> bool:
        """Returns whether all files of `target` exist, and were made from the same inputs and `recipe`.

        A numbered series must have `frame_count` files. The result of another capture is refused even if the
        user named the file, as `--skip-existing` asks to keep results.
        """
        existing = [self.check(path, target.inputs[0]) for path in target.list_paths()]
        if len(existing) != (frame_count if target.is_numbered else 1) or None in existing:
            return False
        expected = target.make_provenance(recipe)
        return all(provenance and provenance.is_equivalent_to(expected) for provenance in existing)

    def write_bytes(self, path: Path, content: bytes, capture: Path | None = None) -> None:
        """Applies `check`, and then writes `content` atomically."""
        self.check(path, capture)
        write_atomically(path, content)

    def write_image(
        self,
        path: Path,
        samples: np.ndarray,
        is_srgb: bool = False,
        provenance: Provenance | None = UNSOURCED,
        metadata: ImageMetadata | None = None,
        capture: Path | None = None,
    ) -> None:
        """Writes an image in the format of the suffix of `path`.

        Args:
            path: The output file.
            samples: As for `encode_image`: (height, width), or (height, width, channels).
            is_srgb: Whether to tag a PNG or JPEG as sRGB.
            provenance: Marks the file as a result. Pass None for a capture, a truth or a PSF, which later
                commands must read as an input and must not replace.
            metadata: Units and channel names, which only a TIFF stores.
            capture: As for `check`.
        """
        content = encode_image(samples, FORMAT_OF_SUFFIX[path.suffix.lower()], is_srgb, metadata)
        self.write_bytes(path, embed_provenance(content, provenance) if provenance else content, capture)

    def remove_earlier_series(self, still: OutputTarget) -> None:
        """Deletes the numbered frames beside `still` that are unmodified results of the same capture."""
        # Testing for frame 0 avoids listing the directory once for each still.
        if still.is_named or not make_frame_path(still.output, 0).exists():
            return
        path_digests = set(compute_path_digests(still.inputs[0], still.output))
        for path in sorted(list_frame_paths(still.output), reverse=True):
            if not path.is_file() or self._is_input(path):
                continue
            provenance = read_provenance(path, verify_checksum=True)
            if provenance and path_digests.intersection(provenance.path_digests):
                try:
                    path.unlink()
                except OSError as error:
                    raise make_write_error(path, error) from error

    def _add_input(self, path: Path) -> None:
        if path == STDOUT:
            if identity := get_stream_identity(sys.stdin):
                self._input_files.add(identity)
        elif path.is_dir():
            self._input_directories.add(get_file_identity(path))
            # The target of a symbolic link is outside the directory. `glob` ignores permission errors.
            links = (entry for entry in path.glob("*") if entry.is_symlink() and entry.is_file())
            self._input_files.update(map(get_file_identity, links))
        elif path.exists():
            self._input_files.add(get_file_identity(path))

    def _is_input(self, path: Path) -> bool:
        if not path.exists():
            return False
        if get_file_identity(path) in self._input_files:
            return True
        path = path.resolve()  # A symbolic link may point into an input directory.
        if get_file_identity(path.parent) not in self._input_directories:
            return False
        is_result = is_unfinished_path(path) or read_provenance(path) is not None
        return path.suffix.lower() in _GUARDED_SUFFIXES and not is_result

    def _prepare(self, outputs: Sequence[tuple[Path, Path | None]]) -> None:
        """Takes each output with the `capture` argument of its `check`."""
        # Directories come first: a path such as `new/../capture.png` exists only once `new` does.
        for path in {path.parent: path for path, _ in outputs}.values():
            _create_writable_directory(path)
        for path, capture in outputs:
            self.check(path, capture)


def _create_writable_directory(output: Path) -> None:
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        probe_path = make_temporary_path(output)  # `tempfile` can retry indefinitely on Windows.
        probe_path.touch()
        probe_path.unlink()
    except OSError as error:
        raise make_write_error(output, error) from error
