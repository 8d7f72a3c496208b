import json
import struct
import zipfile
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile

from lensrecon import LensreconError
from lensrecon.io.limits import check_array_frame_count
from tests.support.files import read_psf_intensity
from tests.support.image_files import PAGES


def test_an_oversized_file_is_refused_from_its_header(tmp_path):
    small, oversized_shape = np.ones((9, 9), np.uint8), (50_000, 50_000)
    png = imagecodecs.png_encode(small)
    (tmp_path / "a.png").write_bytes(png[:16] + struct.pack(">II", *oversized_shape) + png[24:])
    bmp = imagecodecs.bmp_encode(small)
    (tmp_path / "a.bmp").write_bytes(bmp[:18] + struct.pack("<II", *oversized_shape) + bmp[26:])
    (tmp_path / "a.pgm").write_bytes(b"P5 50000 50000 255 " + bytes(100))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("a.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"shape": oversized_shape, "descr": "<f4", "fortran_order": False}
        )
    with h5py.File(tmp_path / "a.mat", "w") as file:
        file.create_dataset("image", oversized_shape, "f4", chunks=True)
    for path in tmp_path.iterdir():
        with pytest.raises(LensreconError, match="megapixels"):
            read_psf_intensity(path)


def write_npy_header(file, shape):
    np.lib.format.write_array_header_1_0(file, {"shape": shape, "descr": "<u2", "fortran_order": False})


def write_file_with_frame_count(path, frame_count):
    """Writes a small file whose header declares `frame_count` frames."""
    shape, page = (frame_count, 24, 36), PAGES[0]
    descriptions = {
        "imagej": f"ImageJ=1.54\nimages={frame_count}\nframes={frame_count}\n",
        "shaped": json.dumps({"shape": shape}),
        "ome": '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image>'
        f'<Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="36" SizeY="24" SizeC="1" SizeZ="1" '
        f'SizeT="{frame_count}"><TiffData/></Pixels></Image></OME>',
    }
    if path.name == "npz":
        with zipfile.ZipFile(path, "w") as archive, archive.open("a.npy", "w") as file:
            write_npy_header(file, shape)
    elif path.name in ("hdf5", "hdf5-last"):
        with h5py.File(path, "w") as file:
            file.create_dataset("frames", shape if path.name == "hdf5" else shape[::-1], "u2", chunks=True)
    else:
        tifffile.imwrite(path, page, description=descriptions[path.name], metadata=None)


@pytest.mark.parametrize("name", ["npz", "hdf5", "hdf5-last", "ome", "imagej", "shaped"])
@pytest.mark.parametrize("frame_count", [10**8, 2 * 10**9])
def test_an_excessive_frame_count_is_refused_and_named(cli, name, frame_count):
    write_file_with_frame_count(Path(name), frame_count)
    np.save("image.npy", PAGES[1])
    for arguments in (
        (name, "--psf", "image.npy"),
        ("image.npy", "--psf", name),
        ("image.npy", "--psf", "image.npy", "--dark", name),
    ):
        assert f"declares {frame_count} frames" in cli("wiener", *arguments, "-o", "a.npy", status=1).stderr


def test_the_frame_count_includes_every_leading_axis():
    check_array_frame_count((5000, 4000, 3))
    check_array_frame_count((100_000, 3, 2000, 3000))
    with pytest.raises(LensreconError, match="100000000 frames"):
        check_array_frame_count((10_000, 10_000, 20_000, 20_000))
