import collections
import itertools
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import scipy.ndimage
import torch

import lensrecon
from lensrecon.calibration.blind.fit import BlindFit
from lensrecon.evaluation.scores import score_image
from lensrecon.models.storage.weights import load_weights
from lensrecon.physics.images import crop_or_pad, make_centred_coordinates
from lensrecon.simulation.camera import SimulatedCamera
from lensrecon.simulation.marker_file import write_simulation_marker
from lensrecon.simulation.scenes import draw_shapes
from lensrecon.training.adaptation import blind_run
from lensrecon.training.run.budget import TrainingBudget
from lensrecon.training.run.checkpoint import Checkpoint
from tests.support.training import RecordingProgress, interrupt_after, run_two_processes

FRAME_SHAPE = (48, 64)
pytestmark = pytest.mark.slow


class Recording(NamedTuple):
    psf: np.ndarray
    captures: list[np.ndarray]
    """Each is (height, width, 3)."""
    scenes: torch.Tensor


def record_scenes(seed, count, vignetting=0.0, scene_shape=(36, 48)):
    rng = np.random.default_rng(seed)
    camera = SimulatedCamera.from_mask(rng, "contour", FRAME_SHAPE, (34, 34), 0)
    scenes = torch.stack([crop_or_pad(draw_shapes(rng, scene_shape), FRAME_SHAPE) for _ in range(count)])
    y, x = make_centred_coordinates(FRAME_SHAPE)
    fixed_pattern = 1 + vignetting / 20 * torch.tensor(rng.normal(size=FRAME_SHAPE))
    captures = camera.capture(scenes, 0.005) * (1 - vignetting * (y * y + x * x) / 40**2) * fixed_pattern
    return Recording(
        camera.calibration_psf[0].numpy(), [*captures.float().permute(0, 2, 3, 1).numpy()], scenes
    )


def measure_unseen_psnr(recording, **options):
    reconstruct = lensrecon.Reconstructor(**options)
    results = (torch.from_numpy(reconstruct(capture)).permute(2, 0, 1) for capture in recording.captures[10:])
    pairs = zip(results, recording.scenes[10:], strict=True)
    return np.mean([score_image(result, scene, fit_gain=True)[0] for result, scene in pairs])


def limit_steps(monkeypatch):
    """Replaces the time limits by step counts: two for each stage, and a few for the network."""
    call_counters = collections.defaultdict(itertools.count)
    monkeypatch.setattr(
        TrainingBudget,
        "iterate_steps",
        lambda _, count, *rest: [0.5] * (count if count > 6 and count < 32 else 2),
    )
    monkeypatch.setattr(
        TrainingBudget, "compute_training_progress", lambda budget, _: float(next(call_counters[budget]) > 3)
    )


@pytest.fixture(autouse=True)
def short_run(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    limit_steps(monkeypatch)


@pytest.fixture(scope="module")
def recording():
    return record_scenes(0, 13, vignetting=0.4)


@pytest.fixture(scope="module")
def finished_run(recording, tmp_path_factory):
    """The result of adapting to the first ten captures, and its notes."""
    directory, progress = tmp_path_factory.mktemp("vignetted"), RecordingProgress()
    (directory / "raw").mkdir()
    np.save(directory / "psf.npy", recording.psf)
    for index, capture in enumerate(recording.captures[:10]):
        np.save(directory / f"raw/{index}.npy", capture)
    (directory / "raw/broken.png").write_bytes(b"not an image")
    with pytest.MonkeyPatch.context() as monkeypatch:
        limit_steps(monkeypatch)
        output = directory / "adapted.safetensors"
        return lensrecon.adapt(
            directory / "raw", directory / "psf.npy", output=output, progress=progress
        ), progress.text


@pytest.fixture
def adapted(finished_run):
    """The same result, with its files copied to the current directory."""
    shutil.copytree(finished_run[0].weights.parent, ".", dirs_exist_ok=True)
    return finished_run[0]


def test_adapting_corrects_a_vignetted_sensor(recording, finished_run):
    adapted, notes = finished_run
    assert adapted.helped and adapted.saving > 0.04 and adapted.sheet.exists() and "broken.png" in notes
    gain_db = measure_unseen_psnr(recording, model=adapted.weights) - measure_unseen_psnr(
        recording, psf=recording.psf
    )
    assert gain_db > 0.7
    gain = load_weights(adapted.weights).calibration.optics.compute_gain().detach().mean(dim=0)
    response = np.mean(recording.captures, axis=(0, 3)) / np.mean(record_scenes(0, 13).captures, axis=(0, 3))
    assert np.corrcoef(np.diff(response).ravel(), np.diff(gain).ravel())[0, 1] < -0.8


def test_results_are_linear_and_as_bright_as_the_scene(recording, adapted):
    dim, bright = (
        lensrecon.reconstruct(recording.captures[-1] * gain, model=adapted.weights) for gain in (1, 20)
    )
    assert bright.mean() / dim.mean() == pytest.approx(20, rel=0.03)
    assert dim.mean() == pytest.approx(float(recording.scenes[-1].mean()), rel=0.25)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("few", "too few captures"),
        ("repeated", "different scenes"),
        ("small subjects", "subjects cover only"),
        ("exact", ""),
        ("other camera", ""),
    ],
)
def test_rejected_fit_is_explained_and_equals_mmcn(case, reason):
    psf, captures, _ = record_scenes(1, 8)
    noise = np.random.default_rng(0).normal(1, 0.005, (12, *captures[0].shape)).astype(np.float32)
    cases = {
        "few": captures[:3],
        "repeated": captures[0] * noise,
        "small subjects": record_scenes(1, 12, scene_shape=(12, 16)).captures,
        "other camera": record_scenes(2, 8).captures,
    }
    result = lensrecon.adapt(cases.get(case, captures), psf)
    assert not result.helped and reason in result.reason
    expected = lensrecon.reconstruct(captures[0], psf)
    np.testing.assert_allclose(
        lensrecon.reconstruct(captures[0], model=result.weights), expected, atol=2e-3 * expected.max()
    )


def test_lower_misfit_without_a_visible_gain_is_not_reported_as_help(monkeypatch):
    psf, captures, _ = record_scenes(1, 8)
    monkeypatch.setattr(BlindFit, "_run_rounds", lambda *_: None)
    monkeypatch.setattr(
        blind_run.CameraFitter,
        "compute_savings",
        lambda fitter: fitter._fit.switch_to_full_grid() or [0.6, 0.6],
    )
    result = lensrecon.adapt(captures, psf)
    assert not result.helped and "too small to matter" in result.reason


def test_captures_are_kept_when_the_psf_is_rotated_and_blurred(monkeypatch):
    rng = np.random.default_rng(0)
    camera = SimulatedCamera.from_mask(rng, "contour", (192, 256), (152, 152), 0)
    scenes = [
        crop_or_pad(draw_shapes(rng, (144, 192)), (192, 256)).mean(dim=0, keepdim=True) for _ in range(8)
    ]
    psf = scipy.ndimage.rotate(camera.calibration_psf[0].numpy(), 0.7, reshape=False, order=1)
    interrupt_after(monkeypatch, blind_run.CameraFitter, "__init__", 0)
    progress = RecordingProgress()
    with pytest.raises(KeyboardInterrupt):
        captures = [camera.capture(scene, 0.01)[0].numpy() for scene in scenes]
        lensrecon.adapt(captures, scipy.ndimage.gaussian_filter(psf, 0.7), progress=progress)
    assert "Fitting the camera to 8 captures" in progress.text


def test_interrupted_fit_saves_its_camera_and_resumes(recording, monkeypatch):
    progress = RecordingProgress()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, BlindFit, "_run_rounds", 1)
        # The shortened fit need not reach the thresholds.
        compute_savings = BlindFit.compute_savings
        patch.setattr(BlindFit, "compute_savings", lambda *arguments: compute_savings(*arguments) + 1)
        patch.setattr(blind_run, "MIN_ESTIMATED_GAIN_DB", -10)
        lensrecon.adapt(recording.captures[:10], recording.psf, progress=progress)
    assert "repeat the command with --resume" in progress.text
    assert load_weights(Path("adapted.safetensors")).calibration.optics is not None
    assert Checkpoint.load(Path("adapted.checkpoint")).history.stage == "physics"
    saved_weights = Path("adapted.safetensors").read_bytes()
    interrupt_after(monkeypatch, blind_run.CameraFitter, "__init__", 0)
    with pytest.raises(KeyboardInterrupt):
        lensrecon.adapt(recording.captures[:10], recording.psf, resume=True)
    assert Path("adapted.safetensors").read_bytes() == saved_weights


def test_resuming_requires_the_same_captures_and_psf(cli, adapted):
    before = Checkpoint.load(Path("adapted.checkpoint"))
    with pytest.raises(lensrecon.LensreconError, match="already exists"):
        lensrecon.adapt("raw", "psf.npy")
    with pytest.raises(lensrecon.LensreconError, match="another --psf"):
        lensrecon.adapt("raw", record_scenes(3, 1).psf, resume=True)
    with pytest.raises(lensrecon.LensreconError, match="other captures"):
        lensrecon.adapt("raw/0.npy", "psf.npy", resume=True)
    assert "Adapting helped" in cli("adapt", "raw", "--psf", "psf.npy", "--resume").stdout
    after = Checkpoint.load(Path("adapted.checkpoint"))
    assert after.history.pairs_read > before.history.pairs_read > 0
    assert torch.equal(after.camera.optics.variation, before.camera.optics.variation)


def test_rejected_fit_replaces_no_weights(adapted):
    result = lensrecon.adapt("raw/0.npy", "psf.npy", overwrite=True)
    assert not result.helped and result.weights.exists()
    assert Path("adapted.safetensors").read_bytes() == adapted.weights.read_bytes()


def test_two_processes_end_with_equal_weights(adapted):
    run_two_processes(
        """
import itertools, os, torch, lensrecon
from lensrecon.training.adaptation.blind_run import BlindRun
from lensrecon.training.run.budget import TrainingBudget

def train_and_save(run, train_network=BlindRun.train_network):
    train_network(run)
    torch.save(dict(run.checkpoint.model.named_parameters()), os.environ["RANK"] + ".pt")

calls = itertools.count()
TrainingBudget.compute_training_progress = lambda *_: float(next(calls) > 2)
BlindRun.train_network = train_and_save
assert lensrecon.adapt("raw", "psf.npy", resume=True).helped
"""
    )
    first, second = (torch.load(f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    initial_model = load_weights(adapted.weights.with_suffix(".checkpoint"))
    assert not torch.equal(first["network.unet.head.weight"], initial_model.mmcn.unet.head.weight)


def test_train_starts_from_adapted_weights(recording, adapted, identity_registration):
    for subdirectory, images in (
        ("raw", recording.captures),
        ("truth", recording.scenes.permute(0, 2, 3, 1).numpy()),
    ):
        Path("pairs", subdirectory).mkdir(parents=True)
        for index in range(4):
            np.save(f"pairs/{subdirectory}/{index}.npy", images[index])
    write_simulation_marker(Path("pairs"))
    trained = lensrecon.train("pairs", model=adapted.weights, progress=(progress := RecordingProgress()))
    camera = load_weights(trained.weights).calibration
    assert not camera.is_linear and camera.optics is not None and camera.default_view == "truth"
    assert "lensrecon adapt" in progress.text
