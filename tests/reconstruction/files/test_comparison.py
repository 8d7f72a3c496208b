"""Several models in one run, and the comparison sheet."""

import json
import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

import lensrecon
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.video import PSF, make_panning_scenes, simulate_captures

MODELS = ("--model", "wiener", "--model", "admm", "--iterations", 2)


@pytest.fixture
def reconstruct(cli):
    """Runs the command in a directory that holds psf.npy, raw/a.npy and raw/b.npy."""
    Path("raw").mkdir()
    np.save("psf.npy", PSF)
    for name, capture in zip("ab", simulate_captures(make_panning_scenes(2), noise=0.002), strict=True):
        np.save(f"raw/{name}.npy", capture)
    return lambda *arguments, status=0: cli("reconstruct", "--psf", "psf.npy", *arguments, status=status)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("raw/a.npy", "a.wiener.png a.admm.png"),
        ("raw/a.npy -o x.npy", "x.wiener.npy x.admm.npy"),
        ("raw -o x.npy", "x.wiener.npy x.admm.npy"),
        ("raw -o out", "out/a.wiener.png out/b.wiener.png out/a.admm.png out/b.admm.png"),
    ],
)
def test_each_model_gets_its_own_result_name(reconstruct, arguments, expected):
    assert reconstruct(*arguments.split(), *MODELS).stdout.split() == expected.split()
    assert all(Path(name).is_file() for name in expected.split())


def test_solver_options_reach_only_the_models_that_take_them(reconstruct):
    output = reconstruct("raw/a.npy", *MODELS, "--format", "npy", "--json").stdout
    assert [json.loads(line)["model"] for line in output.splitlines()] == ["wiener", "admm"]
    for model, options in (("wiener", {}), ("admm", {"iterations": 2})):
        expected = lensrecon.reconstruct("raw/a.npy", PSF, model, **options)
        np.testing.assert_allclose(np.load(f"a.{model}.npy"), expected, atol=1e-6)


def test_sheet_shows_each_result_even_if_it_was_skipped(reconstruct):
    arguments = ("raw", *MODELS, "-o", "out", "--skip-existing")
    reconstruct(*arguments, "--sheet", "first.png")
    assert not reconstruct(*arguments, "--sheet", "second.png").stdout
    sheet = iio.imread("first.png").astype(float)
    assert np.abs(sheet - iio.imread("second.png")).max() <= 2
    for row, capture in zip(np.split(sheet, 2), "ab", strict=True):
        for cell, model in zip(np.split(row, 2, axis=1), ("wiener", "admm"), strict=True):
            result = iio.imread(f"out/{capture}.{model}.png")
            assert cell[-360:].mean() == pytest.approx(result.mean(), abs=0.6)


def test_refusal_for_a_later_model_precedes_all_writing(reconstruct):
    Path("a.admm.png").write_bytes(b"not a result")
    assert "a.admm.png" in reconstruct("raw/a.npy", *MODELS, status=1).stderr
    assert not Path("a.wiener.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("raw --watch --model wiener --model admm", "takes one --model"),
        ("raw -o - --model wiener --model admm", "takes one --model"),
        ("raw --model wiener --model admm.safetensors --model admm", "same label"),
        ("raw --model wiener --sheet raw/a.npy", ".png or .jpg"),
        ("raw/a.npy --model wiener -o x.png --sheet x.png", "name of a result"),
    ],
)
def test_conflicting_outputs_are_refused(reconstruct, arguments, message):
    shutil.copy(TEST_DATA_DIRECTORY / "format-1/pairs.safetensors", "admm.safetensors")
    assert message in reconstruct(*arguments.split(), status=1).stderr
