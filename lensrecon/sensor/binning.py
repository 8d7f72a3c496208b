"""Binning of captures and PSFs, and the largest factor that a PSF's bandwidth allows."""

import functools
import math

import numpy as np

MAX_UNBINNED_PIXEL_COUNT = 500_000
"""Automatic binning skips frames up to this size, as they are quick to solve."""
MIN_BINNED_PIXEL_COUNT = 100_000
"""Automatic binning leaves at least this many pixels, however blurred the PSF is."""
_MIN_BINNED_SIDE_PIXELS = 64
"""It also leaves a shorter side of at least this length. All three limits are design choices."""
_PATCH_SIDE_PIXELS = 1024
"""The bandwidth is measured on a patch of at most this size, which bounds the cost."""
_RING_COUNT = 24
"""The number of logarithmically spaced frequency radii that bound the rings. A design choice."""
_MIN_DETAIL_FRACTION = 0.1
"""The cutoff is where power times frequency squared falls to this fraction of its peak. Empirical."""
_MIN_SIGNAL_TO_FLOOR = 4
"""A ring with less than this multiple of the weakest ring's power is noise. Empirical."""
_FLAT_SPECTRUM_FRACTION = 0.3
"""A spectrum whose weakest ring has this fraction of its mean power is flat. Empirical."""


def bin_image(image: np.ndarray, factor: int) -> np.ndarray:
    """Averages (channels, height, width) to (channels, height // factor, width // factor).

    The last rows and columns are dropped if they do not fill a block.
    """
    if factor == 1:
        return image
    height, width = (size // factor for size in image.shape[1:])
    row_sums = image[:, : height * factor].reshape(len(image), height, factor, -1).sum(axis=2)
    column_phases = (row_sums[..., start : width * factor : factor] for start in range(factor))
    return functools.reduce(np.add, column_phases) / factor**2


def bin_psf(psf: np.ndarray, factor: int) -> np.ndarray:
    """Bins (channels, height, width) with a block centred on the origin, so that results stay registered."""
    if factor == 1:
        return psf
    offsets = np.arange(-(factor // 2), factor // 2 + 1)
    # A block of even size that is centred on a pixel covers half of each end pixel.
    weights = np.where(abs(offsets) * 2 == factor, 0.5, 1.0) / factor
    for axis in (1, 2):
        size = psf.shape[axis]
        block_centres = size // 2 + factor * (np.arange(size // factor) - size // factor // 2)
        terms = (
            psf.take(block_centres + offset, axis, mode="clip") * float(weight)
            for offset, weight in zip(offsets, weights, strict=True)
        )
        psf = sum(terms, np.zeros((), psf.dtype))
    return psf


def find_integer_factor(size: tuple[int, ...], binned_size: tuple[int, ...]) -> int:
    """Returns the factor that bins one (height, width) to another, or 0 if there is none."""
    factor = size[0] // binned_size[0]
    return factor if factor and [side // factor for side in size] == list(binned_size) else 0


def select_binning_factor(psf: np.ndarray) -> int:
    """Returns the largest factor whose Nyquist frequency exceeds a (channels, height, width) PSF's cutoff."""
    pixel_count = psf[0].size
    if pixel_count <= MAX_UNBINNED_PIXEL_COUNT:
        return 1
    max_factor = min(
        math.isqrt(pixel_count // MIN_BINNED_PIXEL_COUNT), min(psf.shape[1:]) // _MIN_BINNED_SIDE_PIXELS
    )
    return max(1, min(int(0.5 / estimate_cutoff_frequency(psf)), max_factor))


def estimate_cutoff_frequency(psf: np.ndarray) -> float:
    """Returns the highest useful frequency of a (channels, height, width) PSF, in cycles per pixel."""
    patch = _crop_central_patch(psf).mean(axis=0)
    window = np.outer(*(np.hanning(size).astype(patch.dtype) for size in patch.shape))
    patch = (patch - patch.mean()) * window
    power = np.abs(np.fft.rfft2(patch / (np.abs(patch).max() or 1))) ** 2

    frequency = np.hypot(np.fft.fftfreq(patch.shape[0])[:, None], np.fft.rfftfreq(patch.shape[1]))
    min_frequency = np.clip(6 / min(patch.shape), 0.01, 0.25)  # Below six cycles, the aperture dominates.
    ring_edges = np.geomspace(min_frequency, 0.5, _RING_COUNT)
    ring_sizes, _ = np.histogram(frequency, ring_edges)
    ring_power = np.histogram(frequency, ring_edges, weights=power.astype(float))[0] / ring_sizes.clip(1)

    floor = ring_power[ring_sizes > 0].min()
    detail = np.where(ring_power > _MIN_SIGNAL_TO_FLOOR * floor, ring_power * ring_edges[1:] ** 2, 0)
    # A flat spectrum that holds much of the PSF's energy is sharp detail, not noise.
    if not detail.any() or floor > _FLAT_SPECTRUM_FRACTION * power[frequency > min_frequency].mean():
        return 0.5
    peak_index = detail.argmax()
    is_useful = detail[peak_index:] > _MIN_DETAIL_FRACTION * detail[peak_index]
    return float(ring_edges[peak_index + np.cumprod(is_useful).sum()])


def _crop_central_patch(psf: np.ndarray) -> np.ndarray:
    """Crops a (channels, height, width) PSF around the median position of its intensity."""
    slices = []
    for profile in (psf.sum(axis=(0, 2)), psf.sum(axis=(0, 1))):
        cumulative = np.cumsum(profile - profile.min(), dtype=float)
        median_index = int(np.searchsorted(cumulative, cumulative[-1] / 2))
        start = max(0, min(median_index - _PATCH_SIDE_PIXELS // 2, len(profile) - _PATCH_SIDE_PIXELS))
        slices.append(slice(start, start + _PATCH_SIDE_PIXELS))
    return psf[:, slices[0], slices[1]]
