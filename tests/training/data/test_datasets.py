import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from lensrecon.calibration import field_prior
from lensrecon.calibration.matching import PairMatcher
from lensrecon.calibration.pair_reader import PairReader
from lensrecon.io.pairs import find_pairs
from lensrecon.models.camera.model import CameraModel
from lensrecon.training.data.datasets import PairDataset, choose_real_fraction
from lensrecon.training.data.photos import find_photos
from lensrecon.training.data.simulator import OBJECT_PROBABILITY, PairSimulator, SimulatorState
from tests.support.training import RecordingProgress, make_square_aperture_camera


def test_bad_pairs_are_reported_once_and_replaced_as_they_stream(pairs, tmp_path):
    directory = Path(shutil.copytree(pairs, tmp_path / "pairs"))
    camera = CameraModel(
        torch.from_numpy(np.load(pairs / "psf.npy")).view(1, 64, 80), (3, 64, 80), 1, (3, 64, 80), 3
    )
    reader, all_pairs = PairReader(camera.build_prepared_psf("camera"), camera), find_pairs(directory)
    matcher = PairMatcher(camera, *reader.read_batch(all_pairs))
    all_pairs[0].raw.write_bytes(b"")
    shutil.copy(all_pairs[0].truth, all_pairs[1].truth)
    progress, rng = RecordingProgress(), np.random.default_rng(0)
    dataset = PairDataset(reader, all_pairs, matcher, camera.rendering, None, 1, [], progress)
    valid_truths = reader.read_batch(all_pairs[2:])[1]
    for index in [*range(len(dataset))] * 2:
        truth = dataset.get_example(rng, index)[1]
        assert any(torch.equal(truth, valid_truth) for valid_truth in valid_truths)
    assert (
        progress.text.count("0000.png: the file is empty")
        == progress.text.count("0001.png: does not show")
        == 1
    )


def test_real_fraction_rises_with_the_pairs_and_falls_with_the_time():
    assert choose_real_fraction(13, 1) == 0.5
    assert choose_real_fraction(2, 30) < choose_real_fraction(150, 30) < choose_real_fraction(150, 3) < 1


def test_simulated_pairs_follow_the_camera_and_include_objects_on_black():
    camera = make_square_aperture_camera()
    operator, optics = camera.build_operator(), camera.optics
    field_prior.set_kernel_spectrum(optics, operator)
    lighting = 0.2 * operator.sensor_mask[None]
    simulator = PairSimulator(SimulatorState(camera, lighting, torch.zeros(1, 1, 48, 64)), (48, 64))
    captures, truths = simulator.simulate_pairs(
        np.random.default_rng(0), torch.ones(60, 3, *simulator.view_shape)
    )
    is_object = truths.amin(dim=(1, 2, 3)) < 1e-3
    assert is_object.float().mean() == pytest.approx(OBJECT_PROBABILITY, abs=0.1)
    torch.testing.assert_close(captures[~is_object], operator(truths[~is_object]), atol=1e-4, rtol=0)


def test_photos_below_a_hidden_directory_are_ignored(tmp_path):
    paths = [tmp_path / "album/a.png", tmp_path / ".thumbnails/large/a.png"]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.touch()
    assert find_photos(tmp_path) == paths[:1]
