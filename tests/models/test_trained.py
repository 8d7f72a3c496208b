"""What holds for general weights and for those of one camera alike."""

import numpy as np
import pytest
import torch

import lensrecon
from lensrecon.sensor.pictures import read_picture
from lensrecon.solvers.saturation import mask_saturated_samples
from tests.support.models import move_to_meta_device
from tests.support.networks import FRAME_SHAPE, MODEL_KINDS, make_tiny_model

for_each_kind = pytest.mark.parametrize("kind", MODEL_KINDS)


@for_each_kind
def test_gradients_reach_every_parameter(kind):
    model, operator = make_tiny_model(kind)
    model(operator, 3 * torch.rand(2, 3, *FRAME_SHAPE)).square().mean().backward()
    parameters = dict(model.named_parameters())
    if model.calibration and model.calibration.optics.schedule.warm_start_count:  # It has no gradients.
        assert parameters.pop("calibration.optics.admm.start").grad is None
    for name, parameter in parameters.items():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), name
    assert model.mmcn.admm.blocks.grad[:, :3].all()


@for_each_kind
def test_the_capture_and_every_iterate_reach_the_result(kind):
    model, operator = make_tiny_model(kind)
    with torch.no_grad():
        iterates = model.compute_iterates(operator, torch.rand(1, 3, *FRAME_SHAPE))
    images = [image.requires_grad_() for image in iterates.images]
    model.mmcn.refine_iterates(iterates).square().sum().backward()
    assert [bool(image.grad.any()) for image in images] == [True] * 5


@for_each_kind
@torch.no_grad()
def test_frames_in_a_batch_do_not_affect_each_other(kind):
    model, operator = make_tiny_model(kind)
    captures = torch.rand(2, 3, *FRAME_SHAPE) * torch.tensor([1, 50]).view(2, 1, 1, 1)
    torch.testing.assert_close(
        model(operator, captures)[:1], model(operator, captures[:1]), atol=2e-3, rtol=1e-3
    )


@for_each_kind
@torch.no_grad()
def test_half_precision_changes_the_result_little_and_the_weights_not_at_all(kind):
    model, operator = make_tiny_model(kind)
    captures = torch.rand(1, 3, *FRAME_SHAPE)
    expected = model(operator, captures)
    assert (
        model.to_half_precision()(operator, captures) - expected
    ).abs().mean() < 0.02 * expected.abs().mean()
    assert torch.equal(model(operator, captures), expected)


@for_each_kind
@torch.no_grad()
def test_the_values_of_saturated_samples_hardly_matter(kind):
    model, operator = make_tiny_model(kind)
    captures = operator(torch.rand(1, 3, *FRAME_SHAPE))
    is_saturated = np.zeros((3, *FRAME_SHAPE), bool)
    is_saturated[1, 11:14, 20:23] = True
    first, second = (
        model(
            *mask_saturated_samples(
                operator, captures + excess * torch.from_numpy(is_saturated), is_saturated
            )
        )
        for excess in (0.5, 1)
    )
    assert (first - second).norm() < 0.05 * first.norm()


@for_each_kind
@torch.no_grad()
def test_every_tensor_follows_the_device_of_the_captures(kind):
    model, operator = make_tiny_model(kind)
    captures = torch.empty(1, 3, *FRAME_SHAPE, device="meta")
    result = model.to("meta")(move_to_meta_device(operator), captures)
    assert (result.device.type, result.shape) == ("meta", captures.shape)


def test_attaching_a_camera_removes_the_refinement():
    model, _ = make_tiny_model("general")
    model.attach_camera(make_tiny_model("camera")[0].calibration)
    assert model.mmcn.sizes.refinement_widths == () and model.mmcn.has_noise_floor
    assert not any("refinement" in name for name in model.state_dict())


@pytest.mark.slow
def test_grey_weights_take_a_saturated_colour_capture(tmp_path, pairs, short_calibration):
    for side in ("raw", "truth"):
        directory = tmp_path / "grey" / side
        directory.mkdir(parents=True)
        for path in (pairs / side).iterdir():
            image = read_picture(path, side)
            np.save(directory / path.stem, image if side == "raw" else image.mean(axis=0))
    output = tmp_path / "grey.safetensors"
    lensrecon.train(tmp_path / "grey", pairs / "psf.npy", output=output, widths=(8, 8), epochs=1)
    capture = read_picture(pairs / "raw/0000.png", "capture")
    expected, result = (
        lensrecon.reconstruct(capture.clip(max=level * capture.max()), model=output) for level in (1, 0.95)
    )
    assert 0 < np.abs(result - expected).mean() < 0.1 * expected.mean()
