"""`extract_pairs`: writes a directory of pairs, from a recording of slides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from lensrecon.io.captures import find_captures
from lensrecon.io.filesystem import has_files
from lensrecon.io.listing import sort_naturally
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.sources import PathLike, filter_paths, list_sources
from lensrecon.io.video.pipes import is_pipe
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import select_non_default_options, validate_options
from lensrecon.runtime.progress import SILENT, Progress
from lensrecon.sensor.options import CaptureReadoutOptions, ReadoutOptions
from lensrecon.slideshow.extraction import ExtractedPairs, PairExtractor
from lensrecon.slideshow.manifest import MANIFEST_FILE_NAME
from lensrecon.slideshow.slide_set import SlideSet


def extract_pairs(
    recording: PathLike | Sequence[PathLike],
    slides: PathLike,
    output: PathLike,
    *,
    progress: Progress = SILENT,
    **options: Unpack[CaptureReadoutOptions],
) -> ExtractedPairs:
    """Writes `raw/`, `truth/` and `slides.json` into the new or empty directory `output`.

    Args:
        recording: Movies, raw buffers, stills, or a directory of them.
        slides: A video from `make_slides`, or a directory of pictures that were shown in natural order.
        output: The directory to write.
        progress: Receives notes and warnings.
        options: The sensor options of `lensrecon pair`.
    """
    readout = select_non_default_options(
        ReadoutOptions, validate_options(CaptureReadoutOptions, options, "extract_pairs")
    )
    inputs, directory = filter_paths(*list_sources(recording)), Path(output)
    if not inputs or any(map(is_pipe, inputs)):
        raise LensreconError(
            "The recording is read twice, so it must be in files.", "Save it, and give its path."
        )
    if has_files(directory):
        raise LensreconError(
            "is not empty, and pairs of two recordings must not mix.", "Choose another -o.", directory
        )
    other_inputs = filter_paths(slides, readout.get("dark"))
    paths = find_captures(inputs, other_inputs, (), include_videos=True, natural_order=True)
    if len({path.parent for path in paths}) == 1:
        paths = sort_naturally(paths)  # A shell's `*` puts frame 10 before frame 2.
    guard = WriteGuard([*inputs, *other_inputs])
    guard.prepare([directory / MANIFEST_FILE_NAME])
    extractor = PairExtractor(SlideSet(Path(slides)), guard, readout, progress)
    return extractor.extract_pairs(paths, directory)
