"""Reads the slides that a screen showed: a video, or a directory of pictures."""

import contextlib
import itertools
import math
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from lensrecon.io.filesystem import require_file
from lensrecon.io.image_data import DecodeOptions
from lensrecon.io.listing import list_images_naturally
from lensrecon.io.video.movies import find_movie
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.pictures import read_picture, read_truth
from lensrecon.slideshow.matching import MAX_SLIDE_COUNT, MIN_PAIR_COUNT

VIDEO_FRAME_RATE = 5
"""The least rate of a video of slides, in frames a second. Each of these frames is read."""
# The size and the thresholds are empirical choices.
_PREVIEW_SIDE = 160
"""A preview samples a slide at single pixels, as a mean of codes would not be the code of the mean light."""
_MIN_CUT_DIFFERENCE = 0.02
"""The mean change in code, where white is 1, that starts a new slide. Compression changes less."""
_SAME_PICTURE_DIFFERENCE = 0.01
"""Two slides show the same picture if their codes differ by less than this on average."""
_UNIFORM_DEVIATION = 0.005
"""A slide is uniform if the standard deviation of its codes is less than this."""
_EXIF_TRANSFORMS = {
    2: (0, True),
    3: (2, False),
    4: (2, True),
    5: (1, True),
    6: (3, False),
    7: (3, True),
    8: (1, False),
}
"""For each Exif orientation, the anticlockwise quarter turns, and whether to mirror before them."""


class SlideSet:
    """Holds a preview of each slide, and reads the whole pictures again on request.

    Attributes:
        names: A file stem for each slide.
        shapes: The (height, width) of each slide.
        previews: (3, height, width) 8-bit codes for each slide.
        uniform_codes: (slides,) the code of a uniform grey slide, from 0 to 1. NaN for any other.
        group_indices: (slides,) the index of the first slide with the same picture.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.is_colour = path, False
        self.shapes: list[tuple[int, int]] = []
        self.previews: list[np.ndarray] = []
        self._picture_paths = list_images_naturally(path) if path.is_dir() else []
        self._frame_indices: list[int] = []
        self._validate_count(len(self._picture_paths), minimum=0)
        if path.is_dir():
            for picture_path in self._picture_paths:
                self._add_slide(read_upright_picture(picture_path))
        else:
            self._find_video_slides()
        self._validate_count(len(self.previews), MIN_PAIR_COUNT)
        self.names = self._make_names()
        self.uniform_codes = np.array([_measure_uniform_code(preview) for preview in self.previews])
        self.group_indices = self._find_groups()

    def read_pictures(self, slide_indices: Collection[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Yields the index and the (1 or 3, height, width) codes, from 0 to 1, of these slides, in order."""
        if self._picture_paths:
            for index in sorted(slide_indices):
                yield index, read_upright_picture(self._picture_paths[index])
            return
        slide_of_frame = {self._frame_indices[index]: index for index in slide_indices}
        for frame_index, picture in self._read_video(slide_of_frame):
            yield slide_of_frame[frame_index], picture

    def _add_slide(self, picture: np.ndarray) -> None:
        """Appends a slide, from its (1 or 3, height, width) codes."""
        self.is_colour |= len(picture) == 3
        self.shapes.append((picture.shape[1], picture.shape[2]))
        self.previews.append(_make_preview(picture))

    def _read_video(self, frame_indices: Collection[int] | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Yields the index and (channels, height, width) codes of these frames, or of regular samples."""
        require_file(self.path)
        movie = find_movie(self.path, DecodeOptions())
        if movie is None:
            raise LensreconError(
                "is not a video or a directory.",
                "Give --slides the video or the pictures that were shown.",
                self.path,
            )
        stride = max(1, int((movie.frame_rate or 0) / VIDEO_FRAME_RATE))
        for index, frame in enumerate(movie.read_frames()):
            is_selected = index % stride == 0 if frame_indices is None else index in frame_indices
            if is_selected:
                yield index, read_picture(frame, "slide")

    def _find_video_slides(self) -> None:
        """Takes the last frame before each cut, as an encoder refines a still picture."""
        previous = None
        for frame_index, picture in self._read_video():
            preview = _make_preview(picture)
            if previous is not None and _compute_difference(preview, previous) < _MIN_CUT_DIFFERENCE:
                del self.shapes[-1], self.previews[-1], self._frame_indices[-1]
            self._add_slide(picture)
            self._frame_indices.append(frame_index)
            self._validate_count(len(self.previews), minimum=0)
            previous = preview

    def _validate_count(self, count: int, minimum: int) -> None:
        if not minimum <= count <= MAX_SLIDE_COUNT:
            found = count if count < minimum else f"over {MAX_SLIDE_COUNT}"
            raise LensreconError(
                f"holds {found} slides, and pairing takes {MIN_PAIR_COUNT} to {MAX_SLIDE_COUNT}.",
                "`lensrecon slides` writes a suitable video.",
                self.path,
            )

    def _make_names(self) -> list[str]:
        stems = [path.stem for path in self._picture_paths]
        if stems and len({stem.casefold() for stem in stems}) == len(stems):
            return stems
        return [f"{index:04}" for index in range(len(self.previews))]

    def _find_groups(self) -> np.ndarray:
        group_indices = np.arange(len(self.previews))
        means = [preview.mean() / 255 for preview in self.previews]
        for earlier, later in itertools.combinations(range(len(self.previews)), 2):
            is_grouped = group_indices[later] != later
            if is_grouped or abs(means[later] - means[earlier]) >= _SAME_PICTURE_DIFFERENCE:
                continue
            if _compute_difference(self.previews[later], self.previews[earlier]) < _SAME_PICTURE_DIFFERENCE:
                group_indices[later] = group_indices[earlier]
        return group_indices


def read_upright_picture(path: Path) -> np.ndarray:
    """Returns a picture's (1 or 3, height, width) codes, from 0 to 1, oriented as a viewer shows it."""
    picture, orientation = read_truth(path).clip(0, 1), None
    if len(picture) not in (1, 3):
        raise LensreconError(f"has {len(picture)} channels.", "A slide must be grey or RGB.", path)
    if path.suffix.lower() in (".jpg", ".jpeg", ".png", ".webp"):
        with contextlib.suppress(OSError), Image.open(path) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
    turn_count, is_mirrored = _EXIF_TRANSFORMS.get(orientation or 1, (0, False))
    return np.rot90(picture[..., ::-1] if is_mirrored else picture, turn_count, axes=(1, 2))


def resize_to_screen(image: np.ndarray, screen_shape: tuple[int, int], fill: bool = False) -> np.ndarray:
    """Resizes a (channels, height, width) image to (channels, *screen_shape) float32, with its aspect ratio.

    It gets black margins, as in a viewer. With `fill` it is cropped instead.
    """
    _, height, width = image.shape
    scale = (max if fill else min)(screen_shape[0] / height, screen_shape[1] / width)
    new_height, new_width = (
        int(np.clip(round(side * scale), 1, limit))
        for side, limit in zip((height, width), screen_shape, strict=True)
    )
    crop_y = max(0, height - screen_shape[0] / scale) / 2
    crop_x = max(0, width - screen_shape[1] / scale) / 2
    top, left = (screen_shape[0] - new_height) // 2, (screen_shape[1] - new_width) // 2
    result = np.zeros((len(image), *screen_shape), np.float32)
    for plane, target in zip(image, result, strict=True):
        resized = Image.fromarray(np.ascontiguousarray(plane, np.float32)).resize(
            (new_width, new_height),
            Image.Resampling.HAMMING,
            (crop_x, crop_y, width - crop_x, height - crop_y),
        )
        target[top : top + new_height, left : left + new_width] = np.asarray(resized)
    return result


def _make_preview(picture: np.ndarray) -> np.ndarray:
    """Samples (1 or 3, height, width) codes from 0 to 1, and returns them as (3, rows, columns) uint8."""
    step = math.ceil(max(picture.shape[1:]) / _PREVIEW_SIDE)
    rows, columns = (np.arange(min(step // 2, side - 1), side, step) for side in picture.shape[1:])
    preview = (picture[:, rows[:, None], columns].clip(0, 1) * 255).round().astype(np.uint8)
    return preview.repeat(3 // len(preview), axis=0)


def _measure_uniform_code(preview: np.ndarray) -> float:
    """Returns the code, from 0 to 1, of a uniform (3, rows, columns) preview. It is NaN for any other."""
    return float(preview.mean()) / 255 if preview.std() / 255 < _UNIFORM_DEVIATION else math.nan


def _compute_difference(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the mean absolute difference of two (3, rows, columns) previews, where white is 1."""
    if first.shape != second.shape:
        return 1.0
    return float(np.abs(first.astype(np.int16) - second).mean() / 255)
