"""Results and findings on the real captures in ../shared."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

import lensrecon
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.pedestal import find_pedestal
from lensrecon.sensor.pictures import read_picture
from lensrecon.sensor.prepared_psf import PreparedPsf
from lensrecon.simulation.masks import draw_psf
from tests.support.files import read_psf_intensity

SCREEN = (60, 62, 210, 380)
"""The top, left, height and width of the screen in DLMD's frames."""

pytestmark = pytest.mark.slow


def test_quality_on_diffusercam(shared):
    models = ("wiener", "admm", "mmcn")
    actual = lensrecon.evaluate(
        shared / "dlmd/val", shared / "dlmd/psf.npy", models, fit_gain=True, crop=SCREEN
    )
    scores = {score.model: np.array([score.psnr, score.ssim]) for score in actual}
    assert scores["wiener"][0] > 18 and scores["admm"][0] > 19.1 and scores["mmcn"][0] > 19


def test_the_shipped_camera_weights(shared):
    (score,) = lensrecon.evaluate(shared / "dlmd/val", models="mmcn-diffusercam")
    assert score.psnr > 25.7 and score.ssim > 0.78


@pytest.mark.parametrize("model", ["wiener", "admm", "mmcn"])
@pytest.mark.parametrize(
    ("capture", "psf", "shape", "subject"),
    [
        ("diffuser-mono/hand.tif", "psf.tif", (300, 400), np.s_[60:230, 150:345]),
        ("phase-mask/box.png", "psf.png", (320, 320, 3), np.s_[120:220, 115:205]),
        ("radial-mask/pawns.tiff", "psf.tiff", (366, 484, 3), np.s_[110:240, 175:285]),
    ],
)
def test_most_energy_lies_in_the_subject(shared, model, capture, psf, shape, subject):
    path = shared / "cameras" / capture
    result = lensrecon.reconstruct(path, path.with_name(psf), model)
    assert result.shape == shape
    assert np.square(result[subject]).sum() > 0.45 * np.square(result).sum()


@pytest.mark.parametrize("model", ["admm", "mmcn"])
def test_a_mask_that_overfills_the_sensor_leaves_no_background_artefacts(shared, model):
    directory = shared / "cameras/radial-mask"
    energy = np.square(lensrecon.reconstruct(directory / "pawns.tiff", directory / "psf.tiff", model))
    assert energy[80:255, 160:300].sum() > 0.97 * energy.sum()


@pytest.mark.parametrize(
    ("psf", "min_counts", "max_counts"),
    [("diffuser-mono/psf.tif", 30, 70), ("phase-mask/psf.png", 0, 0), ("radial-mask/psf.tiff", 0, 0)],
)
def test_pedestal_estimates_are_in_range(shared, psf, min_counts, max_counts):
    image = read_psf_intensity(shared / "cameras" / psf)
    assert min_counts <= find_pedestal(image).mean() * 65535 <= max_counts


def test_a_real_dng_keeps_its_green_samples(shared):
    import rawpy

    path = shared / "formats/colorchart.dng"
    with rawpy.imread(str(path)) as raw:
        green = (raw.raw_image_visible[::2, 1::2].astype(float) - 2056) / (15000 - 2056)
    np.testing.assert_allclose(read_psf_intensity(path)[1, ::2, 1::2], green, atol=1e-4)


@pytest.mark.parametrize(
    "camera", ["diffuser-mono", "phase-mask", "radial-mask", "microscope", "saturated-jpeg"]
)
def test_only_the_saturated_camera_has_a_serious_finding(shared, camera):
    directory = shared / "cameras" / camera
    findings = lensrecon.check(next(directory.glob("psf.*")), directory)
    serious = [(Path(finding.file).name, finding.topic) for finding in findings if finding.serious]
    assert serious == ([("psf.jpg", "clipped")] if camera == "saturated-jpeg" else [])


def test_diffusercam_captures_fit_their_own_psf_and_no_other(shared):
    psf, raws = np.load(shared / "dlmd/psf.npy"), shared / "dlmd/val/raw"
    assert not any(finding.serious for finding in lensrecon.check(psf, raws))
    other = draw_psf(np.random.default_rng(0), "diffuser", psf.shape, (220, 220)).numpy()
    assert sum(finding.topic == "other-camera" for finding in lensrecon.check(other, raws)) >= 15


MOSAIC = "raw-mosaic.npy --psf psf-mosaic.npy --bayer RGGB"
PLAIN = "raw.png --psf psf.png"
PACKED = "--pixel-format SRGGB10_CSI2P --frame-size 200x148"


@pytest.mark.parametrize(
    ("arguments", "reference_arguments"),
    [
        (f"raw-packed.npy --psf psf-packed.npy {PACKED}", MOSAIC),
        (f"raw-packed.raw --psf psf-packed.raw {PACKED}", MOSAIC),
        ("raw-bytes.npy --psf psf-bytes.npy --pixel-format SRGGB10 --frame-size 200x148", MOSAIC),
        ("raw-packed.npy --psf psf-packed.npy --bayer RGGB", None),
        ("raw-bytes.npy --psf psf-bytes.npy --bayer RGGB", None),
        ("raw-padded.npy --psf psf-padded.npy --bayer RGGB", MOSAIC),
        ("raw-planes.npy --psf psf-mosaic.npy --bayer RGGB", MOSAIC),
        ("raw-black.png --psf psf-black.png", PLAIN),
        ("raw-really-png.tif --psf psf.png", PLAIN),
        ("raw-thumbnail.tif --psf psf.png", PLAIN),
        ("raw.png --psf psf-pages.tif --psf-plane 1", PLAIN),
        ("raw.png --psf psf-cropped.png", "raw.png --psf psf-margins.png"),
        ("raw-mono.dng --psf psf.png --black-level 4096", "raw-grey.png --psf psf.png"),
        ("raw-srgb.png --psf psf.png", PLAIN),
    ],
)
def test_users_files_agree_with_their_clean_references(cli, shared, arguments, reference_arguments):
    def run_wiener(words, output, status=0):
        paths = (shared / "reports" / word if "." in word else word for word in words.split())
        return cli("wiener", *paths, "-o", output, status=status)

    if reference_arguments is None:
        assert "--pixel-format" in run_wiener(arguments, "a.npy", status=1).stderr
        return
    messages = run_wiener(arguments, "a.npy").stderr + run_wiener(reference_arguments, "b.npy").stderr
    assert "Warning" not in messages
    result, expected = np.load("a.npy"), np.load("b.npy")
    np.testing.assert_allclose(
        result * (expected.mean() / result.mean()), expected, atol=expected.max() / 500
    )


def test_a_real_cameras_black_level_is_found_when_its_psf_has_none(shared):
    psf, errors = shared / "dlmd/psf.npy", []
    prepared_psf = PreparedPsf.from_psf(read_frame(psf, "PSF", {}), 1, {})
    for path in sorted((shared / "dlmd/train/raw").iterdir())[:20]:
        assert prepared_psf.read_capture(path).black.level == 0
        counts = (read_picture(path, "") * 50_000 + 3200).astype(np.uint16)
        errors.append(abs(prepared_psf.read_capture(counts).black_level_counts - 3200))
    assert np.median(errors) < 400


@pytest.mark.parametrize("names", [("diffuser_images", "ground_truth_lensed"), ("diffuser", "lensed")])
@pytest.mark.parametrize("is_published", [True, False])
def test_dlmd_is_detected_from_its_data(shared, tmp_path, names, is_published):
    psf = np.load(shared / "dlmd/psf.npy")
    tifffile.imwrite(
        tmp_path / "far.tif", np.kron(psf[::-1] / psf.max() * 4000, np.ones((4, 4))).astype("u2")
    )
    for standard_name, dlmd_name in zip(("raw", "truth"), names, strict=True):
        for directory in (f"clean/{standard_name}", f"other/{dlmd_name}"):
            (tmp_path / directory).mkdir(parents=True)
        for index, path in enumerate(sorted((shared / "dlmd/train" / standard_name).iterdir())[:2]):
            shutil.copy(path, tmp_path / "clean" / standard_name)
            image = read_picture(path, "")
            array = (image[::-1, ::-1] if is_published else image).transpose(1, 2, 0)
            np.save(tmp_path / "other" / dlmd_name / f"im{index}.npy", array)
    (expected,) = lensrecon.evaluate(tmp_path / "clean", psf, "wiener", fit_gain=True, crop=SCREEN)
    for psf_source in (psf, tmp_path / "far.tif"):
        (actual,) = lensrecon.evaluate(tmp_path / "other", psf_source, "wiener", fit_gain=True, crop=SCREEN)
        assert actual.psnr == pytest.approx(expected.psnr, abs=0.05)
