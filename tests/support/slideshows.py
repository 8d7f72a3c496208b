"""Small slides, and recordings of them through the reference camera."""

import numpy as np
from PIL import Image

from lensrecon.simulation.filming import film_slides
from lensrecon.slideshow.drawing import draw_slide
from tests.support.synthetic import convolve_reference, make_speckle_psf

SENSOR_SHAPE, SLIDE_SIZE = (48, 64), (44, 32)
PSF = make_speckle_psf(SENSOR_SHAPE)


def draw_pictures(count, seed=0):
    """Returns (count, height, width, 3) 8-bit codes."""
    rng = np.random.default_rng(seed)
    return np.stack([draw_slide(rng, index, SLIDE_SIZE) for index in range(count)])


def write_pictures(directory, pictures):
    directory.mkdir()
    for index, picture in enumerate(pictures):
        Image.fromarray(picture).save(directory / f"slide{index}.png")
    return directory


def capture_pictures(pictures, gamma=2.2):
    """Returns (count, 3, height, width) captures of a mirrored, off-centre screen."""
    scenes = np.zeros((len(pictures), 3, *SENSOR_SHAPE))
    scenes[..., 6:38, 14:58] = (np.moveaxis(pictures, -1, 1)[..., ::-1] / 255) ** gamma
    return np.array([[convolve_reference(plane, PSF) for plane in scene] for scene in scenes], np.float32)


def record_captures(captures, order=None, faults=(), frames_per_slide=4, seed=0):
    """Returns the (frames, 3, height, width) linear frames of a recording."""
    order = list(range(len(captures))) if order is None else order
    rng = np.random.default_rng(seed)
    return np.stack([*film_slides(rng, captures.__getitem__, order, frames_per_slide, faults, 0.005)])


def save_recording(path, frames, white=65535):
    """Saves (frames, channels, height, width) light as integer counts."""
    counts = (np.moveaxis(frames, 1, -1).clip(0, 1) * white).round()
    np.save(path, counts.astype(np.uint16 if white > 255 else np.uint8))
    return path
