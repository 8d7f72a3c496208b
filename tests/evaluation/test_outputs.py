"""The CSV file, report, table and figure that `evaluate` writes."""

import csv
import html.parser
import json
import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest


class HtmlPage(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.urls, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_csv_and_report_contain_every_score_and_escape_names(cli, pairs):
    stem = "=1+1, <script>é"
    shutil.copytree(pairs, "<b>")
    for subdirectory in ("raw", "truth"):
        Path("<b>", subdirectory, "0000.png").rename(Path("<b>", subdirectory, f"{stem}.png"))
    models = ("--model", "wiener", "--model", "admm")
    stdout = cli("evaluate", "<b>", *models, "--json", "--csv", "a.csv", "--report", "out/a.html").stdout
    wiener, admm = map(json.loads, stdout.splitlines())
    assert admm["psnr"] == pytest.approx(np.mean([row["psnr"] for row in admm["per_image"]]))

    rows = list(csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == 2 * (6 + 1)
    assert [row["image"] for row in rows[5:7]] == [f"'{stem}", ""]
    assert [float(row["psnr"]) for row in rows[:7]] == [row["psnr"] for row in [*wiener["per_image"], wiener]]

    page = HtmlPage(Path("out/a.html").read_text("utf-8"))
    assert stem in page.text and f"{admm['psnr']:.2f}" in page.text
    assert not {"script", "b"} & page.tags
    assert len(page.urls) == 6 * 4 and all(url.startswith("data:image/") for url in page.urls)


@pytest.mark.parametrize(("path", "separator"), [("a.md", "±"), ("a.tex", r"$\pm$")])
def test_table_contains_sample_standard_deviations(cli, pairs, path, separator):
    score = json.loads(cli("evaluate", pairs, "--model", "wiener", "--json", "--table", path).stdout)
    values = [row["psnr"] for row in score["per_image"]]
    assert f"{np.mean(values):.2f} {separator} {np.std(values, ddof=1):.2f}" in Path(path).read_text("utf-8")


def test_figure_has_a_row_for_each_pair_and_a_column_for_each_method(cli, pairs):
    cli("evaluate", pairs, "--results", f"perfect={pairs / 'truth'}", "--figure", "a.png")
    capture, truth, result = np.split(iio.imread("a.png"), 3, axis=1)
    for rows in zip(*(np.split(column, 6) for column in (capture, truth, result)), strict=True):
        capture_panel, truth_panel, result_panel = (row[100:-100] for row in rows)  # Without the captions.
        assert np.array_equal(truth_panel, result_panel)
        assert not np.array_equal(truth_panel, capture_panel)


def test_figure_replaces_only_an_earlier_figure(cli, pairs):
    shutil.copytree(pairs, "copy")
    shutil.copy(pairs / "truth/0000.png", "photo.png")
    command = ("evaluate", "copy", "--results", "copy/truth", "--figure")
    assert "an input" in cli(*command, "copy/truth/0001.png", "--overwrite", status=1).stderr
    assert "--overwrite" in cli(*command, "photo.png", status=1).stderr
    cli(*command, "photo.png", "--overwrite")
    cli(*command, "photo.png")


@pytest.mark.parametrize("option", ["--csv", "--report", "--table", "--figure"])
def test_unsupported_suffix_is_rejected(cli, pairs, option):
    assert "needs the suffix" in cli("evaluate", pairs, option, "a.txt", status=1).stderr
