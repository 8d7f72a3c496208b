"""Depth and confidence maps of constructed volumes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.reconstruction.depth.maps import compute_depth_maps


def test_two_planes_at_one_pixel_give_the_brighter_depth_and_a_lower_confidence():
    volume = np.zeros((20, 16, 16), np.float32)
    volume[3:5, 4:12, 4:12] = 1
    assert compute_depth_maps(volume)[1][8, 8] > 0.99
    volume[15, 4:12, 4:12] = 0.6
    depth, confidence = compute_depth_maps(volume)
    assert np.isnan(depth[0, 0]) and depth[8, 8] == pytest.approx(3.5)
    assert confidence[8, 8] == pytest.approx(2 / 2.6, abs=0.01)


def test_a_stray_speck_gets_no_depth_but_a_dim_patch_and_beads_do():
    volume = np.zeros((10, 60, 60), np.float32)
    volume[2, 5:25, 5:25], volume[5, 35:55, 5:25], volume[8, 40, 50] = 1, 0.1, 0.3
    depth, _ = compute_depth_maps(volume)
    assert (depth[15, 15], depth[45, 15]) == pytest.approx((2, 5)) and np.isnan(depth[40, 50])

    beads = np.zeros((10, 60, 60), np.float32)
    beads[2, 10, 10], beads[8, 40, 50] = 1, 0.2
    depth, _ = compute_depth_maps(beads)
    assert (depth[10, 10], depth[40, 50]) == pytest.approx((2, 8))


@given(st.integers(1, 30), st.floats(0, 1), st.integers(0, 100))
def test_the_maps_stay_in_range_and_agree(plane_count, lit_fraction, seed):
    rng = np.random.default_rng(seed)
    volume = rng.random((plane_count, 12, 12), np.float32) * (
        rng.random((plane_count, 12, 12)) < lit_fraction**3
    )
    depth, confidence = compute_depth_maps(volume)
    assert ((confidence >= 0) & (confidence <= 1)).all()
    assert (np.isfinite(depth) == (confidence >= 0.3)).all()
    assert not (depth < 0).any() and not (depth > plane_count - 1).any()
