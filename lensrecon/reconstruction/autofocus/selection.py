"""Selects, for each capture, the PSF of its depth."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from lensrecon.physics.magnification import magnify_psf
from lensrecon.reconstruction.autofocus.estimators import PlaneEstimator, ScaleEstimator
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.prepared_psf import PreparedPsf

# These are design choices.
_MAX_CACHED_PIXEL_COUNT, _MAX_CACHED_PSF_COUNT = 3_000_000, 24
"""Bounds on the magnified PSFs, and their operators, that a long run keeps in memory."""
_MIN_REMAINING_FRACTION = 0.05
"""A magnified PSF must keep this fraction of its sum inside the frame."""
_BACKGROUND_QUANTILE = 0.02
"""This quantile of a PSF is taken as its level outside the frame."""
_REPORTED_SCALE_CHANGE = 0.01
"""A smaller relative change in focus is not reported."""


class PsfSelector(Protocol):
    def __call__(self, image: np.ndarray, previous: PreparedPsf | None = None, /) -> PreparedPsf:
        """Returns the PSF for a binned (channels, height, width) capture.

        In a movie, `previous` is the result for the previous frame. That same object is returned unless
        another depth fits clearly better, so that focus does not jitter and frames share an operator.
        """


def make_psf_selector(planes: Sequence[PreparedPsf], focus: str | float) -> PsfSelector:
    """`focus` is "auto" or a magnification. A plane that the user chose, or a lens's PSF, is not focused."""
    first = planes[0]
    if len(planes) > 1:
        return _make_plane_selector(planes)
    if focus == "auto" and first.plane is None and not first.is_lens_like:
        return _make_scale_selector(first)
    fixed = magnify_prepared_psf(first, 1.0 if focus == "auto" else float(focus))
    return lambda image, previous=None: fixed


def _make_plane_selector(planes: Sequence[PreparedPsf]) -> PsfSelector:
    estimate_plane = PlaneEstimator([plane.psf for plane in planes])

    def select_plane(image: np.ndarray, previous: PreparedPsf | None = None) -> PreparedPsf:
        return planes[estimate_plane(image, planes.index(previous) if previous in planes else None)]

    return select_plane


def _make_scale_selector(prepared_psf: PreparedPsf) -> PsfSelector:
    estimate_scale = ScaleEstimator(prepared_psf.psf)
    cache = functools.lru_cache(compute_cache_capacity(prepared_psf))
    magnify_cached = cache(functools.partial(magnify_prepared_psf, prepared_psf))

    def select_scale(image: np.ndarray, previous: PreparedPsf | None = None) -> PreparedPsf:
        if prepared_psf.flat_field is not None:  # A fitted PSF has traces of the pattern, at a scale of 1.
            image = image * prepared_psf.flat_field
        if previous is None or not previous.focus or previous.interpretation != prepared_psf.interpretation:
            return magnify_cached(estimate_scale(image))
        scale = estimate_scale(image, previous.focus)
        return previous if scale == previous.focus else magnify_cached(scale)

    return select_scale


def magnify_prepared_psf(prepared_psf: PreparedPsf, scale: float) -> PreparedPsf:
    """Returns a copy whose PSF is magnified by `scale` about its origin, within the same frame."""
    if scale == 1:
        return dataclasses.replace(prepared_psf, focus=scale)
    psf = prepared_psf.psf
    # A PSF that fills the frame continues beyond it. Its darkest level approximates that part.
    background = np.quantile(psf[:, ::3, ::3], _BACKGROUND_QUANTILE, axis=(1, 2), keepdims=True).clip(0)
    magnified = magnify_psf(psf - background, scale) + background
    min_sums = _MIN_REMAINING_FRACTION * min(1, scale**2) * psf.sum(axis=(1, 2))
    if not (magnified.sum(axis=(1, 2)) > min_sums).all():
        problem = f"leaves its frame when it is magnified {scale:g} times."
        remedy = "Use a scale nearer 1, or take the PSF with the light centred."
        raise LensreconError(problem, remedy, prepared_psf.name)
    return dataclasses.replace(prepared_psf, psf=magnified, focus=scale)


def compute_cache_capacity(prepared_psf: PreparedPsf) -> int:
    """Returns the number of depths for which a long run keeps a PSF and an operator."""
    return max(1, min(_MAX_CACHED_PSF_COUNT, _MAX_CACHED_PIXEL_COUNT // prepared_psf.psf[0].size))


def is_same_depth(prepared_psf: PreparedPsf, reported: PreparedPsf | None) -> bool:
    """Whether a depth needs no note, given the one that was `reported` last, if any."""
    if reported is None:
        return prepared_psf.focus == 1 or (prepared_psf.focus is None and prepared_psf.plane is None)
    if prepared_psf.focus is None:
        return prepared_psf.plane == reported.plane
    return math.isclose(prepared_psf.focus, reported.focus or 1, rel_tol=_REPORTED_SCALE_CHANGE)


def describe_focus(prepared_psf: PreparedPsf) -> str:
    """Returns a note that follows a capture's name."""
    if prepared_psf.focus is None:
        return f"fits plane {prepared_psf.plane} of the stack best, which is used."
    if prepared_psf.focus == 1:
        return "is decoded with the PSF as it is."
    direction = "nearer" if prepared_psf.focus > 1 else "farther"
    return (
        f"was taken {direction} than the PSF, which is magnified {prepared_psf.focus:.3f} times to focus it."
    )
