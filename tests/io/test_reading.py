import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lensrecon import LensreconError
from lensrecon.io.listing import list_images
from lensrecon.io.pairs import find_pairs
from tests.support.files import read_psf_intensity
from tests.support.image_files import IMAGE_WRITERS, RGB, to_channels_first


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", IMAGE_WRITERS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(9, 12), (9, 12, 3)])
def test_samples_are_exact_and_scaled_by_their_type(tmp_path, name, dtype, shape):
    white_level = np.iinfo(dtype).max
    samples = np.random.default_rng(0).integers(white_level // 3, size=shape, dtype=dtype)
    IMAGE_WRITERS[name](tmp_path / name, samples)
    np.testing.assert_allclose(
        read_psf_intensity(tmp_path / name), to_channels_first(samples) / white_level, 1e-6
    )


def test_listing_detects_content_and_skips_backups(tmp_path):
    for name in ("a", "b.dat", "c.png", "c.png.bak"):
        IMAGE_WRITERS["a.png"](tmp_path / name, RGB)
    (tmp_path / "notes").write_text("P1 was the first PSF")
    assert [path.name for path in list_images(tmp_path)] == ["a", "b.dat", "c.png"]


def test_listing_includes_hdf5_files(tmp_path):
    for name in ("a.h5", "b.HDF5"):
        with h5py.File(tmp_path / name, "w") as file:
            file["image"] = RGB
    assert [path.name for path in list_images(tmp_path)] == ["a.h5", "b.HDF5"]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((9, 9)), "no light"),
        (np.full((9, 9), np.nan), "NaN"),
        (np.ones((9, 9), complex), "complex"),
        (np.ones((2, 2, 2, 9, 9)), "not one image"),
        (np.ones((9, 9), object), "pickled"),
    ],
)
def test_unusable_array_error_names_the_cause(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "a.npz", array)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(LensreconError, match=cause):
            read_psf_intensity(tmp_path / name)


@given(st.lists(st.integers(0, 12), max_size=5), st.sampled_from(["?", "u1", "i2", "i8", "f4"]))
def test_any_array_is_read_or_refused_with_a_message(shape, dtype):
    try:
        intensity = read_psf_intensity(np.ones(shape, dtype))
    except LensreconError as error:
        assert str(error).startswith("the PSF: ")
    else:
        assert len(intensity) in (1, 3) and min(intensity.shape[1:]) >= 8 and intensity.dtype == np.float32


@pytest.mark.parametrize("names", [("lensless", "lensed"), ("diffuser", "lensed"), ("Raw", "Truth")])
def test_pair_directories_ignore_system_files_and_unicode_normalisation(tmp_path, names):
    for directory, picture in zip(names, ("caf\u00e9 1.TIF", "cafe\u0301 1.png"), strict=True):
        (tmp_path / directory).mkdir()
        for name in (picture, f"._{picture}", ".DS_Store", "Thumbs.db", "notes.txt"):
            (tmp_path / directory / name).touch()
    ((raw, truth),) = find_pairs(tmp_path)
    assert (raw.parent.name, truth.parent.name, raw.suffix, truth.suffix) == (*names, ".TIF", ".png")
