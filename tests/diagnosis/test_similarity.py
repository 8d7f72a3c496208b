import json

import numpy as np
import pytest

from lensrecon.diagnosis.similarity import compare_spectra
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.prepared_psf import PreparedPsf
from tests.support.optics import PSF, SHAPE, simulate_capture


@pytest.mark.parametrize("noise", [0.05, 0.2])
def test_the_noise_estimate_matches_the_added_noise(noise):
    prepared_psf = PreparedPsf.from_psf(read_frame(PSF, "PSF", {}), 1, {})
    similarity = compare_spectra(prepared_psf.read_capture(simulate_capture(noise=noise)))
    assert similarity.noise == pytest.approx(noise, rel=0.4)


@pytest.mark.parametrize("model", ["wiener", "admm", pytest.param("mmcn", marks=pytest.mark.slow)])
def test_a_result_explains_a_capture_better_than_noise(cli, model):
    np.save("psf.npy", PSF)
    np.save("good.npy", simulate_capture())
    np.save("noise.npy", np.random.default_rng(0).random(SHAPE))
    output = cli(
        "reconstruct", "good.npy", "noise.npy", "--psf", "psf.npy", "--model", model, "--json"
    ).stdout
    capture_fraction, noise_fraction = (json.loads(line)["explained"] for line in output.splitlines())
    assert capture_fraction > 0.9 and noise_fraction < 0.7
