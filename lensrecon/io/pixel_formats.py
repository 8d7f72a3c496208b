"""libcamera's names for raw buffer formats. Options are validated with this, so it does not import NumPy."""

import re
from typing import NamedTuple

BAYER_PATTERNS = ("RGGB", "BGGR", "GRBG", "GBRG")
"""The colours of a 2x2 cell, row by row."""
_PATTERN_REGEX = "|".join(BAYER_PATTERNS)


class Packing(NamedTuple):
    """The smallest group of pixels that fills whole bytes."""

    pixel_count: int
    byte_count: int


BYTE_PACKING = Packing(1, 1)
WORD_PACKING = Packing(1, 2)
"""One little-endian 16-bit word for each pixel."""
PISP_PACKING = Packing(8, 8)
"""The lossy compression of the Raspberry Pi 5's image signal processor (PiSP), mode 1."""
CSI2_PACKINGS = {10: Packing(4, 5), 12: Packing(2, 3), 14: Packing(4, 7)}
"""The packings of MIPI CSI-2, by bit depth."""


class PixelFormat(NamedTuple):
    pattern: str | None
    """The Bayer pattern, or None for a monochrome sensor."""
    bits: int
    packing: Packing

    def count_row_bytes(self, width: int) -> int:
        """Returns the bytes that a row of `width` pixels takes, without padding."""
        group_count = -(-width // self.packing.pixel_count)
        return group_count * self.packing.byte_count

    def __str__(self) -> str:
        if self.packing == PISP_PACKING:
            return f"{self.pattern or 'MONO'}_PISP_COMP1"
        suffix = "_CSI2P" if self.packing in CSI2_PACKINGS.values() else ""
        return f"{'S' + self.pattern if self.pattern else 'R'}{self.bits}{suffix}"


def parse_pixel_format(name: str) -> PixelFormat | None:
    """Parses a name such as SRGGB10_CSI2P, in any case. Returns None if it is not a raw format."""
    name = name.strip().upper().removesuffix("/RAW")  # libcamera's log appends the colour space.
    # picamera2 has also spelt the compressed formats as SRGGB16_PISP_COMP1.
    if match := re.fullmatch(rf"(?:S?({_PATTERN_REGEX})|MONO|R)(?:16)?_PISP_COMP1", name):
        return PixelFormat(match[1], 16, PISP_PACKING)
    if not (match := re.fullmatch(rf"(?:S({_PATTERN_REGEX})|R)(8|10|12|14|16)(_CSI2P)?", name)):
        return None
    pattern, bits, is_packed = match[1], int(match[2]), match[3] is not None
    if is_packed:
        return PixelFormat(pattern, bits, CSI2_PACKINGS[bits]) if bits in CSI2_PACKINGS else None
    return PixelFormat(pattern, bits, BYTE_PACKING if bits == 8 else WORD_PACKING)
