"""One PSF or a stack of PSFs, from a file's pages, an array, a directory or a list."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator

from lensrecon.io.formats.layout import format_size
from lensrecon.io.image_data import AmbiguousPlaneError, DecodeOptions, select_plane_index
from lensrecon.io.listing import list_images_naturally
from lensrecon.io.metadata import find_depths_in_names
from lensrecon.io.reading import read_full_array
from lensrecon.io.sources import Source, Sources, filter_paths, get_path, get_source_name, list_sources
from lensrecon.runtime.errors import LensreconError
from lensrecon.sensor.frames import Frame, make_decode_options, read_frame, stack_channels
from lensrecon.sensor.options import ReadoutOptions
from lensrecon.sensor.prepared_psf import PreparedPsf

_MAX_CACHED_BYTES = 200_000_000
"""A larger stack is not kept at full resolution, but read again once its binning is known."""

type _PlaneReader = Callable[[], Frame]


class PsfStack:
    """Reads the middle plane at once, and the other planes on demand.

    A single PSF with neither one nor three channels is a stack of grey planes, because only the captures
    show whether those are channels or depths; see `split_channels`.

    Args:
        psf: One source, which may be a stack, or one source for each plane.
        readout: How to read the sources. `psf_plane` reduces the stack to that plane.
        needs_depths: Whether the planes are known to be depths. Then a (3, height, width) array, or a
            TIFF of three channel pages, is three depths and not RGB.

    Attributes:
        middle_frame: The plane with the index `len(stack) // 2`.
        selected_plane: `readout["psf_plane"]`.
        plane_depths_mm: The depth of each plane from the file's metadata or the files' names, or ().
    """

    def __init__(self, psf: Sources, readout: ReadoutOptions, needs_depths: bool = False) -> None:
        self._readout, self._needs_depths = readout, needs_depths
        self.selected_plane = readout.get("psf_plane")
        sources = list(expand_psf_sources(psf))
        if not sources:
            raise LensreconError("the stack of PSFs is empty.", "Give one PSF for each depth.")
        readers = self._index_sources(sources) if len(sources) > 1 else self._index_planes(sources[0])
        self._set_planes(readers)

        if len(sources) > 1:
            depths = find_depths_in_names([path.stem for path in filter_paths(*sources)])
        else:
            depths = self.middle_frame.metadata.plane_depths_mm
        self.plane_depths_mm = depths if len(depths) == len(self) else ()

    def __len__(self) -> int:
        return len(self._readers)

    def __iter__(self) -> Iterator[Frame]:
        return map(self._get_plane, range(len(self)))

    def validate_planes(self) -> None:
        """Reads every plane, and so raises the error of any that is unusable."""
        for _ in self:
            pass

    def split_channels(self, channel_count: int) -> list[PsfStack]:
        """Returns the stack for each of a capture's channels, which is this stack if they all share it.

        Each channel has its own PSFs if the planes have `channel_count` channels, or if the stack is
        `channel_count` grey planes that are not known to be depths.
        """
        psf_channel_count = len(self.middle_frame.image)
        channels = range(channel_count)
        if psf_channel_count == channel_count > 1:
            return [
                self._copy_with_planes(
                    [functools.partial(self._get_channel, plane, channel) for plane in range(len(self))]
                )
                for channel in channels
            ]
        self._require_shared_psf(channel_count)
        may_be_channels = psf_channel_count == 1 and not (self._needs_depths or self.plane_depths_mm)
        if may_be_channels and len(self) == channel_count > 1:
            return [
                self._copy_with_planes([functools.partial(self._get_plane, channel)]) for channel in channels
            ]
        return [self] * channel_count

    def prepare_planes(self, middle: PreparedPsf, capture: Frame | None) -> list[PreparedPsf]:
        """Prepares every plane with the binning of `middle`, which was prepared for `capture`."""
        if capture is not None and len(capture.image) != len(self.middle_frame.image):
            self._require_shared_psf(len(capture.image))
        if len(self) == 1:
            return [dataclasses.replace(middle, plane=self.selected_plane)]
        readout, planes = middle.readout | {"dark": None}, []
        for index, frame in enumerate(self):
            plane = PreparedPsf.from_psf(
                frame, middle.downsample, readout, capture, interpretation=middle.interpretation
            )
            if plane.psf.shape != middle.psf.shape:
                problem = f"plane {index} matches the capture's size in another way than the other planes."
                raise LensreconError(problem, "Take all with the captures' sensor mode and crop.", plane.name)
            planes.append(
                dataclasses.replace(
                    middle,
                    psf=plane.psf,
                    gain=plane.gain,
                    pedestal=plane.pedestal,
                    channel_pedestals=plane.channel_pedestals,
                    plane=index,
                )
            )
        return planes

    def _require_shared_psf(self, channel_count: int) -> None:
        """A grey PSF serves any channel, and so does the mean of an RGB one."""
        if (psf_channel_count := len(self.middle_frame.image)) not in (1, 3):
            problem = f"has {psf_channel_count} channels, but the capture has {channel_count}."
            raise LensreconError(
                problem, "Give one PSF for all channels, or one for each.", self.middle_frame.name
            )

    def _set_planes(self, readers: list[_PlaneReader]) -> None:
        self._readers = readers
        self.middle_frame = readers[len(readers) // 2]()
        self._cached_planes = {len(readers) // 2: self.middle_frame}

    def _copy_with_planes(self, readers: list[_PlaneReader]) -> PsfStack:
        stack = copy.copy(self)
        stack._set_planes(readers)
        return stack

    def _index_sources(self, sources: list[Source]) -> list[_PlaneReader]:
        """Returns a reader for each source, unless `--psf-plane` selects one or they are R, G and B."""
        readers: list[_PlaneReader] = [
            functools.partial(self._read_plane, source, get_source_name(source, f"PSF of plane {index}"))
            for index, source in enumerate(sources)
        ]
        if self.selected_plane is not None:
            options = DecodeOptions(plane=self.selected_plane, plane_option="--psf-plane")
            return [readers[select_plane_index(len(sources), options)]]
        if len(sources) == self._readout.get("channels") == 3:
            channels = list(self._copy_with_planes(readers))
            if len(channels[0].image) == 1:
                return [functools.partial(stack_channels, channels)]
        return readers

    def _index_planes(self, source: Source) -> list[_PlaneReader]:
        """Returns a reader for each plane of one source."""
        name, options = get_source_name(source, "PSF"), make_decode_options("PSF", self._readout)
        if self.selected_plane is not None:
            return [functools.partial(self._read_plane, source, name, self.selected_plane)]
        try:
            frame = read_frame(source, "PSF", self._readout)
        except AmbiguousPlaneError as error:
            plane_count = error.plane_count
        else:
            plane_count = len(frame.image)
            if not self._has_planes_as_channels(source, frame):
                return [lambda: frame]
            if frame.has_channel_axis and not self._needs_depths:
                return [functools.partial(frame.select_channel, index) for index in range(plane_count)]
        array = read_full_array(source, options)  # A compressed array is decoded only once.
        stack = source if array is None else array
        return [functools.partial(self._read_plane, stack, name, index) for index in range(plane_count)]

    def _has_planes_as_channels(self, source: Source, frame: Frame) -> bool:
        """Tests whether the channels of the only frame of `source` are to be the planes of this stack."""
        channel_count = len(frame.image)
        if channel_count == 1 or (self._needs_depths and self._readout.get("channels") == channel_count):
            return False
        if channel_count != 3:
            return True
        if not self._needs_depths or frame.has_channel_axis:
            return self._needs_depths
        array = read_full_array(source, make_decode_options("PSF", self._readout))
        return array is not None and array.squeeze().ndim == 3 and len(array.squeeze()) == 3

    def _get_plane(self, index: int) -> Frame:
        frame = self._cached_planes.get(index) or self._readers[index]()
        shapes = (frame.image.shape, self.middle_frame.image.shape)
        if shapes[0] != shapes[1]:
            actual, expected = map(_describe_shape, shapes)
            problem = f"is {actual}, but {self.middle_frame.name} in the same stack is {expected}."
            raise LensreconError(problem, "Save all planes alike.", frame.name)
        if frame.image.nbytes * len(self) <= _MAX_CACHED_BYTES:
            self._cached_planes[index] = frame
        return frame

    def _get_channel(self, plane_index: int, channel_index: int) -> Frame:
        return self._get_plane(plane_index).select_channel(channel_index)

    def _read_plane(self, source: Source, name: str, index: int | None = None) -> Frame:
        """Reads plane `index` of a stack, or with None a source that must be a single PSF."""
        try:
            return read_frame(source, "PSF", self._readout | {"psf_plane": index})._replace(name=name)
        except LensreconError as error:
            if isinstance(error, AmbiguousPlaneError) and index is None:
                raise LensreconError(
                    error.problem, "Give one stack, or a file for each plane.", name
                ) from error
            prefix = f"plane {index} " if index is not None and self.selected_plane is None else ""
            raise LensreconError(prefix + error.problem, error.remedy, name) from error


def expand_psf_sources(psf: Sources | None) -> Iterator[Source]:
    """Yields each source, with a directory replaced by its images in natural order."""
    for source in list_sources(psf):
        path = get_path(source)
        if path is None or not path.is_dir():
            yield source
        elif images := list_images_naturally(path):
            yield from images
        else:
            raise LensreconError(
                "holds no PSFs.", "Give a file, or a directory with one for each depth.", path
            )


def _describe_shape(shape: tuple[int, ...]) -> str:
    channels = {1: "grey", 3: "RGB"}.get(shape[0], f"with {shape[0]} channels")
    return f"{format_size(shape)} {channels}"
