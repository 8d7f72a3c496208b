"""The files that `evaluate` writes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lensrecon.evaluation.gallery import MAX_FIGURE_ROW_COUNT, MAX_REPORT_ROW_COUNT, GalleryRow, draw_figure
from lensrecon.evaluation.markup import TABLE_FORMATTERS
from lensrecon.evaluation.options import EvaluateOptions
from lensrecon.evaluation.report import format_report
from lensrecon.evaluation.scores import Score
from lensrecon.evaluation.tables import build_summary_table, format_csv
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.sources import get_path
from lensrecon.runtime.errors import LensreconError

_SUFFIXES_BY_OPTION = {
    "csv": (".csv",),
    "report": (".html",),
    "table": tuple(TABLE_FORMATTERS),
    "figure": (".png", ".jpg", ".jpeg"),
}


class ScoreWriter:
    """Validates the output paths in `options` before any work, and writes the files afterwards."""

    def __init__(self, options: EvaluateOptions, input_paths: Iterable[Path]) -> None:
        self._options = options
        self._paths = {name: path for name in _SUFFIXES_BY_OPTION if (path := get_path(options.get(name)))}
        for name, path in self._paths.items():
            if path.suffix.lower() not in _SUFFIXES_BY_OPTION[name]:
                problem = f"needs the suffix {' or '.join(_SUFFIXES_BY_OPTION[name])}."
                raise LensreconError(problem, f"Choose another name for --{name}.", path)
        self._guard = WriteGuard(input_paths, options["overwrite"])
        self._guard.prepare(self._paths.values())

    @property
    def gallery_row_count(self) -> int:
        """The largest number of pairs that an output shows."""
        if "report" in self._paths:
            return MAX_REPORT_ROW_COUNT
        return MAX_FIGURE_ROW_COUNT if "figure" in self._paths else 0

    def write_outputs(self, dataset_name: str, scores: Sequence[Score], rows: Sequence[GalleryRow]) -> None:
        if path := self._paths.get("csv"):
            # Excel recognises UTF-8 by its byte order mark.
            self._write_text(path, format_csv(scores), encoding="utf-8-sig")
        if path := self._paths.get("table"):
            format_table = TABLE_FORMATTERS[path.suffix.lower()]
            self._write_text(path, format_table(build_summary_table(scores, include_deviations=True)))
        if path := self._paths.get("report"):
            title = f"lensrecon on {dataset_name}"
            self._write_text(path, format_report(title, self._describe_scoring(), scores, rows))
        if path := self._paths.get("figure"):
            self._guard.write_image(path, draw_figure(rows))

    def _write_text(self, path: Path, text: str, encoding: str = "utf-8") -> None:
        """Bytes of a file name that are not valid UTF-8 are written as escape sequences."""
        self._guard.write_bytes(path, text.encode(encoding, errors="backslashreplace"))

    def _describe_scoring(self) -> str:
        crop = self._options["crop"]
        region = "whole frames" if crop is None else f"the crop {','.join(map(str, crop))}"
        if self._options["fit_display"]:
            return f"Scores cover {region}, with geometry, colour, vignetting, tone and gain fitted."
        if self._options["fit_gain"]:
            return f"Scores cover {region}, with the gain fitted."
        return f"Scores cover {region}, with no gain fitted."
