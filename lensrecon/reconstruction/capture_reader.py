"""Turns sources into captures: all that precedes a solver, for stills, movies and volumes alike."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from lensrecon.io.pixel_formats import BAYER_PATTERNS
from lensrecon.io.sources import Source, get_path
from lensrecon.io.video.movies import Movie, find_movie
from lensrecon.reconstruction.capture_reporter import CaptureReporter
from lensrecon.reconstruction.channels import has_independent_channels, merge_channel_captures
from lensrecon.reconstruction.diagnostics import Diagnostics
from lensrecon.reconstruction.optics import OpticsCache, PlaneFactory
from lensrecon.reconstruction.options import CaptureOptions
from lensrecon.reconstruction.shared_black_level import BinnedFrame, SharedBlackLevel
from lensrecon.runtime.errors import BlackFrameError, Finding, LensreconError
from lensrecon.runtime.options import select_non_default_options
from lensrecon.runtime.progress import Progress
from lensrecon.sensor.frames import Frame, make_decode_options, read_frame
from lensrecon.sensor.options import Downsample, ReadoutOptions
from lensrecon.sensor.prepared_psf import Capture, PreparedPsf
from lensrecon.sensor.psf_stack import PsfStack

_MAX_SAMPLE_BYTES = 400_000_000
"""Sampling for the black level stops when its binned images exceed this. A design choice."""


class CaptureReader:
    """Decodes, bins, focuses and diagnoses captures. Its reading methods may run on several threads.

    Args:
        psfs: The user's PSFs, or the prepared PSF of weights that were trained for one camera.
        options: Validated options.
        progress: Receives the notes and warnings of `report_warnings`.
        diagnostics: Finds faults in the PSF and the captures. With None, nothing is diagnosed.
        make_planes: Replaces `PsfStack.prepare_planes`, for a solver that uses all planes.
        focuses_embedded_psf: Whether `--focus` also applies to the prepared PSF of trained weights.
    """

    def __init__(
        self,
        psfs: PsfStack | PreparedPsf,
        options: CaptureOptions,
        progress: Progress,
        diagnostics: Diagnostics | None = None,
        make_planes: PlaneFactory | None = None,
        focuses_embedded_psf: bool = False,
    ) -> None:
        if isinstance(psfs, PsfStack):
            self.psfs: PsfStack | None = psfs
            self.readout = select_non_default_options(ReadoutOptions, options)
            self._has_real_spikes = psfs.middle_frame.has_real_spikes
            self._psf_size = psfs.middle_frame.image.shape[1:]
        else:
            self.psfs = None
            self.readout = psfs.readout
            self._has_real_spikes = psfs.has_real_spikes
            self._psf_size = psfs.capture_size
        # With a mosaic as the PSF, --bayer may be meant for that file alone.
        is_psf_mosaic = self.psfs is not None and self.psfs.middle_frame.bayer_pattern is not None
        self._requires_mosaic = (options.get("bayer") or "").upper() in BAYER_PATTERNS and not is_psf_mosaic
        self._diagnostics = diagnostics
        self._downsample = options.get("downsample", "auto")
        self._focus = options.get("focus", "auto")
        self._make_planes = make_planes
        self._reporter = CaptureReporter(progress, diagnostics, is_autofocused=self._focus == "auto")
        self._optics = OpticsCache(
            psfs, self.readout, self._downsample, self._focus, make_planes, focuses_embedded_psf
        )
        self._channel_optics: dict[int, list[OpticsCache]] = {}
        """For captures of independent channels, by their number."""
        self._channel_lock = threading.Lock()

    @property
    def preprocessing_key(self) -> Hashable:
        """Readers with equal keys decode a source into the same frame."""
        return repr(self.readout), self._has_real_spikes

    def find_movie(self, source: Source) -> Movie | None:
        """Returns None if the source is a still."""
        return find_movie(source, make_decode_options("capture", self.readout), tuple(self._psf_size))

    def read_capture(self, source: Source, black_level: SharedBlackLevel | None = None) -> Capture:
        return self.prepare_capture(self.read_frame(source), black_level)

    def read_frame(self, source: Source) -> Frame:
        return read_frame(source, "capture", self.readout, self._has_real_spikes)

    def read_movie_frame(
        self,
        source: Source,
        previous_frame: Frame | None = None,
        binning: int = 1,
        encoding: str | None = None,
    ) -> Frame:
        """Accepts a black frame, and reuses what was detected in `previous_frame`. See `read_frame`."""
        return read_frame(
            source,
            "capture",
            self.readout,
            self._has_real_spikes,
            in_movie=True,
            previous_frame=previous_frame,
            binning=binning,
            encoding=encoding,
        )

    def prepare_capture(self, frame: Frame, black_level: SharedBlackLevel | None = None) -> Capture:
        """Bins a still, selects the PSF of its depth, removes its black level, and diagnoses it.

        Without `black_level`, the level is estimated from this frame alone.
        """
        parts = self.bin_frame(frame)
        has_dark_frame = parts[0].optics.prepared_psf.has_dark_frame(parts[0].frame)
        if has_dark_frame and not any(part.image.mean() > 0 for part in parts):
            raise BlackFrameError("is no brighter than the dark frame.", "Check --dark.", frame.name)
        captures = []
        for part in parts:
            prepared_psf = part.optics.focus_psf(part.image)
            if black_level:
                level = black_level.get_level(part)
            else:
                level = prepared_psf.estimate_black_level(part.frame, part.image)
            capture = part.build_capture(prepared_psf, level)
            captures.append(capture._replace(findings=self.diagnose_capture(part.frame, capture)))
        return merge_channel_captures(frame, captures)

    def bin_frame(self, frame: Frame) -> list[BinnedFrame]:
        """Returns the whole frame, or each of its channels if they are independent."""
        if self._requires_mosaic and len(frame.image) == 3 and not frame.bayer_pattern:
            problem = "is in colour already, so --bayer does not apply."
            raise LensreconError(problem, "Drop that option.", frame.name)
        if self.psfs is None or not has_independent_channels(frame, len(self.psfs)):
            channels, caches = [frame], [self._optics]
        else:
            channels = self._split_channels(frame)
            caches = self._get_channel_optics(self.psfs, channels)
        parts = []
        for index, (channel, cache) in enumerate(zip(channels, caches, strict=True)):
            optics = cache.get_optics(channel)
            parts.append(BinnedFrame(channel, index, optics, *optics.prepared_psf.bin_capture(channel)))
        return parts

    def share_black_level(self, list_samples: Callable[[], Iterable[Source]] | None) -> SharedBlackLevel:
        """`list_samples` gives frames from all over a movie or directory. It is None for a live source."""
        return SharedBlackLevel(list_samples and functools.partial(self.read_samples, list_samples))

    def diagnose_capture(self, frame: Frame, capture: Capture) -> Sequence[Finding]:
        if self._diagnostics is None:
            return ()
        return self._diagnostics.diagnose_capture(frame, capture, self._focus == "auto")

    def report_warnings(self, captures: Sequence[Capture]) -> None:
        """Sends the notes and warnings on these captures to `progress`. Call it from one thread."""
        for capture in captures:
            if not capture.channel_captures:
                self._reporter.report_capture(capture, self._optics.psf_frame)
                continue
            caches = self._channel_optics[len(capture.channel_captures)]
            for index, channel in enumerate(capture.channel_captures):
                self._reporter.report_capture(channel, caches[index].psf_frame, index)

    def read_samples(self, list_samples: Callable[[], Iterable[Source]]) -> Iterator[BinnedFrame]:
        """Skips unreadable sources, whose errors are reported when they are reconstructed."""
        byte_count = 0
        with contextlib.suppress(LensreconError):
            for source in list_samples():
                with contextlib.suppress(LensreconError):
                    parts = self.bin_frame(self.read_movie_frame(source))
                    byte_count += sum(part.image.nbytes for part in parts)
                    yield from parts
                if byte_count > _MAX_SAMPLE_BYTES:
                    return

    def _split_channels(self, frame: Frame) -> list[Frame]:
        """Gives each channel its name in messages, and its channel of the dark frame."""
        if frame.dark_frame is None:
            frame = frame._replace(dark_frame=self._common_dark_frame)
        names = frame.metadata.channel_names or range(len(frame.image))
        return [
            frame.select_channel(index)._replace(name=f"{frame.name}, channel {names[index]}")
            for index in range(len(frame.image))
        ]

    @functools.cached_property
    def _common_dark_frame(self) -> Frame | None:
        source = self.readout.get("dark")
        if source is None or ((path := get_path(source)) and path.is_dir()):
            return None
        return read_frame(source, "dark frame", self.readout)

    def _get_channel_optics(self, psfs: PsfStack, channels: Sequence[Frame]) -> list[OpticsCache]:
        def build_caches(downsample: Downsample) -> list[OpticsCache]:
            readout = self.readout | {"dark": None}  # Each channel carries its own.
            caches = {
                stack: OpticsCache(stack, readout, downsample, self._focus, self._make_planes)
                for stack in stacks
            }
            return [caches[stack] for stack in stacks]

        with self._channel_lock:
            if len(channels) not in self._channel_optics:
                stacks = psfs.split_channels(len(channels))
                caches = build_caches(self._downsample)
                factors = {
                    cache.get_optics(channel).prepared_psf.downsample
                    for cache, channel in zip(caches, channels, strict=True)
                }
                # The results must have one size, so the sharpest PSF sets the automatic binning.
                self._channel_optics[len(channels)] = (
                    caches if len(factors) == 1 else build_caches(min(factors))
                )
            return self._channel_optics[len(channels)]
