"""Directories that tests read."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
TEST_DATA_DIRECTORY = REPOSITORY_ROOT / "tests" / "data"
SHARED_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "data"
"""Real captures. They are not in the repository, so tests reach them through the `shared` fixture."""
