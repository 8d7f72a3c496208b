"""Writes TIFF files as ImageJ hyperstacks, with the axes time, depth, channel, row and column.

The layout is ImageJ's own: one image file directory (IFD) whose description gives the axis lengths, and then
all pages back to back. The description is updated after each frame, so the file is valid at any time, and at
any size. The IFDs of the other pages, which only general TIFF readers need, are appended at the end.
"""

import io
import itertools
import math
import struct
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np

from lensrecon.io.metadata import NO_METADATA, ImageMetadata

_MAX_OFFSET = 2**32 - 1
"""Classic TIFF has 32-bit offsets, and ImageJ does not open BigTIFF."""
_DESCRIPTION_RESERVE_BYTES = 128
"""Room for the frame count and the display range to grow."""
_SPACING_TOLERANCE = 0.01
"""Planes count as evenly spaced if their steps agree to this fraction. A design choice."""
_IFD_ENTRY_BYTES = 12
_DESCRIPTION_TAG, _STRIP_OFFSETS_TAG = 270, 273
_IMAGEJ_TAGS = (50838, 50839)
"""Hold the page labels."""


class HyperstackEncoder:
    def __init__(
        self, file: BinaryIO, metadata: ImageMetadata | None, frame_rate: Fraction | None = None
    ) -> None:
        """Takes an empty `file` that is open for reading and writing, and a movie's frames per second."""
        self._file, self._metadata, self._frame_rate = file, metadata or NO_METADATA, frame_rate
        self._frame_shape: tuple[int, ...] = ()
        self._frame_count = self._frame_bytes = 0
        self._minimum = self._maximum = 0.0

    def write(self, image: np.ndarray, _seconds: float = 0.0, /) -> None:
        """Appends a frame: (channels, height, width), or (planes, channels, height, width).

        Samples of uint8 and uint16 are stored as they are, and all others as float32.
        """
        dtype = image.dtype.newbyteorder("<") if image.dtype in (np.uint8, np.uint16) else np.dtype("<f4")
        frame = np.ascontiguousarray(image if image.ndim == 4 else image[None], dtype)
        if not self._frame_shape:
            self._frame_shape, self._frame_bytes = frame.shape, frame.nbytes
            self._write_header(frame[0, 0])
        self._file.seek(self._data_offset + self._frame_count * self._frame_bytes)
        self._file.write(frame.data)
        self._file.flush()  # The description must never count a frame that a full disk has rejected.
        self._frame_count += 1
        if frame.shape[1] == 1:  # `fmin` and `fmax` ignore the NaN of a depth map.
            self._minimum = float(np.fmin.reduce(frame, axis=None, initial=self._minimum))
            self._maximum = float(np.fmax.reduce(frame, axis=None, initial=self._maximum))
        self._file.seek(self._description_offset)
        self._file.write(self._format_description().ljust(self._description_bytes).encode())
        self._file.flush()

    def close(self) -> None:
        """Appends the other pages' IFDs and labels, unless their offsets would exceed 32 bits."""
        if not self._frame_count:
            return
        data_end = self._data_offset + self._frame_count * self._frame_bytes
        self._file.truncate(data_end)
        pages_per_frame = math.prod(self._frame_shape[:2])
        page_count = self._frame_count * pages_per_frame
        # The header's size bounds that of one IFD plus one page's label.
        if page_count > 1 and data_end + page_count * self._data_offset < _MAX_OFFSET:
            self._append_ifds(data_end + data_end % 2, page_count, self._frame_bytes // pages_per_frame)
            self._extend_labels()

    def _write_header(self, first_page: np.ndarray) -> None:
        """Encodes the (height, width) `first_page` with tifffile, and writes the bytes before its samples."""
        import tifffile

        pixel_size = self._metadata.pixel_size_um or (1, 1)
        description = self._format_description()
        self._description_bytes = len(description) + _DESCRIPTION_RESERVE_BYTES
        buffer = io.BytesIO()
        tifffile.imwrite(
            buffer,
            first_page,
            byteorder="<",
            photometric="minisblack",
            rowsperstrip=len(first_page),
            description=description.ljust(self._description_bytes, "#"),
            resolution=(1 / pixel_size[1], 1 / pixel_size[0]),
            resolutionunit="NONE",
            metadata=None,
            extratags=self._encode_labels(frame_count=1),
        )
        buffer.seek(0)
        with tifffile.TiffFile(buffer) as tiff:
            page = tiff.pages.first
            self._data_offset = page.dataoffsets[0]
            self._description_offset = page.tags[_DESCRIPTION_TAG].valueoffset
            self._tag_offsets = {tag.code: tag.offset for tag in page.tags}
        self._header = bytes(buffer.getbuffer()[: self._data_offset])
        self._file.write(self._header)

    def _format_description(self) -> str:
        import tifffile

        metadata = self._metadata
        fields: dict[str, Any] = {}
        if self._maximum > self._minimum:
            fields |= {"min": self._minimum, "max": self._maximum}
        if self._frame_rate:
            fields["fps"] = float(self._frame_rate)
        if metadata.frame_interval_seconds:
            fields["finterval"] = metadata.frame_interval_seconds
        if metadata.pixel_size_um:
            fields["unit"] = "micron"
        depths_mm = metadata.plane_depths_mm
        if len(depths_mm) == self._frame_shape[0] > 1:
            fields |= _describe_depth_axis(depths_mm, has_pixel_size=metadata.pixel_size_um is not None)
        elif depths_mm:  # The image is the depth map of such a stack.
            fields["vunit"] = "mm"
        shape = (max(1, self._frame_count), *self._frame_shape)
        return tifffile.imagej_description(shape, "TZCYX", rgb=False, **fields)

    def _encode_labels(self, frame_count: int) -> Any:
        """Returns tifffile's `extratags` that label each page with its channel's name, or else its depth."""
        import tifffile

        plane_count, channel_count = self._frame_shape[:2]
        names, depths_mm = self._metadata.channel_names, self._metadata.plane_depths_mm
        if len(names) == channel_count:
            labels = [*names] * plane_count
        elif len(depths_mm) == plane_count > 1:
            labels = [f"{depth:g} mm" for depth in depths_mm for _ in range(channel_count)]
        else:
            return ()
        return tifffile.imagej_metadata_tag({"Labels": labels * frame_count}, "<")

    def _append_ifds(self, start: int, page_count: int, page_bytes: int) -> None:
        """Chains copies of the first IFD from the even offset `start`, each with its own strip offset."""
        entries = {
            code: self._header[offset : offset + _IFD_ENTRY_BYTES]
            for code, offset in self._tag_offsets.items()
            if code not in (_DESCRIPTION_TAG, *_IMAGEJ_TAGS)
        }
        ifd_bytes = 2 + len(entries) * _IFD_ENTRY_BYTES + 4
        self._file.seek(start)
        for page_index in range(1, page_count):
            strip_offset = self._data_offset + page_index * page_bytes
            entries[_STRIP_OFFSETS_TAG] = entries[_STRIP_OFFSETS_TAG][:-4] + struct.pack("<I", strip_offset)
            next_offset = start + page_index * ifd_bytes if page_index + 1 < page_count else 0
            self._file.write(struct.pack("<H", len(entries)))
            self._file.write(b"".join(entries.values()) + struct.pack("<I", next_offset))
        self._file.flush()  # Only a complete chain is linked to the first IFD.
        self._file.seek(max(self._tag_offsets.values()) + _IFD_ENTRY_BYTES)
        self._file.write(struct.pack("<I", start))

    def _extend_labels(self) -> None:
        """ImageJ ignores the labels unless every page has one, and the header has only the first frame's."""
        if self._frame_count == 1:
            return
        for code, _, count, value, _ in self._encode_labels(self._frame_count):
            end = self._file.seek(0, io.SEEK_END)
            self._file.write(bytes(end % 2) + value)
            self._file.flush()
            self._file.seek(self._tag_offsets[code] + 4)  # Skips the entry's code and type.
            self._file.write(struct.pack("<II", count, end + end % 2))


def _describe_depth_axis(depths_mm: tuple[float, ...], has_pixel_size: bool) -> dict[str, Any]:
    """Returns the description's fields for the z axis. ImageJ has no uneven spacing, so that is left out."""
    steps = [second - first for first, second in itertools.pairwise(depths_mm)]
    spacing_mm = (depths_mm[-1] - depths_mm[0]) / len(steps)
    if not spacing_mm or not all(
        math.isclose(step, spacing_mm, rel_tol=_SPACING_TOLERANCE) for step in steps
    ):
        return {}
    origin = {"zorigin": -depths_mm[0] / spacing_mm}  # In planes: z = (index - zorigin) * spacing.
    if has_pixel_size:
        return {"spacing": 1000 * spacing_mm, **origin}
    return {"unit": "pixel", "zunit": "mm", "spacing": spacing_mm, **origin}
