"""Matching saved results to pairs."""

import unicodedata
from pathlib import Path

import pytest

from lensrecon.io.pairs import Pair, find_results


@pytest.mark.parametrize(
    ("capture_stems", "result_stems"),
    [
        (["é"], [unicodedata.normalize("NFD", "é")]),
        (["000", "010"], ["0", "10"]),
        (["1", "01"], ["1", "01"]),
        (["a.1", "a.2"], ["a.1", "a.2"]),
    ],
)
def test_results_are_matched_by_stem(tmp_path, capture_stems, result_stems):
    expected = [tmp_path / f"{stem}.npy" for stem in result_stems]
    for path in [*expected, tmp_path / "unrelated.png"]:
        path.touch()
    pairs = [Pair(Path(f"raw/{stem}.png"), Path(f"truth/{stem}.png")) for stem in capture_stems]
    assert list(find_results(tmp_path, pairs).values()) == expected
