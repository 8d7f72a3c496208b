"""Scores as tables of formatted text, and as CSV."""

import csv
import io
from collections.abc import Sequence
from statistics import stdev

from lensrecon.evaluation.scores import PROFILE_ZONE_COUNT, ImageScore, Score

type Table = list[list[str]]
"""A list of rows, of which the first is the header."""

_DECIMAL_COUNTS = {"psnr": 2, "ssim": 3, "lpips": 3}
_FORMULA_PREFIXES = ("=", "+", "-", "@")
"""A spreadsheet evaluates a cell that starts with one of these."""


def build_summary_table(scores: Sequence[Score], include_deviations: bool = False) -> Table:
    """Returns one row of means for each method, optionally as "mean ± sample standard deviation"."""
    rows = [["model", "images", *_list_score_headers(scores[0])]]
    for score in scores:
        samples = score.per_image if include_deviations else []
        rows.append([score.model, str(score.images), *_format_scores(score, samples)])
    return rows


def build_per_image_table(scores: Sequence[Score]) -> Table:
    """Returns one row for each image and method, grouped by image."""
    rows = [["image", "model", *_list_score_headers(scores[0])]]
    for index in range(scores[0].images):
        for score in scores:
            image_score = score.per_image[index]
            rows.append([image_score.image, score.model, *_format_scores(image_score)])
    return rows


def build_profile_tables(scores: Sequence[Score]) -> list[Table]:
    """Returns the PSNR of each zone and method, followed by the LPIPS if it was computed."""
    zone_names = ["edge", *map(str, range(2, PROFILE_ZONE_COUNT)), "centre"]
    psnr_table = [["PSNR (dB)", *zone_names]]
    lpips_table = [[f"LPIPS ({scores[0].lpips_network})", *zone_names]]
    for score in scores:
        psnr_table.append([score.model, *(f"{value:.2f}" for value in score.psnr_profile)])
        lpips_table.append([score.model, *(f"{value:.3f}" for value in score.lpips_profile or ())])
    return [psnr_table, lpips_table] if scores[0].lpips_network else [psnr_table]


def _list_score_headers(score: Score) -> list[str]:
    lpips_headers = [f"LPIPS ({score.lpips_network})"] if score.lpips_network else []
    return ["PSNR (dB)", "SSIM", *lpips_headers, "ms per image"]


def _format_scores(score: Score | ImageScore, samples: Sequence[ImageScore] = ()) -> list[str]:
    """Formats each metric, with its standard deviation over `samples` if there are two or more."""
    cells = []
    for metric, decimal_count in _DECIMAL_COUNTS.items():
        if (value := getattr(score, metric)) is None:
            continue
        cell = f"{value:.{decimal_count}f}"
        if len(samples) > 1:
            cell += f" ± {stdev(getattr(sample, metric) for sample in samples):.{decimal_count}f}"
        cells.append(cell)
    return [*cells, "n/a" if score.seconds is None else f"{score.seconds * 1000:.1f}"]


def format_csv(scores: Sequence[Score]) -> str:
    """Returns one row for each method and image, and a row of each method's means with an empty `image`."""
    text = io.StringIO()
    writer = csv.writer(text)
    zone_headers = [
        f"{name}_{index + 1}" for name in ("psnr", "lpips") for index in range(PROFILE_ZONE_COUNT)
    ]
    writer.writerow(["model", "image", "psnr", "ssim", "lpips", "lpips_network", "seconds", *zone_headers])
    for score in scores:
        rows: list[tuple[str, Score | ImageScore]] = [(row.image, row) for row in score.per_image]
        for image_name, row in [*rows, ("", score)]:
            names = [_escape_formula(score.model), _escape_formula(image_name)]
            values = [row.psnr, row.ssim, row.lpips, score.lpips_network, row.seconds]
            writer.writerow([*names, *values, *row.psnr_profile, *(row.lpips_profile or ())])
    return text.getvalue()


def _escape_formula(name: str) -> str:
    return f"'{name}" if name.lstrip().startswith(_FORMULA_PREFIXES) else name
