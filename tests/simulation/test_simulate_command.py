"""`simulate`: the files that it writes, and the input that it refuses."""

import numpy as np
import pytest
import tifffile

import lensrecon
from lensrecon.sensor.pictures import read_picture
from tests.support.slideshows import draw_pictures, write_pictures

GEOMETRY = {"mask_pitch": 30, "pixel_pitch": 8, "distance": 0.5}


@pytest.mark.parametrize("shadow", [False, True])
def test_pattern_file_gives_decodable_pairs(tmp_path, shadow):
    np.save(mask := tmp_path / "mask.npy", np.random.default_rng(0).random((12, 12)) < 0.3)
    pairs = lensrecon.simulate(
        tmp_path / "pairs", mask=mask, size=(72, 72), count=1, noise=0.0005, shadow=shadow, **GEOMETRY
    )
    assert lensrecon.evaluate(pairs, models="admm")[0].psnr > 20


def test_half_open_mask_scores_above_a_nearly_closed_one(tmp_path):
    scores = {}
    for open_fraction in (0.02, 0.5):
        np.save(mask := tmp_path / "mask.npy", np.random.default_rng(0).random((40, 40)) < open_fraction)
        geometry = {"mask_pitch": 8, "pixel_pitch": 8, "distance": 0.5, "shadow": True}
        pairs = lensrecon.simulate(
            tmp_path / f"{open_fraction}", mask=mask, size=(64, 64), count=1, **geometry
        )
        scores[open_fraction] = lensrecon.evaluate(pairs, models="admm")[0].psnr
    assert scores[0.5] > scores[0.02] + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--mask-pitch"),
        (GEOMETRY | {"mask_pitch": 4e4}, "over the limit.*--shadow"),
        (GEOMETRY | {"shadow": True, "phase": 1}, "casts no shadow"),
        (GEOMETRY | {"shadow": True, "mask_pitch": 1e-9}, "passes no light"),
        ({"mask": "diffuser", "shadow": True}, "describe a pattern file"),
        (GEOMETRY | {"size": (5000, 5000)}, "--size"),
    ],
)
def test_invalid_geometry_is_refused(tmp_path, options, message):
    np.save(mask := tmp_path / "mask.npy", np.eye(16))
    with pytest.raises(lensrecon.LensreconError, match=message):
        lensrecon.simulate(tmp_path / "pairs", **{"mask": mask} | options)


def test_captures_are_quantised_and_saturate(cli):
    cli("simulate", "--size", "48x64", "--count", 1, "--bits", 4, "--gain", 10, "-o", "pairs")
    assert set(np.unique(read_picture("pairs/raw/0000.png", "") * 255).round()) <= set(range(0, 256, 16))
    assert "clipped" in [finding.topic for finding in lensrecon.check("pairs/psf.npy", "pairs/raw")]


def test_slides_are_filmed_with_a_point_source(tmp_path):
    slides = write_pictures(tmp_path / "slides", draw_pictures(8))
    options = {"size": (32, 40), "count": 1, "frames_per_slide": 2, "recording_faults": ["missed"]}
    directory = lensrecon.simulate(tmp_path / "camera", slides=slides, **options)
    assert len(list((directory / "recording").iterdir())) == 2 * (8 - 2)
    assert read_picture(directory / "point-source/0000.png", "").max() == pytest.approx(0.8, abs=0.03)


def test_picture_with_two_channels_is_refused(cli):
    channels = np.random.default_rng(0).random((2, 48, 64), np.float32)
    tifffile.imwrite("channels.tif", channels, imagej=True, metadata={"axes": "CYX"})
    assert "has 2 channels" in cli("simulate", "channels.tif", "--size", "48x64", "-o", "b", status=1).stderr
