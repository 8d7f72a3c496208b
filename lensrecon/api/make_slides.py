"""`make_slides`: writes a video of calibration slides."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Unpack

import numpy as np

from lensrecon.io.captures import find_captures
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.sources import PathLike, filter_paths, list_sources
from lensrecon.io.video.writers import open_movie_writer
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import validate_options
from lensrecon.runtime.progress import SILENT, Progress
from lensrecon.slideshow.drawing import add_reference_slides, count_slides, draw_slide
from lensrecon.slideshow.options import DEFAULT_PICTURE_COUNT, MIN_PICTURE_COUNT, SlideOptions
from lensrecon.slideshow.slide_set import VIDEO_FRAME_RATE, read_upright_picture, resize_to_screen

DEFAULT_SIZE = (1280, 720)
"""(width, height) in pixels."""


def make_slides(
    output: PathLike = "slides.mp4",
    pictures: PathLike | Sequence[PathLike] = (),
    *,
    progress: Progress = SILENT,
    **options: Unpack[SlideOptions],
) -> Path:
    """Writes the video, and returns its path.

    `pictures` are files or directories. Drawings supply the rest of `count`. The options are those of
    `lensrecon slides`.
    """
    options = validate_options(SlideOptions, options, "make_slides")
    path, inputs = Path(output), filter_paths(*list_sources(pictures))
    if path.suffix.lower() not in (".mp4", ".mkv"):
        raise LensreconError("the slides are a video.", "End the name in .mp4 or .mkv.", path)
    picture_paths = find_captures(inputs, (), (), natural_order=True)
    picture_count = options["count"] or DEFAULT_PICTURE_COUNT
    if picture_paths and not options["count"]:
        picture_count = min(max(len(picture_paths), MIN_PICTURE_COUNT), DEFAULT_PICTURE_COUNT)
    if len(picture_paths) > picture_count:
        progress.note(
            f"Using the first {picture_count} of {len(picture_paths)} pictures. --count takes more."
        )
    guard = WriteGuard(inputs, options["overwrite"])
    guard.prepare([path])

    seconds = Fraction(options["seconds"]).limit_denominator(100)
    slide_count = count_slides(picture_count)
    frames_per_slide = math.ceil(seconds * VIDEO_FRAME_RATE)
    slides = add_reference_slides(_generate_pictures(picture_paths, picture_count, options), picture_count)
    with open_movie_writer(guard, path, frames_per_slide / seconds, is_srgb=True) as writer:
        for index, slide in enumerate(slides):
            planar = np.ascontiguousarray(slide.transpose(2, 0, 1))
            for _ in range(frames_per_slide):
                writer.write(planar)
            progress.advance((index + 1) / slide_count)
    progress.note(
        f"{slide_count} slides, {picture_count} of them pictures, in {round(slide_count * seconds)} seconds."
    )
    return path


def _generate_pictures(paths: Sequence[Path], count: int, options: SlideOptions) -> Iterator[np.ndarray]:
    """Yields `count` (height, width, 3) 8-bit pictures: the files, cropped to fit, and then drawings."""
    rng = np.random.default_rng(options["seed"])
    width, height = options["size"] or DEFAULT_SIZE
    for index in range(count):
        if index < len(paths):
            picture = resize_to_screen(read_upright_picture(paths[index]), (height, width), fill=True)
            rgb_picture = picture.repeat(3 // len(picture), axis=0).transpose(1, 2, 0)
            yield (rgb_picture * 255).round().astype(np.uint8)
        else:
            yield draw_slide(rng, index, (width, height))
