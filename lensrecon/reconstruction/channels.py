"""Captures whose channels are solved independently, as if each were a grey capture.

The networks take grey or RGB. Other channels, such as a microscope's fluorescence bands, need not share a
focus, a black level or any structure.
"""

from collections.abc import Sequence

import numpy as np

from lensrecon.sensor.frames import Frame
from lensrecon.sensor.prepared_psf import Capture

_RGB_NAMES = {"r", "g", "b", "red", "green", "blue"}


def has_independent_channels(frame: Frame, psf_plane_count: int) -> bool:
    """Three channels are RGB, unless the file gives them other names, or declares them and each has a PSF."""
    if len(frame.image) != 3:
        return len(frame.image) > 1
    has_other_names = not _RGB_NAMES.issuperset(name.lower() for name in frame.metadata.channel_names)
    return has_other_names or (frame.has_channel_axis and psf_plane_count == 3)


def merge_channel_captures(frame: Frame, captures: Sequence[Capture]) -> Capture:
    """Takes the grey capture of each channel of `frame`, or the one capture of the whole frame."""
    if len(captures) == 1:
        return captures[0]
    saturated = None
    if any(capture.saturated is not None for capture in captures):
        saturated = np.concatenate([get_saturation_mask(capture) for capture in captures])
    return Capture(
        frame.name,
        captures[0].prepared_psf,
        np.concatenate([capture.image for capture in captures]),
        saturated,
        findings=[finding for capture in captures for finding in capture.findings],
        metadata=frame.metadata,
        channel_captures=captures,
    )


def list_channel_captures(capture: Capture) -> Sequence[Capture]:
    """Returns what is solved as one image: each independent channel, or else the capture itself."""
    return capture.channel_captures or [capture]


def pair_with_scenes(capture: Capture, scene: np.ndarray) -> list[tuple[Capture, np.ndarray]]:
    """Pairs each of `list_channel_captures(capture)` with its part of a (channels, height, width) scene."""
    captures = list_channel_captures(capture)
    return list(zip(captures, np.split(scene, len(captures)), strict=True))


def get_saturation_mask(capture: Capture) -> np.ndarray:
    """Returns (channels, height, width) booleans, also if no sample is saturated."""
    return np.zeros(capture.image.shape, bool) if capture.saturated is None else capture.saturated
