"""`simulate`: writes a directory of simulated pairs, from pictures and a mask or a PSF."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from torch import Tensor

from lensrecon.io.captures import find_captures
from lensrecon.io.filesystem import has_files
from lensrecon.io.image_data import SRGB
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.output.images import FORMAT_OF_SUFFIX, to_interleaved
from lensrecon.io.sources import PathLike
from lensrecon.physics.images import crop_or_pad
from lensrecon.runtime.errors import LensreconError
from lensrecon.runtime.isolation import isolate_torch_state
from lensrecon.runtime.memory import raise_mmap_threshold, release_freed_memory
from lensrecon.runtime.options import validate_options
from lensrecon.runtime.progress import SILENT, Progress
from lensrecon.sensor.linearisation import to_linear
from lensrecon.sensor.pictures import read_picture
from lensrecon.simulation.camera import SimulatedCamera, quantise_captures
from lensrecon.simulation.camera_factory import Camera, build_camera
from lensrecon.simulation.depth_layers import LayeredCamera, draw_depths, draw_letters
from lensrecon.simulation.filming import add_shot_noise, draw_slide_order, film_slides
from lensrecon.simulation.marker_file import write_simulation_marker
from lensrecon.simulation.options import USUAL_RECORDING_FAULTS, SimulateOptions
from lensrecon.simulation.scenes import draw_shapes, resize_to_fill
from lensrecon.slideshow.slide_set import SlideSet, resize_to_screen

# The constants are design choices.
DEFAULT_PAIR_COUNT = 20
DEFAULT_LAYER_COUNT = 3
_PICTURE_FRACTION = 0.75
"""The fraction of each side of the frame that a picture covers."""
_POINT_SOURCE_FRAME_COUNT = 8
_POINT_SOURCE_PEAK = 0.8
"""As a fraction of white, which is the exposure that the manual advises."""


@isolate_torch_state()
def simulate(
    output: PathLike,
    pictures: Sequence[PathLike] = (),
    *,
    progress: Progress = SILENT,
    **options: Unpack[SimulateOptions],
) -> Path:
    """Writes `psf.npy`, `raw/` and `truth/` into a new or empty directory, and returns its path.

    For a stack it writes `psf.tiff`, and each pixel's plane in `depth/`. With `slides` it also writes the
    frames of `recording/` and `point-source/`.
    The options are those of `lensrecon simulate`.
    """
    options = validate_options(SimulateOptions, options, "simulate")
    directory = Path(output)
    _validate_output_directory(directory)
    picture_paths = find_captures([Path(picture) for picture in pictures], (), ())
    pair_count = options["count"] or len(picture_paths) or DEFAULT_PAIR_COUNT
    if picture_paths and pair_count > len(picture_paths):
        raise LensreconError(f"--count must be at most the number of pictures, {len(picture_paths)}.")
    raise_mmap_threshold()
    rng = np.random.default_rng(options["seed"])
    camera = build_camera(rng, options)
    slides = None if options["slides"] is None else SlideSet(Path(options["slides"]))
    if slides and isinstance(camera, LayeredCamera):
        raise LensreconError("--slides takes one PSF.", "Remove --scales, or give one plane as --psf.")
    writer = _SimulationWriter(rng, camera, directory, options)
    writer.write_psf()
    write_simulation_marker(directory)
    for index in range(pair_count):
        release_freed_memory()
        file_name = f"{index:0{max(4, len(str(pair_count)))}}.png"
        writer.write_pair(file_name, picture_paths[index] if picture_paths else None)
        progress.advance((index + 1) / pair_count)
    if slides and isinstance(camera, SimulatedCamera):
        writer.write_point_source(camera)
        writer.write_recording(camera, slides, progress)
    return directory


def _validate_output_directory(directory: Path) -> None:
    if directory.suffix.lower() in FORMAT_OF_SUFFIX and not directory.is_dir():
        raise LensreconError(
            "is a file name, but `simulate` writes a directory.", "Choose another -o.", directory
        )
    if has_files(directory):
        raise LensreconError(
            "is not empty, and pairs of two cameras must not mix.", "Choose another -o.", directory
        )


class _SimulationWriter:
    """Writes what one simulated camera measures, in the sensor's format."""

    def __init__(
        self, rng: np.random.Generator, camera: Camera, directory: Path, options: SimulateOptions
    ) -> None:
        self._rng, self._camera, self._directory, self._options = rng, camera, directory, options
        self._guard = WriteGuard()
        plane_count = camera.plane_count if isinstance(camera, LayeredCamera) else 0
        self._layer_count = options["layers"] or min(DEFAULT_LAYER_COUNT, plane_count)
        if self._layer_count > plane_count:
            raise LensreconError(
                f"--layers {self._layer_count} needs at least that many PSF planes.",
                "Give --scales, or a stack as --psf.",
            )

    def write_psf(self) -> None:
        if isinstance(self._camera, LayeredCamera):
            psfs = self._convert_colour(self._camera.compute_calibration_psfs()).numpy()
            self._write_image("psf.tiff", psfs)
        else:
            self._write_image("psf.npy", self._convert_colour(self._camera.calibration_psf).numpy())

    def write_pair(self, file_name: str, picture_path: Path | None) -> None:
        """Writes the truth and the capture of a picture, or of a drawing if there is no `picture_path`."""
        camera, noise = self._camera, self._options["noise"]
        height, width = (int(side * _PICTURE_FRACTION) for side in camera.sensor_shape)
        if picture_path is not None:
            picture = torch.from_numpy(read_picture(picture_path, "picture"))
            if len(picture) not in (1, 3):
                problem = f"has {len(picture)} channels."
                raise LensreconError(problem, "A picture must be grey or RGB.", picture_path)
        elif self._layer_count:
            picture = draw_letters(self._rng, (height, width), self._layer_count)
        else:
            picture = draw_shapes(self._rng, (height, width))
        picture = resize_to_fill(picture.expand(3, -1, -1), (height, width))
        picture = crop_or_pad(picture, camera.sensor_shape)
        truth = _encode_samples(self._convert_colour(picture.clamp_(0, 1)), white=1, bits=8)
        scene = torch.from_numpy(truth) / 255
        if isinstance(camera, LayeredCamera):
            plane_indices = draw_depths(self._rng, (height, width), camera.plane_count, self._layer_count)
            plane_indices = crop_or_pad(plane_indices, camera.sensor_shape)
            capture = camera.capture(scene, plane_indices, noise)
            depth_map = np.where(truth.any(axis=0), plane_indices.numpy(), np.nan)
            self._write_image(f"depth/{Path(file_name).stem}.tiff", depth_map[None])
        else:
            capture = camera.capture(scene, noise)
        self._write_image(f"truth/{file_name}", truth)
        self._write_capture(f"raw/{file_name}", capture)

    def write_point_source(self, camera: SimulatedCamera) -> None:
        """Writes a few noisy frames of a point source, as `align` takes them."""
        psf = camera.calibration_psf.expand(3, -1, -1).numpy()
        psf = psf * (_POINT_SOURCE_PEAK / self._options["gain"] / psf.max())
        for index in range(_POINT_SOURCE_FRAME_COUNT):
            frame = add_shot_noise(self._rng, psf, float(psf.max()), self._options["noise"])
            self._write_capture(f"point-source/{index:04}.png", torch.from_numpy(frame))

    def write_recording(self, camera: SimulatedCamera, slides: SlideSet, progress: Progress) -> None:
        """Writes the frames of a recording of `slides` on an sRGB screen, with the first one's shape."""
        options = self._options
        height, width = slides.shapes[0]
        scale = options["screen"] * min(camera.sensor_shape[0] / height, camera.sensor_shape[1] / width)
        screen_shape = (max(1, round(height * scale)), max(1, round(width * scale)))
        scenes = [
            torch.from_numpy(resize_to_screen(to_linear(picture, SRGB), screen_shape)).expand(3, -1, -1)
            for _, picture in slides.read_pictures(range(len(slides.names)))
        ]

        def capture_slide(index: int) -> np.ndarray:
            progress.advance(index / len(scenes))
            return camera.capture(scenes[index], noise=0).numpy()

        faults = options["recording_faults"]
        if faults is None:
            faults = USUAL_RECORDING_FAULTS
        order = draw_slide_order(self._rng, len(scenes), faults)
        noise = camera.compute_relative_noise(options["noise"])
        frames = film_slides(self._rng, capture_slide, order, options["frames_per_slide"], faults, noise)
        for index, frame in enumerate(frames):
            self._write_capture(f"recording/{index:06}.png", torch.from_numpy(frame))

    def _convert_colour(self, images: Tensor) -> Tensor:
        """Averages the channels of (..., channels, height, width) images if the sensor is monochrome."""
        return images.mean(dim=-3, keepdim=True) if self._options["grey"] else images

    def _write_capture(self, relative_path: str, capture: Tensor) -> None:
        """Quantises and writes (channels, height, width) linear light."""
        white, bits = 1 / self._options["gain"], self._options["bits"]
        self._write_image(relative_path, _encode_samples(self._convert_colour(capture), white, bits))

    def _write_image(self, relative_path: str, image: np.ndarray) -> None:
        """Writes (channels, height, width) samples, or a stack of them, unchanged."""
        path = self._directory / relative_path
        if not path.parent.is_dir():
            self._guard.prepare([path])
        samples = to_interleaved(image) if image.ndim == 3 else np.moveaxis(image, 1, -1)
        self._guard.write_image(path, samples, provenance=None)


def _encode_samples(image: Tensor, white: float, bits: int) -> np.ndarray:
    """Quantises an image to `bits`, and stores the counts in the top bits of uint8 or uint16 of its shape."""
    samples = quantise_captures(image, white, bits) * 2 ** (-bits % 8)
    return samples.numpy().astype(np.uint8 if bits <= 8 else np.uint16)
