"""Scores several methods on a list of pairs, reading each pair once."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lensrecon.calibration.pair_reader import resize_truth
from lensrecon.evaluation.display import DisplayModel, fit_display
from lensrecon.evaluation.gallery import GalleryRow, make_gallery_row
from lensrecon.evaluation.lpips import Lpips
from lensrecon.evaluation.methods import CaptureFile, DirectoryMethod, Method, MethodResult, ModelMethod
from lensrecon.evaluation.options import EvaluateOptions
from lensrecon.evaluation.scores import (
    PROFILE_ZONE_COUNT,
    ImageScore,
    Score,
    compute_image_score,
    compute_rms_level,
    convert_channels,
    mark_blank_truths,
    prepare_for_scoring,
)
from lensrecon.io.formats.layout import format_size
from lensrecon.io.pairs import Pair
from lensrecon.reconstruction.pipeline import select_evenly
from lensrecon.reconstruction.postprocess import crop_image
from lensrecon.reconstruction.worker_pool import map_parallel
from lensrecon.runtime.devices import select_device
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.options import select_non_default_options
from lensrecon.runtime.progress import Progress
from lensrecon.sensor.binning import bin_image, find_integer_factor
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.sensor.pictures import read_truth

MAX_FIT_PAIR_COUNT = 32
MIN_FIT_PAIR_COUNT = 4
MAX_FIT_SAMPLE_COUNT = 64_000_000
"""Between those pair counts, the display fit keeps this many float32 samples for each method: 256 MB.

All three are design choices.
"""
MIN_SCORED_SIDE_PIXELS = 2 * PROFILE_ZONE_COUNT
"""Gives each zone of the profile at least one pixel."""
MAX_UNSCALED_MEAN = 4.0
"""A result with a higher mean cannot be on a scale where white is 1. An empirical choice."""
_PARALLEL_BATCH_SIZE = 32
"""Pairs between two progress reports, when saved results are scored on several threads."""
_FIT_DISPLAY_REMEDY = "Use --fit-display, which registers the results to the truth."


class LoadedPair(NamedTuple):
    pair: Pair
    truth: np.ndarray
    """(channels, height, width), from 0 to 1."""
    results: dict[str, MethodResult]
    """By method name. It is empty if the truth is all zero, because that capture may hold no signal."""
    capture: np.ndarray | None
    """(channels, height, width), if the pair is in the gallery."""


class ScoredPair(NamedTuple):
    truth_rms_level: float
    scores: dict[str, ImageScore]
    gallery_row: GalleryRow | None


class Evaluator:
    """Scores `methods`, which are keyed by the name to report."""

    def __init__(self, methods: Mapping[str, Method], options: EvaluateOptions, progress: Progress) -> None:
        self._methods = methods
        self._gallery_pairs: set[Pair] = set()
        self._options = options
        self._progress = progress
        self._readout = select_non_default_options(ReadoutOptions, options)
        self._device = select_device(options["device"], progress)
        self._lpips = Lpips(options["lpips"]).to(self._device) if options["lpips"] else None
        self._displays: dict[str, DisplayModel] = {}
        self._display_reference: LoadedPair | None = None

    def score_pairs(
        self, pairs: Sequence[Pair], gallery_row_count: int
    ) -> tuple[list[Score], list[GalleryRow]]:
        """Returns each method's scores and the gallery, both without the pairs whose truth is blank."""
        self._gallery_pairs = set(select_evenly(pairs, gallery_row_count))
        scored_pairs: dict[Pair, ScoredPair] = {}
        for pair, scored_pair in self._iterate_scored_pairs(pairs):
            scored_pairs[pair] = scored_pair
            self._progress.advance(len(scored_pairs) / len(pairs))

        is_blank = mark_blank_truths([scored_pairs[pair].truth_rms_level for pair in pairs])
        if all(is_blank):
            problem = "every truth is black where it is scored."
            raise LensreconError(problem, "Check the truths, and any --crop.", pairs[0].truth.parent)
        for pair in itertools.compress(pairs, is_blank):
            self._progress.note(f"{pair.truth}: is black where it is scored, so it is left out.")
        included_pairs = [
            scored_pairs[pair] for pair, blank in zip(pairs, is_blank, strict=True) if not blank
        ]
        scores = []
        for name in self._methods:
            image_scores = [scored.scores[name] for scored in included_pairs]
            scores.append(Score.from_image_scores(name, image_scores, self._options["lpips"]))
        gallery_rows = [scored.gallery_row for scored in included_pairs if scored.gallery_row]
        if gallery_row_count and not gallery_rows:  # Every selected pair was blank.
            pair = pairs[is_blank.index(False)]
            self._gallery_pairs = {pair}
            if gallery_row := self._score_pair(self._load_pair(pair)).gallery_row:
                gallery_rows.append(gallery_row)
        return scores, gallery_rows

    def _iterate_scored_pairs(self, pairs: Sequence[Pair]) -> Iterator[tuple[Pair, ScoredPair]]:
        """Yields every pair once. Those that the display fit uses come first."""
        if self._options["fit_display"]:
            loaded_pairs = self._load_fit_pairs(pairs)
            self._fit_displays([loaded for loaded in loaded_pairs.values() if loaded.results])
            pairs = [pair for pair in pairs if pair not in loaded_pairs]
            while loaded_pairs:
                pair, loaded = loaded_pairs.popitem()
                yield pair, self._score_pair(loaded)

        def load_and_score(pair: Pair) -> tuple[Pair, ScoredPair]:
            return pair, self._score_pair(self._load_pair(pair))

        # Solvers use all cores themselves, are timed, and may not be thread-safe.
        if all(isinstance(method, DirectoryMethod) for method in self._methods.values()):
            for batch in itertools.batched(pairs, _PARALLEL_BATCH_SIZE, strict=False):
                yield from map_parallel(load_and_score, batch)
        else:
            yield from map(load_and_score, pairs)

    def _load_pair(self, pair: Pair) -> LoadedPair:
        truth = read_truth(pair.truth)
        if not truth.any():
            return LoadedPair(pair, truth, {}, None)
        capture_file = CaptureFile(pair.raw, self._readout)
        results = {
            name: method.compute_result(capture_file, len(truth)) for name, method in self._methods.items()
        }
        capture = capture_file.read_image() if pair in self._gallery_pairs else None
        return LoadedPair(pair, truth, results, capture)

    def _load_fit_pairs(self, pairs: Sequence[Pair]) -> dict[Pair, LoadedPair]:
        """Loads evenly spaced pairs, and then any others, until enough have a truth that is not all zero."""
        loaded_pairs = {}
        usable_count = sample_count = 0
        for pair in dict.fromkeys([*select_evenly(pairs, MAX_FIT_PAIR_COUNT), *pairs]):
            loaded = loaded_pairs[pair] = self._load_pair(pair)
            if loaded.results:
                usable_count += 1
                sample_count += loaded.truth.size
                sample_count += max(result.image.size for result in loaded.results.values())
            is_memory_full = sample_count > MAX_FIT_SAMPLE_COUNT and usable_count >= MIN_FIT_PAIR_COUNT
            if usable_count == MAX_FIT_PAIR_COUNT or is_memory_full:
                break
        return loaded_pairs

    def _fit_displays(self, loaded_pairs: Sequence[LoadedPair]) -> None:
        rms_levels = [compute_rms_level(torch.from_numpy(loaded.truth)) for loaded in loaded_pairs]
        is_blank = mark_blank_truths(rms_levels)
        loaded_pairs = [loaded for loaded, blank in zip(loaded_pairs, is_blank, strict=True) if not blank]
        if not loaded_pairs:
            return
        reference = self._display_reference = loaded_pairs[0]
        # An invalid crop must raise its error before the fit uses it.
        self._crop_scored_region(reference.pair, torch.from_numpy(reference.truth))
        for name in self._methods:
            image_pairs = [self._match_reference(loaded, name) for loaded in loaded_pairs]
            results, truths = map(torch.stack, zip(*image_pairs, strict=True))
            self._displays[name] = fit_display(results, truths, self._options["crop"])

    def _match_reference(self, loaded: LoadedPair, name: str) -> tuple[Tensor, Tensor]:
        """Returns an uncropped (channels, height, width) result and truth, shaped as the reference pair."""
        assert self._display_reference is not None
        expected_shape = self._display_reference.results[name].image.shape
        result = loaded.results[name].image
        if result.shape[1:] != expected_shape[1:]:
            raise LensreconError(
                f"{name} gives {format_size(result.shape)} here, but {format_size(expected_shape)} for "
                f"{self._display_reference.pair.raw.name}.",
                "--fit-display fits one geometry, so all results of a method must have one size.",
                loaded.pair.raw,
            )
        truth_shape = self._display_reference.truth.shape
        truth = resize_truth(loaded.pair, torch.from_numpy(loaded.truth), truth_shape[1:])
        channel_count = truth_shape[0] if truth_shape[0] == expected_shape[0] else 1
        truth = convert_channels(truth, channel_count)
        return convert_channels(torch.from_numpy(result), channel_count), truth

    def _score_pair(self, loaded: LoadedPair) -> ScoredPair:
        if not loaded.results:
            return ScoredPair(0.0, {}, None)
        scores, scored_results = {}, []
        for name, method_result in loaded.results.items():
            result, truth = self._prepare_images(loaded, name)
            scores[name] = compute_image_score(
                loaded.pair.raw.stem, result, truth, method_result.seconds, self._lpips
            )
            scored_results.append(result)
        gallery_row = None
        if loaded.capture is not None:
            gallery_row = make_gallery_row(torch.from_numpy(loaded.capture), truth, scored_results, scores)
        return ScoredPair(compute_rms_level(truth), scores, gallery_row)

    def _prepare_images(self, loaded: LoadedPair, name: str) -> tuple[Tensor, Tensor]:
        """Returns the scored (channels, height, width) regions of a result and the truth, from 0 to 1."""
        if self._options["fit_display"]:
            result, truth = self._match_reference(loaded, name)
            truth = self._crop_scored_region(loaded.pair, truth)
            return self._displays[name].render_result(result, truth).to(self._device), truth.to(self._device)

        result = self._crop_scored_region(loaded.pair, torch.from_numpy(loaded.results[name].image))
        truth = self._crop_scored_region(loaded.pair, self._resize_truth(loaded, name))
        needs_unit_scale = not (self._options["fit_gain"] or isinstance(self._methods[name], ModelMethod))
        if needs_unit_scale and (mean := float(result.mean())) > MAX_UNSCALED_MEAN:
            problem = f"{name} gives a mean of {mean:.3g}, but white is 1."
            raise LensreconError(problem, "Scale the results, or use --fit-gain.", loaded.pair.raw)
        return prepare_for_scoring(result.to(self._device), truth.to(self._device), self._options["fit_gain"])

    def _resize_truth(self, loaded: LoadedPair, name: str) -> Tensor:
        """Returns the (channels, height, width) truth at the size of one method's result."""
        result, _, prepared_psf = loaded.results[name]
        if prepared_psf is not None:
            truth = prepared_psf.bin_truth(loaded.truth)
        else:
            factor = find_integer_factor(loaded.truth.shape[1:], result.shape[1:]) or 1
            truth = bin_image(loaded.truth, factor)
        if not self._methods[name].is_calibrated and truth.shape[1:] != result.shape[1:]:
            problem = f"is {format_size(truth.shape)}, but {name} gives {format_size(result.shape)}."
            raise LensreconError(problem, _FIT_DISPLAY_REMEDY, loaded.pair.truth)
        return resize_truth(loaded.pair, torch.from_numpy(truth), result.shape[1:])

    def _crop_scored_region(self, pair: Pair, image: Tensor) -> Tensor:
        """Applies the `crop` option to a (channels, height, width) image on the CPU."""
        region = crop_image(image.numpy(), self._options["crop"])
        if min(region.shape[1:]) < MIN_SCORED_SIDE_PIXELS:
            problem = f"{format_size(region.shape)} pixels are too few to score."
            raise LensreconError(problem, f"Keep at least {MIN_SCORED_SIDE_PIXELS} a side.", pair.truth)
        return torch.from_numpy(region)
