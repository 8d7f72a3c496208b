"""The checkpoint from which `adapt` starts or resumes."""

import contextlib
import hashlib
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lensrecon.calibration.pair_reader import require_grey_or_rgb
from lensrecon.diagnosis.dataset import prepare_dataset_psf
from lensrecon.io.output.provenance import compute_fingerprint
from lensrecon.io.sources import Source
from lensrecon.models.camera.model import CameraModel
from lensrecon.models.registry import DEFAULT_MODEL
from lensrecon.models.storage.general import load_general_model
from lensrecon.reconstruction.autofocus.estimators import ScaleEstimator
from lensrecon.reconstruction.autofocus.selection import describe_focus, magnify_prepared_psf
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import select_non_default_options
from lensrecon.runtime.progress import Progress
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.sensor.prepared_psf import PreparedPsf
from lensrecon.training.options import AdaptOptions
from lensrecon.training.run.checkpoint import Checkpoint, RunHistory
from lensrecon.training.run.initial_model import ModelSource, make_card
from lensrecon.training.run.resume import collect_settings, require_dark_directory, require_same_settings

MAX_SOURCE_COUNT = 1024
"""This and the next counts bound the time that a large set of captures takes."""
_HASHED_SOURCE_COUNT, _MAX_UNREADABLE_COUNT, _FOCUS_SAMPLE_COUNT = 64, 4, 9


def shuffle_sources(sources: Sequence[Source], seed: int) -> list[Source]:
    """Returns at most `MAX_SOURCE_COUNT` of them."""
    order = np.random.default_rng(seed).permutation(len(sources))[:MAX_SOURCE_COUNT]
    return [sources[index] for index in order.tolist()]


def create_checkpoint(
    sources: Sequence[Source], psf: Source, options: AdaptOptions, progress: Progress
) -> Checkpoint:
    """Its model is the general one, with the given PSF focused for the typical capture."""
    seed = options["seed"] or 0
    sources = shuffle_sources(sources, seed)
    prepared_psf, frame = _prepare_psf(sources, psf, options, progress)
    channel_count = len(frame.image)
    require_grey_or_rgb(channel_count, frame.name)
    prepared_psf = _focus_psf(prepared_psf, sources, progress)
    camera = CameraModel.from_prepared_psf(
        prepared_psf, channel_count, (channel_count, *prepared_psf.binned_size), frame.quantisation_step
    )
    camera.is_linear, camera.default_view = True, "scene"
    model = load_general_model()
    model.attach_camera(camera.eval())
    model.card = make_card(f"{DEFAULT_MODEL}, with one camera's PSF.", model)
    digest = _hash_sources(sources)
    settings = collect_settings(psf, ModelSource(DEFAULT_MODEL, None), options) | {"seed": seed}
    return Checkpoint(model, RunHistory(digest, seed, contents=digest, settings=settings))


def load_matching_checkpoint(
    path: Path, sources: Sequence[Source], psf: Source, options: AdaptOptions
) -> Checkpoint:
    checkpoint = Checkpoint.load(path)
    history = checkpoint.history
    if not checkpoint.camera.is_linear:
        raise LensreconError("is a checkpoint of `train`.", "Use another -o.", path)
    if history.pairs_digest != _hash_sources(shuffle_sources(sources, history.seed)):
        raise LensreconError("was made from other captures.", "Use --overwrite, or another -o.", path)
    given = collect_settings(psf, ModelSource(DEFAULT_MODEL, None), options)
    require_same_settings(path, given, history.settings | {"downsample": checkpoint.camera.downsample})
    require_dark_directory(path, checkpoint, given)
    return checkpoint


def _prepare_psf(
    sources: Sequence[Source], psf: Source, options: AdaptOptions, progress: Progress
) -> tuple[PreparedPsf, Frame]:
    """Uses the first readable capture. The unreadable ones are reported when they are read again."""
    readout, errors = select_non_default_options(ReadoutOptions, options), []
    for index, source in enumerate(sources[:_MAX_UNREADABLE_COUNT]):
        try:
            return prepare_dataset_psf(
                source, psf, options["downsample"], readout, progress, sources[index + 1 :]
            )
        except LensreconError as error:
            errors.append(error)
    raise errors[0]


def _focus_psf(prepared_psf: PreparedPsf, sources: Sequence[Source], progress: Progress) -> PreparedPsf:
    """Magnifies the PSF by the captures' median scale, because the fit corrects only a few percent."""
    estimate_scale, scales = ScaleEstimator(prepared_psf.psf), []
    for source in sources[:_FOCUS_SAMPLE_COUNT]:
        with contextlib.suppress(LensreconError):
            scales.append(estimate_scale(prepared_psf.read_capture(source).image))
    if prepared_psf.is_lens_like or (scale := statistics.median_low(scales or [1])) == 1:
        return prepared_psf
    prepared_psf = magnify_prepared_psf(prepared_psf, scale)
    progress.note(f"The typical capture {describe_focus(prepared_psf)}")
    return prepared_psf


def _hash_sources(sources: Sequence[Source]) -> str:
    fingerprints = map(compute_fingerprint, sources[:_HASHED_SOURCE_COUNT])
    return hashlib.sha256("/".join([str(len(sources)), *fingerprints]).encode()).hexdigest()
