"""The location of the files that ship with the package."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the directory inside the package, and a checkout has it beside the package.
_IS_INSTALLED = (_PACKAGE_DIRECTORY / "weights").is_dir()
SHIPPED_WEIGHTS_DIRECTORY = (_PACKAGE_DIRECTORY if _IS_INSTALLED else _PACKAGE_DIRECTORY.parent) / "weights"
