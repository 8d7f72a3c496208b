"""Renders and saves solutions. It holds no pipeline, and writes only what it is given."""

import dataclasses
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from lensrecon.io.metadata import ImageMetadata
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.images import compose_rgb, to_interleaved, to_picture, to_srgb
from lensrecon.io.output.levels import DisplayLevels
from lensrecon.io.output.naming import OutputTarget
from lensrecon.io.output.provenance import Provenance
from lensrecon.io.output.scale_bar import draw_scale_bar
from lensrecon.io.video.writers import MovieWriter, open_target_writer
from lensrecon.reconstruction.batch_solver import Solution
from lensrecon.reconstruction.channels import pair_with_scenes
from lensrecon.reconstruction.files.job import Job
from lensrecon.reconstruction.options import DEFAULT_FPS, FileOptions
from lensrecon.reconstruction.residual import compute_residual
from lensrecon.reconstruction.units import add_frame_interval, get_result_metadata
from lensrecon.sensor.prepared_psf import Capture

if TYPE_CHECKING:
    from lensrecon.models.camera.model import CameraModel


@dataclasses.dataclass(frozen=True)
class ResultWriter:
    guard: WriteGuard
    recipe: dict[str, Any]
    """The model, PSF and options, for each file's provenance record."""
    options: FileOptions
    is_calibrated: bool
    """Whether results have the values and geometry of a ground truth, and so need no exposure."""
    camera_model: CameraModel | None
    """That of trained weights, for residuals."""

    @property
    def is_srgb(self) -> bool:
        """Whether pictures are encoded with the sRGB curve."""
        return not (self.is_calibrated or self.options["gamma"])

    def write_still(self, job: Job, solution: Solution) -> None:
        samples = to_interleaved(solution.image) if job.target.is_float else self.render_still(solution)
        self._write_image(job.target, samples, solution.capture)
        if job.residual_target:
            residual = to_interleaved(self.compute_residual(solution))
            self._write_image(job.residual_target, residual, solution.capture, is_residual=True)

    def open_movie(
        self,
        target: OutputTarget,
        first_capture: Capture,
        frame_rate: Fraction | None,
        is_residual: bool = False,
    ) -> MovieWriter:
        """`frame_rate` is that of `--fps` or of the source. The default is never stored as an interval."""
        metadata = self._get_metadata(first_capture, is_residual)
        metadata = add_frame_interval(metadata, frame_rate, bool(self.options["fps"]))
        provenance = self._make_provenance(target, first_capture)
        frame_rate = frame_rate or Fraction(DEFAULT_FPS)
        return open_target_writer(self.guard, target, provenance, frame_rate, self.is_srgb, metadata)

    def render_still(self, solution: Solution) -> np.ndarray:
        """Returns a uint8 picture, (height, width) or (height, width, 3)."""
        picture = self.render_picture(to_interleaved(compose_rgb(solution.image)))
        self.annotate_picture(np.moveaxis(np.atleast_3d(picture), -1, 0), solution.capture)
        return picture

    def annotate_picture(self, picture: np.ndarray, capture: Capture) -> None:
        """Draws any scale bar into a uint8 picture, (channels, height, width)."""
        if self.options["scale_bar"]:
            draw_scale_bar(picture, self._get_metadata(capture, is_residual=False))

    def render_picture(self, image: np.ndarray, levels: DisplayLevels | None = None) -> np.ndarray:
        """Converts (height, width) or (height, width, 3) to uint8. With `levels`, it takes any shape."""
        if self.is_calibrated:
            return to_picture(image, auto_expose=False)
        gain = 2 ** self.options["exposure"]  # Auto-exposure would cancel the gain that the image has.
        if gamma := self.options["gamma"]:
            return to_picture(image, True, gain ** (1 / gamma), levels)
        return to_srgb(image, gain, levels)

    def compute_residual(self, solution: Solution) -> np.ndarray:
        """Returns (channels, height, width), in units of the noise."""
        pairs = pair_with_scenes(solution.capture, solution.scene)
        return np.concatenate([compute_residual(*pair, self.camera_model) for pair in pairs])

    def _get_metadata(self, capture: Capture, is_residual: bool) -> ImageMetadata:
        metadata = get_result_metadata(capture, self.options["pixel_size"])
        if self.is_calibrated and not is_residual:  # The result has the pixels of the truth's camera.
            metadata = dataclasses.replace(metadata, pixel_size_um=None)
        return metadata

    def _make_provenance(self, target: OutputTarget, capture: Capture) -> Provenance:
        interpretation = capture.prepared_psf.interpretation.to_record()
        return target.make_provenance(self.recipe)._replace(interpretation=interpretation)

    def _write_image(
        self, target: OutputTarget, samples: np.ndarray, capture: Capture, is_residual: bool = False
    ) -> None:
        """`samples` is (height, width) or (height, width, channels)."""
        provenance = self._make_provenance(target, capture)
        metadata = self._get_metadata(capture, is_residual)
        self.guard.write_image(
            target.output, samples, self.is_srgb, provenance, metadata, target.required_capture
        )
        self.guard.remove_earlier_series(target)
