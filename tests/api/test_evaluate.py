"""`evaluate`, from the command line and from Python."""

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
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import lensrecon
from lensrecon.evaluation import evaluator
from lensrecon.reconstruction.capture_reader import CaptureReader
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.synthetic import convolve_reference, make_block_scene, make_speckle_psf


@pytest.fixture
def saved_results(cli, pairs):
    """A directory of Wiener results, one .npy file for each pair."""
    lensrecon.reconstruct_files(pairs / "raw", pairs / "psf.npy", "wiener", output="saved", format="npy")
    return Path("saved")


def run_evaluate(cli, *arguments):
    return [json.loads(line) for line in cli("evaluate", *arguments, "--json").stdout.splitlines()]


def test_scores_match_scikit_image(cli, pairs):
    scores = run_evaluate(cli, pairs, "--model", "admm", "--model", "wiener")
    for score, model in zip(scores, ["admm", "wiener"], strict=True):
        expected = []
        for path in (pairs / "raw").iterdir():
            truth = iio.imread(pairs / "truth" / path.name) / 255
            result = lensrecon.reconstruct(path, pairs / "psf.npy", model).clip(0, 1)
            psnr = peak_signal_noise_ratio(truth, result, data_range=1)
            expected.append([psnr, structural_similarity(truth, result, data_range=1, channel_axis=-1)])
        assert (score["model"], score["images"]) == (model, 6)
        assert [score["psnr"], score["ssim"]] == pytest.approx(np.mean(expected, axis=0), abs=1e-4)
    assert f"{scores[1]['psnr']:.2f}" in cli("evaluate", pairs, "--model", "wiener").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("region", "options", "tolerance_db"),
    [("frame", [], 0.01), ("screen", ["--fit-gain"], 0.01), ("screen", ["--fit-display"], 0.1)],
)
def test_scores_match_the_independent_dlmd_scorer(cli, shared, region, options, tolerance_db):
    directory = shared / "dlmd/val"
    cli("wiener", directory / "raw", "--psf", shared / "dlmd/psf.npy", "-o", "saved", "--format", "npy")
    scorer = [sys.executable, shared.parent / "tools/score.py", "saved", directory / "truth", *options]
    expected = json.loads(subprocess.run(scorer, check=True, capture_output=True).stdout)
    crop = ["--crop", "60,62,210,380"] if region == "screen" else []
    (score,) = run_evaluate(cli, directory, "--results", "saved", *options, *crop)
    assert score["psnr"] == pytest.approx(expected[f"psnr_{region}"], abs=tolerance_db)
    assert score["ssim"] == pytest.approx(expected[f"ssim_{region}"], abs=tolerance_db / 10)


@pytest.mark.slow
@pytest.mark.parametrize(("camera", "psf_name"), [("lenslet", "psf.npy"), ("amplitude-mask", "psf.png")])
def test_display_fit_matches_the_independent_camera_scorer(cli, shared, camera, psf_name):
    directory, psf = shared / "paired" / camera / "val", shared / "paired" / camera / psf_name
    cli("wiener", directory / "raw", "--psf", psf, "-o", "saved", "--format", "npy")
    scorer = [sys.executable, shared.parent / "tools/score_camera.py", "saved", directory]
    expected = json.loads(subprocess.run(scorer, check=True, capture_output=True).stdout)
    (score,) = run_evaluate(cli, directory, "--results", "saved", "--fit-display")
    assert score["psnr"] == pytest.approx(expected["psnr"], abs=0.1)


def test_saved_results_score_like_the_model_that_made_them(cli, pairs, saved_results):
    model, saved = run_evaluate(cli, pairs, "--model", "wiener", "--results", f"mine={saved_results}")
    assert (saved["model"], saved["seconds"]) == ("mine", None)
    assert (saved["psnr"], saved["ssim"]) == pytest.approx((model["psnr"], model["ssim"]), abs=1e-4)


def test_binned_results_score_like_the_binned_model(cli, pairs):
    cli("wiener", pairs / "raw", "--psf", pairs / "psf.npy", "--downsample", 2, "-o", "a", "--format", "npy")
    model, saved = run_evaluate(cli, pairs, "--model", "wiener", "--downsample", 2, "--results", "a")
    assert saved["psnr"] == pytest.approx(model["psnr"], abs=1e-4)


def test_saved_results_need_neither_a_psf_nor_readable_captures(cli, pairs):
    shutil.copytree(pairs, "copy", ignore=shutil.ignore_patterns("psf.*"))
    for path in Path("copy/raw").iterdir():
        path.write_bytes(b"")
    (score,) = run_evaluate(cli, "copy", "--results", "perfect=copy/truth")
    assert (score["psnr"], score["ssim"]) == pytest.approx((100, 1))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "has no result for 0003.png (1 of 6 are missing)"),
        (np.ones((40, 40, 3)), "Use --fit-display"),
        (np.full((64, 80, 3), 200.0), "gives a mean of 200, but white is 1"),
        (np.full((64, 80, 3), np.nan), "0003.npy"),
    ],
)
def test_invalid_saved_result_is_reported(cli, pairs, saved_results, result, message):
    (saved_results / "0003.npy").unlink()
    if result is not None:
        np.save(saved_results / "0003.npy", result)
    assert message in cli("evaluate", pairs, "--results", saved_results, status=1).stderr


@pytest.mark.parametrize("arguments", [["=saved"], ["name="], ["a=x", "--results", "a=y"]])
def test_malformed_results_option_is_a_usage_error(cli, pairs, arguments):
    assert "--results" in cli("evaluate", pairs, "--results", *arguments, status=2).stderr


def test_each_kind_of_python_model_is_scored_on_the_same_input(pairs):
    class AdjointModule(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.operator = lensrecon.Operator(pairs / "psf.npy")

        def forward(self, captures):
            return self.operator.adjoint(captures)

    def apply_adjoint(operator, captures):
        return operator.adjoint(captures)

    def apply_adjoint_to_arrays(capture, psf):
        captures = torch.from_numpy(capture).permute(2, 0, 1)[None]
        return lensrecon.Operator(psf).adjoint(captures)[0].permute(1, 2, 0).numpy()

    models = [
        apply_adjoint,
        lensrecon.Model("Adjoint", apply_adjoint),
        apply_adjoint_to_arrays,
        AdjointModule(),
    ]
    scores = lensrecon.evaluate(pairs, models=models, focus=1, fit_gain=True)
    names = ["apply_adjoint", "Adjoint", "apply_adjoint_to_arrays", "AdjointModule"]
    assert [score.model for score in scores] == names
    assert [score.psnr for score in scores] == pytest.approx([scores[0].psnr] * 4, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("view", ["truth", "scene"])
def test_view_goes_only_to_weights_of_one_camera(cli, view):
    directory = TEST_DATA_DIRECTORY / "format-1/pairs"
    weights = directory.with_suffix(".safetensors")
    lensrecon.reconstruct_files(directory / "raw", model=weights, view=view, output="saved", format="npy")
    models = ("--model", "wiener", "--model", weights, "--results", "saved")
    _, trained, saved = run_evaluate(cli, directory, *models, "--view", view)
    assert trained["psnr"] == pytest.approx(saved["psnr"], abs=0.01)


def test_function_receives_the_psf_of_each_channel(cli):
    psfs = np.stack([make_speckle_psf((48, 64), seed) for seed in range(2)])
    scenes = np.stack([make_block_scene((48, 64), seed) for seed in range(2)])
    captures = np.stack(list(map(convolve_reference, scenes, psfs, strict=True)))
    for name, image in {"psf.tif": psfs, "raw/0.tif": captures, "truth/0.tif": scenes}.items():
        Path(name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(name, image.astype(np.float32), imagej=True, metadata={"axes": "CYX"})
    received_psfs = []
    lensrecon.evaluate(".", models=lambda capture, psf: received_psfs.append(psf) or capture, focus=1)
    for channel, expected in enumerate(psfs):
        assert np.corrcoef(received_psfs[0][..., channel].ravel(), expected.ravel())[0, 1] > 0.99


def test_function_cannot_modify_the_input_of_other_models(pairs):
    def erase_capture(capture):
        capture *= 0
        return capture

    _, after, again = lensrecon.evaluate(pairs, models=[erase_capture, "wiener", "wiener"])
    assert after.psnr == again.psnr == lensrecon.evaluate(pairs, models="wiener")[0].psnr
    assert (after.model, again.model) == ("wiener", "wiener (2)")


def test_module_is_scored_in_evaluation_mode_and_left_unchanged(pairs):
    module = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.BatchNorm2d(3))
    score, expected = lensrecon.evaluate(pairs, models=[module, lambda capture: capture])
    assert score.psnr == pytest.approx(expected.psnr, abs=0.01)
    assert module[1].training and module[1].num_batches_tracked == 0


def test_solver_option_goes_only_to_the_models_that_take_it(pairs):
    wiener, admm, _ = lensrecon.evaluate(pairs, models=["wiener", "admm", np.zeros_like], iterations=1)
    assert wiener.psnr == lensrecon.evaluate(pairs, models="wiener")[0].psnr
    assert admm.psnr == lensrecon.evaluate(pairs, models="admm", iterations=1)[0].psnr


def test_function_of_the_capture_alone_needs_no_psf(cli, pairs):
    shutil.copytree(pairs, "copy", ignore=shutil.ignore_patterns("psf.*"))
    (score,) = lensrecon.evaluate("copy", models={"black": np.zeros_like})
    truth = iio.imread(pairs / "truth/0000.png") / 255
    assert score.model == "black"
    assert score.per_image[0].psnr == pytest.approx(-10 * np.log10(np.mean(truth**2)), abs=1e-3)
    with pytest.raises(lensrecon.LensreconError, match="needs the camera's PSF"):
        lensrecon.evaluate("copy", models=lensrecon.wiener)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "nothing to score"),
        ([3], {}, "of type int"),
        (lambda capture: None, {}, "returned NoneType"),
        (lensrecon.Model("Untrained", network=torch.nn.Identity), {}, "neither a `solver` nor `weights`"),
        ("wiener", {"iterations": 3}, "--iterations does not apply to wiener"),
        ("wiener", {"view": "scene"}, "--view does not apply to wiener"),
        ("wiener", {"crop": (0, 0, 9, 40), "fit_display": True}, "too few to score"),
    ],
)
def test_invalid_model_or_option_is_reported(pairs, models, options, message):
    with pytest.raises(lensrecon.LensreconError, match=message):
        lensrecon.evaluate(pairs, models=models, **options)


@pytest.mark.slow
def test_display_fit_reads_each_pair_once_and_generalises(cli, pairs, monkeypatch):
    read_paths = []
    read_frame, read_truth = CaptureReader.read_frame, evaluator.read_truth
    monkeypatch.setattr(
        CaptureReader, "read_frame", lambda reader, path: read_paths.append(path) or read_frame(reader, path)
    )
    monkeypatch.setattr(evaluator, "read_truth", lambda path: read_paths.append(path) or read_truth(path))
    monkeypatch.setattr(evaluator, "MAX_FIT_PAIR_COUNT", 4)
    models = ["wiener", lambda capture, psf: capture]
    fitted, _ = lensrecon.evaluate(pairs, models=models, fit_display=True, figure="grid.png")
    assert sorted(read_paths) == sorted(pairs.glob("*/*.png"))
    (unfitted,) = lensrecon.evaluate(pairs, models="wiener", fit_gain=True)
    assert [row.image for row in fitted.per_image] == [row.image for row in unfitted.per_image]
    assert fitted.per_image[1].psnr > unfitted.per_image[1].psnr  # Pair 1 is not in the fit.


@pytest.mark.parametrize("max_count", [0, 1])
def test_black_truth_is_excluded_from_the_means(cli, pairs, max_count):
    shutil.copytree(pairs, "copy")
    all_rows = lensrecon.evaluate("copy", models="wiener", fit_gain=True)[0].per_image
    black = np.random.default_rng(0).integers(max_count + 1, size=(64, 80, 3), dtype=np.uint8)
    iio.imwrite("copy/truth/0000.png", black)
    result = cli("evaluate", "copy", "--model", "wiener", "--fit-gain", "--json", "--report", "a.html")
    score = json.loads(result.stdout)
    assert score["images"] == 5
    assert score["psnr"] == pytest.approx(np.mean([row.psnr for row in all_rows[1:]]))
    assert "0000.png: is black" in result.stderr
    assert Path("a.html").read_text("utf-8").count("<img") == 5 * 3


@pytest.mark.parametrize("options", [[], ["--fit-display"]])
def test_data_set_of_black_truths_is_rejected(cli, pairs, options):
    shutil.copytree(pairs, "copy")
    for path in Path("copy/truth").iterdir():
        iio.imwrite(path, np.zeros((64, 80, 3), np.uint8))
    assert "every truth is black" in cli("evaluate", "copy", "--model", "wiener", *options, status=1).stderr
