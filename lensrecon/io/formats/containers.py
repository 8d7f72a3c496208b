"""Selects and reads one array from a file of named arrays: NPZ, MATLAB's MAT, or HDF5."""

import contextlib
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from lensrecon.io.image_data import DecodeOptions
from lensrecon.io.limits import MIN_SIDE_PIXELS, check_array_frame_count, check_image_size
from lensrecon.runtime.errors import LensreconError

_MATLAB_NUMERIC_CLASSES = {
    "double",
    "single",
    "logical",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
_SEPARABLE_MATRIX_PAIRS = (
    (r"p1(r|gr|gb|b)", r"q1(r|gr|gb|b)"),
    (r"phi_?l(eft|_\w+)?", r"phi_?r(ight|_\w+)?"),
)
"""Names of the left and right matrix of the FlatCam model, in lower case."""


class ArrayVariable(NamedTuple):
    """An array in a MAT or HDF5 file that has not been read yet."""

    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]
    load_slice: Callable[[int, int], np.ndarray] | None = None
    """Takes an axis and an index along it. It is None if the format has no partial reads."""
    is_matlab: bool = True

    def load_checked(self) -> np.ndarray:
        """Reads the whole array, unless it exceeds the size limits."""
        check_image_size(self.shape)
        return self.load()


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Returns the shape, whether the array is in Fortran order, and the dtype."""
    major_version, _ = np.lib.format.read_magic(file)
    if major_version == 1:
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def select_npz_member(archive: zipfile.ZipFile, options: DecodeOptions) -> str:
    """Returns the name of the archive member that holds the image."""
    shapes = {}
    for member in archive.namelist():
        if member.endswith(".npy"):
            with archive.open(member) as file:
                shape, _, dtype = read_npy_header(file)
            if dtype.kind in "buifcO":  # Complex and pickled arrays are refused later, by name.
                shapes[member.removesuffix(".npy")] = shape
    return _select_variable(shapes, options) + ".npy"


def read_npz(path: Path, options: DecodeOptions) -> np.ndarray:
    """Returns the selected array in its stored shape."""
    with zipfile.ZipFile(path) as archive, archive.open(select_npz_member(archive, options)) as file:
        check_image_size(read_npy_header(file)[0])
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def read_mat(path: Path, options: DecodeOptions) -> np.ndarray:
    """Returns the selected array of a MAT or HDF5 file, in the axis order of the program that wrote it."""
    with open_mat_variable(path, options) as variable:
        return variable.load_checked()


@contextlib.contextmanager
def open_mat_variable(path: Path, options: DecodeOptions) -> Iterator[ArrayVariable]:
    """Opens the selected array of a MAT or HDF5 file."""
    import h5py

    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            is_matlab = file.userblock_size > 0 or path.suffix.lower() == ".mat"
            yield _select_hdf5_variable(file, options, is_matlab)
    else:
        yield _select_classic_mat_variable(path, options)


def _select_classic_mat_variable(path: Path, options: DecodeOptions) -> ArrayVariable:
    """For MAT files before version 7.3."""
    import scipy.io

    shapes, matlab_classes = {}, {}
    for name, shape, matlab_class in scipy.io.whosmat(path):
        if matlab_class in _MATLAB_NUMERIC_CLASSES:
            shapes[name], matlab_classes[name] = shape, matlab_class
    name = _select_variable(shapes, options)

    def load_array() -> np.ndarray:
        array = scipy.io.loadmat(path, variable_names=[name])[name]
        if array.dtype.kind == "c":  # A cast would drop the imaginary part.
            return array
        # MATLAB stores whole numbers in a narrower type than their class.
        return array.astype(bool if matlab_classes[name] == "logical" else matlab_classes[name], copy=False)

    return ArrayVariable(shapes[name], load_array)


def _select_hdf5_variable(file: Any, options: DecodeOptions, is_matlab: bool) -> ArrayVariable:
    """MATLAB stores its axes in reverse order, and its groups hold no images."""
    import h5py

    members = dict(file.items())
    axis_order = -1 if is_matlab else 1
    if not is_matlab:
        file.visititems(members.__setitem__)
    shapes = {
        name: member.shape[::axis_order]
        for name, member in members.items()
        if isinstance(member, h5py.Dataset) and member.shape and member.dtype.kind in "buifcV"
    }
    name = _select_variable(shapes, options)
    dataset = members[name]

    def load_slice(axis: int | None = None, index: int = 0) -> np.ndarray:
        selection: list[int | slice] = [slice(None)] * dataset.ndim
        if axis is not None:
            selection[axis] = index
        samples = dataset[tuple(selection[::axis_order])]
        return samples.T if is_matlab else samples

    return ArrayVariable(shapes[name], load_slice, load_slice, is_matlab)


def _select_variable(shapes: dict[str, tuple[int, ...]], options: DecodeOptions) -> str:
    """Returns `options.variable`, or the name of the only array that is large enough to be an image."""
    _refuse_separable_calibration(shapes, options.variable)
    images = [name for name, shape in shapes.items() if sum(side >= MIN_SIDE_PIXELS for side in shape) >= 2]
    if not images and options.pixel_format:  # A raw buffer may be a flat array.
        images = [name for name, shape in shapes.items() if max(shape, default=0) >= MIN_SIDE_PIXELS**2]
    if not images:
        raise LensreconError(
            "holds no variable that is an image.", "Save the image as a plain numeric array."
        )
    if options.variable not in images and (len(images) > 1 or options.variable is not None):
        listing = ", ".join(f"{name} ({'x'.join(map(str, shapes[name]))})" for name in images)
        problem = (
            f"has no image named {options.variable}, only" if options.variable else "holds several images:"
        )
        remedy = (
            f"Choose with {options.variable_option} NAME." if options.variable_option else "Save only one."
        )
        raise LensreconError(f"{problem} {listing}.", remedy)
    name = options.variable or images[0]
    check_array_frame_count(shapes[name])
    return name


def _refuse_separable_calibration(names: Iterable[str], selected_name: str | None) -> None:
    """Refuses a FlatCam calibration, unless the selected variable is a PSF that was saved beside it."""
    if selected_name and "psf" in selected_name.lower():
        return
    for patterns in _SEPARABLE_MATRIX_PAIRS:
        left, right = (
            next((name for name in names if re.fullmatch(pattern, name.rpartition("/")[2].lower())), None)
            for pattern in patterns
        )
        if left and right:
            raise LensreconError(
                f"is a FlatCam separable calibration (it has the matrices {left} and {right}), not a PSF. "
                "Separable models are not supported.",
                "Give a PSF, which is a capture of one point source, or use the FlatCam's own software.",
            )
