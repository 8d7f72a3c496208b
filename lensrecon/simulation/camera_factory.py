"""Builds the camera that the options of `simulate` describe."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lensrecon.io.limits import MAX_PIXEL_COUNT
from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import crop_or_pad
from lensrecon.physics.magnification import magnify_psf
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import select_non_default_options
from lensrecon.sensor.pictures import read_picture
from lensrecon.sensor.prepared_psf import PreparedPsf
from lensrecon.sensor.psf_stack import PsfStack
from lensrecon.simulation.camera import SimulatedCamera
from lensrecon.simulation.depth_layers import LayeredCamera
from lensrecon.simulation.diffraction import MaskGeometry, compute_diffraction_psf, compute_shadow_psf
from lensrecon.simulation.masks import MASK_GENERATORS
from lensrecon.simulation.options import CameraOptions, GeometryOptions

DEFAULT_SENSOR_SHAPE = (270, 480)
"""That of the DiffuserCam data set."""
MIN_SENSOR_SIDE, MAX_SENSOR_SIDE, MAX_SENSOR_PIXELS = 32, 8192, 4096**2
"""In pixels. These and the constants below are design choices."""
_MAX_STACK_SAMPLE_COUNT = 4 * MAX_PIXEL_COUNT
"""The samples in all planes and channels of a magnified stack."""
_APERTURE_FRACTION = 0.8
"""A mask family's aperture, as a fraction of the sensor's shorter side."""
_REFERENCE_THROUGHPUT = 0.5
"""`--noise` is that of a half-open mask whose shadow covers the sensor."""
_MIN_THROUGHPUT = 1e-9
"""Below this, the noise variance would approach the range of float32."""

type Camera = SimulatedCamera | LayeredCamera


def build_camera(rng: np.random.Generator, options: CameraOptions) -> Camera:
    """Returns a `LayeredCamera` for a PSF stack or `scales`, and otherwise a `SimulatedCamera`."""
    geometry = _parse_geometry(options)
    scales = options["scales"]
    relative_throughput = 1.0
    if options["psf"] is not None:
        if options["mask"] is not None or options["size"] is not None:
            raise LensreconError("--psf sets the mask and the size.", "Remove --mask and --size.")
        stack = PsfStack(options["psf"], {})
        middle_psf = PreparedPsf.from_psf(stack.middle_frame, 1, {})
        psfs = [plane.psf for plane in stack.prepare_planes(middle_psf, None)]
    elif scales is None:
        return _build_mask_camera(rng, options, geometry, options["mismatch"])
    else:
        exact_camera = _build_mask_camera(rng, options, geometry, mismatch=0)
        psfs, relative_throughput = [exact_camera.calibration_psf.numpy()], exact_camera.relative_throughput
    if scales is not None:
        psfs = _magnify_to_stack(psfs, scales)
    planes = torch.from_numpy(np.stack(psfs)).clamp(min=0)
    if not planes.sum(dim=(2, 3)).min() > 0:
        raise LensreconError("the PSF leaves its frame when it is magnified.", "Use --scales nearer 1.")
    if scales is None and len(planes) == 1:
        return SimulatedCamera(rng, planes[0], (planes.shape[2], planes.shape[3]), options["mismatch"])
    return LayeredCamera(rng, planes, options["mismatch"], relative_throughput)


def _magnify_to_stack(psfs: list[np.ndarray], scales: tuple[float, float, int]) -> list[np.ndarray]:
    """Magnifies one (channels, height, width) PSF by each of the (first, last, count) `scales`."""
    if len(psfs) > 1:
        raise LensreconError(
            f"--scales takes one PSF, but this is a stack of {len(psfs)}.", "Remove --scales."
        )
    if psfs[0].size * scales[2] > _MAX_STACK_SAMPLE_COUNT:
        raise LensreconError(
            f"a stack of {scales[2]} planes would be too large to read.",
            "Use fewer --scales, or a smaller --size.",
        )
    return [magnify_psf(psfs[0], scale) for scale in np.linspace(*scales)]


def _build_mask_camera(
    rng: np.random.Generator, options: CameraOptions, geometry: MaskGeometry | None, mismatch: float
) -> SimulatedCamera:
    """Builds a camera from a pattern file if there is a `geometry`, and otherwise from a mask family."""
    mask, shape = options["mask"] or "diffuser", options["size"] or DEFAULT_SENSOR_SHAPE
    _validate_sensor_shape(shape)
    if geometry is None:
        aperture_side = int(min(shape) * _APERTURE_FRACTION)
        return SimulatedCamera.from_mask(rng, str(mask), shape, (aperture_side, aperture_side), mismatch)
    pattern = torch.from_numpy(read_picture(mask, "mask")).mean(dim=0)
    if not (pattern.min() >= 0 and 0 < pattern.max() <= 1):
        raise LensreconError("a mask's values must lie from 0 to 1, and not all be 0.", "Scale them.", mask)
    compute_psf = compute_shadow_psf if options["shadow"] else compute_diffraction_psf
    psf = compute_psf(pattern, geometry, shape)
    throughput = float(crop_or_pad(psf, shape).mean())
    if not throughput > _MIN_THROUGHPUT:
        raise LensreconError(
            "passes no light to the sensor.", "Check --mask-pitch, --pixel-pitch and the distances.", mask
        )
    return SimulatedCamera(rng, psf, shape, mismatch, throughput / _REFERENCE_THROUGHPUT)


def _validate_sensor_shape(shape: Shape) -> None:
    if min(shape) < MIN_SENSOR_SIDE or max(shape) > MAX_SENSOR_SIDE or math.prod(shape) > MAX_SENSOR_PIXELS:
        raise LensreconError(
            f"--size takes sides from {MIN_SENSOR_SIDE} to {MAX_SENSOR_SIDE} pixels and at most "
            f"{MAX_SENSOR_PIXELS:,} pixels in all, not {shape[0]}x{shape[1]}."
        )


def _parse_geometry(options: CameraOptions) -> MaskGeometry | None:
    """Returns the geometry of a pattern file, or None for a mask family."""
    mask = options["mask"]
    fields: dict[str, Any] = dict(select_non_default_options(GeometryOptions, options))
    if mask is None or mask in MASK_GENERATORS:
        if fields or options["shadow"]:
            raise LensreconError(
                "--shadow, --phase, the pitches and the distances describe a pattern file.",
                "Give --mask FILE, or remove them.",
            )
        return None
    if not Path(mask).is_file():
        raise LensreconError("no such mask.", f"Use {', '.join(MASK_GENERATORS)}, or a pattern file.", mask)
    if not fields.keys() >= {"mask_pitch", "pixel_pitch", "distance"}:
        raise LensreconError("a pattern needs --mask-pitch, --pixel-pitch and --distance.", file=mask)
    if options["shadow"] and "phase" in fields:
        raise LensreconError("A phase mask casts no shadow.", "Remove --shadow or --phase.")
    return MaskGeometry(**fields)
