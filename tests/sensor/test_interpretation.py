import numpy as np
import pytest

from lensrecon.io.image_data import BT709, SRGB
from lensrecon.sensor.frames import Frame
from lensrecon.sensor.interpretation import convert_encoding
from lensrecon.sensor.linearisation import to_linear

STORED = np.linspace(0, 1, 1024, dtype=np.float32).reshape(1, 32, 32)


@pytest.mark.parametrize("gamma", [SRGB, BT709, 2.2, 1.0])
def test_reading_as_linear_restores_the_stored_values(gamma):
    frame = Frame("frame", to_linear(STORED, gamma), None, 1023, 1023, gamma=gamma)
    restored = convert_encoding(frame, "linear")
    assert restored.is_linear
    np.testing.assert_allclose(restored.image, STORED, atol=0.5 / 1023)
