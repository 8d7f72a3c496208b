"""`reconstruct`: a capture and a PSF to a picture."""

from typing import Unpack

import numpy as np

from lensrecon.api.reconstructor import Reconstructor
from lensrecon.io.sources import PathLike, Source, Sources
from lensrecon.models.registry import DEFAULT_MODEL
from lensrecon.reconstruction.options import ReconstructOptions
from lensrecon.runtime.options import validate_options
from lensrecon.runtime.progress import SILENT, Progress


def reconstruct(
    raw: Source,
    psf: Sources | None = None,
    model: PathLike = DEFAULT_MODEL,
    *,
    progress: Progress = SILENT,
    **options: Unpack[ReconstructOptions],
) -> np.ndarray:
    """Reconstructs one capture. See `Reconstructor` for the arguments."""
    options = validate_options(ReconstructOptions, options, "reconstruct")
    return Reconstructor(psf, model, progress=progress, **options)(raw)
