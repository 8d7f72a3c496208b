"""The camera model that is stored in weights from `train` and `adapt`."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from lensrecon.models.camera.optics import BLIND_FIELD_TERM_COUNT, Optics
from lensrecon.models.camera.rendering import Rendering
from lensrecon.models.camera.schedule import CoarseSchedule
from lensrecon.physics.arrays import Shape
from lensrecon.physics.images import crop_or_pad
from lensrecon.physics.operator import Operator
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import select_non_default_options
from lensrecon.sensor.frames import UNTAGGED_ENCODING
from lensrecon.sensor.options import CaptureReadoutOptions, Downsample, ReadoutOptions
from lensrecon.sensor.prepared_psf import PreparedPsf, read_dark_frame

type View = Literal["truth", "scene"]


class CameraModel(nn.Module):
    """Holds the PSF, the preprocessing, the map to the ground truth and, once they are fitted, the optics.

    The constructor's parameter names are the keys of the stored metadata.
    """

    psf: Tensor
    ambient: Tensor | None

    def __init__(
        self,
        psf: Tensor,
        capture_shape: tuple[int, ...],
        downsample: int,
        truth_shape: tuple[int, ...],
        scene_channels: int,
        coarse_factor: int | None = None,
        readout: ReadoutOptions | None = None,
        is_spiky: bool = False,
        step: float | None = None,
        ambient: Tensor | None = None,
        black: float | Sequence[float] | None = None,
        is_linear: bool = False,
        field_terms: int = BLIND_FIELD_TERM_COUNT,
        schedule: dict[str, int] | None = None,
        default_view: View = "truth",
    ) -> None:
        """
        Args:
            psf: (1 or channels, height, width), binned and centred. With optics it has the canvas's size.
            capture_shape: (channels, height, width), before binning.
            downsample: The binning factor.
            truth_shape: (channels, height, width).
            scene_channels: 1 if either the captures or the truths are grey, and otherwise 3.
            coarse_factor: The canvas's size over the coarse canvas's, or None for no optics.
            readout: The options with which captures are decoded.
            is_spiky: Whether the PSF has one-pixel peaks, so that those of a capture are not hot pixels.
            step: The quantisation step of the training captures, where white is 1.
            ambient: The binned (channels, height, width) dark frame.
            black: The black level found in training, or one per channel. None also ignores gamma tags.
            is_linear: Whether it was fitted without ground truth, so that the rendering is linear.
            field_terms: The number of field terms.
            schedule: The fields of the optics' `CoarseSchedule`.
            default_view: The view that is used without `--view`.
        """
        super().__init__()
        if default_view not in ("truth", "scene"):
            raise ValueError(f"default_view={default_view!r} is neither 'truth' nor 'scene'")
        self.default_view = default_view
        self.capture_shape, self.downsample = tuple(capture_shape), downsample
        self.frame_shape: Shape = (capture_shape[1] // downsample, capture_shape[2] // downsample)
        self.scene_channels, self.is_linear = scene_channels, bool(is_linear)
        self.readout, self.is_spiky, self.step = _select_stored_options(readout or {}), is_spiky, step
        self.black = None if black is None else _to_floats(black)
        self.register_buffer("psf", psf)
        self.register_buffer("ambient", ambient)
        self.rendering = Rendering(scene_channels, truth_shape)
        self.optics: Optics | None = None
        if coarse_factor:
            canvas = (psf.shape[1], psf.shape[2])
            self.optics = Optics(
                scene_channels,
                self.frame_shape,
                canvas,
                coarse_factor,
                field_terms,
                CoarseSchedule.from_metadata(schedule or {}),
            )

    @classmethod
    def from_prepared_psf(
        cls,
        prepared_psf: PreparedPsf,
        capture_channels: int,
        truth_shape: tuple[int, ...],
        step: float | None,
    ) -> CameraModel:
        """Returns a model with the PSF and preprocessing, an identity rendering and no optics."""
        channels = min(capture_channels, truth_shape[0])
        return cls(
            torch.from_numpy(prepared_psf.get_psf(channels)),
            (capture_channels, *prepared_psf.capture_size),
            prepared_psf.downsample,
            truth_shape,
            channels,
            readout=prepared_psf.readout,
            step=step,
            is_spiky=prepared_psf.has_real_spikes,
            black=prepared_psf.black_level or 0.0,
            ambient=None if prepared_psf.dark_frame is None else torch.from_numpy(prepared_psf.dark_frame),
        )

    def to_metadata(self) -> dict[str, Any]:
        """Returns the constructor's arguments, apart from the tensors."""
        return {
            "capture_shape": self.capture_shape,
            "downsample": self.downsample,
            "truth_shape": self.rendering.truth_shape,
            "scene_channels": self.scene_channels,
            "coarse_factor": self.optics.coarse_factor if self.optics else None,
            "readout": self.readout,
            "is_spiky": self.is_spiky,
            "step": self.step,
            "black": self.black,
            "is_linear": self.is_linear,
            "field_terms": len(self.optics.field) if self.optics else BLIND_FIELD_TERM_COUNT,
            "schedule": self.optics.schedule._asdict() if self.optics else None,
            "default_view": self.default_view,
        }

    def build_prepared_psf(
        self, name: str, downsample: Downsample = "auto", overrides: ReadoutOptions | None = None
    ) -> PreparedPsf:
        """Returns the PSF and preprocessing of training. Options in `overrides` replace the stored ones."""
        if downsample not in ("auto", self.downsample):
            raise LensreconError(
                f"was trained at --downsample {self.downsample}.", "Omit --downsample.", name
            )
        channels, *size = self.capture_shape
        readout = self.readout | (overrides or {})
        if self.black is None and readout.get("encoding") is None:
            readout["encoding"] = UNTAGGED_ENCODING
        ambient = read_dark_frame(readout, tuple(size), self.downsample)
        if ambient is None and self.ambient is not None:
            ambient = self.ambient.cpu().numpy()
        psf = crop_or_pad(self.psf, self.frame_shape).cpu().numpy()
        level = None if self.optics is None else float(self.optics.level)
        return PreparedPsf(
            psf,
            tuple(size),
            self.downsample,
            name,
            readout,
            channels,
            ambient,
            self.is_spiky,
            training_mean=level,
            training_quantisation_step=self.step,
            flat_field=None if self.optics is None else self.optics.flat.numpy(force=True),
            black_level=self.black or 0.0,
        )

    def store_preprocessing(self, prepared_psf: PreparedPsf) -> None:
        """Stores the readout options and dark frame of a result of `build_prepared_psf`."""
        self.readout = _select_stored_options(prepared_psf.readout)
        dark_frame = prepared_psf.dark_frame
        self.ambient = None if dark_frame is None else torch.from_numpy(dark_frame).to(self.psf.device)

    def match_channels(self, captures: Tensor) -> Tensor:
        """Averages the channels of (..., channels, height, width) captures, if the scene is grey."""
        return captures if captures.shape[-3] == self.scene_channels else captures.mean(dim=-3, keepdim=True)

    def freeze_constants(self) -> None:
        """Precomputes what all frames share. Call it on the final device, for inference only."""
        self.rendering.freeze_constants()
        if self.optics is not None:
            self.optics.freeze_constants()

    def build_operator(self, psf: Tensor | None = None) -> Operator:
        """Returns the convolution with `self.psf`, or with another PSF of the same shape."""
        canvas = (self.psf.shape[1], self.psf.shape[2]) if self.optics else None
        return Operator.from_psf(self.psf if psf is None else psf, self.frame_shape, canvas)


def _select_stored_options(readout: ReadoutOptions) -> ReadoutOptions:
    """Returns the options that belong in the metadata. The dark frame is stored as a tensor instead."""
    capture_options = select_non_default_options(CaptureReadoutOptions, readout)
    stored = select_non_default_options(ReadoutOptions, {**capture_options, "dark": None})
    if (size := stored.get("frame_size")) is not None:
        stored["frame_size"] = tuple(map(int, size))
    if (black_level := stored.get("black_level")) is not None:
        stored["black_level"] = _to_floats(black_level)
    if stored.get("encoding") == UNTAGGED_ENCODING:
        del stored["encoding"]
    return stored


def _to_floats(levels: float | Sequence[float]) -> float | tuple[float, ...]:
    """Converts one level, or one per channel, to a hashable value that JSON can store."""
    values = np.asarray(levels, float)
    return tuple(values.tolist()) if values.ndim else values.item()
