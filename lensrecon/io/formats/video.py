"""Decodes videos through PyAV. Rotation tags are ignored, because the PSF is not rotated either."""

import functools
import itertools
import re
from collections.abc import Callable, Generator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from lensrecon.io.formats.colour_tags import H273_TRANSFER_CURVES, read_png_chunks, read_png_gamma
from lensrecon.io.formats.raw_buffers import decode_raw_buffer
from lensrecon.io.image_data import SRGB, DecodedImage, DecodeOptions
from lensrecon.io.limits import MAX_FRAME_RATE, check_image_size
from lensrecon.io.recordings import MAX_AVERAGED_FRAME_COUNT
from lensrecon.io.sources import MovieFrame
from lensrecon.runtime.errors import LensreconError

VIDEO_SIGNATURE = (
    rb".{4}(ftyp(?!hei[cx]|mif1|avif|crx|M4A)|moov|mdat|wide)|\x1a\x45\xdf\xa3|RIFF.{4}AVI |YUV4MPEG2|"
    rb"nut/multimedia|GIF8[79]a|FLV\x01|OggS\0|DKIF\0\0"
)
"""A regular expression for the first 16 bytes of a container."""
_STREAM_SUFFIX = re.compile(r"\.(h?26[45]|hevc|mjpe?g|ts|mts|m2ts|mpg)")
"""Of streams whose first bytes could also be those of a raw buffer or a JPEG."""
_UNTIMED_DEMUXERS = "h264,hevc,mjpeg,m4v,jpeg_pipe,png_pipe,pgm_pipe,ppm_pipe,bmp_pipe"
_TIMED_DEMUXERS = "mov,matroska,avi,yuv4mpegpipe,nut,gif,apng,flv,ogg,ivf,mpegts,mpeg"
"""No playlist format is allowed, because a playlist can name other files and hosts."""
_PIPE_PROBE_MICROSECONDS = 100_000
"""By default, FFmpeg analyses 5 seconds of a stream before it returns a frame."""
_READ_BUFFER_BYTES = 1 << 20
"""FFmpeg's buffer for a Python file object; a design choice."""
_PNG_HEAD_BYTES = 1 << 16
"""The prefix of a PNG that is searched for animation and colour chunks; a design choice."""
_MAX_MATROSKA_GAP_BYTES = 512
"""A larger gap between two packets means that the demuxer has skipped damaged data. Empirical."""
_MIN_NUT_INDEX_BYTES = 25
"""A NUT stream ends with an index: an 8-byte start code, at least 5 bytes of fields and a 12-byte footer."""
_LIMITED_RANGE = 1
"""FFmpeg's `AVCOL_RANGE_MPEG`: 8-bit luma runs from 16 to 235."""
_TRUNCATED_MESSAGE = "the file ends early"


def is_video(path: Path, head: bytes) -> bool:
    """Takes the file's first bytes as `head`. A PNG is a video if it is animated."""
    if head.startswith(b"\x89PNG"):
        animation_control = read_png_chunks(_read_png_head(path)).get(b"acTL", b"")
        return int.from_bytes(animation_control[:4]) > 1
    return bool(re.match(VIDEO_SIGNATURE, head, re.DOTALL) or _STREAM_SUFFIX.fullmatch(path.suffix.lower()))


class VideoReader:
    """Iterates once over a video's frames, and then closes it.

    Attributes:
        frame_rate: In frames per second, or None if the video has no timestamps.
        frame_count: An estimate, or None.
    """

    def __init__(self, file: Any, name: str, get_pipe_size: Callable[[], int | None] | None = None) -> None:
        """Opens a video.

        Args:
            file: A path, or an object with a `read` method.
            name: For messages.
            get_pipe_size: For a pipe: returns its length in bytes once it has ended, and None until then.
        """
        import av

        options = {"protocol_whitelist": "file", "format_whitelist": f"{_TIMED_DEMUXERS},{_UNTIMED_DEMUXERS}"}
        if get_pipe_size:
            options |= {"analyzeduration": str(_PIPE_PROBE_MICROSECONDS), "fpsprobesize": "0"}
        self._name = name
        self._container = container = av.open(file, "r", options=options, buffer_size=_READ_BUFFER_BYTES)
        self._get_size = get_pipe_size or (lambda: container.size)
        cover_art = av.stream.Disposition.attached_pic
        streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
        if not streams or not streams[0].cctx:
            raise LensreconError("holds no video that can be decoded.", "Convert it with ffmpeg.", name)
        self._stream = streams[0]
        check_image_size((self._stream.cctx.height, self._stream.cctx.width))

        self._demuxer = container.format.name
        is_apng_file = self._demuxer == "apng" and isinstance(file, Path)
        self._png_gamma = read_png_gamma(_read_png_head(file)) if is_apng_file else None
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._has_timestamps = self._demuxer not in _UNTIMED_DEMUXERS.split(",")
        self.frame_rate = _find_frame_rate(self._stream) if self._has_timestamps else None
        duration_seconds = (container.duration or 0) / av.time_base
        self.frame_count = self._stream.frames or round(duration_seconds * (self.frame_rate or 0)) or None

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Generator[MovieFrame]:
        try:
            start_seconds = None
            for index, frame in enumerate(self._decode_frames()):
                if isinstance(frame, str):
                    yield MovieFrame.from_damage(self._name, index, frame)
                    continue
                seconds = None
                if self._has_timestamps and frame.time is not None:
                    start_seconds = frame.time if start_seconds is None else start_seconds
                    seconds = frame.time - start_seconds
                load = functools.partial(self._convert_frame, frame)
                byte_count = sum(plane.buffer_size for plane in frame.planes)
                yield MovieFrame(self._name, index, load, seconds, byte_count)
        finally:
            self.close()

    def _decode_frames(self) -> Generator[Any]:
        """Yields PyAV frames and, in place of any that are lost, the reason as a string."""
        import av

        period = 1 / float(self.frame_rate or 1)
        end_offset, end_seconds = 0, None  # Of the packets so far.
        try:
            for packet in self._container.demux():
                gap_bytes = packet.pos - end_offset if packet.pos and end_offset else 0
                end_offset = packet.pos + packet.size if packet.pos else end_offset
                if packet.stream.index != self._stream.index:
                    continue
                if packet.pts is not None:
                    seconds = float(packet.pts * packet.time_base)
                    is_late = end_seconds is not None and seconds > end_seconds + period / 2
                    if is_late and "matroska" in self._demuxer and gap_bytes > _MAX_MATROSKA_GAP_BYTES:
                        yield "a part of the file is unreadable"
                    duration = float((packet.duration or 0) * packet.time_base) or period
                    end_seconds = max(end_seconds or 0, seconds + duration)
                # The NUT demuxer returns a truncated last packet with no flag, and it may decode to noise.
                if not (self._demuxer == "nut" and packet.size and end_offset == self._get_size()):
                    yield from self._decode_packet(packet)
        except av.FFmpegError as error:
            yield from self._stream.decode(None)
            yield error.strerror
            return
        if self._is_truncated(end_offset, (end_seconds or 0) + period / 2):
            yield _TRUNCATED_MESSAGE

    def _decode_packet(self, packet: Any) -> list[Any]:
        """Returns PyAV frames, with a reason as a string in place of any that is damaged."""
        import av

        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError as error:
            return [error.strerror]
        results = []
        for frame in frames:
            is_damaged = packet.is_corrupt or frame.is_corrupt or frame.decode_error_flags
            results.append("it has decoding errors" if is_damaged else frame)
        return results

    def _is_truncated(self, end_offset: int, end_seconds: float) -> bool:
        """Takes the end of the last packet. These demuxers report a truncation as a normal end of file."""
        trailing_bytes = (self._get_size() or 0) - end_offset
        if self._demuxer == "yuv4mpegpipe":
            return end_offset > 0 and trailing_bytes > len("FRAME\n")
        if self._demuxer == "nut":
            return 0 <= trailing_bytes < _MIN_NUT_INDEX_BYTES
        # A Matroska file that is still being written states no duration.
        duration = re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", self._stream.metadata.get("DURATION", ""))
        if duration is None or "matroska" not in self._demuxer:
            return False
        hours, minutes, seconds = map(float, duration.groups())
        return end_seconds < 3600 * hours + 60 * minutes + seconds

    def _convert_frame(self, frame: Any) -> DecodedImage:
        """Returns a PyAV frame's samples as (1 or 3, height, width), or a mosaic's as (height, width)."""
        check_image_size((frame.height, frame.width))
        pixel_format = frame.format
        components = [component for component in pixel_format.components if not component.is_alpha]
        bits = max(component.bits for component in components)
        is_float = bool(re.search("f(16|32)", pixel_format.name))
        is_colour = len(components) > 1 or pixel_format.has_palette
        is_yuv = is_colour and not (pixel_format.is_rgb or pixel_format.has_palette)

        # An untagged video is linear, unless its coding is one that is used only for display.
        is_subsampled_8_bit = is_yuv and bits == 8 and pixel_format.chroma_width(4) < 4
        is_for_display = is_subsampled_8_bit or self._stream.name == "mjpeg"
        tagged_gamma = self._png_gamma or H273_TRANSFER_CURVES.get(frame.color_trc)
        decoded = DecodedImage(
            np.empty(0),
            gamma=tagged_gamma or (SRGB if is_for_display else 1.0),
            is_video=True,
            is_lossy=is_yuv,
            is_gamma_guessed=is_for_display and not tagged_gamma,
        )
        if pixel_format.is_bayer:  # The name is like `bayer_rggb16le`.
            mosaic = _copy_planes(frame, 16 if "16" in pixel_format.name else 8, [0])[0]
            return decoded._replace(samples=mosaic, bayer_pattern=pixel_format.name[6:10].upper())

        if is_float or bits > 16 or not re.fullmatch(r"(gray|gbra?p)(\d+[lb]e)?", pixel_format.name):
            integer_depth = "16le" if is_yuv or bits > 8 else ""
            depth = "f32le" if is_float else integer_depth
            frame = self._reformat_frame(frame, ("gbrp" if is_colour else "gray") + depth)
            bits = frame.format.components[0].bits
        samples = _copy_planes(frame, bits, [2, 0, 1] if is_colour else [0])  # The planes are G, B and R.
        integer_white_level = 255 << 8 if is_yuv else 2**bits - 1
        white_level = 1 if is_float else integer_white_level
        if not (is_colour or is_float) and frame.color_range == _LIMITED_RANGE:
            black_level, white_level = 16 << (bits - 8), (235 - 16) << (bits - 8)
            samples = np.maximum(samples, black_level) - samples.dtype.type(black_level)
        return decoded._replace(samples=samples, white_level=white_level)

    def _reformat_frame(self, frame: Any, format_name: str) -> Any:
        from av.video.reformatter import Interpolation

        flags = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
        return self._reformatter.reformat(frame, format=format_name, interpolation=flags)


def read_video(path: Path, options: DecodeOptions) -> DecodedImage:
    """Returns a video's only frame or, with `options.average_frames`, the mean of its first frames."""
    frames = itertools.islice(VideoReader(path, str(path)), MAX_AVERAGED_FRAME_COUNT)
    first_frame = next(frames, None)
    if first_frame is None:
        raise ValueError("it has no frames")
    first = decode_raw_buffer(first_frame.load(), options)  # Only whole counts show their bit alignment.
    total, frame_count = first.samples.astype(np.float32), 1
    for frame in frames:
        if not options.average_frames:
            remedy = "Give one frame. `lensrecon reconstruct` and `Reconstructor.stream` take whole movies."
            raise LensreconError("is a movie, and not one image.", remedy)
        total += frame.load().samples
        frame_count += 1
    if frame_count == 1:
        return first
    white_level = first.white_level or np.iinfo(first.samples.dtype).max
    return first._replace(
        samples=total / frame_count, white_level=white_level, averaged_frame_count=frame_count
    )


def _find_frame_rate(stream: Any) -> Fraction | None:
    """Prefers the nominal rate, unless it is at least twice the average, as with a variable rate."""
    nominal, average = (
        Fraction(rate.numerator, rate.denominator) if rate else None
        for rate in (stream.guessed_rate, stream.average_rate)
    )
    rate = average if average and not (nominal and nominal < 2 * average) else nominal
    return rate if rate and rate < MAX_FRAME_RATE else None


def _copy_planes(frame: Any, bits: int, plane_indices: list[int]) -> np.ndarray:
    """Returns planes of a PyAV frame as (planes, height, width), in native byte order and without padding."""
    byte_order = ">" if frame.format.is_big_endian else "<"
    dtype = np.dtype(byte_order + ("u1" if bits <= 8 else "u2" if bits <= 16 else "f4"))
    planes = frame.planes
    padded = [np.frombuffer(planes[index], dtype).reshape(frame.height, -1) for index in plane_indices]
    return np.stack([plane[:, : frame.width] for plane in padded], dtype=dtype.newbyteorder("="))


def _read_png_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_PNG_HEAD_BYTES)
