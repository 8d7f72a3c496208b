"""The diagnostics that the commands inject into their pipelines."""

import dataclasses

import numpy as np

from lensrecon.diagnosis import findings, similarity
from lensrecon.runtime.errors import Finding
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf


@dataclasses.dataclass(frozen=True)
class CameraDiagnostics:
    """Implements `reconstruction.diagnostics.Diagnostics`."""

    is_multi_depth: bool = False
    """Whether scenes span a stack's planes. Such a capture correlates little with any one plane's PSF."""

    def diagnose_psf(self, psf: Frame, prepared_psf: PreparedPsf) -> list[Finding]:
        return list(findings.diagnose_psf(psf, prepared_psf))

    def diagnose_capture(self, frame: Frame, capture: Capture, is_autofocused: bool) -> list[Finding]:
        ignored_topics = ("other-camera", "out-of-focus", "plane") if self.is_multi_depth else ()
        capture_findings = findings.diagnose_capture(frame, capture, is_autofocused)
        return [finding for finding in capture_findings if finding.topic not in ignored_topics]

    def compute_explained_fraction(self, capture: Capture, scene: np.ndarray) -> float:
        return similarity.compute_explained_fraction(capture, scene)
