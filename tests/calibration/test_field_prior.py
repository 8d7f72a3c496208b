import torch
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.calibration.field_prior import choose_degrees, compute_field_terms, set_rim_envelopes
from lensrecon.physics.images import crop_or_pad, make_normalised_grid
from tests.support.training import make_square_aperture_camera


def make_lit_mask(height, width):
    return crop_or_pad(torch.ones(height, width), (100, 100))


@given(st.integers(40, 90), st.integers(40, 90))
def test_field_terms_are_nearly_orthogonal_over_the_lit_area(height, width):
    lit_mask = make_lit_mask(height, width)
    terms = compute_field_terms(make_normalised_grid((100, 100)), lit_mask, choose_degrees(lit_mask, 10))
    terms = torch.nn.functional.normalize(terms[:, 0, lit_mask > 0])
    assert (terms @ terms.T - torch.eye(10)).abs().max() < 0.3


def test_longer_side_gets_the_higher_degrees():
    assert choose_degrees(make_lit_mask(20, 90), 10)[6:] == [(3, 0), (4, 0), (5, 0), (6, 0)]
    assert set(choose_degrees(make_lit_mask(60, 60), 10)[6:]) == {(3, 0), (0, 3), (4, 0), (0, 4)}


def test_kernel_prior_is_largest_on_the_rims_that_face_along_its_term():
    camera, rim = make_square_aperture_camera(aperture_pixels=32), 16
    optics, lit_mask = camera.optics, torch.ones(camera.optics.coarse_canvas)
    degrees = choose_degrees(lit_mask, 10)
    optics.field.copy_(compute_field_terms(make_normalised_grid(optics.coarse_canvas), lit_mask, degrees))
    set_rim_envelopes(optics, camera.build_operator(), lit_mask, degrees)
    x_envelope, y_envelope = optics.envelope[1:3, 0]
    assert x_envelope[0, rim] > 3 * max(x_envelope[rim, 0], x_envelope[0, 0]) > 3 * x_envelope[0, 2 * rim]
    assert y_envelope[rim, 0] > 3 * max(y_envelope[0, rim], y_envelope[0, 0])
