"""The live terminal view of `align`."""

from collections import deque
from typing import Any, Self

import numpy as np
from PIL import Image
from rich.color import Color
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.style import Style
from rich.table import Table
from rich.text import Text

from lensrecon.cli.terminal import escape_control_characters
from lensrecon.diagnosis.alignment.measurement import MAX_PEAK, MIN_PEAK, Measurement

_BAR_WIDTH = 30
"""In columns. The sizes and the rate are design choices."""
_PREVIEW_SIDE = 30
"""In columns, and in half rows."""
_HISTORY_GLYPHS = "▁▂▃▄▅▆▇█"
_REFRESH_RATE = 10
"""Per second. A faster source is measured in full, and drawn at this rate."""
_NO_ADVICE = "Exposure and centring are good. Vary the mask's distance to find the highest resolution."


class AlignmentView:
    """A context manager that redraws the latest measurement in place."""

    def __init__(self) -> None:
        self._history = deque[float](maxlen=_BAR_WIDTH)
        self._latest: tuple[Measurement, Any, tuple[float, ...]] | None = None
        self._live = Live(
            console=Console(), refresh_per_second=_REFRESH_RATE, get_renderable=self._render_view
        )

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def show_frame(self, measurement: Measurement, preview: object, /) -> None:
        """Takes a measurement, and a (height, width) linear copy of its frame."""
        self._history.append(measurement.resolution)
        self._latest = measurement, preview, tuple(self._history)

    def _render_view(self) -> Group:
        if self._latest is None:
            return Group(Text("Waiting for a frame."))
        measurement, preview, history = self._latest
        layout = Table.grid(padding=(0, 2))
        layout.add_row(_render_preview(preview), _render_meters(measurement, history))
        advice = (
            Text("\n".join(measurement.advice), "bold yellow")
            if measurement.advice
            else Text(_NO_ADVICE, "green")
        )
        return Group(Text(escape_control_characters(measurement.input), "bold"), layout, advice)


def _render_meters(measurement: Measurement, history: tuple[float, ...]) -> Group:
    peak_colour = "yellow" if measurement.peak < MIN_PEAK else "green"
    if measurement.peak > MAX_PEAK or measurement.clipped:
        peak_colour = "red"
    scale = max(measurement.best_resolution, *history) or 1
    glyphs = "".join(_HISTORY_GLYPHS[round(value / scale * (len(_HISTORY_GLYPHS) - 1))] for value in history)
    return Group(
        Text(f"Peak {measurement.peak:.0%}, clipped {measurement.clipped:.2%}"),
        _render_bar(measurement.peak, peak_colour),
        Text(f"\nResolution {measurement.resolution:.0f}, best {measurement.best_resolution:.0f}"),
        _render_bar(measurement.resolution / scale, "cyan"),
        Text(glyphs, "cyan"),
        Text(f"\nOffset x {measurement.offset_x:+.0f}, y {measurement.offset_y:+.0f} pixels"),
    )


def _render_bar(fraction: float, colour: str) -> Table:
    grid = Table.grid()  # A bare bar ends without a newline.
    grid.add_row(ProgressBar(1, min(fraction, 1), _BAR_WIDTH, complete_style=colour, finished_style=colour))
    return grid


def _render_preview(image: np.ndarray) -> Text:
    """Draws (height, width) linear light with half blocks, so that each character holds two pixels."""
    width, height = (max(2, round(side * _PREVIEW_SIDE / max(image.shape))) for side in image.shape[::-1])
    resized = np.asarray(
        Image.fromarray(image.astype(np.float32)).resize((width, height), Image.Resampling.BOX)
    )
    codes = (255 * np.sqrt((resized - resized.min()) / (np.ptp(resized) or 1))).astype(int)
    rows = []
    for upper_row, lower_row in zip(codes[::2].tolist(), codes[1::2].tolist(), strict=False):
        rows.append(row := Text(no_wrap=True))
        for upper, lower in zip(upper_row, lower_row, strict=True):
            row.append("▀", Style(color=Color.from_rgb(*[upper] * 3), bgcolor=Color.from_rgb(*[lower] * 3)))
    return Text("\n").join(rows)
