import numpy as np
import pytest

from lensrecon.sensor.pictures import read_truth
from tests.support.image_files import (
    RGB,
    to_channels_first,
)


@pytest.mark.parametrize(
    ("white", "dtype"), [(255, "u2"), (255, "i8"), (1023, "u2"), (4095, "u2"), (65535, "u2")]
)
def test_truth_in_a_wider_type_keeps_its_white_level(tmp_path, white, dtype):
    bright = RGB / 255
    for name, truth in (("bright", bright), ("dark", bright / 300)):
        np.save(tmp_path / name, (truth * white).round().astype(dtype))
    np.testing.assert_allclose(read_truth(tmp_path / "bright.npy"), to_channels_first(bright), atol=1 / white)
    np.testing.assert_allclose(
        read_truth(tmp_path / "dark.npy"), to_channels_first(bright) / 300, atol=1 / white
    )
