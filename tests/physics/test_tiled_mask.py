"""The period of a tiled mask, and the field that it resolves."""

import numpy as np
import pytest
import torch

import lensrecon
from lensrecon.physics.operator import Operator
from lensrecon.physics.tiled_mask import find_mask_periods, restrict_to_resolved_field
from tests.support.masks import make_tiled_mask
from tests.support.synthetic import make_speckle_psf


@pytest.mark.parametrize("period", [32, 48, 62])
def test_the_period_of_a_tiled_mask_is_found(period):
    assert find_mask_periods(Operator.from_psf(make_tiled_mask(period, (96, 96))[None])) == (period, period)


@pytest.mark.parametrize(
    "psf",
    [
        make_speckle_psf((96, 96)),
        make_tiled_mask(96, (96, 96)),
        make_tiled_mask(8, (96, 96)),
        np.kron(np.ones((3, 3)), np.pad([[1.0]], 16)),
        np.ones((96, 96)),
    ],
    ids=["speckle", "one tile", "lattice", "nine spots", "flat"],
)
def test_other_masks_have_no_period(psf):
    assert find_mask_periods(Operator.from_psf(psf[None])) == (None, None)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_each_frame_keeps_the_strongest_copy_of_its_source(convert):
    operator = Operator.from_psf(convert(make_tiled_mask(48, (96, 96))[None]))
    expected = np.zeros((2, 1, 96, 96))
    expected[0, 0, 50, 40] = expected[1, 0, 30, 85] = 1
    copies = np.roll(expected, 48, axis=2) + np.roll(expected, 48, axis=3)
    np.testing.assert_array_equal(
        restrict_to_resolved_field(operator, convert(expected + copies / 2)), expected
    )


@pytest.mark.parametrize("model", ["wiener", "admm", "mmcn"])
def test_a_point_behind_a_tiled_mask_is_reconstructed_once(model):
    psf = make_tiled_mask(32, (96, 96))
    result = lensrecon.reconstruct(np.roll(psf, (5, -7), (0, 1)), psf, model, focus=1, downsample=1)
    assert np.unravel_index(result.argmax(), result.shape) == (53, 41)
    assert np.count_nonzero(result[53 % 32 :: 32, 41 % 32 :: 32]) == 1
