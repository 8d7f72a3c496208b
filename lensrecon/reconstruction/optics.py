"""Prepares the PSFs once for each sensor mode that the captures have."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from lensrecon.reconstruction.autofocus.selection import PsfSelector, make_psf_selector
from lensrecon.reconstruction.hypotheses.selection import InterpretationSelector
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.interpretation import Interpretation
from lensrecon.sensor.options import Downsample, ReadoutOptions
from lensrecon.sensor.prepared_psf import PreparedPsf
from lensrecon.sensor.psf_stack import PsfStack

type PlaneFactory = Callable[[PsfStack, PreparedPsf, Frame], Sequence[PreparedPsf]]
"""Takes a stack, its prepared middle plane and the capture that this was matched to. Returns all planes."""


class Optics(NamedTuple):
    """The prepared PSFs for the captures of one sensor mode."""

    prepared_psf: PreparedPsf
    """The middle plane, before autofocus. It bins the captures."""
    planes: Sequence[PreparedPsf]
    select_psf: PsfSelector | None
    """None for `--view truth`, which has one focus."""

    def focus_psf(self, image: np.ndarray, previous: PreparedPsf | None = None) -> PreparedPsf:
        """Returns the PSF for a binned (channels, height, width) capture. See `PsfSelector`."""
        return self.select_psf(image, previous) if self.select_psf else self.prepared_psf


class OpticsCache:
    """The `Optics` of one PSF or stack. It may be used from several threads.

    Args:
        psfs: The user's PSFs, or the prepared PSF of weights that were trained for one camera.
        readout: How the PSFs and captures are read.
        downsample: The value of `--downsample`.
        focus: The value of `--focus`.
        make_planes: Replaces `PsfStack.prepare_planes`, for a solver that uses all planes.
        focuses_embedded_psf: Whether `focus` also applies to the prepared PSF of trained weights.
    """

    def __init__(
        self,
        psfs: PsfStack | PreparedPsf,
        readout: ReadoutOptions,
        downsample: Downsample,
        focus: str | float,
        make_planes: PlaneFactory | None,
        focuses_embedded_psf: bool = False,
    ) -> None:
        self.psf_frame = psfs.middle_frame if isinstance(psfs, PsfStack) else None
        self._psfs = psfs
        self._readout = readout
        self._downsample = downsample
        self._focus = focus
        self._make_planes = make_planes
        self._focuses_embedded_psf = focuses_embedded_psf
        self._optics_by_mode: dict[Hashable, Optics] = {}
        self._interpreters_by_mode: dict[Hashable, InterpretationSelector] = {}
        self._lock = threading.Lock()

    def get_optics(self, frame: Frame) -> Optics:
        """The result changes if this frame is the first to show, for example, that the PSF is mirrored."""
        with self._lock:
            interpretation = self._select_interpretation(frame)
            optics = self._optics_by_mode.get(frame.sensor_mode)
            if optics is None or optics.prepared_psf.interpretation != interpretation:
                optics = self._optics_by_mode[frame.sensor_mode] = self._prepare_optics(frame, interpretation)
            return optics

    def _select_interpretation(self, frame: Frame) -> Interpretation:
        if isinstance(self._psfs, PreparedPsf):
            return self._psfs.interpretation
        if frame.sensor_mode not in self._interpreters_by_mode:
            selector = InterpretationSelector(self._psfs.middle_frame, self._readout)
            self._interpreters_by_mode[frame.sensor_mode] = selector
        return self._interpreters_by_mode[frame.sensor_mode](frame)

    def _prepare_optics(self, frame: Frame, interpretation: Interpretation) -> Optics:
        psfs = self._psfs
        if isinstance(psfs, PreparedPsf):
            prepared_psf = psfs.match_capture_size(frame)
            select_psf = (
                make_psf_selector([prepared_psf], self._focus) if self._focuses_embedded_psf else None
            )
            return Optics(prepared_psf, [prepared_psf], select_psf)
        if len(psfs) > 1 and self._focus != "auto" and self._make_planes is None:
            remedy = "Drop it to have the plane found, or choose one with --psf-plane."
            raise LensreconError(f"--focus SCALE takes one PSF, but this is a stack of {len(psfs)}.", remedy)
        prepared_psf = PreparedPsf.from_psf(
            psfs.middle_frame, self._downsample, self._readout, frame, interpretation=interpretation
        )
        planes = (self._make_planes or PsfStack.prepare_planes)(psfs, prepared_psf, frame)
        return Optics(prepared_psf, planes, make_psf_selector(planes, self._focus))
