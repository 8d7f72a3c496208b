import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.models.mmcn.tiling import split_into_tiles


@given(st.integers(8, 12000), st.sampled_from([2, 32, 256]))
def test_tiles_cover_each_pixel_once(length, stride):
    spans = split_into_tiles(length, stride)
    valid_pixels = [np.arange(length)[span.to_pooled_slice(1)][span.valid_range] for span in spans]
    assert np.concatenate(valid_pixels).tolist() == list(range(length))
    assert all(span.start % stride == span.stop % stride == 0 for span in spans)
