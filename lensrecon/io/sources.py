"""The types that an input image can have: a path, an array, a tensor or a frame of a movie."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lensrecon.runtime.errors import LensreconError

if TYPE_CHECKING:
    import numpy as np
    import torch

    from lensrecon.io.image_data import DecodedImage


@dataclasses.dataclass(frozen=True)
class MovieFrame:
    """One frame of a movie, which is decoded when `load` is called."""

    movie_name: str
    index: int
    load: Callable[[], DecodedImage]
    timestamp_seconds: float | None = None
    """Relative to the first frame, if the movie has timestamps."""
    byte_count: int = 0
    """The memory that the frame holds before it is loaded."""
    has_error: bool = False
    """Whether `load` is known to raise."""

    @classmethod
    def from_error(cls, movie_name: str, index: int, error: LensreconError) -> MovieFrame:
        """Returns a frame whose `load` raises `error`, so that later frames keep their indices."""

        def raise_error() -> DecodedImage:
            raise error

        return cls(movie_name, index, raise_error, has_error=True)

    @classmethod
    def from_damage(cls, movie_name: str, index: int, reason: str) -> MovieFrame:
        """Returns a frame whose `load` reports truncated or corrupt data."""
        error = LensreconError(f"is cut short or damaged ({reason}).", "Copy or record it again.")
        return cls.from_error(movie_name, index, error)


type PathLike = str | os.PathLike[str]
type Source = PathLike | np.ndarray | torch.Tensor | MovieFrame
type Sources = Source | Sequence[Source]


def list_sources(sources: Any) -> list[Source]:
    """Converts None, one source or a sequence of sources to a list. A list of pixel rows is one source."""
    if sources is None:
        return []
    is_sequence = isinstance(sources, list | tuple)
    if is_sequence and all(get_path(source) or getattr(source, "ndim", 0) > 1 for source in sources):
        return list(sources)
    return [sources]


def get_path(source: object) -> Path | None:
    """Returns None for a source that is not a path."""
    return Path(source) if isinstance(source, str | os.PathLike) else None


def filter_paths(*sources: object) -> list[Path]:
    """Returns the sources that are paths."""
    return [path for path in map(get_path, sources) if path]


def get_source_name(source: Source, role: str) -> str:
    """Returns the name for messages: the path, or for an array its `role`, as in "the PSF"."""
    if isinstance(source, MovieFrame):
        return f"{source.movie_name}, frame {source.index}"
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {role}"
