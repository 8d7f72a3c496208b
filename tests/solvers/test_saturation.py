"""The filling of saturated samples, against dense linear algebra, and in batches."""

import numpy as np
import pytest
import torch

from lensrecon.physics.measurement import prepare_measurement
from lensrecon.physics.operator import Operator
from lensrecon.solvers import saturation
from tests.support.synthetic import make_noisy_capture


def make_shift_matrix(canvas, row_shift, column_shift):
    return np.kron(np.roll(np.eye(canvas[0]), row_shift, 0), np.roll(np.eye(canvas[1]), column_shift, 0))


def make_saturated_batch():
    """Returns a PSF, and three captures with their masks. The second has no saturated sample."""
    capture, psf, _ = make_noisy_capture((32, 40))
    captures = np.stack([capture, capture[::-1], capture[:, ::-1]])[:, None]
    saturated = np.zeros(captures.shape, bool)
    saturated[0, :, 10:14, 20:25] = saturated[2, :, 22:24, 8:10] = True
    return torch.from_numpy(psf[None]), torch.from_numpy(captures), saturated


@pytest.mark.parametrize("indices", [[(3, 4), (3, 5), (4, 5)], [(0, 0), (11, 12), (5, 2)]])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_saturated_samples_get_their_conditional_mean(monkeypatch, indices, convert):
    monkeypatch.setattr(saturation, "MAX_PASS_COUNT", 1)
    rng = np.random.default_rng(1)
    psf = rng.random((12, 13)) ** 6
    operator = Operator.from_psf(psf[None])
    captures = operator(rng.random((1, 1, 12, 13))) + rng.normal(0, 0.01, (1, 1, 12, 13))
    saturated = np.zeros(captures.shape, bool)
    saturated[0, 0, *np.transpose(indices)] = True

    identity = make_shift_matrix(operator.canvas, 0, 0)
    taps = np.ndenumerate(psf / psf.sum())
    blur = sum(value * make_shift_matrix(operator.canvas, y - 6, x - 6) for (y, x), value in taps)
    gradient = np.vstack(
        [make_shift_matrix(operator.canvas, *shift) - identity for shift in [(1, 0), (0, 1)]]
    )
    measurement = prepare_measurement(operator, captures)
    covariance = blur @ np.linalg.solve(gradient.T @ gradient + 1e-4 * identity, blur.T)
    covariance += measurement.noise_ratio.item() * identity
    unknown = operator.pad(saturated).ravel()
    weights = np.linalg.solve(covariance[~unknown][:, ~unknown], measurement.extended.ravel()[~unknown])
    expected = covariance[unknown][:, ~unknown] @ weights * measurement.scale.item()

    masked_operator, filled = saturation.mask_saturated_samples(
        Operator.from_psf(convert(psf[None])), convert(captures), saturated
    )
    np.testing.assert_allclose(np.asarray(filled)[saturated], expected, atol=1e-5)
    np.testing.assert_array_equal(np.asarray(filled)[~saturated], captures[~saturated])
    np.testing.assert_array_equal(masked_operator.sensor_mask, operator.pad(~saturated))


@pytest.mark.parametrize("seed", range(4))
def test_distant_patches_are_filtered_exactly_on_short_axes(seed):
    rng = np.random.default_rng(seed)
    operator, mask = Operator.from_psf(rng.random((1, 200, 300))), np.zeros((1, 200, 300))
    for top, left in rng.integers((196, 296), size=(2, 2)):
        mask[:, top : top + 4, left : left + 3] = 1
    rows = saturation._fold_axis(mask[0].any(axis=1), operator.canvas[0], mask)
    columns = saturation._fold_axis(mask[0].any(axis=0), operator.canvas[1], mask)
    assert len(rows.offsets) * len(columns.offsets) < 10_000
    values = mask * rng.normal(size=mask.shape)
    index = np.s_[:, rows.indices[:, None], columns.indices]
    apply_filter = saturation._FoldedFilter(operator, operator.transfer_power, mask[index], rows, columns)
    expected = operator.to_canvas(operator.to_spectrum(operator.pad(values)) * operator.transfer_power)
    np.testing.assert_allclose(apply_filter(values[index]), expected[index] * mask[index], atol=1e-12)


def test_joint_filling_on_an_accelerator_matches_filling_frame_by_frame(monkeypatch):
    psf, captures, saturated = make_saturated_batch()
    _, expected = saturation.mask_saturated_samples(Operator.from_psf(psf), captures, saturated)
    monkeypatch.setattr(saturation, "_is_on_cpu", lambda _: False)
    monkeypatch.setattr(torch.Tensor, "__bool__", lambda _: pytest.fail("The host waited for a tensor."))
    _, filled = saturation.mask_saturated_samples(Operator.from_psf(psf), captures, saturated)
    monkeypatch.undo()
    torch.testing.assert_close(filled, expected, atol=1e-4, rtol=0)
    assert filled[1].equal(captures[1]) and not filled[0].equal(captures[0])
