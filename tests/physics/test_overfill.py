"""The pattern model, for a mask that overfills the sensor."""

import numpy as np
import pytest
import torch

from lensrecon.physics.operator import Operator
from lensrecon.physics.overfill import (
    PatternKind,
    choose_pattern_model,
    classify_pattern,
    compute_psf_edge_level,
)
from lensrecon.solvers.wiener import solve_wiener
from tests.support.masks import make_overfilled_camera
from tests.support.synthetic import convolve_reference, make_speckle_psf


def test_edge_level_is_one_for_a_truncated_psf_and_zero_for_a_contained_one():
    assert compute_psf_edge_level(Operator.from_psf(np.ones((1, 40, 50)))) == pytest.approx(1)
    inner_psf = make_speckle_psf((40, 50))[None]
    assert compute_psf_edge_level(Operator.from_psf(inner_psf)) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_each_capture_gets_the_model_that_made_it(convert):
    psf, overfilled, scene = make_overfilled_camera()
    captures = np.stack([overfilled, convolve_reference(scene, psf)])[:, None]
    operator, captures = Operator.from_psf(convert(psf[None])), convert(captures)
    assert choose_pattern_model(operator, captures) == [True, False]
    expected = [solve_wiener(operator, capture[None])[0] for capture in captures]
    np.testing.assert_allclose(solve_wiener(operator, captures), np.stack(expected), atol=1e-8)


@pytest.mark.parametrize(("contrast", "expected"), [(0.1, True), (1, False)])
def test_a_wide_psf_with_a_dark_border_gets_the_pattern_model_if_its_contrast_is_low(contrast, expected):
    psf = np.pad(1 + contrast * np.random.default_rng(0).choice([-1, 1], (56, 56)), 4)
    assert choose_pattern_model(Operator.from_psf(psf[None]), np.ones((1, 1, 64, 64))) == [expected]


@pytest.mark.parametrize(("cell_pixels", "expected"), [(2, PatternKind.FINE), (24, PatternKind.COARSE)])
def test_only_wide_features_make_a_pattern_coarse(cell_pixels, expected):
    cells = np.random.default_rng(0).random((96 // cell_pixels, 144 // cell_pixels)) < 0.5
    vignetting = 1 - 0.5 * np.linspace(-1, 1, 144) ** 2
    psf = np.kron(cells, np.ones((cell_pixels, cell_pixels))) * vignetting
    assert classify_pattern(Operator.from_psf(psf[None])) is expected


def test_wiener_keeps_the_background_of_an_overfilled_sensor_dark():
    psf, capture, scene = make_overfilled_camera()
    result = solve_wiener(Operator.from_psf(psf[None]), capture[None, None])[0, 0]
    background = result[scene == 0].clip(0)
    assert np.sqrt(np.mean(background**2)) < 0.1 * result[scene > 0].mean()
    on_torch = solve_wiener(
        Operator.from_psf(torch.from_numpy(psf[None])), torch.from_numpy(capture)[None, None]
    )
    np.testing.assert_allclose(on_torch[0, 0], result, atol=1e-8)
