"""A unit of work for the file runner. Its result is an `Outcome`."""

from pathlib import Path
from typing import NamedTuple

from lensrecon.io.output.naming import OutputTarget
from lensrecon.io.video.movies import Movie


class Job(NamedTuple):
    """One still or one movie, and the files that it produces."""

    target: OutputTarget
    movie: Movie | None = None
    """None for a still."""
    residual_target: OutputTarget | None = None

    @property
    def input(self) -> Path:
        """The capture, or the first of the files that form the movie."""
        return self.target.inputs[0]

    @property
    def targets(self) -> list[OutputTarget]:
        return [self.target] if self.residual_target is None else [self.target, self.residual_target]
