import numpy as np

from lensrecon.sensor.pedestal import find_pedestal
from tests.support.synthetic import make_speckle_psf


def test_a_pedestal_is_found_in_each_channel():
    noise = np.random.default_rng(0).normal(0, 0.001, (3, 120, 160))
    levels = np.array([0.05, 0.1, 0.02])[:, None, None]
    np.testing.assert_allclose(
        find_pedestal(make_speckle_psf((120, 160)) + noise + levels), levels, atol=2e-4
    )


def test_a_full_frame_psf_has_no_pedestal():
    assert not find_pedestal(0.2 + (np.random.default_rng(0).random((1, 120, 160)) < 0.2)).any()
