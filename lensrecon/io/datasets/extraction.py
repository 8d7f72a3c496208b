"""Streams the rows of Parquet files into a directory of pairs. Needs the `hub` extra."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet
from PIL import Image

from lensrecon.io.datasets.layout import MASK_COLUMN, SUBDIRECTORY_BY_COLUMN
from lensrecon.io.datasets.splits import Split
from lensrecon.io.pairs import Pair, find_pairs
from lensrecon.io.reading import read_image
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import Progress

_BATCH_ROW_COUNT = 8
_READ_BUFFER_BYTES = 1 << 20
"""With these two, memory depends on the size of a few images, and not on the size of a file."""
_SUFFIX_BY_SIGNATURE = {b"\xff\xd8": ".jpg", b"II": ".tiff", b"MM": ".tiff"}
"""By a file's first two bytes. Anything else is named .png; the decoders identify a format by content."""
_ASPECT_RATIO_TOLERANCE = 0.01
"""The relative difference that `train` and `evaluate` accept between the truths of one camera."""


def extract_split(split: Split, directory: Path, progress: Progress) -> None:
    """Writes each row's images to a new `directory`, unchanged and named by row index, and copies the PSF."""
    _require_single_mask(split)
    row_count = 0
    for row in _iterate_rows(split):
        for column, image in row.items():
            # An image may instead hold a path on its author's machine, which must not be opened here.
            content = image.get("bytes") if isinstance(image, dict) else image
            if not isinstance(content, bytes):
                problem = f"row {row_count} has no embedded image in its column `{column}`."
                remedy = "Save the data set with push_to_hub, which embeds the images."
                raise LensreconError(problem, remedy, split.dataset_name)
            suffix = _SUFFIX_BY_SIGNATURE.get(content[:2], ".png")
            path = directory / SUBDIRECTORY_BY_COLUMN[column] / f"{row_count:06}{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        row_count += 1
    if row_count == 0:
        raise LensreconError("has no rows.", "Give a data set that contains pairs.", split.parquet_paths[0])
    if split.psf_path is not None:
        psf_path = directory / Path(split.psf_path).with_stem("psf").name
        psf_path.write_bytes(split.filesystem.cat_file(split.psf_path))
    _equalise_aspect_ratios(find_pairs(directory), progress)


@contextlib.contextmanager
def _open_parquet_file(split: Split, path: str) -> Iterator[pyarrow.parquet.ParquetFile]:
    with split.filesystem.open(path) as file:
        yield pyarrow.parquet.ParquetFile(file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)


def _iterate_rows(split: Split) -> Iterator[dict[str, Any]]:
    """Yields the image columns of each row."""
    for path in split.parquet_paths:
        with _open_parquet_file(split, path) as file:
            column_names = file.schema_arrow.names
            if not {"lensless", "lensed"} <= set(column_names):
                problem = f"has the columns {', '.join(column_names)}."
                raise LensreconError(problem, "Expected the image columns `lensless` and `lensed`.", path)
            image_columns = [name for name in SUBDIRECTORY_BY_COLUMN if name in column_names]
            for batch in file.iter_batches(_BATCH_ROW_COUNT, columns=image_columns, use_threads=False):
                yield from batch.to_pylist()


def _require_single_mask(split: Split) -> None:
    """Reads only the mask labels, so that such a data set is rejected before its images are downloaded."""
    labels: set[str] = set()
    for path in split.parquet_paths:
        with _open_parquet_file(split, path) as file:
            if MASK_COLUMN not in file.schema_arrow.names:
                return
            labels.update(map(str, file.read([MASK_COLUMN], use_threads=False)[MASK_COLUMN].to_pylist()))
        if len(labels) > 1:
            raise LensreconError(
                f"uses a different mask for different pictures (its `{MASK_COLUMN}` varies), "
                "but lensrecon models one camera with one PSF.",
                f"Use a single-mask data set, or save the rows of one `{MASK_COLUMN}` as a Parquet file.",
                split.dataset_name,
            )


def _equalise_aspect_ratios(pairs: list[Pair], progress: Progress) -> None:
    """Stretches all truths to the size of the captures if their aspect ratios differ.

    Such truths are the original photographs, which were stretched to fill the screen. LenslessPiCam's own
    loader also stretches them. Registration then finds the true aspect ratio of the screen.
    """
    shapes = (read_image(pair.truth, "truth").samples.shape for pair in pairs)
    aspect_ratios = (width / height for _, height, width in shapes)
    first_ratio = next(aspect_ratios)
    if all(math.isclose(ratio, first_ratio, rel_tol=_ASPECT_RATIO_TOLERANCE) for ratio in aspect_ratios):
        return
    _, height, width = read_image(pairs[0].raw, "capture").samples.shape
    progress.note(f"The truths have different aspect ratios, so each is stretched to {height}x{width}.")
    for pair in pairs:
        _stretch_truth(pair.truth, height, width)


def _stretch_truth(path: Path, height: int, width: int) -> None:
    """Replaces the image at `path` with a PNG of `height` by `width` pixels."""
    import imagecodecs

    truth = read_image(path, "truth")
    planes = [
        Image.fromarray(plane).resize((width, height), Image.Resampling.BILINEAR) for plane in truth.samples
    ]
    sample_type = np.uint8 if truth.white_level == np.iinfo(np.uint8).max else np.uint16
    values = (np.dstack([np.asarray(plane) for plane in planes]) / (truth.white_level or 1)).clip(0, 1)
    samples = (values * np.iinfo(sample_type).max).round().astype(sample_type)
    path.unlink()
    path.with_suffix(".png").write_bytes(imagecodecs.png_encode(samples))
