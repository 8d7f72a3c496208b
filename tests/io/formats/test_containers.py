import numpy as np
import pytest
import scipy.io

from lensrecon import LensreconError
from tests.support.files import read_psf_intensity
from tests.support.image_files import PAGES, write_mat_73


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.npz", np.savez),
        ("a.mat", lambda path, **arrays: scipy.io.savemat(path, arrays)),
        ("b.mat", write_mat_73),
    ],
)
def test_several_variables_require_a_variable_option(tmp_path, name, write):
    first, second = np.random.default_rng(0).random((2, 9, 12))
    write(tmp_path / name, psf=first, raw=second)
    for variable in (None, "other"):
        with pytest.raises(LensreconError, match=r"psf \(9x12\), raw \(9x12\).*--psf-variable"):
            read_psf_intensity(tmp_path / name, psf_variable=variable)
    np.testing.assert_allclose(read_psf_intensity(tmp_path / name, psf_variable="raw")[0], second, 1e-6)


@pytest.mark.parametrize("write", [lambda path, **arrays: scipy.io.savemat(path, arrays), write_mat_73])
def test_a_complex_mat_array_is_refused(tmp_path, write):
    write(tmp_path / "a.mat", psf=np.fft.fft2(PAGES[0]))
    with pytest.raises(LensreconError, match="complex"):
        read_psf_intensity(tmp_path / "a.mat")


@pytest.mark.parametrize("names", [("P1r", "P1gb", "Q1r", "Q1gb"), ("Phi_L", "Phi_R"), ("phil", "phir")])
@pytest.mark.parametrize("write", [lambda path, **arrays: scipy.io.savemat(path, arrays), write_mat_73])
def test_a_flatcam_calibration_is_named_and_refused(tmp_path, names, write):
    write(tmp_path / "a.mat", angle=0.1, **dict.fromkeys(names, PAGES[0]))
    for variable in (None, names[0]):
        with pytest.raises(LensreconError, match=r"FlatCam separable calibration.*not supported"):
            read_psf_intensity(tmp_path / "a.mat", psf_variable=variable)
