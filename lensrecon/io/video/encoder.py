"""Encodes 8-bit pictures as H.264, GIF or a Y4M stream, through PyAV."""

import contextlib
from collections.abc import Callable
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np

_TICKS_PER_FRAME = 100
"""The resolution of timestamps, which allows a variable frame rate."""
_TIMESTAMP_TOLERANCE_SECONDS = 0.0011
"""A timestamp this near a multiple of the frame period is rounded to it. Matroska stores milliseconds."""
_BT709, _BT601, _UNSPECIFIED_TRANSFER, _SRGB_TRANSFER = 1, 5, 2, 13
"""Code points of ITU-T H.273."""
_LIMITED_RANGE, _FULL_RANGE = 1, 2
"""FFmpeg's `AVColorRange`."""
_MIN_MULTITHREADED_PIXELS = 500_000
"""Smaller frames are encoded on one thread. An empirical choice."""
_H264_OPTIONS = {"preset": "ultrafast", "crf": "15", "x264-params": "ipratio=1"}
"""`ipratio=1` gives key frames the same quality as the others, so that they do not pulse."""
_MUXER_CODEC_AND_OPTIONS = {
    # Fragments play even if the process is killed. They become a plain MP4 at the end.
    "mp4": ("mp4", "libx264", {"movflags": "hybrid_fragmented", "frag_duration": "1000000"}),
    "mkv": ("matroska", "libx264", {"cluster_time_limit": "1000"}),
    "gif": ("gif", "gif", {}),
    "y4m": ("yuv4mpegpipe", "wrapped_avframe", {}),
}
_PALETTE_ERROR_RATIO, _PALETTE_ERROR_CODES = 1.3, 0.3
"""A GIF's palette is rebuilt once its RMS error exceeds ratio x its first error + codes. Empirical."""
_PALETTE_SAMPLE_SIDE_PIXELS = 128


class VideoEncoder:
    def __init__(
        self, file: BinaryIO, format: str, shape: tuple[int, ...], frame_rate: Fraction, is_srgb: bool
    ) -> None:
        """Takes the (channels, height, width) `shape` of the pictures, and the frames per second."""
        import av

        muxer, codec, muxer_options = _MUXER_CODEC_AND_OPTIONS[format]
        self._file = _DeferredErrorFile(file)
        self._frame_rate = frame_rate
        self._last_pts = -1
        self._ticks_per_frame = 1 if format == "y4m" else _TICKS_PER_FRAME  # Y4M has no timestamps.
        self._colour_matrix = _BT601 if format == "y4m" else _BT709  # Y4M has no tag for the matrix.
        self._palette = _GifPalette() if format == "gif" else None
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._container = av.open(
            self._file, "w", muxer, container_options=muxer_options | {"flush_packets": "1"}
        )
        self._stream: Any
        self._stream = self._container.add_stream(codec, frame_rate)

        # Many MP4 players support only 4:2:0 chroma, which needs even sides.
        _, height, width = shape
        self._padding = (height % 2, width % 2) if format == "mp4" else (0, 0)
        height, width = height + self._padding[0], width + self._padding[1]
        has_full_chroma = format == "y4m" or height % 2 or width % 2
        context = self._context = self._stream.cctx
        context.height, context.width = height, width
        context.pix_fmt = "pal8" if self._palette else "yuv444p" if has_full_chroma else "yuv420p"
        time_base = (1 / frame_rate / self._ticks_per_frame).limit_denominator(1 << 30)
        context.time_base = self._stream.time_base = time_base
        context.thread_count = 1 if height * width < _MIN_MULTITHREADED_PIXELS else 0
        if not self._palette:
            context.colorspace = self._colour_matrix
            context.color_range = _LIMITED_RANGE
            context.color_primaries = _BT709
            context.color_trc = _SRGB_TRANSFER if is_srgb else _UNSPECIFIED_TRANSFER
        if codec == "libx264":
            context.options = dict(_H264_OPTIONS)

    def write(self, picture: np.ndarray, seconds: float) -> None:
        """Appends a uint8 picture, (1 or 3, height, width), with the timestamp `seconds`."""
        if any(self._padding):
            picture = np.pad(picture, [(0, 0), (0, self._padding[0]), (0, self._padding[1])], mode="edge")
        frame = self._palette.quantise_picture(picture) if self._palette else self._convert_to_yuv(picture)
        frame.pts = self._last_pts = self._compute_pts(seconds)
        frame.duration = self._ticks_per_frame
        frame.time_base = self._context.time_base
        self._encode_frame(frame)
        self._file.flush()

    def close(self) -> None:
        with contextlib.closing(self._container):
            self._encode_frame(None)
        self._file.flush()

    def _compute_pts(self, seconds: float) -> int:
        """Returns the presentation timestamp in ticks, which must increase strictly."""
        if self._ticks_per_frame == 1:
            return self._last_pts + 1
        periods = seconds * float(self._frame_rate)
        if abs(periods - round(periods)) < _TIMESTAMP_TOLERANCE_SECONDS * self._frame_rate:
            periods = round(periods)
        return max(self._last_pts + 1, round(periods * self._ticks_per_frame))

    def _encode_frame(self, frame: Any) -> None:
        """None drains the encoder."""
        for packet in self._stream.encode(frame):
            packet.duration = self._ticks_per_frame
            self._container.mux(packet)

    def _convert_to_yuv(self, picture: np.ndarray) -> Any:
        """Converts a uint8 picture, (1 or 3, height, width), to a PyAV frame in the stream's format."""
        import av

        frame = av.VideoFrame(picture.shape[2], picture.shape[1], "gbrp")
        for plane, channel in zip(frame.planes, (1, 2, 0), strict=True):
            rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
            rows[:, : plane.width] = picture[channel % len(picture)]
        return self._reformatter.reformat(
            frame,
            format=self._context.pix_fmt,
            dst_colorspace=self._colour_matrix,
            src_color_range=_FULL_RANGE,
            dst_color_range=_LIMITED_RANGE,
        )


class _DeferredErrorFile:
    """Raises an `OSError` only in `flush`. In a callback, FFmpeg would replace it with a generic error."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.seekable = file.seekable
        self._error: OSError | None = None

    def write(self, data: bytes, /) -> int:
        self._call_unless_failed(self._file.write, data)
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._call_unless_failed(self._file.seek, offset, whence)

    def tell(self) -> int:
        return self._call_unless_failed(self._file.tell)

    def flush(self) -> None:
        self._call_unless_failed(self._file.flush)
        if self._error:
            raise self._error

    def _call_unless_failed(self, method: Callable[..., Any], *arguments: object) -> int:
        try:
            return 0 if self._error else method(*arguments)
        except OSError as error:
            self._error = error
            return 0


class _GifPalette:
    """Keeps a palette until its error grows, because each change of palette causes flicker."""

    def __init__(self) -> None:
        self._palette_image: Any = None
        self._initial_error = 0.0

    def quantise_picture(self, picture: np.ndarray) -> Any:
        """Converts a uint8 picture, (1 or 3, height, width), to a paletted PyAV frame."""
        import av

        argb_table = np.full((256, 4), 255, np.uint8)
        if len(picture) == 1:
            indices, colours = picture[0], np.arange(256)[:, None]
        else:
            indices, colours = self._quantise_colours(np.stack([*picture], axis=-1))
        argb_table[: len(colours), 1:] = colours
        return av.VideoFrame.from_ndarray((np.ascontiguousarray(indices), argb_table), "pal8")

    def _quantise_colours(self, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Takes (height, width, 3). Returns (height, width) indices, and (colour count, 3) colours."""
        from PIL import Image

        image = Image.fromarray(rgb)
        if self._palette_image is not None:
            indices, colours, error = self._apply_palette(image)
            if error <= _PALETTE_ERROR_RATIO * self._initial_error + _PALETTE_ERROR_CODES:
                return indices, colours
        thumbnail = image.reduce(max(1, min(image.size) // _PALETTE_SAMPLE_SIDE_PIXELS))
        self._palette_image = thumbnail.quantize(256, Image.Quantize.MEDIANCUT)
        indices, colours, self._initial_error = self._apply_palette(image)
        return indices, colours

    def _apply_palette(self, image: Any) -> tuple[np.ndarray, np.ndarray, float]:
        """Returns the indices and colours of a PIL image, and their RMS error in 8-bit codes."""
        from PIL import Image

        indices = np.asarray(image.quantize(palette=self._palette_image, dither=Image.Dither.NONE))
        colours = np.reshape(self._palette_image.getpalette(), (-1, 3))
        errors = colours[indices[::3, ::3]] - np.asarray(image)[::3, ::3]
        return indices, colours, float(np.sqrt(np.mean(errors**2)))
