"""Prepares one PSF for a whole data set, as `train`, `adapt` and `calibrate` need it."""

import contextlib
import dataclasses
from collections.abc import Sequence

from lensrecon.diagnosis.findings import diagnose_frame, diagnose_psf
from lensrecon.io.listing import list_images
from lensrecon.io.sources import Source, get_path
from lensrecon.reconstruction.diagnostics import format_warnings
from lensrecon.reconstruction.hypotheses.selection import select_interpretation
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import Progress
from lensrecon.sensor.frames import Frame, read_frame
from lensrecon.sensor.interpretation import Interpretation
from lensrecon.sensor.options import Downsample, ReadoutOptions
from lensrecon.sensor.prepared_psf import PreparedPsf

MAX_TRAINING_PIXEL_COUNT = 2_100_000
"""The most that `--downsample auto` leaves. Training takes several GB at this size."""
_SURVEYED_CAPTURE_COUNT = 6
"""The number of further captures from which the interpretation and black level are estimated. Empirical."""


def prepare_dataset_psf(
    raw: Source,
    psf: Source | None,
    downsample: Downsample,
    readout: ReadoutOptions,
    progress: Progress,
    others: Sequence[Source] | None = None,
) -> tuple[PreparedPsf, Frame]:
    """Reads a capture and the PSF, and reports their serious faults to `progress`.

    Args:
        raw: The first capture.
        psf: The PSF, or None if it will be fitted.
        downsample: The binning factor, or "auto".
        readout: The sensor options.
        progress: Receives notes and warnings.
        others: More captures of the same camera. The default is the other images in the directory of `raw`.

    Returns:
        The prepared PSF, with one interpretation of the files and one black level, and the first capture.
    """
    if psf is None:
        first = read_frame(raw, "capture", readout)
        prepared_psf, findings = PreparedPsf.from_capture(first, downsample, readout), []
    else:
        psf_frame = read_frame(psf, "PSF", readout)
        first = read_frame(raw, "capture", readout, psf_frame.has_real_spikes)
        if others is None and (path := get_path(raw)):
            others = [other for other in list_images(path.parent) if other != path]
        surveyed = (others or ())[:_SURVEYED_CAPTURE_COUNT]
        interpretation = _select_dataset_interpretation(psf_frame, first, surveyed, readout)
        first = interpretation.convert_capture(first)
        prepared_psf = PreparedPsf.from_psf(
            psf_frame, downsample, readout, first, MAX_TRAINING_PIXEL_COUNT, interpretation
        )
        findings = list(diagnose_psf(psf_frame, prepared_psf))
        prepared_psf = _estimate_dataset_black_level(prepared_psf, first, surveyed, progress)
    for note in [*prepared_psf.notes, *format_warnings([*findings, *diagnose_frame(first, "capture")])]:
        progress.note(note)
    return prepared_psf, first


def _select_dataset_interpretation(
    psf: Frame, first: Frame, others: Sequence[Source], readout: ReadoutOptions
) -> Interpretation:
    """Returns the interpretation from the first capture that is conclusive."""
    interpretation = select_interpretation(psf, first, readout)
    for source in others:
        if interpretation.is_conclusive:
            break
        with contextlib.suppress(LensreconError):  # It is reported when its pair is read.
            frame = read_frame(source, "capture", readout, psf.has_real_spikes)
            if frame.sensor_mode == first.sensor_mode:
                interpretation = select_interpretation(psf, frame, readout)
    return interpretation


def _estimate_dataset_black_level(
    prepared_psf: PreparedPsf, first: Frame, others: Sequence[Source], progress: Progress
) -> PreparedPsf:
    """Returns `prepared_psf` with one black level for all captures, estimated from several together."""
    frames, images = [first], [prepared_psf.bin_capture(first)[0]]
    for source in others:
        with contextlib.suppress(LensreconError):  # It is reported when its pair is read.
            frame = read_frame(source, "capture", prepared_psf.readout, prepared_psf.has_real_spikes)
            images.append(prepared_psf.bin_capture(frame)[0])
            frames.append(frame)
    black = prepared_psf.estimate_shared_black_level(frames, images)
    if black.origin != "none":
        progress.note(f"{first.name}: {black.describe_counts(first.white_level)}")
    if black.origin == "floor":
        prepared_psf = prepared_psf.subtract_floor(black.channel_levels)
    return dataclasses.replace(prepared_psf, black_level=black.channel_levels)
