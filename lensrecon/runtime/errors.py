"""Errors and warnings that the user can correct."""

import os
from typing import NamedTuple


class LensreconError(Exception):
    """An expected failure. Its message is "FILE: PROBLEM REMEDY".

    Attributes:
        problem: The cause. If `file` is given, this continues a sentence whose subject is that file.
        remedy: What the user should do.
        file: The path or name that the error refers to, or None.
    """

    def __init__(self, problem: str, remedy: str = "", file: str | os.PathLike[str] | None = None) -> None:
        super().__init__(problem, remedy, file)
        self.problem = problem
        self.remedy = remedy
        self.file = None if file is None else os.fspath(file)

    def __str__(self) -> str:
        prefix = f"{self.file}: " if self.file else ""
        return f"{prefix}{self.problem} {self.remedy}".rstrip()


class BlackFrameError(LensreconError):
    """A capture contains no signal above its black level."""


class OutOfMemoryError(LensreconError):
    """An allocation failed, on the CPU or the GPU."""

    def __init__(self, file: str | None = None) -> None:
        remedy = "Use a larger --downsample, close other programs, or use another --device."
        super().__init__("The frames do not fit in memory.", remedy, file)
        self.args = (file,)  # Copying and pickling call the constructor with `args`.


class Finding(NamedTuple):
    """A fault in an input that does not stop a job. If `serious` is set, it visibly degrades the result."""

    file: str
    topic: str
    serious: bool
    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.file}: {self.problem} {self.remedy}"
