import numpy as np
import scipy.ndimage

from lensrecon.io.formats.strides import find_recording_layout
from lensrecon.io.pixel_formats import parse_pixel_format


def test_black_frames_with_noisy_low_bits_do_not_hide_the_stride():
    """Their low-bit bytes vary more than a lit frame's high bytes do, and they show no row structure."""
    rng, (width, height) = np.random.default_rng(0), (400, 300)
    lit = scipy.ndimage.gaussian_filter(rng.random((height, width)), 8)
    lit = 60 + 80 * (lit - lit.min()) / np.ptp(lit)
    groups = rng.integers(256, size=(60, height, width // 4, 5), dtype=np.uint8)
    groups[:30, ..., :4], groups[30:, ..., :4] = 16, lit.reshape(height, -1, 4)
    layout = find_recording_layout(groups.ravel(), parse_pixel_format("SRGGB10_CSI2P"), (width, height))
    assert layout == (60, 500)
