"""Runs one or more models over the same files, and draws their comparison sheet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lensrecon.io.output.guard import WriteGuard
from lensrecon.reconstruction.files.runner import FileRunner
from lensrecon.reconstruction.pipeline import select_evenly
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import Outcome, Progress, SubtaskProgress

# The sheet has a row for each capture, and a column for each model. Both limits are design choices.
MAX_SHEET_ROW_COUNT = 8
_PANEL_SIDE_PIXELS = 480


def run_comparison(
    runners: Sequence[FileRunner],
    captures: Sequence[Path],
    guard: WriteGuard,
    sheet_path: Path | None,
    progress: Progress,
) -> list[Outcome]:
    """Returns the outcomes of one runner after another. Every output is checked before any is written."""
    jobs_by_runner = [runner.plan_jobs(captures) for runner in runners]
    sheet_captures = []
    if sheet_path:
        outputs = [target.output for jobs in jobs_by_runner for job in jobs for target in job.targets]
        if sheet_path.resolve() in map(Path.resolve, outputs):
            raise LensreconError("is also the name of a result.", "Choose another --sheet.", sheet_path)
        guard.prepare([sheet_path])
        sheet_captures = select_evenly(captures, MAX_SHEET_ROW_COUNT)

    outcomes = []
    for index, (runner, jobs) in enumerate(zip(runners, jobs_by_runner, strict=True)):
        runner.keep_previews(sheet_captures)
        outcomes += runner.run_jobs(jobs, SubtaskProgress(progress, index, len(runners)))
    if sheet_path and sheet_captures:
        guard.write_image(sheet_path, _draw_sheet(runners, sheet_captures), is_srgb=True)
        progress.note(f"Saved the comparison sheet {sheet_path}.")
    return outcomes


def _draw_sheet(runners: Sequence[FileRunner], captures: Sequence[Path]) -> np.ndarray:
    """Returns a uint8 picture, (height, width, 3)."""
    from PIL import Image, ImageOps

    from lensrecon.io.output.sheets import draw_contact_sheet

    panels = []
    for capture in captures:
        for runner in runners:
            caption = f"{runner.label}: {capture.name}"
            try:
                picture = Image.fromarray(runner.get_preview(capture))
            except LensreconError:
                caption, picture = f"{caption} (failed)", Image.new("L", (_PANEL_SIDE_PIXELS, 1))
            panels.append((caption, np.asarray(ImageOps.contain(picture, (_PANEL_SIDE_PIXELS,) * 2))))
    return draw_contact_sheet(panels, column_count=len(runners))
