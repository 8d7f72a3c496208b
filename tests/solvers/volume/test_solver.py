"""The mathematics of magnification and of volumes."""

import numpy as np
import pytest
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.physics.magnification import magnify_psf
from lensrecon.physics.stack import StackOperator
from lensrecon.reconstruction.depth.maps import compute_depth_maps
from lensrecon.solvers.volume.solver import solve_volume
from tests.support.synthetic import convolve_reference, make_speckle_psf, measure_psnr

CPU, SHAPE = torch.device("cpu"), (70, 90)


def make_psf_stack(count, shape=SHAPE, max_scale_change=0.15):
    psf = make_speckle_psf(shape).astype(np.float32)
    return np.stack(
        [magnify_psf(psf, scale) for scale in np.linspace(1 - max_scale_change, 1 + max_scale_change, count)]
    )


def make_operator(psfs, **options):
    return StackOperator(torch.from_numpy(psfs[:, None]), psfs.shape[1:], CPU, **options)


def make_bars(psfs, planes):
    volume = np.zeros(psfs.shape, np.float32)
    for plane, left in zip(planes, (20, 42, 64), strict=True):
        volume[plane, 18:52, left : left + 5] = volume[plane, 30:35, left - 5 : left + 10] = 1
    return volume, sum(map(convolve_reference, volume, psfs, strict=True)).astype(np.float32)


@given(st.floats(0.6, 1.6), st.integers(40, 51), st.integers(40, 51))
def test_magnification_is_about_the_origin(scale, height, width):
    def draw_spot(scale):
        y, x = (np.arange(size) - size // 2 for size in (height, width))
        return np.exp(-((y[:, None] / scale - 5) ** 2 + (x / scale + 3) ** 2) / 18)

    np.testing.assert_allclose(magnify_psf(draw_spot(1), scale), draw_spot(scale), atol=0.01)


def test_magnification_keeps_more_detail_than_a_cubic_spline():
    psf, centre = make_speckle_psf(SHAPE), np.array(SHAPE) // 2
    smaller = scipy.ndimage.affine_transform(psf, [1.1, 1.1], centre * (1 - 1.1))
    by_spline = scipy.ndimage.affine_transform(smaller, [1 / 1.1, 1 / 1.1], centre * (1 - 1 / 1.1))
    assert measure_psnr(magnify_psf(smaller, 1.1), psf) > measure_psnr(by_spline, psf)


def test_a_volume_projects_to_the_sum_of_its_convolved_planes():
    psfs = make_psf_stack(24, max_scale_change=0.03)
    volume, capture = make_bars(psfs, (0, 11, 23))
    exact, reduced = make_operator(psfs, discarded_fraction=0), make_operator(psfs)
    for stack, tolerance in ((exact, 1e-4), (reduced, 0.01)):
        projection = stack.middle_operator.to_canvas(
            stack.compute_capture_spectrum(torch.from_numpy(volume[:, None]))
        )
        np.testing.assert_allclose(
            stack.middle_operator.crop(projection)[0], capture, atol=tolerance * capture.max()
        )


def test_the_stack_adjoint_preserves_inner_products():
    stack, rng = make_operator(make_psf_stack(5)), torch.Generator().manual_seed(0)
    volume = torch.randn(5, 3, *SHAPE, generator=rng)
    projection = torch.randn(3, *stack.middle_operator.canvas, generator=rng)
    forward = (stack.middle_operator.to_canvas(stack.compute_capture_spectrum(volume)) * projection).sum()
    backward = (stack.adjoint(stack.middle_operator.to_spectrum(projection), SHAPE) * volume).sum()
    assert float(forward) == pytest.approx(float(backward), rel=1e-3)


@pytest.mark.parametrize("exposure", [1e-6, 1e4])
def test_a_volume_is_recovered_at_any_exposure(exposure):
    psfs = make_psf_stack(9)
    truth, capture = make_bars(psfs, (8, 0, 4))
    capture += np.random.default_rng(0).normal(0, 0.005 * capture.mean(), SHAPE)
    volume = solve_volume(make_operator(psfs), torch.from_numpy(capture[None] * exposure))[:, 0].numpy()
    is_lit, depth = truth.any(axis=0), compute_depth_maps(volume)[0]
    assert measure_psnr(volume.sum(axis=0) / exposure, truth.sum(axis=0)) > 32
    assert np.mean(abs(depth - truth.argmax(axis=0))[is_lit] < 0.5) > 0.97
    assert np.isnan(depth[~scipy.ndimage.binary_dilation(is_lit, iterations=2)]).mean() > 0.99


def test_saturated_samples_are_excluded():
    psfs = make_psf_stack(5)
    truth, capture = make_bars(psfs, (4, 0, 2))
    is_saturated = np.zeros((1, *SHAPE), bool)
    is_saturated[0, 30:36, 40:46] = True
    clipped = torch.from_numpy(np.where(is_saturated, 0.7 * capture, capture))
    masked, unmasked = (
        measure_psnr(
            solve_volume(make_operator(psfs), clipped, mask).sum(dim=0)[0].numpy(), truth.sum(axis=0)
        )
        for mask in (torch.from_numpy(is_saturated), None)
    )
    assert masked > max(30, unmasked + 3)


@pytest.mark.slow
def test_a_volume_stays_on_its_device():
    psfs = torch.from_numpy(make_psf_stack(4)[:, None])
    stack = StackOperator(psfs, SHAPE, torch.device("meta"))
    capture = torch.empty(3, *SHAPE, device="meta")
    volume = solve_volume(stack, capture, capture > 0, iterations=12)
    assert volume.is_meta and volume.shape == (4, 3, *SHAPE)
