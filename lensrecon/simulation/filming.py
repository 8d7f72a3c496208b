"""Simulates a recording of a slideshow, with the faults of real ones."""

import math
from collections.abc import Callable, Collection, Iterator

import numpy as np

# The sizes of the faults are empirical choices, meant to be worse than a careful user's.
_DURATION_RANGE = (0.75, 1.4)
"""Relative to a slide's nominal duration."""
_FADE_FRACTION = 0.25
"""Of a slide's nominal duration."""
_FLICKER_AMPLITUDE = 0.04
"""The largest relative change in brightness."""
_FLICKER_BAND_COUNT = 2.3
"""The periods of flicker during one frame's readout."""
_LATE_SLIDE_COUNT, _LOOPED_SLIDE_COUNT, _MISSED_SLIDE_COUNT = 3, 6, 2
_ROOM_LIGHT_FRACTION = 0.15
"""Of the mean signal."""
_LEVEL_SLIDE_COUNT = 4
"""The mean signal is that of the first few slides."""
_READ_NOISE_LEVEL = 0.15
"""Below this fraction of the mean signal, the noise no longer falls."""
_AUTO_EXPOSURE_FLOOR = 0.05
"""As a fraction of the mean signal. It bounds the gain of a black frame."""
_MOVEMENT_FRACTION = 0.03
"""Of the frame's width."""


def draw_slide_order(rng: np.random.Generator, slide_count: int, faults: Collection[str]) -> list[int]:
    """Returns the indices of the slides that a recording with these `faults` shows, in order."""
    start = min(_LATE_SLIDE_COUNT, slide_count - 1) if "late-start" in faults else 0
    stop = slide_count + (_LOOPED_SLIDE_COUNT if "loop" in faults else 0)
    missed_count = min(_MISSED_SLIDE_COUNT, slide_count - start - 1) if "missed" in faults else 0
    missed = rng.choice(range(start, slide_count), missed_count, replace=False)
    return [index % slide_count for index in range(start, stop) if index % slide_count not in missed]


def film_slides(
    rng: np.random.Generator,
    capture_slide: Callable[[int], np.ndarray],
    slide_order: list[int],
    frames_per_slide: float,
    faults: Collection[str],
    noise: float,
) -> Iterator[np.ndarray]:
    """Yields the (channels, height, width) linear frames of a recording.

    Args:
        rng: The source of all random draws.
        capture_slide: Returns the noiseless (channels, height, width) capture of a slide index.
        slide_order: From `draw_slide_order`.
        frames_per_slide: A slide's nominal duration, in frames.
        faults: Any of `options.RECORDING_FAULTS`.
        noise: The standard deviation of the noise at the mean signal, as a fraction of it.
    """
    previous = capture_slide(slide_order[0])
    level = float(np.mean([capture_slide(index).mean() for index in slide_order[:_LEVEL_SLIDE_COUNT]]))
    height, width = previous.shape[1:]
    room_light = np.linspace(0.5, 1.5, width, dtype=np.float32) * (_ROOM_LIGHT_FRACTION * level)
    band_phases = np.linspace(0, math.tau * _FLICKER_BAND_COUNT, height, dtype=np.float32)[:, None]
    fade_length = _FADE_FRACTION * frames_per_slide if "fades" in faults else 0
    elapsed = rng.random()  # In frames, from the start of the current slide.
    for order_index, slide_index in enumerate(slide_order):
        current = capture_slide(slide_index)
        if "movement" in faults and 2 * order_index >= len(slide_order):
            shift = math.ceil(_MOVEMENT_FRACTION * width)
            current = np.pad(current, [(0, 0), (0, 0), (shift, 0)], mode="edge")[..., :width]
        duration = frames_per_slide * (rng.uniform(*_DURATION_RANGE) if "timing" in faults else 1)
        while elapsed < duration:
            weight = elapsed / fade_length if elapsed < fade_length else 1.0
            frame = weight * current + (1 - weight) * previous
            if "flicker" in faults:
                bands = np.sin(band_phases + rng.uniform(0, math.tau))
                frame *= 1 + _FLICKER_AMPLITUDE * (bands + rng.uniform(-1, 1)) / 2
            if "room-light" in faults:
                frame += room_light
            if "auto-exposure" in faults:
                frame *= level / (frame.mean() + _AUTO_EXPOSURE_FLOOR * level)
            yield add_shot_noise(rng, frame, level, noise)
            elapsed += 1
        previous, elapsed = current, elapsed - duration


def add_shot_noise(rng: np.random.Generator, frame: np.ndarray, level: float, noise: float) -> np.ndarray:
    """Returns a noisy copy of linear light of any shape. At `level`, the deviation is `noise * level`."""
    deviation = noise * np.sqrt(level * frame.clip(min=_READ_NOISE_LEVEL * level))
    return frame + deviation * rng.standard_normal(frame.shape, dtype=np.float32)
