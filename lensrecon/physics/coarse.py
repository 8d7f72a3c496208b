"""An operator and its measurement on a coarse canvas, where iterations cost little."""

import dataclasses
import math

import torch
from torch import Tensor

from lensrecon.physics import bands
from lensrecon.physics.arrays import Shape, cached, compute_power
from lensrecon.physics.extension import blend_capture
from lensrecon.physics.measurement import Measurement
from lensrecon.physics.operator import Operator

_MIN_POWER = 1e-20
"""Keeps the logarithm of a spectral null finite."""
_MIN_VALID_EXTENT = 0.5
"""An edge inset leaves at least this fraction of each side of the sensor."""


def compute_frame_axes(operator: Operator, canvas: Shape) -> tuple[Tensor, Tensor]:
    """Returns y (canvas height,) and x (canvas width,) of a coarse canvas's rows and columns.

    Both run from -1 to 1 across the sensor. The margin is split evenly between the two sides.
    """
    axes = []
    for sensor_size, fine_size, coarse_size in zip(operator.sensor, operator.canvas, canvas, strict=True):
        fine_pixels = torch.arange(coarse_size, device=operator.device) * (fine_size / coarse_size) + 0.5
        from_centre = (fine_pixels + (fine_size - sensor_size) / 2) % fine_size - fine_size / 2
        axes.append(from_centre * 2 / sensor_size)
    return axes[0], axes[1]


@cached
def compute_frame_coordinates(operator: Operator, canvas: Shape) -> Tensor:
    """Returns (*canvas, 2): the x and y of `compute_frame_axes` at each pixel."""
    y, x = compute_frame_axes(operator, canvas)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)


@cached
def downsample_operator(operator: Operator, canvas: Shape, edge_inset: float = 0.0) -> Operator:
    """Returns the operator that maps a downsampled scene to its downsampled capture.

    Args:
        operator: On the fine canvas. Its `valid_mask` is ignored.
        canvas: The coarse canvas.
        edge_inset: Samples within so many coarse pixels of the sensor's edge do not count as measured.

    Returns:
        A periodic operator whose `valid_mask`, of shape `canvas`, marks the sensor.
    """
    is_inside = []
    for axis, coordinates in enumerate(compute_frame_axes(operator, canvas)):
        pixel_size = 2 * operator.canvas[axis] / canvas[axis] / operator.sensor[axis]
        is_inside.append(coordinates.abs() < max(1 - edge_inset * pixel_size, _MIN_VALID_EXTENT))
    valid_mask = (is_inside[0][:, None] & is_inside[1]).to(operator.transfer.real.dtype)
    return Operator.periodic(bands.truncate_spectrum(operator.transfer, canvas), valid_mask)


@cached
def compute_typical_power(operator: Operator, canvas: Shape) -> Tensor:
    """Returns a scalar: the geometric mean of the PSF's power over the frequencies that `canvas` holds."""
    power = compute_power(bands.crop_spectrum(operator.transfer, canvas))
    return power.clamp(min=_MIN_POWER).log().mean().exp()


def downsample_capture_spectrum(operator: Operator, spectrum: Tensor, canvas: Shape) -> Tensor:
    """Returns `bands.downsample_spectrum` of a spectrum on the operator's canvas, with a cached filter."""
    if canvas == operator.canvas:
        return spectrum
    return bands.crop_spectrum(spectrum, canvas) * _compute_downsampling_filter(operator, canvas)


@cached
def _compute_downsampling_filter(operator: Operator, canvas: Shape) -> Tensor:
    return bands.compute_taper(canvas, operator.device) * (math.prod(canvas) / math.prod(operator.canvas))


def downsample_measurement(operator: Operator, measurement: Measurement, canvas: Shape) -> Measurement:
    """Returns `measurement` on a coarse canvas.

    The exponents that rescale its statistics are empirical, and saved weights depend on them.
    """
    factor = math.sqrt(math.prod(operator.canvas) / math.prod(canvas))
    spectrum = downsample_capture_spectrum(operator, measurement.spectrum, canvas)
    return dataclasses.replace(
        measurement,
        extended=downsample_operator(operator, canvas).to_canvas(spectrum),
        spectrum=spectrum,
        noise_ratio=measurement.noise_ratio / factor**4,
        contrast=measurement.contrast * math.sqrt(factor),
        cutoff_power=compute_typical_power(operator, canvas).expand_as(measurement.scale),
    )


def extend_with_scene(
    operator: Operator, measurement: Measurement, scene_spectrum: Tensor, captures: Tensor
) -> Measurement:
    """Returns `measurement` with new captures, whose margin holds the light of an estimated scene.

    Args:
        operator: The camera.
        measurement: Gives the statistics, which stay as they are.
        scene_spectrum: (batch, channels, rows, columns), possibly narrow.
        captures: (batch, channels, *sensor), divided by `measurement.scale`.
    """
    prediction = operator.to_canvas(operator.apply_transfer(scene_spectrum))
    extended = blend_capture(operator, prediction, captures)
    return dataclasses.replace(measurement, extended=extended, spectrum=operator.to_spectrum(extended))
