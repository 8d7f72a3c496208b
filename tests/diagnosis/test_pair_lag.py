import numpy as np
import pytest

import lensrecon
from tests.support.synthetic import convolve_reference, make_speckle_psf

SHAPE, PAIR_COUNT = (32, 40), 14
PSF = make_speckle_psf(SHAPE)


def write_pairs(directory, truth_indices, seed=0):
    """Capture `i` shows truth `truth_indices[i]`. The truths are upside down, and named without padding."""
    rng = np.random.default_rng(seed)
    for name in ("raw", "truth"):
        (directory / name).mkdir()
    blocks = rng.random((PAIR_COUNT + 2, 4, 5, 3)) * rng.uniform(0.3, 1, (PAIR_COUNT + 2, 1, 1, 3))
    slides = blocks.repeat(8, axis=1).repeat(8, axis=2)
    for index, truth_index in enumerate(truth_indices):
        channels = np.moveaxis(slides[truth_index] ** 2.2, -1, 0)
        np.save(
            directory / f"raw/{index}.npy",
            np.stack([convolve_reference(channel, PSF) for channel in channels], -1),
        )
        np.save(directory / f"truth/{index}.npy", slides[index, ::-1])


@pytest.mark.parametrize("seed", range(3))
def test_matching_pairs_have_no_lag(tmp_path, seed):
    write_pairs(tmp_path, range(PAIR_COUNT), seed)
    assert [(finding.topic, finding.serious) for finding in lensrecon.check(None, tmp_path)] == [
        ("pairs", False)
    ]


@pytest.mark.parametrize(
    ("start_index", "offset", "expected"),
    [
        (0, -1, "one slide behind their truths. 1.npy shows 0.npy"),
        (0, 1, "one slide ahead of their truths. 0.npy shows 1.npy"),
        (8, 1, "from 8.npy on"),
    ],
)
def test_a_lag_is_named_with_its_start(tmp_path, start_index, offset, expected):
    write_pairs(tmp_path, [index + offset * (index >= start_index) for index in range(PAIR_COUNT)])
    (finding,) = lensrecon.check(None, tmp_path)
    assert finding.topic == "lag" and finding.serious and expected in finding.problem


def test_the_command_checks_the_psf_of_the_pairs_too(cli, tmp_path):
    write_pairs(tmp_path, range(1, PAIR_COUNT + 1))
    np.save("psf.npy", PSF)
    output = cli("check", ".", status=1).stdout
    assert "has a lag" in output and "resolution" in output
