"""A self-contained HTML page of scores and pictures."""

import base64
import html
from collections.abc import Sequence

import imageio.v3 as iio
import numpy as np

from lensrecon.evaluation import tables
from lensrecon.evaluation.gallery import GalleryRow
from lensrecon.evaluation.markup import format_html_table
from lensrecon.evaluation.scores import Score

_JPEG_QUALITY = 92
"""A design choice."""
_STYLE_SHEET = """
body { font: 15px system-ui, sans-serif; margin: 2em }
table { border-collapse: collapse; margin: 1em 0 }
th, td { padding: 0.2em 0.7em; text-align: right; border-bottom: 1px solid #ccc }
th:first-child, td:first-child { text-align: left }
.pair { display: flex; flex-wrap: wrap; gap: 6px }
figure { margin: 0; width: 300px; font-size: 13px; overflow-wrap: anywhere }
img { width: 100% }
"""


def format_report(title: str, description: str, scores: Sequence[Score], rows: Sequence[GalleryRow]) -> str:
    """Returns the page. `title` and `description` are plain text."""
    title = html.escape(title)
    sections = [
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        f"<style>{_STYLE_SHEET}</style><h1>{title}</h1><p>{html.escape(description)}</p>",
        format_html_table(tables.build_summary_table(scores, include_deviations=True)),
        "<h2>From the edge to the centre</h2>",
        *map(format_html_table, tables.build_profile_tables(scores)),
        f"<h2>Pictures of {len(rows)} pairs</h2>",
        *map(_format_gallery_row, rows),
        "<h2>Each image</h2>",
        format_html_table(tables.build_per_image_table(scores)),
        "</html>",
    ]
    return "\n".join(sections)


def _format_gallery_row(row: GalleryRow) -> str:
    figures = (
        f'<figure><img alt="" src="{_encode_data_url(thumbnail)}">'
        f"<figcaption>{html.escape(caption)}</figcaption></figure>"
        for caption, thumbnail in zip(row.captions, row.thumbnails, strict=True)
    )
    return f'<h3>{html.escape(row.name)}</h3><div class="pair">{"".join(figures)}</div>'


def _encode_data_url(thumbnail: np.ndarray) -> str:
    """Encodes a (rows, columns, 3) uint8 picture as JPEG."""
    content = iio.imwrite("<bytes>", thumbnail, extension=".jpg", plugin="pillow", quality=_JPEG_QUALITY)
    return "data:image/jpeg;base64," + base64.b64encode(content).decode()
