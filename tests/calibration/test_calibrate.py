import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

import lensrecon
from lensrecon.calibration.registration import CaptureTarget, ReconstructionTarget, register_truths
from lensrecon.io.pairs import find_pairs
from lensrecon.physics.images import apply_homography, make_normalised_grid, sample_images
from lensrecon.sensor.pictures import read_picture

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def exact_pairs(tmp_path_factory):
    return lensrecon.simulate(
        tmp_path_factory.mktemp("exact") / "pairs", size=(48, 64), count=10, noise=0.005
    )


def read_images(directory):
    return torch.stack([torch.from_numpy(read_picture(path, "")) for path in sorted(directory.iterdir())])


@pytest.mark.parametrize(
    ("target_type", "matrix", "truth_shape"),
    [
        (ReconstructionTarget, [[0, 0.75, 0], [0.75, 0, 0]], (80, 60)),
        (CaptureTarget, [[0, 0.75, 0], [0.75, 0, 0]], (80, 60)),
    ],
)
def test_registration_finds_a_cropped_mirrored_and_rotated_truth(
    exact_pairs, target_type, matrix, truth_shape
):
    homography = torch.tensor([*matrix, [0, 0, 1]])
    points = apply_homography(homography, make_normalised_grid(truth_shape))
    truths = sample_images(read_images(exact_pairs / "truth"), points).mean(dim=1)
    images, column_count = read_images(exact_pairs / "raw").mean(dim=1), 2
    if target_type is ReconstructionTarget:  # Only with a PSF is the translation determined.
        results = [lensrecon.wiener(image.numpy(), exact_pairs / "psf.npy") for image in images]
        images, column_count = torch.from_numpy(np.stack(results)), 3
    result = register_truths(target_type, images, truths)
    torch.testing.assert_close(
        (result / result[2, 2])[:2, :column_count], homography[:2, :column_count], atol=0.04, rtol=0
    )


def test_psf_from_pairs_reconstructs_as_well_as_the_true_one(cli, exact_pairs, identity_registration):
    shutil.copytree(exact_pairs, "p", ignore=shutil.ignore_patterns("psf.*"))
    assert cli("calibrate", "p").stdout == "psf.npy\n"
    fitted_psf, true_psf = np.load("psf.npy"), np.load(exact_pairs / "psf.npy")
    assert np.corrcoef(fitted_psf.ravel(), true_psf.ravel())[0, 1] > 0.97
    fitted, true = (lensrecon.evaluate("p", psf, "admm", fit_gain=True)[0] for psf in (fitted_psf, true_psf))
    assert fitted.psnr > true.psnr - 0.5
    assert "already exists" in cli("calibrate", "p", status=1).stderr


def test_train_estimates_a_missing_psf(cli, exact_pairs, identity_registration):
    shutil.copytree(exact_pairs, "p", ignore=shutil.ignore_patterns("psf.*"))
    assert "Estimating the PSF" in cli("train", "p", "--minutes", 0.001).stderr
    with_true_psf = lensrecon.evaluate(exact_pairs, models="wiener")[0].psnr
    assert lensrecon.evaluate("p", models="p.safetensors")[0].psnr > with_true_psf


def test_published_dlmd_directory_works_as_downloaded(cli, exact_pairs, identity_registration):
    """Its arrays are upside down and BGR, and the pairs up to 1000 are the test set."""
    for name, dlmd_name in [("raw", "diffuser_images"), ("truth", "ground_truth_lensed")]:
        Path("dlmd", dlmd_name).mkdir(parents=True)
        for number, image in enumerate(read_images(exact_pairs / name).numpy(), start=997):
            np.save(f"dlmd/{dlmd_name}/im{number}.npy", image[::-1, ::-1].transpose(1, 2, 0))
    psf = np.load(exact_pairs / "psf.npy")
    tifffile.imwrite("dlmd/psf.tiff", np.dstack([psf[::-1] / psf.max() * 4000 + 30] * 3).astype(np.uint16))

    assert [pair.raw.stem for pair in find_pairs(Path("dlmd"), True)] == ["im1000", "im997", "im998", "im999"]
    result = lensrecon.wiener("dlmd/diffuser_images/im997.npy", "dlmd/psf.tiff")
    np.testing.assert_allclose(result, lensrecon.wiener(exact_pairs / "raw/0000.png", psf), atol=0.02)
    assert "Training on 5 pairs" in cli("train", "dlmd", "--minutes", 0.001).stderr
    score = lensrecon.evaluate("dlmd", models="dlmd.safetensors")[0]
    assert score.images == 4 and score.psnr > 20
