"""The interface through which a pipeline detects faults in its inputs. `diagnosis` implements it."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from lensrecon.runtime.errors import Finding
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf


class Diagnostics(Protocol):
    """Reports faults and changes no result. Its methods may be called from several threads."""

    def diagnose_psf(self, psf: Frame, prepared_psf: PreparedPsf) -> list[Finding]:
        """Returns the findings on a PSF, given as it was read and as it was prepared."""

    def diagnose_capture(self, frame: Frame, capture: Capture, is_autofocused: bool) -> list[Finding]:
        """Returns the findings on a capture. `is_autofocused` is whether `--focus` was `auto`."""

    def compute_explained_fraction(self, capture: Capture, scene: np.ndarray) -> float:
        """Returns how much of a capture, from 0 to 1, a linear (channels, height, width) scene explains."""


def format_warnings(findings: Iterable[Finding]) -> list[str]:
    """Returns one line for each serious finding."""
    return [f"Warning: {finding}" for finding in findings if finding.serious]
