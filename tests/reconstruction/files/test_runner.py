"""What the file runner adds to a reconstruction: averaging, a shared crop, units and residuals."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

import lensrecon
from lensrecon.reconstruction.pipeline import ReconstructionPipeline
from tests.support.synthetic import make_block_scene
from tests.support.video import PSF, SHAPE, simulate_captures


@pytest.fixture
def wiener(cli):
    np.save("psf.npy", PSF)
    np.save("movie.npy", simulate_captures([make_block_scene(SHAPE)] * 6, noise=0.002))
    return lambda *arguments: cli("wiener", "--psf", "psf.npy", "--focus", 1, *arguments)


@pytest.mark.parametrize(
    ("arguments", "is_averaging"),
    [
        ("-o a.npy", False),
        ("-o a.tiff", False),
        ("-o frames --format npy", False),
        ("-o a.npy --average on", True),
        ("-o frames", True),
        ("-o a.gif", True),
        ("-o a.gif --average off", False),
    ],
)
def test_only_pictures_are_averaged_by_default(wiener, monkeypatch, arguments, is_averaging):
    captures, solve_batch = [], ReconstructionPipeline.solve_batch

    def record_captures(pipeline, batch):
        captures.extend(batch)
        return solve_batch(pipeline, batch)

    monkeypatch.setattr(ReconstructionPipeline, "solve_batch", record_captures)
    wiener("movie.npy", "--black-level", 0, *arguments.split())
    assert np.allclose(captures[-1].image[0], np.load("movie.npy")[-1], atol=1e-6) != is_averaging


def test_directory_shares_one_reported_crop_box(wiener):
    Path("raw").mkdir()
    scenes = np.zeros((3, *SHAPE))
    for index, scene in enumerate(scenes):
        scene[20:26, 14 + 12 * index :][:, :6] = 1
        np.save(f"raw/{index}.npy", simulate_captures([scene], noise=1e-4)[0])
    result = wiener("raw", "-o", "out", "--format", "npy", "--crop", "auto", "--flip", "both", "--json")
    (box,) = {tuple(json.loads(line)["crop"]) for line in result.stdout.splitlines()}
    assert result.stderr.count(f"--crop {','.join(map(str, box))}") == 1
    assert box[2] * box[3] < scenes[0].size / 2
    for index in range(3):
        expected = lensrecon.wiener(f"raw/{index}.npy", PSF, focus=1, flip="both", crop=box)
        np.testing.assert_allclose(np.load(f"out/{index}.npy"), expected, atol=1e-6)
        assert expected.sum() > 30


@pytest.mark.parametrize(("arguments", "expected_um"), [((), 13), (("--pixel-size", "0.01mm"), 20)])
def test_units_reach_the_result_corrected_for_binning(wiener, arguments, expected_um):
    metadata = {"axes": "TYX", "unit": "um", "finterval": 0.25}
    tifffile.imwrite("a.tif", np.load("movie.npy"), imagej=True, resolution=(1 / 6.5,) * 2, metadata=metadata)
    wiener("a.tif", "--downsample", 2, "-o", "b.tif", *arguments)
    with tifffile.TiffFile("b.tif") as file:
        assert file.pages.first.resolution == pytest.approx((1 / expected_um,) * 2)
        assert file.imagej_metadata["finterval"] == 0.25


def test_default_frame_rate_is_not_stored_as_a_measurement(wiener):
    wiener("movie.npy", "-o", "a.tif")
    wiener("movie.npy", "-o", "b.tif", "--fps", 5)
    with tifffile.TiffFile("a.tif") as unknown, tifffile.TiffFile("b.tif") as given:
        assert "finterval" not in unknown.imagej_metadata
        assert given.imagej_metadata["finterval"] == pytest.approx(0.2)


def test_residual_is_saved_beside_stills_and_movies(wiener):
    np.save("still.npy", np.load("movie.npy")[2])
    assert wiener("still.npy", "--residual").stdout.split() == [
        "still.wiener.png",
        "still.wiener.residual.tiff",
    ]
    assert wiener("movie.npy", "--residual", "-o", "a.npy").stdout.split() == ["a.npy", "a.residual.npy"]
    expected = tifffile.imread("still.wiener.residual.tiff")
    np.testing.assert_allclose(np.load("a.residual.npy")[2], expected, atol=1e-3)
    Path("a.residual.npy").unlink()
    assert wiener("movie.npy", "--residual", "-o", "a.npy", "--skip-existing").stdout
