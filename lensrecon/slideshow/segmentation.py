"""Divides a recording into runs of frames that show one slide, and drops fades and cuts."""

import numpy as np

from lensrecon.sensor.binning import bin_image

# All thresholds are empirical choices, checked by benchmarks/pairing.py.
_SIGNATURE_SIDE = 24
"""The least number of bins along a signature's longer side."""
_MAX_FLICKER_GAIN = 1.35
"""The largest brightness ratio between two frames, or rows, that flicker may explain."""
_NOISE_QUANTILE = 0.2
"""At 2 frames a second, at least this fraction of consecutive frames shows the same slide."""
_NOISE_MULTIPLE = 2.5
"""Frames of one run differ by at most this multiple of the noise, within `_THRESHOLD_RANGE`."""
_THRESHOLD_RANGE = (0.05, 0.4)
"""As fractions of the typical distance between two slides."""
_MIN_RUN_FRACTION = 0.25
"""A run that is shorter than this fraction of the typical one is part of a fade."""
_OUTLIER_MULTIPLE = 3
"""A frame that departs from its run by this multiple of the typical amount is part of a fade."""
_MIN_BRIGHTNESS_TOLERANCE = 0.005
"""In log brightness."""
_SIGNATURE_OFFSET = 0.25
"""Added to all signatures, as a fraction of their median. It keeps black frames' noise from dominating."""
_MIN_TRIMMED_RUN_LENGTH = 4
"""The median of fewer frames is too near one of them to measure the noise."""


def compute_signature(samples: np.ndarray) -> np.ndarray:
    """Bins a frame's (channels, height, width) stored samples to a small (rows, values) array.

    One channel is split into the four planes of a 2x2 cell first, so that a mosaic keeps its colour.
    """
    if len(samples) == 1:
        height, width = samples.shape[1] // 2, samples.shape[2] // 2
        planes = [samples[:, y : 2 * height : 2, x : 2 * width : 2] for y, x in np.ndindex(2, 2)]
    else:
        planes = [samples]
    shape = planes[0].shape[1:]
    factor = max(1, min(max(shape) // _SIGNATURE_SIDE, min(shape)))
    binned = np.concatenate([bin_image(plane, factor) for plane in planes])
    return binned.swapaxes(0, 1).reshape(binned.shape[1], -1)


def find_steady_runs(signatures: np.ndarray) -> list[np.ndarray]:
    """Returns the frame indices of each run of one slide, from (frames, rows, values) signatures.

    Thresholds come from the recording itself: its noise, its flicker, and how much its slides differ.
    """
    if len(signatures) < 2:
        return []
    # Without the black level, flicker is a gain.
    signatures = signatures - signatures.min()
    signatures += _SIGNATURE_OFFSET * np.median(signatures.mean(axis=(1, 2))) + np.float32(1e-20)
    steps = _compute_distances(signatures[1:], signatures[:-1])
    shuffled = np.random.default_rng(0).permutation(len(signatures))
    slide_distance = np.median(_compute_distances(signatures[shuffled], signatures))
    noise = np.quantile(steps, _NOISE_QUANTILE)
    min_threshold, max_threshold = slide_distance * np.array(_THRESHOLD_RANGE)
    threshold = np.clip(_NOISE_MULTIPLE * noise, min_threshold, max_threshold)
    runs = _split_into_runs(signatures, float(threshold))

    log_brightness = np.log(signatures.mean(axis=(1, 2)))
    changes = np.abs(np.diff(log_brightness))[steps <= threshold]
    flicker = float(np.median(changes)) if len(changes) else 0.0
    tolerance = max(_OUTLIER_MULTIPLE * flicker, _MIN_BRIGHTNESS_TOLERANCE)
    runs = [_trim_run(run, signatures, log_brightness, tolerance) for run in runs]
    min_length = _MIN_RUN_FRACTION * compute_typical_length(runs)
    return [run for run in runs if len(run) > min_length]


def compute_typical_length(runs: list[np.ndarray]) -> float:
    """Returns the median length of `runs`, weighted by its square root so that no long pause dominates."""
    lengths = np.array([len(run) for run in runs])
    if not lengths.any():
        return 0.0
    return float(np.quantile(lengths, 0.5, weights=np.sqrt(lengths) * (lengths > 0), method="inverted_cdf"))


def _compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the (...) relative RMS difference of (..., rows, values) signatures, apart from flicker.

    Each row has its own gain, as a rolling shutter turns flicker into horizontal bands.
    """
    gains = first.mean(axis=-1, keepdims=True) / second.mean(axis=-1, keepdims=True)
    difference = first - gains.clip(1 / _MAX_FLICKER_GAIN, _MAX_FLICKER_GAIN) * second
    return np.sqrt(np.square(difference).mean(axis=(-2, -1))) / first.mean(axis=(-2, -1))


def _split_into_runs(signatures: np.ndarray, threshold: float) -> list[np.ndarray]:
    """Starts a run at each frame that is farther than `threshold` from the mean of the current run.

    `signatures` is (frames, rows, values). Returns the frame indices of each run.
    """
    starts, total = [0], signatures[0].copy()
    for index in range(1, len(signatures)):
        if _compute_distances(signatures[index], total / (index - starts[-1])) > threshold:
            starts.append(index)
            total[...] = 0
        total += signatures[index]
    return np.split(np.arange(len(signatures)), starts[1:])


def _trim_run(
    run: np.ndarray, signatures: np.ndarray, log_brightness: np.ndarray, tolerance: float
) -> np.ndarray:
    """Drops the ends of fades from the (frames,) indices of a run.

    They differ from the run's median frame in pattern, or by more than `tolerance` in log brightness.
    `signatures` and `log_brightness` have one entry for each frame of the recording.
    """
    distances = _compute_distances(signatures[run], np.median(signatures[run], axis=0))
    is_steady = distances <= _OUTLIER_MULTIPLE * np.quantile(distances, 0.5, method="higher") + 1e-6
    if len(run) < _MIN_TRIMMED_RUN_LENGTH:
        is_steady[:] = True
    median = np.quantile(log_brightness[run], 0.5, method="higher")
    return run[is_steady & (np.abs(log_brightness[run] - median) <= tolerance)]
