"""The edge extension."""

import numpy as np

from lensrecon.physics.extension import extend_edges
from lensrecon.physics.operator import Operator
from tests.support.synthetic import make_speckle_psf


def test_extension_keeps_the_capture_and_predicts_the_light_beyond_it():
    operator = Operator.from_psf(make_speckle_psf((96, 120))[None])
    light = operator.to_canvas(
        operator.transfer * operator.to_spectrum(operator.pad(np.ones(operator.sensor)))
    )
    extended = extend_edges(operator, operator.crop(light))
    np.testing.assert_array_equal(operator.crop(extended), operator.crop(light))
    zero_padded = operator.pad(operator.crop(light))
    assert np.linalg.norm(extended - light) < 0.25 * np.linalg.norm(zero_padded - light)
