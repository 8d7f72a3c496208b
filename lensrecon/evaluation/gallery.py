"""Thumbnails of a few pairs, for the HTML report and the figure."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from lensrecon.evaluation.scores import ImageScore
from lensrecon.evaluation.thumbnails import make_thumbnail
from lensrecon.io.output.sheets import draw_contact_sheet
from lensrecon.reconstruction.pipeline import select_evenly

MAX_REPORT_ROW_COUNT = 40
"""Bounds the size of the page. A design choice."""
MAX_FIGURE_ROW_COUNT = 6
"""About as many rows as fit on a printed page."""


class GalleryRow(NamedTuple):
    """The pictures of one pair: its capture, its truth, and each method's result as it was scored."""

    name: str
    captions: list[str]
    thumbnails: list[np.ndarray]
    """Each is (rows, columns, 3) uint8, and all have one shape."""


def make_gallery_row(
    capture: Tensor, truth: Tensor, results: Sequence[Tensor], scores: Mapping[str, ImageScore]
) -> GalleryRow:
    """Takes (channels, height, width) images. `scores` holds each result's scores, by its method's name."""
    shape = (truth.shape[1], truth.shape[2])
    thumbnails = [make_thumbnail(capture, shape, auto_expose=True)]
    thumbnails += [make_thumbnail(image, shape) for image in (truth, *results)]
    captions = [f"{name}: {score.psnr:.2f} dB, {score.ssim:.3f}" for name, score in scores.items()]
    pair_name = next(iter(scores.values())).image
    arrays = [thumbnail.numpy() for thumbnail in thumbnails]
    return GalleryRow(pair_name, ["capture", "truth", *captions], arrays)


def draw_figure(rows: Sequence[GalleryRow]) -> np.ndarray:
    """Returns a (height, width, 3) uint8 grid, with a row for each of a few pairs and a column per method."""
    selected_rows = select_evenly(rows, MAX_FIGURE_ROW_COUNT)
    height, width, _ = np.max([row.thumbnails[0].shape for row in selected_rows], axis=0)
    panels = []
    for row in selected_rows:
        captions = [f"capture {row.name}", *row.captions[1:]]
        for caption, thumbnail in zip(captions, row.thumbnails, strict=True):
            padding = ((0, height - thumbnail.shape[0]), (0, width - thumbnail.shape[1]), (0, 0))
            panels.append((caption, np.pad(thumbnail, padding)))
    return draw_contact_sheet(panels, column_count=len(rows[0].captions))
