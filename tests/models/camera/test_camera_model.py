import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.models.camera.optics import Optics
from lensrecon.models.camera.rendering import Rendering
from lensrecon.models.camera.schedule import PAIRED_SCHEDULE
from lensrecon.models.storage.weights import load_weights
from lensrecon.physics.images import apply_gaussian_blur, make_normalised_grid
from lensrecon.physics.measurement import prepare_measurement
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.training import make_square_aperture_camera


@given(st.integers(0, 100))
def test_inverting_a_rendering_gives_the_scene(seed):
    torch.manual_seed(seed)
    rendering = Rendering(3, (3, 60, 70)).eval().requires_grad_(False)
    ranges = {"shift": 0.01, "log_gamma": 0.8, "shoulder": 1}
    for name, parameter in rendering.named_parameters():
        parameter += torch.rand_like(parameter) * ranges.get(name, 0.05)
    rendering.homography[:2] = torch.tensor([[0, -1.0, 0.02], [0.95, 0, 0]])
    scene = 0.6 + 3 * apply_gaussian_blur(torch.randn(1, 3, 50, 50), 6)
    recovered = rendering.invert_truths(rendering(scene), make_normalised_grid((50, 50)))
    torch.testing.assert_close(recovered[..., 5:-5, 5:-5], scene[..., 5:-5, 5:-5], atol=5e-3, rtol=0)


@pytest.mark.parametrize("factor", [1, 2])
def test_warm_start_lowers_the_coarse_error(factor):
    camera = make_square_aperture_camera()
    optics, operator = camera.optics, camera.build_operator()
    blocks = torch.rand(1, 1, 6, 8, generator=torch.manual_seed(1))
    scene = operator.pad(blocks.repeat_interleave(8, -1).repeat_interleave(8, -2))
    optics.support.copy_(12 * operator.sensor_mask - 6)
    capture = operator(scene)
    measurement = prepare_measurement(operator, capture + 2e-3 * torch.randn_like(capture))

    def measure_error():
        result = optics.solve_coarse(operator, measurement, optics.compute_constants())
        return (result * measurement.scale - scene).norm()

    optics.enable_warm_start(PAIRED_SCHEDULE._replace(warm_start_factor=factor))
    warm_error = measure_error()
    optics.schedule = optics.schedule._replace(warm_start_count=0)
    assert warm_error < 0.8 * measure_error()


@torch.no_grad()
def test_frozen_camera_gives_equal_results_without_recomputing_constants(monkeypatch):
    model = load_weights(TEST_DATA_DIRECTORY / "format-5/pairs.safetensors")
    operator = model.calibration.build_operator()
    captures = operator(torch.rand(2, model.calibration.scene_channels, *operator.sensor))
    expected = model(operator, captures)
    model.calibration.freeze_constants()
    monkeypatch.setattr(Optics, "compute_constants", pytest.fail)
    monkeypatch.setattr(Rendering, "_compute_maps", pytest.fail)
    assert torch.equal(model(operator, captures), expected)
