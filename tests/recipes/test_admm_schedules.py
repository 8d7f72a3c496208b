"""The recipe of ADMM's constants."""

import numpy as np
import pytest
import torch

from lensrecon.solvers.admm.schedules import SCHEDULES_PATH, Constants, read_groups
from recipes import admm_schedules
from recipes.admm_fitting import examples
from recipes.pretraining.layouts import Layout
from recipes.pretraining.sources import SourceImages


@pytest.mark.slow
def test_a_few_steps_lower_the_loss_of_their_example(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "_draw_layout", lambda *_: Layout((64, 64), (32, 32)))
    monkeypatch.setattr(admm_schedules, "EXAMPLES_PER_STEP", {"simulated": 1})
    rng, initial = np.random.default_rng(0), read_groups(SCHEDULES_PATH, torch.zeros(()))
    sources = SourceImages(
        [torch.randint(256, (3, 50, 60), dtype=torch.uint8, generator=torch.manual_seed(0))]
    )
    example = examples.draw_simulated_examples(rng, sources, Constants.from_groups(initial))[0]
    admm_schedules.fit_constants(rng, initial, {"simulated": [example]}, 5, tmp_path / "fitted.json")
    fitted = read_groups(tmp_path / "fitted.json", torch.zeros(()))
    before, after = (
        example.compute_loss(example.solve(Constants.from_groups(groups))) for groups in (initial, fitted)
    )
    assert after < before
