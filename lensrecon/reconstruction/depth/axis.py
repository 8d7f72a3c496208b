"""The depth axis of a volume: its planes, and their distances if those are known."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lensrecon.io.metadata import parse_depths_mm
from lensrecon.reconstruction.options import DepthOptions
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.psf_stack import PsfStack


class DepthAxis(NamedTuple):
    plane_count: int
    scales: Sequence[float] = ()
    """The magnification of each plane, if they are all made from one PSF."""
    depths_mm: tuple[float, ...] = ()

    @classmethod
    def from_options(cls, psfs: PsfStack, options: DepthOptions) -> DepthAxis:
        """`--depths` takes precedence over the depths that the stack's files give."""
        scales = np.linspace(*options["scales"]).tolist() if options["scales"] else []
        if scales and len(psfs) > 1:
            remedy = "Drop --scales, or choose the plane to magnify with --psf-plane."
            raise LensreconError(f"--scales takes one PSF, but this is a stack of {len(psfs)}.", remedy)
        plane_count = len(scales or psfs)
        if options["depths"] is None:
            return cls(plane_count, scales, () if scales else psfs.plane_depths_mm)
        return cls(plane_count, scales, _resolve_depths(options["depths"], plane_count, bool(scales)))

    def convert_indices(self, plane_indices: np.ndarray) -> np.ndarray:
        """Takes fractional plane indices of any shape to float32 millimetres, if the depths are known."""
        if not self.depths_mm:
            return plane_indices
        depths = np.interp(plane_indices, np.arange(self.plane_count), self.depths_mm)
        return np.where(np.isnan(plane_indices), np.nan, depths).astype(np.float32)

    def make_legend(self) -> tuple[str, list[str]]:
        """Returns the axis title, and a label for each plane."""
        title = "depth (mm)" if self.depths_mm else "scale" if self.scales else "plane"
        return title, [f"{value:.4g}" for value in self.depths_mm or self.scales or range(self.plane_count)]


def _resolve_depths(depths: str | Sequence[float], plane_count: int, is_magnified: bool) -> tuple[float, ...]:
    """Returns one depth in millimetres for each plane."""
    text = depths if isinstance(depths, str) else ",".join(f"{float(depth)}mm" for depth in depths)
    try:
        depths_mm = parse_depths_mm(text, plane_count)
    except ValueError as error:
        remedy = "Give the first and last depth, like 10mm:31.5mm, or one for each plane."
        raise LensreconError(f"--depths {error}", remedy) from error
    steps = [second - first for first, second in itertools.pairwise(depths_mm)]
    if steps and not (min(steps) > 0 or max(steps) < 0):
        raise LensreconError(
            f"--depths {text} neither rises nor falls strictly.", "Give them in the stack's order."
        )
    if not (is_magnified and ":" in text):
        return depths_mm
    # A mask at distance d from the sensor gives the scale 1 + d / z, so even scales are even in 1 / z.
    if min(depths_mm) <= 0:
        raise LensreconError("with --scales, --depths are distances from the mask.", "Give positive lengths.")
    return tuple((1 / np.linspace(1 / depths_mm[0], 1 / depths_mm[-1], plane_count)).tolist())
