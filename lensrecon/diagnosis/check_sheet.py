"""The picture that `check -o` saves: a PSF, its spectrum, and captures beside their previews."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lensrecon.io.output.images import to_interleaved, to_picture
from lensrecon.io.output.sheets import draw_contact_sheet
from lensrecon.reconstruction.batch_solver import Solution
from lensrecon.sensor.binning import bin_image
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.prepared_psf import PreparedPsf

_PANEL_WIDTH, _PANEL_HEIGHT = 400, 300
"""In pixels. A design choice."""
_SPECTRUM_BLACK_QUANTILE = 0.02
"""This fraction of the spectrum is drawn black. A design choice."""
_SATURATED_COLOUR = (255, 0, 0)


def draw_check_sheet(psf: Frame, prepared_psf: PreparedPsf, previews: Sequence[Solution]) -> np.ndarray:
    """Returns an 8-bit (height, width, 3) picture with two panels in each row."""
    spectrum = np.fft.fftshift(np.fft.fft2(prepared_psf.psf.mean(axis=0)))
    log_spectrum = np.log(np.abs(spectrum) + 1e-9)[None]
    log_spectrum -= np.quantile(log_spectrum, _SPECTRUM_BLACK_QUANTILE)
    panels = [
        ("PSF; clipped is red", _draw_panel(np.sqrt(psf.image.clip(0)), psf.saturated)),
        ("its spectrum", _draw_panel(log_spectrum.clip(0))),
    ]
    for preview in previews:
        capture = preview.capture
        panels.append((Path(capture.name).name, _draw_panel(capture.image, capture.saturated)))
        panels.append(("wiener", _draw_panel(preview.image)))
    return draw_contact_sheet(panels, column_count=2)


def _draw_panel(image: np.ndarray, saturated: np.ndarray | None = None) -> np.ndarray:
    """Takes a linear (channels, height, width) image and its mask, and returns an 8-bit RGB panel."""
    factor = max(1, min(image.shape[2] // _PANEL_WIDTH, image.shape[1] // _PANEL_HEIGHT))
    image = bin_image(image, factor)
    rgb = image if len(image) == 3 else image.mean(axis=0, keepdims=True).repeat(3, axis=0)
    picture = to_picture(to_interleaved(rgb), auto_expose=True)
    if saturated is not None:
        picture[bin_image(saturated.astype(np.float32), factor).any(axis=0)] = _SATURATED_COLOUR
    return np.array(ImageOps.pad(Image.fromarray(picture), (_PANEL_WIDTH, _PANEL_HEIGHT)))
