"""Finds the captures among the paths that a user gives, and excludes earlier results."""

from collections.abc import Collection, Sequence
from pathlib import Path

from lensrecon.io.filesystem import get_file_identity, require_file
from lensrecon.io.formats.decoders import FORMAT_NAMES
from lensrecon.io.listing import is_image, list_images, sort_naturally
from lensrecon.io.output.naming import is_unfinished_path
from lensrecon.io.output.provenance import read_provenance
from lensrecon.runtime.errors import LensreconError


def find_captures(
    paths: Sequence[Path],
    other_inputs: Sequence[Path],
    model_labels: Collection[str],
    include_videos: bool = False,
    natural_order: bool = False,
) -> list[Path]:
    """Expands directories, and returns each capture once.

    Args:
        paths: Files and directories.
        other_inputs: Files that a directory may contain but that are not captures, such as the PSF.
        model_labels: The labels in default result names, `STEM.LABEL.png`. If there are none, earlier
            results count as captures.
        include_videos: Whether a directory's videos count as captures.
        natural_order: Whether to sort a directory's files by the numbers in their names.
    """
    captures = []
    given_names = {path.name for path in paths}
    for path in paths:
        if path.is_dir():
            images = _list_directory(path, other_inputs, model_labels, include_videos)
            captures += sort_naturally(images) if natural_order else images
        elif len(paths) == 1:
            require_file(path)
            captures.append(path)
        elif not (model_labels and _is_result_of_any(path, given_names)):
            captures.append(path)
    return list(dict.fromkeys(captures))


def is_capture(path: Path, other_inputs: Collection[Path]) -> bool:
    """Returns whether `path` is an image or a video, and neither one of `other_inputs` nor a result."""
    try:
        is_other_input = get_file_identity(path) in _get_identities(other_inputs)
    except OSError:
        return False
    return not is_other_input and is_image(path, include_videos=True) and not _is_result(path)


def _list_directory(
    directory: Path, other_inputs: Sequence[Path], model_labels: Collection[str], include_videos: bool
) -> list[Path]:
    images = list_images(directory, include_videos)
    result_stems = {f"{image.stem}.{label}" for image in images for label in model_labels}
    excluded_identities = _get_identities(other_inputs)
    captures = [
        image
        for image in images
        if image.stem not in result_stems
        and not (image.exists() and get_file_identity(image) in excluded_identities)
        and not (model_labels and _is_result(image))
    ]
    if not captures:
        raise LensreconError("holds no captures.", f"Give a directory of {FORMAT_NAMES} files.", directory)
    return captures


def _get_identities(paths: Collection[Path]) -> set[object]:
    return {get_file_identity(path) for path in paths if path.exists()}


def _is_result(path: Path) -> bool:
    return is_unfinished_path(path) or read_provenance(path) is not None


def _is_result_of_any(path: Path, capture_names: Collection[str]) -> bool:
    """A shell's `*` also matches the results that are stored beside their captures."""
    provenance = read_provenance(path)
    if provenance is None or provenance.capture_name == path.name:
        return False
    return provenance.capture_name in capture_names
