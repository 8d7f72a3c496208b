"""Names, renders and writes the five files of a depth result, for a still or a movie."""

import contextlib
import dataclasses
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lensrecon.io.formats.layout import format_size
from lensrecon.io.metadata import ImageMetadata
from lensrecon.io.output.depth_pictures import append_depth_legend, colour_depth_map
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.images import FORMAT_OF_SUFFIX, compose_rgb, to_interleaved, to_srgb
from lensrecon.io.output.levels import DisplayLevels, estimate_display_levels
from lensrecon.io.output.naming import OutputTarget, get_movie_format, make_result_paths
from lensrecon.io.output.provenance import Provenance
from lensrecon.io.output.scale_bar import draw_scale_bar
from lensrecon.io.video.writers import MovieWriter, open_target_writer
from lensrecon.reconstruction.depth.axis import DepthAxis
from lensrecon.reconstruction.depth.pipeline import VolumeSolution
from lensrecon.reconstruction.files.movie_loop import FrameShapeError
from lensrecon.reconstruction.options import DEFAULT_FPS, DepthFileOptions
from lensrecon.reconstruction.units import add_frame_interval, get_result_metadata
from lensrecon.reconstruction.video.smoothing import AutoExposure


class DepthFiles[Item](NamedTuple):
    """One item for each file."""

    volume: Item
    depth: Item
    depth_picture: Item
    focused: Item
    confidence: Item


def make_depth_targets(
    capture: Path, is_movie: bool, directory: Path, format: str | None
) -> DepthFiles[OutputTarget]:
    """`format` is that of the all-in-focus image. A movie's pictures are MP4."""
    picture_extension = "mp4" if is_movie else "png"
    is_float = format in ("npy", "tif", "tiff")
    focused_extension = format if format and (is_float or not is_movie) else picture_extension
    endings = (
        "volume.tiff",
        "depth.tiff",
        f"depth.{picture_extension}",
        f"focused.{focused_extension}",
        "confidence.tiff",
    )
    targets = []
    for ending in endings:
        (path,) = make_result_paths([capture], directory, ending, model_label="")
        file_format = get_movie_format(path) if is_movie else FORMAT_OF_SUFFIX[path.suffix]
        targets.append(OutputTarget([capture], path, file_format, is_movie))
    return DepthFiles(*targets)


class DepthWriter:
    """Writes the result of one capture. For a movie, it implements `movie_loop.FrameSink`."""

    def __init__(
        self,
        guard: WriteGuard,
        targets: DepthFiles[OutputTarget],
        recipe: dict[str, Any],
        axis: DepthAxis,
        options: DepthFileOptions,
        frame_rate: Fraction | None,
    ) -> None:
        """`frame_rate` is that of a movie's source, in frames per second, if it has one."""
        self.target = targets.volume
        self._guard, self._targets, self._recipe = guard, targets, recipe
        self._axis, self._options, self._frame_rate = axis, options, frame_rate
        self._auto_exposure = AutoExposure()
        self._movies: DepthFiles[MovieWriter] | None = None
        self._next_index = 0

    def write_still(self, solution: VolumeSolution) -> None:
        metadata = self._make_metadata(solution)
        levels = estimate_display_levels(to_interleaved(compose_rgb(solution.focused)))
        images = self._render_images(solution, levels, metadata.volume)
        provenance = self._make_provenance(solution)
        for target in self._targets:  # A refusal must precede the first write.
            self._guard.check(target.output, target.required_capture)
        for target, image, image_metadata in zip(self._targets, images, metadata, strict=True):
            samples = np.moveaxis(image, 1, -1) if image.ndim == 4 else to_interleaved(image)
            self._guard.write_image(
                target.output, samples, True, provenance, image_metadata, target.required_capture
            )
            self._guard.remove_earlier_series(target)

    def write_frame(self, solution: VolumeSolution, index: int, timestamp_seconds: float | None) -> None:
        metadata = self._make_metadata(solution)
        levels = self._auto_exposure.update(compose_rgb(solution.focused))
        images = self._render_images(solution, levels, metadata.volume)
        movies = self._movies = self._movies or self._open_movies(solution, metadata)
        if movies.volume.shape not in ((), images.volume.shape):
            actual, expected = (
                f"{shape[1]} x {format_size(shape)}" for shape in (images.volume.shape, movies.volume.shape)
            )
            raise FrameShapeError(
                f"gives {actual} samples, but the movie has {expected}.", "Split the movie."
            )
        for failed_index in range(self._next_index, index):  # A black frame would mean a depth of 0.
            movies.depth.write(np.full_like(images.depth, np.nan), failed_index)
        for movie, image in zip(movies, images, strict=True):
            movie.write(image, index, None if self._options["fps"] else timestamp_seconds)
        self._next_index = index + 1

    def close(self, is_complete: bool) -> Sequence[Path]:
        """Closes every movie, even if one of them fails."""
        with contextlib.ExitStack() as stack:
            for movie in self._movies or ():
                stack.callback(movie.close, is_complete)
        return [movie.path for movie in self._movies or ()]

    def _open_movies(
        self, solution: VolumeSolution, metadata: DepthFiles[ImageMetadata]
    ) -> DepthFiles[MovieWriter]:
        provenance = self._make_provenance(solution)
        frame_rate = self._frame_rate or Fraction(DEFAULT_FPS)
        movies = (
            open_target_writer(self._guard, target, provenance, frame_rate, True, file_metadata)
            for target, file_metadata in zip(self._targets, metadata, strict=True)
        )
        return DepthFiles(*movies)

    def _render_images(
        self, solution: VolumeSolution, levels: DisplayLevels, metadata: ImageMetadata
    ) -> DepthFiles[np.ndarray]:
        """The volume is (planes, channels, height, width), and the rest are (channels, height, width)."""
        focused_picture = to_srgb(compose_rgb(solution.focused), levels=levels)
        depth_picture = colour_depth_map(
            solution.plane_indices, focused_picture.max(axis=0), self._axis.plane_count
        )
        if self._options["scale_bar"]:
            draw_scale_bar(focused_picture, metadata)
            draw_scale_bar(depth_picture, metadata)
        return DepthFiles(
            solution.volume,
            self._axis.convert_indices(solution.plane_indices)[None],
            append_depth_legend(depth_picture, *self._axis.make_legend()),
            solution.focused if self._targets.focused.is_float else focused_picture,
            solution.confidence[None],
        )

    def _make_metadata(self, solution: VolumeSolution) -> DepthFiles[ImageMetadata]:
        focused = get_result_metadata(solution.capture, self._options["pixel_size"])
        focused = add_frame_interval(focused, self._frame_rate, bool(self._options["fps"]))
        focused = dataclasses.replace(focused, plane_depths_mm=())
        volume = dataclasses.replace(focused, plane_depths_mm=self._axis.depths_mm)
        depth, confidence = (dataclasses.replace(item, channel_names=()) for item in (volume, focused))
        return DepthFiles(volume, depth, depth, focused, confidence)

    def _make_provenance(self, solution: VolumeSolution) -> Provenance:
        interpretation = solution.capture.prepared_psf.interpretation.to_record()
        return self.target.make_provenance(self._recipe)._replace(interpretation=interpretation)
