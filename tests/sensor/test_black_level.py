import json
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import scipy.ndimage

import lensrecon
from lensrecon.models.storage import weights
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.pictures import read_picture
from lensrecon.sensor.prepared_psf import PreparedPsf
from tests.support.image_files import encode_tagged_png
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.raw_buffers import pack_rows
from tests.support.synthetic import convolve_reference, make_block_scene, make_noisy_capture, measure_psnr

SHAPE = (96, 128)
CAPTURE, PSF, SCENE = make_noisy_capture(SHAPE)


def to_counts(image, peak, black=0):
    return (image.clip(0) / image.max() * peak + black).round().astype(np.uint16)


def prepare_capture(capture, psf, **options):
    return PreparedPsf.from_psf(read_frame(psf, "PSF", options), 1, options).read_capture(capture)


def make_wide_capture(seed):
    """The scene extends far beyond the frame, and has no black region."""
    scene = 0.2 + scipy.ndimage.gaussian_filter(np.random.default_rng(seed).random((192, 256)) ** 4, 4) * 5
    return convolve_reference(scene, PSF)[48:144, 64:192]


def estimate_shared_counts(captures, psf):
    """Returns the black level in counts, and its origin."""
    prepared_psf = PreparedPsf.from_psf(read_frame(psf, "PSF", {}), 1, {})
    frames = [read_frame(capture, "capture", {}, in_movie=True) for capture in captures]
    black = prepared_psf.estimate_shared_black_level(frames, [frame.image for frame in frames])
    return np.multiply(black.channel_levels, 65535), black.origin


@pytest.mark.parametrize("capture", [CAPTURE, make_wide_capture(0)])
@pytest.mark.parametrize("black", [200, 3200, 4096])
def test_a_pedestal_shared_with_the_psf_is_removed_and_reported(cli, capture, black):
    np.save("raw", to_counts(capture, 3000, black))
    np.save("psf", to_counts(PSF, 3000, black))
    assert (
        f"black level of about {black}," in cli("wiener", "raw.npy", "--psf", "psf.npy", "-o", "a.npy").stderr
    )
    expected = lensrecon.wiener(to_counts(capture, 3000), to_counts(PSF, 3000))
    np.testing.assert_allclose(np.load("a.npy"), expected, atol=expected.max() / 200)


@pytest.mark.parametrize("black", [700, 9000])
@pytest.mark.parametrize("seed", range(3))
def test_the_level_is_solved_for_if_the_psf_has_none(black, seed):
    scene = make_block_scene(SHAPE, seed)
    capture = convolve_reference(scene, PSF)
    raw, scale = to_counts(capture, 3000, black), capture.max() / 3000 * 65535
    estimated, known, uncorrected = (
        measure_psnr(lensrecon.wiener(raw, PSF, black_level=level) * scale, scene)
        for level in (None, black, 0)
    )
    assert estimated > known - 0.3 > uncorrected + 1


@pytest.mark.parametrize("black", [3200, 3840])
@pytest.mark.parametrize("fills_frame", [False, True])
def test_an_uncommon_level_is_not_rounded_to_4096(black, fills_frame):
    scene = make_block_scene((240, 320))[60:156, 80:208] if fills_frame else SCENE
    counts = to_counts(convolve_reference(scene, PSF), 25_000, black)
    assert prepare_capture(counts, PSF).black_level_counts == pytest.approx(
        black, abs=0.02 * (counts.mean() - black)
    )


def test_an_undecidable_level_is_reported_and_left_in(cli):
    np.save("raw", to_counts(make_wide_capture(0), 6000, 4096))
    np.save("psf", PSF)
    arguments = ("wiener", "raw.npy", "--psf", "psf.npy")
    assert "give --black-level N" in cli(*arguments, "-o", "a.npy").stderr
    assert "--black-level" not in cli(*arguments, "--black-level", 0, "-o", "b.npy").stderr
    np.testing.assert_array_equal(np.load("a.npy"), np.load("b.npy"))


@pytest.mark.parametrize("has_pedestal", [True, False])
def test_each_channel_has_its_own_level(has_pedestal):
    levels = np.array([972, 512, 716])
    capture = to_counts(np.dstack([CAPTURE] * 3), 3000, levels)
    psf = to_counts(np.dstack([PSF] * 3), 3000, levels * has_pedestal)
    assert estimate_shared_counts([capture], psf)[0] == pytest.approx(levels, abs=1 if has_pedestal else 25)


@pytest.mark.parametrize("exposures", [(0, 1, 0, 0, 1), (1, 0.8, 0.6, 0.4)])
@pytest.mark.parametrize("capture", [CAPTURE, make_wide_capture(0)])
@pytest.mark.parametrize("black", [0, 3200])
def test_a_blinking_or_fading_movie_gives_its_level(exposures, capture, black):
    noise = np.random.default_rng(0).normal(0, 20, (len(exposures), *SHAPE))
    frames = np.multiply.outer(exposures, capture.clip(0) / capture.max() * 9000) + black + noise
    for psf in (PSF, to_counts(PSF, 30_000, black)):
        counts, _ = estimate_shared_counts(frames.clip(0).round().astype(np.uint16), psf)
        assert counts == pytest.approx(black, abs=10 if black else 0)


def test_a_constant_background_in_a_blinking_movie_is_not_a_level():
    background, lamp = to_counts(make_wide_capture(0), 5000), to_counts(CAPTURE, 9000)
    assert estimate_shared_counts([background, background + lamp], PSF)[0] == 0


def test_an_unlit_capture_shares_the_pedestal():
    assert estimate_shared_counts([np.full(SHAPE, 4096, np.uint16)], to_counts(PSF, 30_000, 4096)) == (
        4096,
        "pedestal",
    )


def test_an_unlit_region_gives_the_level():
    scene = np.zeros(SHAPE)
    scene[46:50, 60:63] = 1
    assert prepare_capture(
        to_counts(convolve_reference(scene, PSF), 3000, 100), PSF
    ).black_level_counts == pytest.approx(100, abs=1)


def test_the_level_is_subtracted_from_a_full_frame_psf():
    psf = scipy.ndimage.gaussian_filter(1.0 * (np.random.default_rng(0).random(SHAPE) < 0.02), 0.7)
    images = (convolve_reference(SCENE, psf), psf)
    expected = lensrecon.wiener(*(to_counts(image, 700) for image in images))
    result = lensrecon.wiener(*(to_counts(image, 700, 256) for image in images))
    np.testing.assert_allclose(result, expected, atol=expected.max() / 200)


@pytest.mark.parametrize("seed", range(6))
def test_clean_captures_are_unchanged(seed):
    full = convolve_reference(0.3 + make_block_scene((240, 320), seed)[60:156, 80:208], PSF)
    for capture in (convolve_reference(make_block_scene(SHAPE, seed), PSF), full, make_wide_capture(seed)):
        assert prepare_capture(to_counts(capture, 3000), to_counts(PSF, 3000)).black.level == 0
    assert prepare_capture(to_counts(full, 3000), to_counts(PSF, 3000, 600)).black.level == 0


def test_no_level_is_estimated_if_one_is_given():
    raw, psf = to_counts(CAPTURE, 1000, 900), to_counts(PSF, 3000, 900)
    for options in ({"black_level": 0}, {"black_level": 100}, {"dark": np.full(SHAPE, 100, np.uint16)}):
        assert prepare_capture(raw, psf, **options).black.level == 0


@pytest.mark.slow
def test_weights_remember_the_pixel_format_and_the_black_level(cli, pairs, short_calibration):
    Path("p/raw").mkdir(parents=True)
    Path("p/truth").symlink_to(pairs / "truth")
    for path in (pairs / "raw").iterdir():
        grey = read_picture(path, "").mean(axis=0)
        pack_rows((grey * 700 + 64).round().astype(int), "R10_CSI2P").tofile(f"p/raw/{path.stem}.raw")
    pack_rows(to_counts(np.load(pairs / "psf.npy"), 900, 64), "R10_CSI2P").tofile("p/psf.raw")
    options = ("--pixel-format", "R10_CSI2P", "--frame-size", "80x64")
    assert "black level of about 64," in cli("train", "p", *options, "--minutes", 0.001).stderr
    remembered, given, uncorrected = (
        json.loads(cli("evaluate", "p", "--model", "p.safetensors", "--json", *extra).stdout)["psnr"]
        for extra in ([], [*options, "--black-level", 64], ["--black-level", 0])
    )
    assert remembered == pytest.approx(given, abs=0.01) and remembered > uncorrected + 0.5
    assert "Resuming" in cli("train", "p", *options, "--minutes", 0.001, "--resume").stderr


def test_older_weights_read_captures_as_their_training_did(tmp_path):
    prepared_psf = weights.load_weights(
        TEST_DATA_DIRECTORY / "format-2/pairs.safetensors"
    ).calibration.build_prepared_psf("old")
    raw = imagecodecs.imread(TEST_DATA_DIRECTORY / "format-1/pairs/raw/0000.png") // 2 + 20_000
    np.testing.assert_allclose(prepared_psf.read_capture(raw).image.mean(), raw.mean() / 65535, 1e-4)
    (tmp_path / "a.png").write_bytes(encode_tagged_png(b"sRGB", b"\0"))
    assert read_frame(tmp_path / "a.png", "capture", prepared_psf.readout).is_linear
