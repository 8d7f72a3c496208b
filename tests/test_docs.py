"""Runs the examples in the manual, and checks its links.

Each page runs in its own empty directory, block by block in page order. Every command in an `sh` block is a
`lensrecon` command and must succeed. The `python` blocks of a page share one namespace. An example that needs
a camera, a network connection or a shell goes in a `text` block, which is not run.
"""

import glob
import re
import shlex
from pathlib import Path

import pytest

from tests.support.paths import REPOSITORY_ROOT


def find_code_blocks(page):
    """Returns the (language, source) of each `sh` and `python` block in a Markdown file."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def run_shell_block(cli, source):
    for line in source.replace("\\\n", " ").splitlines():
        if not (words := shlex.split(line, comments=True)):
            continue
        program, *patterns = words
        assert program == "lensrecon", line
        arguments = [match for word in patterns for match in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
        assert cli(*arguments).stdout, line


PAGES_WITH_EXAMPLES = [page for page in sorted(REPOSITORY_ROOT.glob("docs/*.md")) if find_code_blocks(page)]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.stem)
def test_documented_examples_run(cli, page, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path / ".cache"))
    namespace = {}
    for language, source in find_code_blocks(page):
        if language == "sh":
            run_shell_block(cli, source)
        else:
            exec(compile(source, page.name, "exec"), namespace)


@pytest.mark.slow
def test_readme_examples_run(cli):
    """Runs the blocks that simulate their own input. The others install lensrecon or need a user's files."""
    for _, source in find_code_blocks(REPOSITORY_ROOT / "README.md"):
        if source.startswith("lensrecon simulate"):
            run_shell_block(cli, source)
    assert any(Path("results").iterdir())


def list_anchors(page):
    """Returns the anchor that GitHub gives each heading of a Markdown file."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), flags=re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_relative_links_resolve():
    broken_links = []
    for page in [REPOSITORY_ROOT / "README.md", *REPOSITORY_ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\(([^):\s]+)\)", page.read_text("utf-8")):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {link}")
    assert broken_links == []
