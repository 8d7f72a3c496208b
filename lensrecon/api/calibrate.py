"""`calibrate`: a PSF from pairs, without a point source."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Unpack

import numpy as np
from torch import Tensor

from lensrecon.calibration.dehazing import dehaze_psf
from lensrecon.calibration.initialisation import build_matcher, filter_matching_pairs, initialise_camera_model
from lensrecon.calibration.optics_setup import add_optics
from lensrecon.calibration.options import CalibrateOptions
from lensrecon.calibration.pair_reader import MAX_BATCH_PAIR_COUNT, PairReader
from lensrecon.calibration.paired_fit import PairedFit
from lensrecon.diagnosis.dataset import prepare_dataset_psf
from lensrecon.evaluation.scores import score_image
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.images import to_interleaved
from lensrecon.io.output.locks import lock_output
from lensrecon.io.pairs import Pair, find_pairs
from lensrecon.io.sources import PathLike, filter_paths
from lensrecon.runtime.devices import select_device
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.isolation import isolate_torch_state
from lensrecon.runtime.options import select_non_default_options, validate_options
from lensrecon.runtime.progress import SILENT, Progress
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.training.run.validation import shuffle_pairs

PHASE_COUNT = 3
MAX_STEPS_PER_PAIR = 5
"""In each phase. More steps would overfit a few pairs. Both values are empirical."""


@isolate_torch_state()
def calibrate(
    pairs: PathLike,
    output: PathLike | None = None,
    *,
    progress: Progress = SILENT,
    **options: Unpack[CalibrateOptions],
) -> np.ndarray:
    """Returns a (height, width) PSF with a peak of 1, and saves it to any `output`. It ignores `psf.*`."""
    options = validate_options(CalibrateOptions, options, "calibrate")
    all_pairs = find_pairs(Path(pairs))
    if output is None:
        return _fit_psf(all_pairs, options, progress)
    path = Path(output)
    if path.suffix.lower() not in (".npy", ".tif", ".tiff"):
        raise LensreconError("a PSF needs the precision of .npy or .tiff.", "Choose another -o.", path)
    guard = WriteGuard(filter_paths(options["dark"], *itertools.chain(*all_pairs)), options["overwrite"])
    guard.prepare([path])
    with lock_output(path):
        psf = _fit_psf(all_pairs, options, progress)
        guard.write_image(path, psf, provenance=None)
    return psf


def _fit_psf(all_pairs: list[Pair], options: CalibrateOptions, progress: Progress) -> np.ndarray:
    seed, device = options["seed"], select_device(options["device"], progress)
    pairs = shuffle_pairs(all_pairs, seed)[:MAX_BATCH_PAIR_COUNT]
    readout = select_non_default_options(ReadoutOptions, options)
    prepared_psf, frame = prepare_dataset_psf(pairs[0].raw, None, options["downsample"], readout, progress)
    camera, prepared_psf = initialise_camera_model(pairs, prepared_psf, frame, False, device, progress)
    reader = PairReader(prepared_psf, camera)
    pairs = filter_matching_pairs(build_matcher(camera, reader, pairs), reader, pairs, progress)
    add_optics(camera, seed)
    phase_indices = itertools.count()

    def iterate_steps(step_count: int, time_fraction: float) -> Iterator[float]:
        phase_index, step_count = next(phase_indices), min(step_count, MAX_STEPS_PER_PAIR * len(pairs))
        for step in range(step_count):
            progress.advance((phase_index + step / step_count) * time_fraction)
            yield step / step_count

    captures, truths = reader.read_batch(pairs)
    PairedFit(camera, captures, truths, seed).fit_camera(iterate_steps, PHASE_COUNT)
    psf = to_interleaved(dehaze_psf(camera, captures, truths, _compute_gain_fitted_psnr).cpu().numpy())
    if not 0 < psf.max() < np.inf:
        raise LensreconError(
            "no PSF fits these pairs.", "Add pairs of varied scenes.", pairs[0].raw.parents[1]
        )
    return psf / psf.max()


def _compute_gain_fitted_psnr(result: Tensor, truth: Tensor) -> float:
    return score_image(result, truth, fit_gain=True)[0]
