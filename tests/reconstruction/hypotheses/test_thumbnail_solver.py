import numpy as np

from lensrecon.reconstruction.hypotheses.thumbnail_solver import fit_thumbnail
from tests.support.synthetic import make_noisy_capture, make_speckle_psf

SHAPE = (56, 72)
CAPTURE, PSF, _ = make_noisy_capture(SHAPE, noise=0.001)
ALL_MEASURED = np.ones(SHAPE, bool)


def test_the_true_psf_fits_better_than_another():
    true_fit = fit_thumbnail(PSF, CAPTURE, ALL_MEASURED)
    other_fit = fit_thumbnail(make_speckle_psf(SHAPE, seed=1), CAPTURE, ALL_MEASURED)
    assert true_fit.residual < other_fit.residual / 2
    assert true_fit.gradient_density < other_fit.gradient_density


def test_the_fit_does_not_depend_on_the_scale_of_either_input():
    np.testing.assert_allclose(
        fit_thumbnail(PSF * 1e3, CAPTURE * 1e-6, ALL_MEASURED),
        fit_thumbnail(PSF, CAPTURE, ALL_MEASURED),
        rtol=1e-3,
    )
