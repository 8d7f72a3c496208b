"""The recipe of the general weights."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lensrecon.models.mmcn.network import Mmcn
from lensrecon.models.mmcn.sizes import MmcnSizes
from lensrecon.models.storage.weights import load_weights
from lensrecon.models.trained import TrainedModel
from lensrecon.physics.images import crop_or_pad
from lensrecon.physics.operator import Operator
from lensrecon.runtime.devices import select_device
from recipes.pretraining import examples, layouts, psfs, replay_buffer, scenes
from recipes.pretraining.initialisation import copy_parameters
from recipes.pretraining.layouts import Layout
from recipes.pretraining.loss import solve_frames
from recipes.pretraining.sources import SourceImages
from recipes.pretraining.trainer import TrainingPlan, train_general_weights
from tests.support.networks import perturb_parameters
from tests.support.paths import TEST_DATA_DIRECTORY

GENERATOR = torch.Generator().manual_seed(0)
SOURCES = SourceImages(
    [torch.randint(256, (3, 50, 60), dtype=torch.uint8, generator=GENERATOR)],
    [torch.rand(1, 30, 40, generator=GENERATOR)],
)
LAYOUTS = [Layout((64, 64), (32, 32)), Layout((128, 128), (32, 32), is_binned=True)]
SIZES = MmcnSizes((8, 8), 1, coarse_stage_count=2, coarse_block_count=1, refinement_widths=(8, 8))


@pytest.mark.slow
def test_training_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_buffer, "LAYOUT_PROBABILITIES", dict.fromkeys(LAYOUTS, 0.5))
    monkeypatch.setattr(layouts, "PIXELS_PER_STEP", 8000)
    losses = {}
    for step_count in (2, 4):
        network = train_general_weights(
            TrainedModel(Mmcn(SIZES), SIZES.widths),
            SOURCES,
            tmp_path / "general.checkpoint",
            TrainingPlan(step_count, batch_count=2),
            select_device("auto"),
            lambda step, scores: losses.setdefault(step, []).append(scores["loss"].item()),
        ).mmcn
    assert np.shape(list(losses.values())) == (4, 1) and np.isfinite(list(losses.values())).all()
    assert all(
        part.head.weight.any() for part in (network.unet, network.coarse.network, network.refinement.unet)
    )


def test_a_start_with_more_stages_gives_its_first_and_last():
    source = load_weights(TEST_DATA_DIRECTORY / "format-3/general.safetensors").mmcn
    target = Mmcn(SIZES._replace(widths=source.sizes.widths))
    copy_parameters(source, target)
    torch.testing.assert_close(target.unet.state_dict(), source.unet.state_dict())
    torch.testing.assert_close(target.coarse.blocks, source.coarse.blocks[[0, 3], -1:])


@pytest.mark.parametrize("layout", LAYOUTS)
@torch.no_grad()
def test_a_training_batch_is_solved_as_at_inference(layout, monkeypatch):
    exposure = examples.expose_camera(np.random.default_rng(2), SOURCES, layout)
    assert exposure.captures.shape[1] == 3  # For a grey capture, only inference averages the coarse estimate.
    monkeypatch.setattr(examples, "expose_camera", lambda *_: exposure)
    batch = replay_buffer.Batch(
        layout, *examples.simulate_examples(np.random.default_rng(0), SOURCES, layout)
    )
    network = perturb_parameters(Mmcn(SIZES, has_noise_floor=True))
    result, _ = solve_frames(network, batch, network.coarse.solve_problem(batch.coarse_problem)[-1])
    operator = Operator.from_psf(exposure.psf, canvas=layout.canvas_shape)
    (expected,) = network.run_unets(network.compute_iterates(operator, exposure.captures, layout.is_binned))
    torch.testing.assert_close(result, expected, atol=2e-3 * expected.max(), rtol=0)


@pytest.mark.parametrize("family", psfs.FAMILY_PROBABILITIES)
def test_every_psf_family_gives_finite_examples(family, monkeypatch):
    monkeypatch.setattr(psfs, "FAMILY_PROBABILITIES", {family: 1})
    monkeypatch.setattr(examples, "SATURATION_PROBABILITY", 0.5)
    frames, _, targets = examples.simulate_examples(np.random.default_rng(len(family)), SOURCES, LAYOUTS[0])
    assert all(field.isfinite().all() for field in (*frames, *targets))
    assert frames.truth.shape == (examples.SCENES_PER_CAMERA, 3, 64, 64)


@given(st.integers(0, 1000))
def test_the_probe_measures_the_lost_fraction_of_a_faint_feature(seed):
    background = torch.ones(3, 96, 96)
    light, probe = background.clone(), torch.zeros(1, 96, 96)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scenes, "MAX_FEATURE_COUNT", 1)
        scenes._add_faint_features(np.random.default_rng(seed), light, probe, (64, 64))
    half_lost_and_offset = (light + background) / 2 + 0.3
    error = crop_or_pad((light - half_lost_and_offset).mean(dim=0) * probe, (64, 64)).sum()
    assert error == pytest.approx(0.5, abs=0.01)


def test_the_ring_buffer_keeps_the_latest_rows():
    buffer = replay_buffer.RingBuffer(capacity=4)
    for start in (0, 3):
        buffer.append_rows((torch.arange(start, start + 3),))
    (rows,) = buffer.sample_rows(np.random.default_rng(0), 4)
    assert sorted(rows.tolist()) == [2, 3, 4, 5]
