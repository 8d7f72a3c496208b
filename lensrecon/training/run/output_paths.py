"""The files that a run writes."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from lensrecon.io.filesystem import make_write_error, sync_directory, write_atomically
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.sheets import draw_contact_sheet
from lensrecon.io.sources import PathLike
from lensrecon.models.registry import WEIGHTS_SUFFIX
from lensrecon.runtime.errors import LensreconError

_LOG_PREFIX = b'{"seconds": '
"""Identifies a log that a run wrote."""


class OutputPaths(NamedTuple):
    weights: Path
    checkpoint: Path
    log: Path
    sheet: Path

    @classmethod
    def from_output(cls, output: PathLike | None, default_stem_path: Path) -> OutputPaths:
        """Without `output`, the files are in the current directory, and named after `default_stem_path`."""
        weights = Path(output or Path(os.path.abspath(default_stem_path)).name + WEIGHTS_SUFFIX)  # noqa: PTH100
        if weights.suffix.lower() != WEIGHTS_SUFFIX:
            raise LensreconError(
                f"weights need the suffix {WEIGHTS_SUFFIX}.", "Choose another name with -o.", weights
            )
        return cls(weights, *map(weights.with_suffix, (".checkpoint", ".metrics.jsonl", ".comparison.png")))

    @property
    def staging_paths(self) -> OutputPaths:
        """Where a run that will replace these files keeps its own until it completes."""
        return OutputPaths(*(self.weights.with_suffix(".unfinished") / path.name for path in self))

    def select_working_paths(
        self, inputs: list[Path], resume: bool, overwrite: bool
    ) -> tuple[OutputPaths, bool]:
        """Returns the paths to write, and whether to resume from their checkpoint."""
        # The guard protects the inputs. Other files are judged here, as a set.
        guard, staging = WriteGuard(inputs, overwrite=True), self.staging_paths
        guard.prepare(self)
        if staging.weights.parent.is_dir():
            guard.prepare(staging)
        resumable = [paths for paths in (staging, self) if paths.checkpoint.exists()]
        if resume and resumable:
            return resumable[0], True
        existing = [path for path in (self.weights, self.checkpoint, staging.checkpoint) if path.exists()]
        if not overwrite and (conflicts := existing or self._list_unrelated_files()):
            resume_advice = "--resume to continue, " if resumable else ""
            remedy = f"Use {resume_advice}--overwrite to replace it, or another -o."
            raise LensreconError("already exists.", remedy, conflicts[0])
        return (staging if existing else self), False

    def prepare_new_run(self) -> None:
        """Creates the directory. Any weights here belong to a staged run, which the new one replaces."""
        WriteGuard(overwrite=True).prepare(self)
        self.weights.unlink(missing_ok=True)

    def move_to(self, destination: OutputPaths) -> None:
        """The checkpoint moves last, so that the run can still resume if it is killed in between."""
        try:
            for name in ("log", "sheet", "weights", "checkpoint"):
                if (path := getattr(self, name)).exists():
                    path.replace(getattr(destination, name))
        except OSError as error:
            raise make_write_error(destination.weights, error) from error
        sync_directory(destination.weights.parent)
        with contextlib.suppress(OSError):
            self.weights.parent.rmdir()

    def write_checkpoint(self, content: bytes) -> None:
        write_atomically(self.checkpoint, content)
        sync_directory(self.checkpoint.parent)

    def write_log(self, rows: list[dict[str, Any]]) -> None:
        write_atomically(self.log, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def write_sheet(self, columns: dict[str, Tensor]) -> None:
        """Takes (rows, channels, height, width) thumbnails for each column title."""
        rows = zip(*(thumbnails.cpu().numpy() for thumbnails in columns.values()), strict=True)
        panels = [panel for row in rows for panel in zip(columns, row, strict=True)]
        WriteGuard(overwrite=True).write_image(self.sheet, draw_contact_sheet(panels, len(columns)))

    def _list_unrelated_files(self) -> list[Path]:
        """Returns the files with the log's or the sheet's name, unless an earlier run wrote the log."""
        with contextlib.suppress(OSError), self.log.open("rb") as log:
            if log.read(len(_LOG_PREFIX)) == _LOG_PREFIX:
                return []
        return [path for path in (self.log, self.sheet) if path.exists()]
