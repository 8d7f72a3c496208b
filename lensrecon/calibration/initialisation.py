"""The first camera model from pairs: a PSF, a homography, and the pairs that do not match them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lensrecon.calibration.duplicates import select_distinct_pairs
from lensrecon.calibration.matching import UNRELATED_DISTANCE, PairMatcher
from lensrecon.calibration.pair_reader import (
    PairReader,
    build_training_psf,
    get_dark_directory,
    require_grey_or_rgb,
)
from lensrecon.calibration.psf_estimation import estimate_psf
from lensrecon.calibration.registration import CaptureTarget, ReconstructionTarget, register_truths
from lensrecon.io.pairs import Pair
from lensrecon.models.camera.model import CameraModel
from lensrecon.physics.images import apply_homography, make_normalised_grid, sample_images
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.progress import Progress
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.pictures import read_truth
from lensrecon.sensor.prepared_psf import PreparedPsf
from lensrecon.solvers.wiener import solve_wiener

INITIAL_PAIR_COUNT = 16
"""The most pairs that the first model uses. This and the next values are empirical."""
MIN_PSF_PAIR_COUNT = 4
_REGISTERED_RESULT_COUNT = 8
_IDENTITY_TOLERANCE = 0.04
"""A homography whose entries are this close to the identity's counts as aligned."""
_RIM_QUANTILE, _MAX_RIM_POSITION = 0.03, 0.8
"""The frame may cut off a PSF that has this fraction of its light beyond this distance, in half-frames."""


@torch.no_grad()
def initialise_camera_model(
    pairs: Sequence[Pair],
    prepared_psf: PreparedPsf,
    first_frame: Frame,
    has_psf: bool,
    device: torch.device,
    progress: Progress,
) -> tuple[CameraModel, PreparedPsf]:
    """Returns a model in which only the PSF and the homography are fitted, and the PSF to read pairs with.

    If `has_psf` is false, `prepared_psf` supplies only the preprocessing.
    """
    require_grey_or_rgb(len(first_frame.image), first_frame.name)
    distinct_pairs = select_distinct_pairs(pairs, INITIAL_PAIR_COUNT)  # Duplicates add no information.
    if not has_psf and len(distinct_pairs) < MIN_PSF_PAIR_COUNT:
        problem = (
            f"estimating a PSF takes {MIN_PSF_PAIR_COUNT} training pairs or more, not {len(distinct_pairs)}."
        )
        if len(distinct_pairs) < len(pairs):
            problem += " The others repeat a scene."
        raise LensreconError(
            problem, "Add pairs of other scenes, or measure the PSF.", pairs[0].raw.parents[1]
        )
    truth_shape = prepared_psf.bin_truth(read_truth(pairs[0].truth)).shape
    camera = CameraModel.from_prepared_psf(
        prepared_psf, len(first_frame.image), truth_shape, first_frame.quantisation_step
    ).to(device)
    dark_directory = get_dark_directory(prepared_psf.readout.get("dark"))
    prepared_psf = build_training_psf(camera, prepared_psf.name, dark_directory)
    captures, truths = PairReader(prepared_psf, camera).read_batch(distinct_pairs, INITIAL_PAIR_COUNT)
    # Registration is a search over thumbnails in small steps, so it runs on the CPU.
    grey_truths = truths.mean(dim=1).cpu()
    if has_psf:
        grey_captures = captures[:_REGISTERED_RESULT_COUNT].mean(dim=1, keepdim=True)
        results = solve_wiener(camera.build_operator(), grey_captures).mean(dim=1).cpu()
        homography = register_truths(ReconstructionTarget, results, grey_truths[: len(results)])
    else:
        progress.note("Estimating the PSF from the pairs.")
        homography = register_truths(CaptureTarget, captures.mean(dim=1).cpu(), grey_truths)
        camera.psf, homography = _estimate_centred_psf(homography, captures, camera.match_channels(truths))
    camera.rendering.homography.copy_(homography)
    if not _is_identity(homography) and camera.psf.sum() > 0:
        progress.note(_describe_homography(homography, camera))
    return camera, prepared_psf


def _estimate_centred_psf(homography: Tensor, captures: Tensor, truths: Tensor) -> tuple[Tensor, Tensor]:
    """Returns a (1, height, width) PSF, and `homography` with the translation that belongs to it.

    Pairs cannot tell a translation from a shift of the PSF. So the truth is centred in the frame, unless that
    puts one side of the PSF at the frame's edge; the PSF is then centred. Aligned truths stay as they are.
    """
    grid = make_normalised_grid((captures.shape[-2], captures.shape[-1]), captures.device)

    def estimate_registered_psf(homography: Tensor) -> Tensor:
        points = apply_homography(torch.linalg.inv(homography).to(grid), grid)
        return estimate_psf(sample_images(truths, points, "bicubic", "zeros"), captures)

    if _is_identity(homography[:, :2]):
        return estimate_registered_psf(torch.eye(3)), torch.eye(3)
    homography = _translate_homography(homography, -homography[:2, 2] / homography[2, 2])
    psf = estimate_registered_psf(homography)
    offset = torch.tensor([_measure_cutoff_offset(psf[0].sum(dim=axis)) for axis in (0, 1)])
    if not offset.any():
        return psf, homography
    homography = _translate_homography(homography, offset)
    return estimate_registered_psf(homography), homography


def _measure_cutoff_offset(profile: Tensor) -> float:
    """Returns the middle of a (length,) profile in half-frames if one end is at the frame's edge, or 0."""
    cumulative = profile.cumsum(dim=0) / profile.sum()
    start, end = (
        2 * float((cumulative < quantile).float().mean()) - 1
        for quantile in (_RIM_QUANTILE, 1 - _RIM_QUANTILE)
    )
    return (start + end) / 2 if (start < -_MAX_RIM_POSITION) != (end > _MAX_RIM_POSITION) else 0.0


def _translate_homography(homography: Tensor, offset: Tensor) -> Tensor:
    """Adds a (2,) `offset` to the points that a (3, 3) homography gives."""
    return torch.cat([homography[:2] + offset[:, None] * homography[2], homography[2:]])


def build_matcher(camera: CameraModel, reader: PairReader, pairs: Sequence[Pair]) -> PairMatcher:
    """Raises `LensreconError` if most of the captures do not show their truths."""
    if camera.psf.sum() > 0:
        distinct_pairs = select_distinct_pairs(pairs, INITIAL_PAIR_COUNT)
        matcher = PairMatcher(camera, *reader.read_batch(distinct_pairs, INITIAL_PAIR_COUNT))
        if matcher.typical_distance < UNRELATED_DISTANCE:
            return matcher
    raise LensreconError(
        "the captures do not show what the truths do.",
        "Check that each pair shares its name, that raw/ and truth/ are not swapped, and that the PSF or "
        "weights are this camera's. A pattern that binning blurs away needs a measured PSF.",
        pairs[0].raw.parents[1],
    )


@torch.no_grad()
def filter_matching_pairs(
    matcher: PairMatcher, reader: PairReader, pairs: Sequence[Pair], progress: Progress
) -> list[Pair]:
    """Returns the pairs whose capture shows its truth, and reports each of the others."""
    matching_pairs = []
    for pair in pairs:
        if matcher.is_match(*reader.read_pair(pair)):
            matching_pairs.append(pair)
        else:
            progress.note(format_mismatch_note(pair))
    return matching_pairs


def format_mismatch_note(pair: Pair) -> str:
    return f"{pair.raw}: does not show the same scene as {pair.truth}, so it is skipped."


def _is_identity(columns: Tensor) -> bool:
    """Takes the first two or three columns of a (3, 3) homography."""
    return bool((columns - torch.eye(3, columns.shape[1])).abs().max() < _IDENTITY_TOLERANCE)


def _describe_homography(homography: Tensor, camera: CameraModel) -> str:
    height, width = camera.frame_shape
    (xx, xy, x), (yx, yy, y) = (homography[:2] * torch.tensor([[width], [height]])).tolist()
    mirrored = "mirrored, " if xx * yy < xy * yx else ""
    return (
        f"The truth is {mirrored}rotated by {round(math.degrees(math.atan2(-xy, yy)))} degrees, and covers "
        f"{math.hypot(xy, yy):.0f}x{math.hypot(xx, yx):.0f} pixels around row {(y + height) / 2:.0f}, "
        f"column {(x + width) / 2:.0f} of the frame."
    )
