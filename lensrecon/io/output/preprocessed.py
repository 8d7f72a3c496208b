"""PNG files of linear, demosaiced light, to which readers apply no sensor options."""

import numpy as np

from lensrecon.io.formats.colour_tags import PREPROCESSED_PNG_CHUNK
from lensrecon.io.output.images import encode_image, insert_png_chunks, to_interleaved
from lensrecon.io.output.provenance import encode_png_chunk


def encode_preprocessed_png(image: np.ndarray) -> bytes:
    """Encodes (1 or 3, height, width) linear light, where white is 1, in 16 bits."""
    content = encode_image(to_interleaved((image.clip(0, 1) * 65535 + 0.5).astype(np.uint16)), "png")
    return insert_png_chunks(content, encode_png_chunk(PREPROCESSED_PNG_CHUNK, b""))
