"""Reads the transfer curve from PNG chunks and ICC profiles."""

import struct
import zlib

from lensrecon.io.image_data import BT709, HLG, PQ, SRGB

PREPROCESSED_PNG_CHUNK = b"lrPp"
"""An empty private chunk that marks a capture as linear, demosaiced and without its black level."""
H273_TRANSFER_CURVES = {
    **dict.fromkeys((1, 6, 7, 11, 12, 14, 15), BT709),
    4: 2.2,
    5: 2.8,
    8: 1.0,
    13: SRGB,
    16: PQ,
    17: 2.6,
    18: HLG,
}
"""The gamma for each transfer code of ITU-T H.273, which videos and PNG's cICP chunk share."""

_MAX_ICC_PROFILE_BYTES = 4 << 20
"""A design choice that bounds the size to which a compressed profile can expand."""
_MAX_LINEAR_CURVE_ERROR = 0.02
"""As a fraction of full scale, at the middle of a tabulated curve. A design choice."""
_MIN_GAMMA, _MAX_GAMMA = 0.2, 5
"""A design choice: only a damaged tag gives an exponent outside this range."""

# From the ICC and PNG specifications.
_ICC_HEADER_BYTES = 128
_ICC_TAG_ENTRY_BYTES = 12
_PNG_SIGNATURE_BYTES = 8
_PNG_GAMMA_SCALE = 100_000
"""A gAMA chunk stores the encoding exponent times this."""


def read_png_chunks(content: bytes) -> dict[bytes, bytes]:
    """Returns the payloads of the chunks before the image data, by chunk type."""
    chunks, offset = {}, _PNG_SIGNATURE_BYTES
    while offset + 8 <= len(content):
        length, chunk_type = struct.unpack_from(">I4s", content, offset)
        if chunk_type == b"IDAT":
            break
        chunks[chunk_type] = content[offset + 8 : offset + 8 + length]
        offset += 8 + length + 4  # The length and type, the payload, and the CRC.
    return chunks


def read_png_gamma(content: bytes) -> float:
    """Returns a PNG's gamma, by the standard's order of precedence. A file with no tag is linear."""
    chunks = read_png_chunks(content)
    codes = chunks.get(b"cICP", b"")
    if len(codes) == 4 and codes[1] in H273_TRANSFER_CURVES:
        return H273_TRANSFER_CURVES[codes[1]]
    if b"iCCP" in chunks:
        _profile_name, _, payload = chunks[b"iCCP"].partition(b"\0")
        compressed = payload[1:]  # The first byte names the compression method, which is always zlib.
        return read_icc_gamma(zlib.decompressobj().decompress(compressed, _MAX_ICC_PROFILE_BYTES))
    if b"sRGB" in chunks:
        return SRGB
    scaled_exponent = int.from_bytes(chunks.get(b"gAMA", b"")[:4]) or _PNG_GAMMA_SCALE
    return _validate_gamma(_PNG_GAMMA_SCALE / scaled_exponent)


def read_icc_gamma(profile: bytes) -> float:
    """Returns the gamma of a profile's green or grey curve. One that is not a power law is taken as sRGB."""
    table_offset = _ICC_HEADER_BYTES + 4
    declared_tag_count = int.from_bytes(profile[_ICC_HEADER_BYTES:table_offset])
    tag_count = min(declared_tag_count, (len(profile) - table_offset) // _ICC_TAG_ENTRY_BYTES)
    offsets = dict(
        struct.unpack_from(">4sI", profile, table_offset + _ICC_TAG_ENTRY_BYTES * index)
        for index in range(tag_count)
    )
    if (offset := offsets.get(b"gTRC", offsets.get(b"kTRC"))) is None:
        return SRGB
    curve = profile[offset:]
    values = curve[12:]

    if curve.startswith(b"para"):  # A parametric curve. Function type 0 is a pure power law.
        function_type = int.from_bytes(curve[8:12])
        gamma = _validate_gamma(int.from_bytes(values[:4]) / 65536)  # In 16.16 fixed point.
        return gamma if function_type == 0 or gamma == 1 else SRGB

    entry_count = int.from_bytes(curve[8:12])
    if entry_count == 0:
        return 1.0
    if entry_count == 1:  # An exponent in 8.8 fixed point.
        return _validate_gamma(int.from_bytes(values[:2]) / 256)
    middle_index = entry_count // 2
    middle_value = int.from_bytes(values[2 * middle_index : 2 * middle_index + 2]) / 65535
    is_linear = abs(middle_value - middle_index / (entry_count - 1)) < _MAX_LINEAR_CURVE_ERROR
    return 1.0 if is_linear else SRGB


def _validate_gamma(gamma: float) -> float:
    """Refuses an exponent that is out of range, and rounds one within 1% of linear to 1."""
    if not _MIN_GAMMA < gamma < _MAX_GAMMA:
        raise ValueError(f"its gamma is {gamma:.3g}")
    return 1.0 if abs(gamma - 1) < 0.01 else gamma
