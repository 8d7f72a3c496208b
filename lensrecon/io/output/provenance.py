"""The provenance record: what produced a result, as JSON in a part of its file that decoders ignore.

The record includes a CRC-32 of the rest of the file, so an edited or truncated result can be recognised.
"""

import io
import json
import os
import re
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from lensrecon.io.listing import list_images
from lensrecon.io.sources import MovieFrame, Source, Sources, get_path, list_sources
from lensrecon.runtime.errors import LensreconError

_RECORD_PATTERN = re.compile(rb'\{"lensrecon":\{[ -~]+?,"checksum":\d+\}\}')
_SEARCH_WINDOW_BYTES = 16384
"""A record is searched for at each end of a file. A typical one has about 300 bytes."""
_READ_BLOCK_BYTES = 1 << 20
_MAX_CHECKSUMMED_FILE_COUNT = 1000
"""Of one directory. A design choice that bounds the time for a data set's dark frames."""
_SIGNATURE_BYTES = 8
_PNG_END_CHUNK_BYTES = 12
_GIF_BLOCK_BYTES = 255


class Provenance(NamedTuple):
    capture_name: str
    """The capture's file name, without its directory."""
    path_digests: list[str]
    """From `compute_path_digests`."""
    fingerprint: str
    """Of the capture's content. It is empty for a pipe and for an incomplete movie."""
    recipe: dict[str, Any]
    """From `build_recipe`."""
    frame_count: int = 0
    """Of a movie file. It is 0 for a still, and in files from version 0.5.0."""
    interpretation: Mapping[str, str] = MappingProxyType({})
    """From `Interpretation.to_record`. It follows from the other fields, so no comparison needs it."""

    @classmethod
    def from_capture(cls, capture: Path, result: Path, recipe: dict[str, Any]) -> Provenance:
        return cls(capture.name, compute_path_digests(capture, result), compute_fingerprint(capture), recipe)

    def is_equivalent_to(self, other: Provenance) -> bool:
        """Returns whether both describe the same computation. A caller's `prior` cannot be compared."""
        is_equal = (self.fingerprint, self.recipe) == (other.fingerprint, other.recipe)
        return is_equal and bool(other.fingerprint) and "prior" not in other.recipe


UNSOURCED = Provenance("", [], "", {})
"""Marks a file that this program wrote but that belongs to no single capture, such as a contact sheet."""


def build_recipe(
    label: str, options: Mapping[str, Any], files: Mapping[str, Sources | None]
) -> dict[str, Any]:
    """Returns all that determines a result, apart from its capture.

    Args:
        label: The model's name.
        options: The options that differ from their defaults.
        files: The other inputs by role, such as "psf". Each is recorded by its fingerprint.
    """
    recipe: dict[str, Any] = {"model": label}
    recipe |= {name: value for name, value in options.items() if name not in ("device", "callback")}
    if "prior" in options:
        recipe["prior"] = True
    for role, given in files.items():
        if sources := list_sources(given):
            recipe[role] = compute_joint_fingerprint(sources)
    return to_json_values(recipe)


def to_json_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `values` after a round trip through JSON, for comparison with stored ones."""
    return json.loads(json.dumps(values, default=lambda value: np.asarray(value).tolist()))


def compute_path_digests(capture: Path, result: Path) -> list[str]:
    """Returns digests of the absolute path of `capture`, and of its path relative to `result`.

    One of them still matches if the result moves, or if both move together. Neither reveals a directory name.
    """
    import hashlib

    absolute_path = Path(os.path.realpath(capture.parent), capture.name)
    result_directory = Path(os.path.realpath(result.parent))
    is_same_drive = absolute_path.anchor == result_directory.anchor
    relative_path = os.path.relpath(absolute_path, result_directory) if is_same_drive else absolute_path
    encoded_paths = (os.fsencode(os.path.normcase(path)) for path in (absolute_path, relative_path))
    return [hashlib.blake2b(encoded, digest_size=8).hexdigest() for encoded in encoded_paths]


def compute_fingerprint(source: Source) -> str:
    """Returns "SIZE:CRC32" of a file, a directory, an array or a movie frame, or "" if it cannot be read."""
    if isinstance(source, MovieFrame):
        try:
            source = source.load().samples
        except LensreconError:
            return ""
    path = get_path(source)
    if path is None:
        given: Any = source
        array = given.detach().cpu().double().numpy() if hasattr(given, "detach") else np.asarray(given)
        return f"{array.shape}:{zlib.crc32(array.tobytes()):08x}"
    try:
        if path.is_dir():
            return _compute_directory_fingerprint(path)
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            return f"{size}:{_compute_checksum(file, 0, size):08x}"
    except OSError:
        return ""


def _compute_directory_fingerprint(directory: Path) -> str:
    """Covers the name and size of every image and video, and the content of an evenly spaced sample."""
    paths = list_images(directory, include_videos=True)
    entries = [f"{path.name}:{path.stat().st_size}" for path in paths]
    sampling_step = 1 + len(paths) // _MAX_CHECKSUMMED_FILE_COUNT
    entries += map(compute_fingerprint, paths[::sampling_step])
    return f"{len(paths)} files:{zlib.crc32(os.fsencode('/'.join(entries))):08x}"


def compute_joint_fingerprint(sources: Sequence[Source]) -> str:
    fingerprints = [compute_fingerprint(source) for source in sources]
    if len(fingerprints) == 1:
        return fingerprints[0]
    return f"{len(fingerprints)} files:{zlib.crc32(' '.join(fingerprints).encode()):08x}"


def embed_provenance(content: bytes, provenance: Provenance) -> bytes:
    """Returns the encoded file `content` with the record inserted."""
    offset, wrap_record = _locate_record(content[:_SIGNATURE_BYTES], len(content))
    comment = wrap_record(_serialise_record(provenance, zlib.crc32(content)))
    return b"".join((memoryview(content)[:offset], comment, memoryview(content)[offset:]))


def append_provenance(file: BinaryIO, provenance: Provenance) -> None:
    """Inserts the record into a movie `file`, which is open for reading and writing."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    offset, wrap_record = _locate_record(file.read(_SIGNATURE_BYTES), size)
    comment = wrap_record(_serialise_record(provenance, _compute_checksum(file, 0, size)))
    file.seek(offset)
    trailer = file.read()
    file.seek(offset)
    file.write(comment + trailer)


def read_provenance(path: Path, verify_checksum: bool = False) -> Provenance | None:
    """Returns None if the file has no record or, with `verify_checksum`, if it was modified since."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            fields = _read_record_fields(file, verify_checksum)
        if fields is None:
            return None
        path_digests = [str(digest) for digest in fields["places"]]
        frame_count = int(fields.get("frames", 0))
        interpretation = dict(fields.get("interpretation", {}))
        return Provenance(
            str(fields["name"]),
            path_digests,
            fields["capture"],
            fields["recipe"],
            frame_count,
            interpretation,
        )
    except OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError:
        return None


def encode_png_chunk(chunk_type: bytes, content: bytes) -> bytes:
    checksum = zlib.crc32(chunk_type + content)
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", checksum)


def _serialise_record(provenance: Provenance, checksum: int) -> bytes:
    fields: dict[str, Any] = {
        "name": provenance.capture_name,
        "places": provenance.path_digests,
        "capture": provenance.fingerprint,
        "recipe": provenance.recipe,
    }
    if provenance.frame_count:
        fields["frames"] = provenance.frame_count
    if provenance.interpretation:
        fields["interpretation"] = dict(provenance.interpretation)
    return json.dumps({"lensrecon": fields | {"checksum": checksum}}, separators=(",", ":")).encode()


def _read_record_fields(file: BinaryIO, verify_checksum: bool) -> dict[str, Any] | None:
    head = file.read(_SEARCH_WINDOW_BYTES)
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - _SEARCH_WINDOW_BYTES))
    tail = file.read().replace(b"\xff", b"")  # Removes the length bytes of a GIF comment's blocks.
    match = _RECORD_PATTERN.search(head) or _RECORD_PATTERN.search(tail)
    if match is None:
        return None
    fields = json.loads(match[0])["lensrecon"]
    if not verify_checksum:
        return fields
    _, wrap_record = _locate_record(head, size)
    comment_size = len(wrap_record(match[0]))
    offset, _ = _locate_record(head, size - comment_size)
    checksum = _compute_checksum(file, offset + comment_size, size, _compute_checksum(file, 0, offset))
    return fields if checksum == fields["checksum"] else None


def _compute_checksum(file: BinaryIO, start: int, stop: int, checksum: int = 0) -> int:
    """Continues the CRC-32 `checksum` over the bytes from offset `start` to `stop`."""
    file.seek(start)
    for offset in range(start, stop, _READ_BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(_READ_BLOCK_BYTES, stop - offset)), checksum)
    return checksum


def _locate_record(head: bytes, size: int) -> tuple[int, Callable[[bytes], bytes]]:
    """Takes a file's first bytes, and its size without a record.

    Returns:
        The byte offset of the record, and a function that wraps the record as a comment of that format.
    """
    if head.startswith(b"\x89PNG"):
        return size - _PNG_END_CHUNK_BYTES, lambda text: encode_png_chunk(b"tEXt", b"Comment\0" + text)
    if head.startswith(b"\xff\xd8"):  # JPEG: a COM segment after the first segment.
        return 4 + int.from_bytes(head[4:6]), lambda text: b"\xff\xfe" + (len(text) + 2).to_bytes(2) + text
    if head.startswith(b"GIF"):  # Before the one-byte trailer.
        return size - 1, _wrap_as_gif_comment
    if head[4:8] == b"ftyp":  # MP4: a free box.
        return size, lambda text: (len(text) + 8).to_bytes(4) + b"free" + text
    if head.startswith(b"\x1a\x45\xdf\xa3"):  # Matroska: a Void element.
        return size, lambda text: b"\xec\x01" + len(text).to_bytes(7) + text
    if head.startswith(b"\x93NUMPY"):
        return size, _wrap_as_npy_array
    return size, bytes  # TIFF readers ignore bytes that no offset refers to.


def _wrap_as_npy_array(text: bytes) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.frombuffer(text + b" " * (-len(text) % 8), np.uint8))
    return buffer.getvalue()


def _wrap_as_gif_comment(text: bytes) -> bytes:
    """Every block is padded to full size, so its length byte is 0xff, which ASCII text never contains."""
    blocks = (
        b"\xff" + text[start : start + _GIF_BLOCK_BYTES].ljust(_GIF_BLOCK_BYTES)
        for start in range(0, len(text), _GIF_BLOCK_BYTES)
    )
    return b"".join((b"\x21\xfe", *blocks, b"\0"))
