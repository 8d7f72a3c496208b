"""`wiener`: the quick preview."""

from typing import Unpack

import numpy as np

from lensrecon.api.reconstructor import Reconstructor
from lensrecon.io.sources import Source, Sources
from lensrecon.reconstruction.options import WienerOptions
from lensrecon.runtime.options import validate_options
from lensrecon.runtime.progress import SILENT, Progress


def wiener(
    raw: Source, psf: Sources, *, progress: Progress = SILENT, **options: Unpack[WienerOptions]
) -> np.ndarray:
    """Reconstructs one capture on the CPU, without importing torch."""
    options = validate_options(WienerOptions, options, "wiener")
    return Reconstructor(psf, "wiener", device="cpu", progress=progress, **options)(raw)
