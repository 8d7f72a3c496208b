import re

import numpy as np
import pytest
import scipy.ndimage

import lensrecon
from tests.support.optics import PSF, simulate_capture
from tests.support.synthetic import to_mosaic

CAPTURE = simulate_capture()


def rerun_with_suggested_option(cli, *arguments, status=0):
    """Runs a command again with the first option that it suggests, and returns that stderr."""
    message = cli(*arguments, status=status).stderr
    option = re.search(r"[Gg]ive (--[a-z-]+(?: [A-Z]{4}\b)?)", message)[1].split()
    assert option[0] not in arguments
    return cli(*arguments, *option).stderr


@pytest.mark.parametrize("mosaic_names", [("raw",), ("psf",), ("raw", "psf")])
def test_the_suggested_bayer_pattern_is_accepted(cli, mosaic_names):
    for name, image in (("raw", CAPTURE), ("psf", scipy.ndimage.gaussian_filter(PSF, 1))):
        colour = image[..., None] * [0.5, 1, 0.7]
        np.save(name, to_mosaic(colour, "RGGB") if name in mosaic_names else colour)
    assert "mosaic" not in rerun_with_suggested_option(cli, "wiener", "raw.npy", "--psf", "psf.npy")


@pytest.mark.parametrize("window", [np.s_[:96, :120], np.s_[:, 10:140], np.s_[4:-4, :]])
@pytest.mark.parametrize("psf", [PSF, PSF[10:-10]])
def test_the_suggested_cropped_sensor_option_is_accepted(cli, window, psf):
    np.save("raw", CAPTURE[window])
    np.save("psf", psf)
    command = ("wiener", "raw.npy", "--psf", "psf.npy")
    height, width = CAPTURE[window].shape
    if height > len(psf) and width == psf.shape[1]:
        assert "cropped to its pattern" in cli(*command).stderr
    else:
        assert "--cropped-sensor" not in rerun_with_suggested_option(cli, *command, status=1)


def test_another_sensor_mode_is_refused_without_a_useless_remedy():
    with pytest.raises(lensrecon.LensreconError, match="same sensor mode") as caught:
        lensrecon.wiener(CAPTURE, scipy.ndimage.zoom(PSF, 0.75, order=1))
    assert "--cropped-sensor" not in str(caught.value)
