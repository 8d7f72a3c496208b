"""Verifies that a run resumes with the pairs and the options with which it started."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lensrecon.calibration.initialisation import build_matcher
from lensrecon.calibration.pair_reader import PairReader
from lensrecon.io.output.provenance import compute_fingerprint, to_json_values
from lensrecon.io.pairs import Pair, find_psf
from lensrecon.io.sources import Source
from lensrecon.models.camera.model import CameraModel
from lensrecon.models.registry import DEFAULT_MODEL
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import format_flag, get_declared_options, select_non_default_options
from lensrecon.sensor.frames import Frame, read_frame
from lensrecon.sensor.options import BinningOptions, CaptureReadoutOptions, ReadoutOptions
from lensrecon.sensor.prepared_psf import PreparedPsf
from lensrecon.training.losses.catalogue import needs_aligned_pairs
from lensrecon.training.options import RecipeOptions, TrainOptions
from lensrecon.training.run.checkpoint import Checkpoint, RunHistory
from lensrecon.training.run.initial_model import ModelSource
from lensrecon.training.run.validation import PRECHECKED_PAIR_COUNT, shuffle_pairs

type Settings = dict[str, Any]
"""The JSON values of the options that a run cannot change, with a fingerprint in place of each file."""

_DIRECTORY_PSF_KEY = "folders_psf"
"""The stored key for the fingerprint of a PSF that was found among the pairs."""
_FILE_OPTIONS = ("psf", "dark", "model")
_MIN_PSF_CORRELATION = 0.3
"""Between the gradients of a fitted PSF and of the PSF that it started from. An empirical choice."""
_TRANSFER_REMEDY = "To start from it, give it as --model with another -o."


def make_other_pairs_error(checkpoint_path: Path) -> LensreconError:
    return LensreconError("was made from other pairs.", _TRANSFER_REMEDY, checkpoint_path)


def create_history(
    pairs: Sequence[Pair], directory: Path, psf: Source | None, source: ModelSource, options: TrainOptions
) -> RunHistory:
    seed = options["seed"] or 0
    recipe = dict[str, Any](select_non_default_options(RecipeOptions, options))
    settings = collect_settings(psf, source, options)
    if psf is None and (directory_psf := find_psf(directory)):
        settings |= dict.fromkeys(("psf", _DIRECTORY_PSF_KEY), compute_fingerprint(directory_psf))
    return RunHistory(
        _hash_names(pairs), seed, **recipe, contents=_hash_contents(pairs, seed), settings=settings
    )


def load_matching_checkpoint(
    path: Path,
    pairs: Sequence[Pair],
    directory: Path,
    psf: Source | None,
    source: ModelSource,
    options: TrainOptions,
) -> Checkpoint:
    """An omitted option keeps the run's value. One that is given must equal it."""
    checkpoint = Checkpoint.load(path)
    history = checkpoint.history
    has_same_contents = history.contents in (None, _hash_contents(pairs, history.seed))
    if history.pairs_digest != _hash_names(pairs) or not has_same_contents:
        raise make_other_pairs_error(path)
    readout = select_non_default_options(ReadoutOptions, options)
    psf_frame = None if psf is None else read_frame(psf, "PSF", readout)
    given, saved = collect_settings(psf, source, options), _collect_saved_settings(checkpoint)
    if history.contents is None:
        if needs_aligned_pairs(history.loss):
            _require_same_camera(path, checkpoint.camera, shuffle_pairs(pairs, history.seed))
        saved = _infer_missing_settings(checkpoint, given, saved, psf_frame, readout)
        if source.weights is None and source.name != checkpoint.model.architecture:
            saved["model"] = checkpoint.model.architecture
    directory_psf = find_psf(directory) if psf is None and _DIRECTORY_PSF_KEY in saved else None
    if directory_psf and compute_fingerprint(directory_psf) != saved[_DIRECTORY_PSF_KEY]:
        raise LensreconError(f"was made with another PSF than {directory_psf}.", _TRANSFER_REMEDY, path)
    require_same_settings(path, given, saved)
    require_dark_directory(path, checkpoint, given)
    return checkpoint


def require_dark_directory(checkpoint_path: Path, checkpoint: Checkpoint, given: Settings) -> None:
    """A checkpoint stores a single dark frame, but a directory of them must be given again."""
    if "dark" in checkpoint.history.settings and checkpoint.camera.ambient is None and "dark" not in given:
        raise LensreconError(
            "was made with a --dark directory.", "Give the same directory to resume.", checkpoint_path
        )


def require_same_settings(checkpoint_path: Path, given: Settings, saved: Settings) -> None:
    for name, value in given.items():
        if saved.get(name) != value:
            raise LensreconError(
                f"was made {_describe_setting(name, saved.get(name))}.",
                f"Omit {format_flag(name)} to resume, or start a new run with another -o.",
                checkpoint_path,
            )


def collect_settings(psf: Source | None, source: ModelSource, options: Mapping[str, Any]) -> Settings:
    """Returns the settings that the user gave."""
    settings: Settings = {}
    for group in (RecipeOptions, BinningOptions, ReadoutOptions):
        settings.update(select_non_default_options(group, options))
    settings |= {"seed": options["seed"], "widths": options.get("widths"), "psf": psf}
    if source.name != DEFAULT_MODEL:
        settings["model"] = compute_fingerprint(source.weights) if source.weights else source.name
    for name in ("psf", "dark"):
        if settings.get(name) is not None:
            settings[name] = compute_fingerprint(settings[name])
    return _normalise_settings(settings)


def _collect_saved_settings(checkpoint: Checkpoint) -> Settings:
    history, camera = checkpoint.history, checkpoint.camera
    effective = {name: getattr(history, name) for name in (*get_declared_options(RecipeOptions), "seed")}
    effective |= {"widths": checkpoint.model.widths, "downsample": camera.downsample}
    return _normalise_settings({**camera.readout, **history.settings, **effective})


def _normalise_settings(settings: Settings) -> Settings:
    settings = {name: value for name, value in settings.items() if value is not None}
    if "bayer" in settings:
        settings["bayer"] = settings["bayer"].upper()
    return to_json_values(settings)


def _describe_setting(name: str, value: Any) -> str:
    flag = format_flag(name)
    if name in _FILE_OPTIONS:
        return f"with another {flag}" if value or name == "model" else f"without this {flag}"
    if value is None:
        return f"without {flag}"
    return f"with {flag} {','.join(map(str, value)) if isinstance(value, list) else value}"


def _hash_names(pairs: Sequence[Pair]) -> str:
    return hashlib.sha256(b"/".join(os.fsencode(pair.raw.stem) for pair in pairs)).hexdigest()


def _hash_contents(pairs: Sequence[Pair], seed: int) -> str:
    """In a large directory, it covers the validation pairs and a random sample of the others."""
    paths = (path for pair in shuffle_pairs(pairs, seed)[:PRECHECKED_PAIR_COUNT] for path in pair)
    return hashlib.sha256("/".join(map(compute_fingerprint, paths)).encode()).hexdigest()


def _infer_missing_settings(
    checkpoint: Checkpoint, given: Settings, saved: Settings, psf_frame: Frame | None, readout: ReadoutOptions
) -> Settings:
    """Completes an older checkpoint, which has no fingerprints, by comparing the files with its camera."""
    camera, stored_names = checkpoint.camera, get_declared_options(CaptureReadoutOptions)
    saved = {name: value for name, value in given.items() if name not in stored_names} | saved
    if "dark" in given and _has_same_dark_frame(camera, readout):
        saved["dark"] = given["dark"]
    if psf_frame and not _is_similar_psf(PreparedPsf.from_psf(psf_frame, camera.downsample, {}), camera):
        saved["psf"] = "another"
    return saved


def _require_same_camera(checkpoint_path: Path, camera: CameraModel, pairs: Sequence[Pair]) -> None:
    try:
        build_matcher(camera, PairReader(camera.build_prepared_psf("this camera"), camera), pairs)
    except LensreconError as error:
        raise make_other_pairs_error(checkpoint_path) from error


def _has_same_dark_frame(camera: CameraModel, readout: ReadoutOptions) -> bool:
    stored, given = (
        camera.build_prepared_psf("", overrides=overrides).dark_frame for overrides in (None, readout)
    )
    return (
        stored is not None
        and given is not None
        and stored.shape == given.shape
        and np.allclose(stored, given)
    )


def _is_similar_psf(prepared_psf: PreparedPsf, camera: CameraModel) -> bool:
    """A PSF of another size cannot be compared, and is accepted."""
    fitted, given = camera.build_prepared_psf("").psf.mean(axis=0), prepared_psf.psf.mean(axis=0)
    if fitted.shape != given.shape:
        return True
    return np.corrcoef(np.diff(fitted).ravel(), np.diff(given).ravel())[0, 1] > _MIN_PSF_CORRELATION
