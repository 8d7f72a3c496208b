"""File identity on file systems that report no inode numbers, such as some Windows drives."""

import os
from pathlib import Path

from lensrecon.io import filesystem


def test_file_identity_works_without_inode_numbers(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).touch()
    stat = Path.stat
    monkeypatch.setattr(Path, "stat", lambda path: os.stat_result((stat(path)[0], 0, *stat(path)[2:])))
    assert (
        filesystem.get_file_identity(tmp_path / "a")
        == filesystem.get_file_identity(tmp_path / "." / "a")
        != filesystem.get_file_identity(tmp_path / "b")
    )
