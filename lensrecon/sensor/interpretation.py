"""An interpretation of a camera's files: the PSF's origin and flip, and the transfer curves."""

import dataclasses
import functools
from pathlib import PurePath

import numpy as np

from lensrecon.runtime.errors import Finding
from lensrecon.sensor import bayer, dlmd
from lensrecon.sensor.binning import bin_image, find_integer_factor
from lensrecon.sensor.frames import GAMMA_BY_ENCODING, Frame
from lensrecon.sensor.linearisation import to_linear
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.sensor.origin import has_corner_origin

FLIP_AXES = {"none": (), "horizontal": (-1,), "vertical": (-2,), "both": (-2, -1)}
FLIP_DESCRIPTIONS = {"horizontal": "mirrored", "vertical": "upside down", "both": "turned by 180 degrees"}

_INVERSE_TABLE_SIZE = 1 << 16
"""One entry for each 16-bit count."""


@dataclasses.dataclass(frozen=True)
class Interpretation:
    """The default takes every file as it is."""

    psf_origin: str = "centre"
    """Either "centre" or "corner". It is corrected before the flip."""
    psf_flip: str = "none"
    """A key of `FLIP_AXES`."""
    psf_encoding: str | None = None
    """Either "linear" or "srgb", if that replaces the transfer curve that the PSF's file states."""
    encoding: str | None = None
    """The same for the captures."""
    is_conclusive: bool = dataclasses.field(default=True, compare=False)
    """False if a capture was tested, and showed too little of the PSF to support any interpretation."""
    is_encoding_ambiguous: bool = dataclasses.field(default=False, compare=False)
    """Whether untagged 8-bit files fit almost as well as sRGB as they do as linear."""

    @classmethod
    def from_options(
        cls, psf: Frame, readout: ReadoutOptions, capture: Frame | None = None
    ) -> Interpretation:
        """Returns the default: each option that is given, and otherwise an estimate from the PSF."""
        origin, flip = readout.get("psf_origin", "auto"), readout.get("psf_flip", "auto")
        if origin == "auto":
            origin = "corner" if has_corner_origin(_extract_samples(psf)) else "centre"
        if flip == "auto":
            flip = "vertical" if capture and _is_upside_down_dlmd_psf(psf, capture) else "none"
        return cls(origin, flip)

    def convert_psf(self, psf: Frame) -> Frame:
        """Returns a PSF with a central origin, the captures' orientation and linear values."""
        if self.psf_origin != "centre" or self.psf_flip != "none":
            image = self.reorient_psf(psf.image)
            if psf.bayer_pattern:
                samples = _extract_samples(psf)
                # A mosaic that was reoriented before it was saved has been demosaiced in the wrong phase.
                if psf.bayer_pattern not in bayer.detect_bayer_patterns(samples[0]):
                    image = bayer.demosaic(self.reorient_psf(samples)[0], psf.bayer_pattern)
            saturated = None if psf.saturated is None else self.reorient_psf(psf.saturated)
            psf = psf._replace(image=image, saturated=saturated)
        return convert_encoding(psf, self.psf_encoding)

    def convert_capture(self, capture: Frame) -> Frame:
        """Returns a capture with linear values."""
        return convert_encoding(capture, self.encoding)

    def is_capture_linear(self, capture: Frame) -> bool:
        """Whether the counts of a capture's file are proportional to intensity."""
        return capture.is_linear if self.encoding is None else self.encoding == "linear"

    def reorient_psf(self, image: np.ndarray) -> np.ndarray:
        """Applies the origin and the flip to a (..., height, width) array."""
        if self.psf_origin == "corner":
            image = np.fft.fftshift(image, axes=(-2, -1))
        return np.ascontiguousarray(np.flip(image, FLIP_AXES[self.psf_flip]))

    def to_record(self) -> dict[str, str]:
        """Returns the choices that differ from the default, for a result's provenance."""
        fields = [field for field in dataclasses.fields(self) if field.compare]
        return {
            field.name: value for field in fields if (value := getattr(self, field.name)) != field.default
        }

    def list_findings(self, psf_name: str, readout: ReadoutOptions) -> list[Finding]:
        """Returns a note on each choice that was made without an option in `readout`."""
        findings = []
        if self.psf_origin == "corner" and readout.get("psf_origin", "auto") == "auto":
            problem = "has its origin in the corner, which is moved to the middle."
            findings.append(Finding(psf_name, "origin", False, problem, "--psf-origin centre keeps it."))
        if self.psf_flip != "none" and readout.get("psf_flip", "auto") == "auto":
            problem = f"is {FLIP_DESCRIPTIONS[self.psf_flip]}, and is read with --psf-flip {self.psf_flip}."
            findings.append(Finding(psf_name, "flip", False, problem, "--psf-flip none keeps it."))
        if encoding := self.encoding or self.psf_encoding:
            if not self.encoding:
                subject = "the PSF fits the captures best, and is read,"
            elif self.psf_encoding:
                subject = "the PSF and the captures fit best, and are read,"
            else:
                subject = "the captures fit this PSF best, and are read,"
            reading = "sRGB, which no tag states" if encoding == "srgb" else "linear, not as gamma-encoded"
            remedy = "--encoding linear or --encoding srgb overrides that."
            findings.append(Finding(psf_name, "encoding", False, f"{subject} as {reading}.", remedy))
        if self.is_encoding_ambiguous:
            problem = "the PSF and the captures are read as linear, but fit almost as well as sRGB."
            remedy = "If the camera's image processor saved them, give --encoding srgb."
            findings.append(Finding(psf_name, "encoding", False, problem, remedy))
        return findings


DEFAULT_INTERPRETATION = Interpretation()


def convert_encoding(frame: Frame, encoding: str | None) -> Frame:
    """Returns a frame as `read_frame` would with that `encoding` option. None leaves it as it is."""
    if encoding is None or frame.gamma == (gamma := GAMMA_BY_ENCODING[encoding]):
        return frame
    dark_frame = frame.dark_frame and convert_encoding(frame.dark_frame, encoding)
    return frame._replace(
        image=_convert_gamma(frame.image, frame.gamma, gamma), gamma=gamma, dark_frame=dark_frame
    )


def _convert_gamma(image: np.ndarray, applied_gamma: float, gamma: float) -> np.ndarray:
    """Undoes `to_linear(..., applied_gamma)` on any array, where white is 1, and applies `gamma`."""
    if applied_gamma != 1:
        indices = np.sqrt(image.clip(0, 1)) * (_INVERSE_TABLE_SIZE - 1) + 0.5
        image = _make_inverse_table(applied_gamma).take(indices.astype(np.int32))
    return to_linear(image, gamma)


@functools.lru_cache(2)
def _make_inverse_table(gamma: float) -> np.ndarray:
    """Tabulates stored values against the square root of intensity, in which they are nearly linear."""
    grid = np.linspace(0, 1, _INVERSE_TABLE_SIZE)
    return np.interp(grid**2, to_linear(grid, gamma), grid).astype(np.float32)


def _is_upside_down_dlmd_psf(psf: Frame, capture: Frame) -> bool:
    """DLMD's PSF is published upside down, like its captures, which `read_frame` turns upright."""
    factor = find_integer_factor(psf.image.shape[1:], capture.image.shape[1:])
    if not (capture.is_dlmd_reoriented and factor):
        return False
    is_upside_down = dlmd.is_upside_down(bin_image(psf.image, factor))  # None for another camera's PSF.
    return PurePath(psf.name).name == "psf.tiff" if is_upside_down is None else is_upside_down


def _extract_samples(frame: Frame) -> np.ndarray:
    """Returns the (1, height, width) mosaic of a demosaiced frame, or else the frame's image."""
    if not frame.bayer_pattern:
        return frame.image
    mosaic = np.empty_like(frame.image[:1])
    for (row, column), colour in zip(np.ndindex(2, 2), frame.bayer_pattern, strict=True):
        mosaic[0, row::2, column::2] = frame.image["RGB".index(colour), row::2, column::2]
    return mosaic
