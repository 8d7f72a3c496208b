"""`check`: every finding on a PSF, its captures and its pairs, and a picture of them."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Unpack

from lensrecon.diagnosis.camera_diagnostics import CameraDiagnostics
from lensrecon.diagnosis.check_sheet import draw_check_sheet
from lensrecon.diagnosis.findings import describe_resolution, diagnose_psf
from lensrecon.diagnosis.options import CheckOptions
from lensrecon.diagnosis.pair_lag import diagnose_pairs
from lensrecon.io.captures import find_captures
from lensrecon.io.filesystem import require_picture_suffix
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.pairs import find_pair_subdirectories, find_psf
from lensrecon.io.sources import Source, Sources, filter_paths, get_path, get_source_name
from lensrecon.io.video.movies import Movie, sample_frames
from lensrecon.models.registry import MODELS
from lensrecon.reconstruction.capture_reader import CaptureReader
from lensrecon.reconstruction.options import ReconstructOptions
from lensrecon.reconstruction.pipeline import ReconstructionPipeline
from lensrecon.reconstruction.video.unlit_frames import UnlitFrameDetector
from lensrecon.runtime.errors import BlackFrameError, Finding, LensreconError
from lensrecon.runtime.options import select_non_default_options, validate_options
from lensrecon.runtime.progress import SILENT, Progress
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.interpretation import Interpretation
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf
from lensrecon.sensor.psf_stack import PsfStack, expand_psf_sources

_MAX_PREVIEW_COUNT = 4
"""The number of captures in the picture."""
_CHECKED_FRAME_COUNT = 16
"""The number of evenly spaced frames of a movie that are checked."""


def check(
    psf: Sources | None,
    raws: Source | Sequence[Source] = (),
    *,
    progress: Progress = SILENT,
    **options: Unpack[CheckOptions],
) -> list[Finding]:
    """Returns the findings on a PSF and on captures. An unreadable capture is a finding too.

    Args:
        psf: One PSF or a stack. With a directory of pairs it may be None, which takes that directory's PSF.
        raws: Captures, as files, arrays, movies or directories; and directories of pairs.
        progress: Receives the fraction of the captures that has been checked.
        options: Those of `lensrecon check`. `output` names a picture to save.
    """
    options = validate_options(CheckOptions, options, "check")
    readout = select_non_default_options(ReadoutOptions, options)
    given: list[Any] = [raws] if get_path(raws) or hasattr(raws, "shape") else [*raws]  # type: ignore[misc]
    paths, arrays = filter_paths(*given), [raw for raw in given if get_path(raw) is None]
    layouts = {path: layout for path in paths if (layout := find_pair_subdirectories(path))}
    if psf is None and layouts:
        psf = find_psf(next(iter(layouts)))
    if psf is None and (not layouts or len(layouts) < len(given) or options["output"] is not None):
        raise LensreconError(
            "check needs the camera's PSF, except to test pairs for a lag.", "Give it with --psf."
        )

    other_inputs = filter_paths(*expand_psf_sources(psf), options["dark"])
    capture_paths = [layouts[path][0] if path in layouts else path for path in paths]
    files = find_captures(capture_paths, other_inputs, MODELS, include_videos=True)
    truth_directories = [truth_directory for _, truth_directory in layouts.values()]
    guard = WriteGuard([*other_inputs, *files, *truth_directories], options["overwrite"])
    output = None if options["output"] is None else Path(options["output"])
    if output is not None:
        require_picture_suffix(output)
        guard.prepare([output])

    findings = []
    if psf is not None:
        pipeline_options = select_non_default_options(ReconstructOptions, {**options, "device": "cpu"})
        pipeline = ReconstructionPipeline(psf, "wiener", pipeline_options, SILENT, CameraDiagnostics())
        psfs = pipeline.reader.psfs
        assert psfs is not None
        capture_findings, captures = _check_captures(pipeline, [*files, *arrays], progress)
        interpretation = captures[-1].prepared_psf.interpretation if captures else None
        findings = [*_check_psfs(psfs, readout, interpretation), *capture_findings]
        if output is not None:
            prepared_psf = _prepare_psf(psfs.middle_frame, readout, interpretation)
            previews = [pipeline.solve_batch([capture])[0] for capture in captures]
            guard.write_image(output, draw_check_sheet(psfs.middle_frame, prepared_psf, previews))
    for directory in layouts:
        findings += diagnose_pairs(directory, readout)
    return list(dict.fromkeys(findings))


def _prepare_psf(psf: Frame, readout: ReadoutOptions, interpretation: Interpretation | None) -> PreparedPsf:
    return PreparedPsf.from_psf(psf, "auto", readout | {"dark": None}, interpretation=interpretation)


def _check_psfs(
    psfs: PsfStack, readout: ReadoutOptions, interpretation: Interpretation | None
) -> list[Finding]:
    """Diagnoses each plane. Of the notes that planes share, only the middle plane's are kept."""
    interpretation = interpretation or Interpretation.from_options(psfs.middle_frame, readout)
    first_name = next(iter(psfs)).name
    findings = interpretation.list_findings(psfs.middle_frame.name, readout)
    for index, frame in enumerate(psfs):
        if len(psfs) > 1 and first_name == psfs.middle_frame.name:  # The pages of one file.
            frame = frame._replace(name=f"{frame.name} (plane {index})")
        prepared_psf = _prepare_psf(frame, readout, interpretation)
        is_middle = index == len(psfs) // 2
        findings += [finding for finding in diagnose_psf(frame, prepared_psf) if finding.serious or is_middle]
        findings.append(describe_resolution(prepared_psf))
    return findings


def _check_captures(
    pipeline: ReconstructionPipeline, sources: Sequence[Source], progress: Progress
) -> tuple[list[Finding], list[Capture]]:
    """Returns the findings, with those on the interpretation first, and the captures to preview."""
    interpretation_findings: list[Finding] = []
    findings: list[Finding] = []
    previewed: list[Capture] = []
    for index, source in enumerate(sources):
        source_findings, captures = _check_source(pipeline, source)
        findings += source_findings
        for capture in captures:
            prepared_psf = capture.prepared_psf
            interpretation_findings += prepared_psf.interpretation.list_findings(
                prepared_psf.name, prepared_psf.readout
            )
        previewed = [*previewed, *captures][:_MAX_PREVIEW_COUNT]
        progress.advance((index + 1) / len(sources))
    return [*interpretation_findings, *findings], previewed


def _sample_lit_frames(reader: CaptureReader, movie: Movie) -> Iterator[Source]:
    """Yields evenly spaced frames, except those in which a light that is on in other frames is off."""
    list_samples = functools.partial(sample_frames, movie, _CHECKED_FRAME_COUNT)
    detector = UnlitFrameDetector(functools.partial(reader.read_samples, list_samples))
    detector.add_samples()
    for source in list_samples():
        parts = []
        with contextlib.suppress(LensreconError):  # The caller reports an unreadable frame.
            parts = [*reader.bin_frame(reader.read_movie_frame(source))]
        if not (parts and all(map(detector.is_unlit, parts))):
            yield source


def _check_source(pipeline: ReconstructionPipeline, source: Source) -> tuple[list[Finding], list[Capture]]:
    """Returns a still's or a movie's findings, one for each topic, and its first and last captures."""
    movie = pipeline.reader.find_movie(source)
    findings, black_frame_findings, captures = list[Finding](), list[Finding](), list[Capture]()
    for frame_source in _sample_lit_frames(pipeline.reader, movie) if movie else [source]:
        try:
            capture = pipeline.read_capture(frame_source)
        except LensreconError as error:
            finding = Finding(
                get_source_name(frame_source, "capture"), "unusable", True, error.problem, error.remedy
            )
            (black_frame_findings if isinstance(error, BlackFrameError) else findings).append(finding)
        else:
            findings += capture.findings
            captures = [*captures[:1], capture]
    if not captures:  # Otherwise it is a movie that fades to black.
        findings += black_frame_findings
    first_findings: dict[tuple[str, bool], Finding] = {}
    for finding in findings:
        first_findings.setdefault((finding.topic, finding.serious), finding)
    return list(first_findings.values()), captures
