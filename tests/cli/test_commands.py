"""The commands, end to end."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
import torch

import lensrecon
from lensrecon.sensor.pictures import read_picture
from tests.support.synthetic import convolve_reference


@pytest.fixture
def raw(pairs):
    return pairs / "raw" / "0000.png"


@pytest.fixture
def psf(pairs):
    return pairs / "psf.npy"


@pytest.mark.slow
def test_demo_ranks_the_models_and_saves_a_picture(cli):
    scores = [float(line.split()[1]) for line in cli("demo").stdout.splitlines()[:3]]
    assert 18 < scores[0] < scores[1] < scores[2]
    assert iio.imread("lensrecon-demo.png").std() > 30


def test_short_help_flag_works_for_subcommands(cli):
    assert "--psf" in cli("wiener", "-h").stdout


def test_models_shows_cards(cli):
    assert all(word in cli("models").stdout for word in ("wiener", "admm", "mmcn", "CID22", "recipe"))


def test_default_names_and_pictures(cli, raw, psf):
    assert cli("reconstruct", raw, "--psf", psf).stdout == "0000.mmcn.png\n"
    assert cli("wiener", raw, "--psf", psf).stdout == "0000.wiener.png\n"
    cli("wiener", raw, "--psf", psf, "-o", "new/picture.jpg")
    for name in ("0000.mmcn.png", "0000.wiener.png", "new/picture.jpg"):
        picture = iio.imread(name)
        assert picture.shape == (64, 80, 3) and picture.max() > 200


@pytest.mark.parametrize(
    ("model", "format", "read"),
    [
        ("wiener", "tiff", lambda path: np.moveaxis(tifffile.imread(path), 0, -1)),
        ("admm", "npy", np.load),
        ("mmcn", "npy", np.load),
    ],
)
def test_directory_results_match_the_python_api(cli, pairs, psf, model, format, read):
    output = cli(
        "reconstruct",
        pairs / "raw",
        "--psf",
        psf,
        "--model",
        model,
        "-o",
        "out",
        "--format",
        format,
        "--json",
    )
    lines = [json.loads(line) for line in output.stdout.splitlines()]
    assert [Path(line["output"]) for line in lines] == [
        Path(f"out/000{index}.{format}") for index in range(6)
    ]
    assert all(line["seconds"] > 0 for line in lines)
    for line, tolerance in ((lines[0], 0), (lines[4], 0 if model == "wiener" else 5e-4)):  # A batch rounds.
        expected = lensrecon.reconstruct(line["input"], psf, model)
        np.testing.assert_allclose(read(line["output"]), expected, rtol=0, atol=tolerance)


def test_binning_is_reported(cli, raw, psf):
    assert "Binning by 2" in cli("wiener", raw, "--psf", psf, "--downsample", 2, "-o", "a.npy").stderr
    assert np.load("a.npy").shape == (32, 40, 3)


@pytest.mark.slow
def test_wiener_and_help_do_not_import_torch(raw, psf, tmp_path):
    for arguments, excluded_module in [
        (["--help"], "numpy"),
        (["wiener", raw, "--psf", psf, "-o", tmp_path], "torch"),
    ]:
        command = [sys.executable, "-X", "importtime", "-m", "lensrecon", *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        imported = {line.split("|")[-1].strip() for line in log.splitlines()}
        assert "click" in imported and excluded_module not in imported


def test_rerun_in_the_capture_directory_skips_earlier_results(cli, raw, psf):
    shutil.copy(raw, "a.png")
    shutil.copy(psf, "psf.npy")
    for _ in range(2):
        assert cli("wiener", ".", "--psf", "psf.npy").stdout == "a.wiener.png\n"


@pytest.mark.parametrize("output", ["a.png", ".", "psf.npy", "link.png", "hard.png"])
def test_an_input_is_never_overwritten(cli, raw, psf, output):
    shutil.copy(raw, "a.png")
    shutil.copy(psf, "psf.npy")
    Path("link.png").symlink_to("a.png")
    Path("hard.png").hardlink_to("a.png")
    assert "overwrite an input" in cli("wiener", "a.png", "--psf", "psf.npy", "-o", output, status=1).stderr
    assert (Path("a.png").read_bytes(), Path("psf.npy").read_bytes()) == (raw.read_bytes(), psf.read_bytes())


def test_two_results_never_share_a_name(cli, pairs, psf):
    assert (
        "would both be saved" in cli("wiener", pairs / "raw", pairs / "truth", "--psf", psf, status=1).stderr
    )
    assert not list(Path().iterdir())


def test_a_bad_file_does_not_stop_a_batch(cli, pairs, psf):
    shutil.copytree(pairs / "raw", "raw")
    Path("raw/0002.png").rename("raw/._0002.png")
    Path("raw/0002\x1b[31m.png").write_bytes(Path("raw/0001.png").read_bytes()[:200])
    result = cli("wiener", "raw", "--psf", psf, "-o", "out", status=1)
    assert result.stderr.count("Error") == 1 and r"0002\x1b[31m.png" in result.stderr
    assert len(list(Path("out").iterdir())) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reconstruct gone.png --psf PSF", "gone.png: no such file"),
        ("reconstruct RAW --psf gone.npy", "gone.npy: no such file"),
        ("reconstruct RAW", "--psf"),
        ("reconstruct RAW --psf small.npy", "is 64x80, but small.npy is for 20x30"),
        ("reconstruct RAW --psf PSF --model best", "no such model"),
        ("reconstruct RAW --model gone.safetensors", "gone.safetensors: no such file"),
        ("reconstruct RAW --psf PSF --iterations 3", "--model admm"),
        ("reconstruct RAW --psf PSF --model admm --iterations 0", "1 or more"),
        ("reconstruct RAW --psf PSF --device cuda", "No CUDA device"),
        ("wiener RAW --psf PSF -o small.npy/a.png", "cannot be written"),
        ("wiener RAW --psf PSF -o a.png --format npy", "disagrees"),
        ("wiener RAW --psf PSF --downsample 50", "cannot be binned"),
        ("wiener RAW --psf PSF --regularisation nan", "finite"),
        ("wiener RAW --psf PSF --bayer RGB", "RGGB, BGGR, GRBG, GBRG or none"),
        ("wiener RAW --psf PSF --bayer RGGB", "in colour already"),
        ("wiener RAW --psf PSF --black-level 65000", "--black-level"),
        ("wiener RAW --psf PSF --dark small.npy", "small.npy: is 20x30"),
        ("wiener RAW --psf PSF --dark small.npy -o small.npy", "overwrite an input"),
        ("wiener RAW --psf PSF --white-balance 1,2", "three gains"),
        ("wiener RAW --psf PSF --white-balance 1e39,1,1", "three gains"),
        ("wiener RAW --psf PSF --regularisation 1e300", "from 1e-6 to 1e6"),
        ("wiener RAW --psf PSF --exposure 1e300", "from -20 to 20"),
        ("reconstruct RAW --psf PSF --model admm --tv 1e300", "--tv must be"),
        ("wiener RAW --psf PSF -o picture.xyz", "cannot be saved as .xyz"),
        ("wiener RAW small.npy --psf PSF -o merged.png", "there are 2 captures"),
        ("wiener RAW --psf PSF --psf small.npy", "in the same stack"),
        ("reconstruct RAW --psf PSF --psf small.npy", "in the same stack"),
        ("evaluate PAIRS --psf PSF --psf small.npy", "in the same stack"),
        ("wiener RAW --psf PSF -o a.png -o b.png", "--output is given 2 times"),
        ("wiener RAW --psf PSF --dark small.npy --dark RAW", "--dark is given 2 times"),
        ("train PAIRS --model mmcn --model unet", "--model is given 2 times"),
        ("train PAIRS --psf PSF --psf small.npy", "--psf is given 2 times"),
        (f"train PAIRS --epochs {10**30}", "at most a billion"),
        ("train PAIRS --minutes 1e308", "at most a million"),
        ("check --psf PSF -o a.npy", ".png or .jpg"),
        ("evaluate .", "raw/ and truth/"),
        ("evaluate PAIRS --csv small.npy", "needs the suffix .csv"),
        ("evaluate PAIRS --model wiener --fit-gain --crop 0,0,500,20", "reaches row 500"),
        ("evaluate PAIRS --model wiener --fit-gain --crop 0,0,5,20", "too few to score"),
        ("evaluate PAIRS --model flatnet", "train PAIRS --model flatnet"),
        ("train gone", "no such directory"),
        ("train PAIRS --model admm", "nothing to train"),
        ("train PAIRS --minutes 1 --epochs 1", "not both"),
        ("train PAIRS -o small.npy", ".safetensors"),
        ("simulate -o .", "not empty"),
        ("simulate -o new.png", "writes a directory"),
        ("wiener RAW --psf PSF --black-level 1e300", "--black-level must be"),
        ("simulate -o new --mask pinhole", "no such mask"),
    ],
)
def test_expected_failures_print_one_message(cli, pairs, raw, psf, monkeypatch, arguments, message):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    np.save("small.npy", np.ones((20, 30)))
    paths = {"RAW": raw, "PSF": psf, "PAIRS": pairs}
    result = cli(*(paths.get(word, word) for word in arguments.split()), status=1)
    assert message in result.stderr and len(result.output.splitlines()) == 1
    assert [path.name for path in Path().iterdir()] == ["small.npy"]


def test_simulated_captures_are_the_truth_through_the_psf(cli, raw, psf):
    cli("simulate", raw.parents[1] / "truth", "--psf", psf, "--noise", 0, "--grey", "--count", 1, "-o", "new")
    capture, truth = (read_picture(f"new/{part}/0000.png", "")[0] for part in ("raw", "truth"))
    np.testing.assert_allclose(capture, convolve_reference(truth, np.load("new/psf.npy")), atol=1e-4)


@pytest.mark.parametrize(
    "mask", ["diffuser", "contour", "fresnel", "random", "radial", "microlens", "speckle"]
)
def test_every_mask_is_seeded_and_decodes(cli, mask):
    for directory in ("a", "b"):
        cli("simulate", "--mask", mask, "--size", "97x128", "--count", 1, "--noise", 0.002, "-o", directory)
    assert Path("a/raw/0000.png").read_bytes() == Path("b/raw/0000.png").read_bytes()
    assert lensrecon.evaluate("a", models="admm")[0].psnr > 21
