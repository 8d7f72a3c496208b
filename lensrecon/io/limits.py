"""Size limits for input files. Decoders check a file's header against them before they allocate memory."""

import math
from collections.abc import Sequence

from lensrecon.runtime.errors import LensreconError

MAX_PIXEL_COUNT = 80_000_000
"""Pixels in one plane. It admits the 64-megapixel modules that are sold for the Raspberry Pi."""
MAX_SAMPLE_COUNT = 4 * MAX_PIXEL_COUNT
"""Samples that are decoded at once: one RGBA image of the largest size."""
MAX_FRAME_COUNT = 10_000_000
"""Frames or planes in one file: over 90 hours at 30 frames a second."""
MAX_FRAME_RATE = 100_000
"""In frames a second; a design choice. A higher value is a damaged tag or a container's time base."""
MIN_SIDE_PIXELS = 8
"""An axis that is shorter than this is never an image's height or width."""
TOO_LARGE_MESSAGE = f"it is over the limit of {MAX_PIXEL_COUNT // 10**6} megapixels. Crop or bin it first."


def check_image_size(shape: Sequence[int]) -> None:
    """Refuses an array of this shape, in any axis order, if it is too large to decode at once."""
    check_array_frame_count(shape)
    plane_pixel_count = math.prod(sorted(shape)[-2:])
    if plane_pixel_count > MAX_PIXEL_COUNT or math.prod(shape) > MAX_SAMPLE_COUNT:
        raise LensreconError(f"has the shape {'x'.join(map(str, shape))}, so {TOO_LARGE_MESSAGE}")


def check_array_frame_count(shape: Sequence[int]) -> None:
    """Refuses an array with too many frames, whether its frame axes come first or last."""
    lengths = [length for length in shape if length > 1]
    if len(lengths) < 3:
        return
    check_frame_count(max(lengths))
    check_frame_count(min(math.prod(lengths[:-2]), math.prod(lengths[2:])))


def check_frame_count(frame_count: int) -> None:
    """Refuses a file whose header declares more than `MAX_FRAME_COUNT` frames."""
    if frame_count > MAX_FRAME_COUNT:
        raise LensreconError(
            f"declares {frame_count} frames, which is over the limit of {MAX_FRAME_COUNT}.",
            "Check that its header is not damaged, or split it into shorter files.",
        )
