"""The noise floor from a capture's coherence with the PSF."""

import io

import numpy as np
import scipy.ndimage
from PIL import Image

from lensrecon.physics.coherence import apply_noise_floor, bound_noise_ratio
from lensrecon.physics.measurement import prepare_measurement
from lensrecon.physics.operator import Operator
from tests.support.synthetic import make_noisy_capture

SHAPE = (160, 200)


def measure_capture(psf, capture):
    operator = Operator.from_psf(psf[None])
    measurement = prepare_measurement(operator, capture[None, None])
    noise_floor = bound_noise_ratio(operator, measurement.spectrum, 0 * measurement.noise_ratio)
    assert apply_noise_floor(operator, measurement).noise_ratio == max(measurement.noise_ratio, noise_floor)
    return measurement.noise_ratio.item(), noise_floor


def test_white_noise_needs_no_noise_floor():
    capture, psf, _ = make_noisy_capture(SHAPE)
    noise_ratio, noise_floor = measure_capture(psf, capture)
    assert noise_floor.item() < noise_ratio


def test_compression_raises_the_noise_floor():
    capture, psf, _ = make_noisy_capture(SHAPE)
    compressed = io.BytesIO()
    Image.fromarray((capture * (100 / capture.max())).clip(0).astype(np.uint8)).save(
        compressed, "JPEG", quality=30
    )
    noise_ratio, noise_floor = measure_capture(psf, np.array(Image.open(compressed), float))
    assert noise_floor.item() > 2 * noise_ratio


def test_a_psf_without_speckle_gives_no_noise_floor():
    psf = scipy.ndimage.gaussian_filter(np.pad([[1.0]], ((80, 79), (100, 99))), 1)
    _, noise_floor = measure_capture(psf, np.random.default_rng(0).random(SHAPE))
    assert noise_floor.item() == 0
