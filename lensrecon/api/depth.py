"""`depth`: a volume, a depth map and an all-in-focus image from one capture and a PSF stack."""

from typing import NamedTuple, Unpack

import numpy as np

from lensrecon.diagnosis.camera_diagnostics import CameraDiagnostics
from lensrecon.io.output.images import to_interleaved
from lensrecon.io.sources import Source, Sources
from lensrecon.reconstruction.depth.pipeline import DepthPipeline
from lensrecon.reconstruction.options import DepthOptions
from lensrecon.runtime.options import validate_options
from lensrecon.runtime.progress import SILENT, Progress


class Depth(NamedTuple):
    """The arrays are float32. With several channels, `volume` and `focused` have a last axis for them."""

    volume: np.ndarray
    """(planes, height, width), in linear intensity."""
    depth: np.ndarray
    """(height, width): in millimetres if `depths_mm` is known, else as a fractional plane index; or NaN."""
    focused: np.ndarray
    """(height, width): the all-in-focus image, which is the sum over the planes."""
    seconds: float
    """The solver's time, without the preparation of the PSFs."""
    confidence: np.ndarray
    """(height, width), from 0 to 1."""
    depths_mm: tuple[float, ...]
    """The depth of each plane, or () if unknown."""


def depth(
    raw: Source, psfs: Sources, *, progress: Progress = SILENT, **options: Unpack[DepthOptions]
) -> Depth:
    """Solves for all planes together.

    Args:
        raw: A still, as a path, an array or a tensor. `depth_files` also takes movies.
        psfs: A stack, as a file, array, directory or list. Or one PSF, with `scales=(first, last, count)`.
        progress: Receives notes, and advances with each iteration.
        options: Those of `lensrecon depth`, and `prior`. `depths` may also be a list of millimetres.
    """
    options = validate_options(DepthOptions, options, "depth")
    pipeline = DepthPipeline(psfs, options, progress, CameraDiagnostics(is_multi_depth=True))
    solution = pipeline.solve_capture(pipeline.read_capture(raw), progress)
    is_grey = len(solution.focused) == 1
    return Depth(
        np.ascontiguousarray(solution.volume[:, 0] if is_grey else np.moveaxis(solution.volume, 1, -1)),
        np.ascontiguousarray(pipeline.axis.convert_indices(solution.plane_indices)),
        to_interleaved(solution.focused),
        solution.seconds,
        np.ascontiguousarray(solution.confidence),
        pipeline.axis.depths_mm,
    )
