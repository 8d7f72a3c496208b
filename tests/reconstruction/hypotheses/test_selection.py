import imageio.v3 as iio
import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

import lensrecon
from lensrecon.diagnosis.dataset import prepare_dataset_psf
from lensrecon.io.output.provenance import read_provenance
from lensrecon.reconstruction.hypotheses.selection import select_interpretation
from lensrecon.runtime.progress import SILENT
from lensrecon.sensor.frames import read_frame
from lensrecon.simulation.camera import SimulatedCamera
from lensrecon.simulation.masks import MASK_GENERATORS
from lensrecon.simulation.scenes import sample_scene
from tests.support.optics import PSF, SHAPE, magnify_reference, simulate_capture
from tests.support.synthetic import make_block_scene, to_mosaic

CAPTURE = simulate_capture()
FLIPS = {"none": (), "horizontal": (1,), "vertical": (0,), "both": (0, 1)}


def select_record(psf, raw, **readout):
    frames = read_frame(psf, "PSF", readout), read_frame(raw, "capture", readout)
    return select_interpretation(*frames, readout).to_record()


def to_8_bits(image, is_srgb=False, black_level=0):
    image = image.clip(0) / image.max() * 0.8
    if is_srgb:
        image = np.where(image <= 0.0031308, 12.92 * image, 1.055 * image ** (1 / 2.4) - 0.055)
    return (image * 255 + black_level).round().astype(np.uint8)


def write_srgb_tagged_png(path, counts):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"sRGB", b"\0")
    Image.fromarray(counts).save(path, pnginfo=chunks)
    return path


def assert_same_result(result, expected, tolerance=1e-3):
    np.testing.assert_allclose(result, expected, atol=tolerance * expected.max())


@pytest.mark.slow
@settings(max_examples=12)
@given(flip=st.sampled_from(list(FLIPS)), is_corner=st.booleans(), seed=st.integers(0, 1000))
def test_any_flip_and_origin_give_the_result_of_the_clean_psf(flip, is_corner, seed):
    raw = simulate_capture(scene=make_block_scene(SHAPE, seed))
    psf = np.flip(PSF, FLIPS[flip])
    psf = np.fft.ifftshift(psf) if is_corner else psf
    assert_same_result(lensrecon.wiener(raw, psf), lensrecon.wiener(raw, PSF))


def test_a_flip_is_found_out_of_focus():
    assert select_record(PSF[:, ::-1], simulate_capture(scale=1.15)) == {"psf_flip": "horizontal"}


def test_a_flip_applies_to_every_plane_of_a_stack():
    stack = np.stack([magnify_reference(PSF, scale) for scale in (0.9, 0.95, 1, 1.05, 1.1)])
    raw = simulate_capture(scale=1.1)
    assert_same_result(lensrecon.wiener(raw, stack[:, ::-1]), lensrecon.wiener(raw, stack))


def test_a_mirrored_mosaic_is_demosaiced_in_the_right_phase():
    psf = scipy.ndimage.gaussian_filter(PSF, 1)
    psf, raw = (to_mosaic(image[..., None] * [0.5, 1, 0.7], "RGGB") for image in (psf, simulate_capture(psf)))
    assert_same_result(
        lensrecon.wiener(raw, psf[:, ::-1], bayer="RGGB"), lensrecon.wiener(raw, psf, bayer="RGGB")
    )


@pytest.mark.parametrize("tile_shape", [(40, 50), (17, 21)], ids=["random", "periodic"])
def test_the_corner_origin_of_a_binary_mask_is_found(tile_shape):
    tile = np.kron(np.random.default_rng(0).random(tile_shape) < 0.5, np.ones((3, 3)))
    mask = np.tile(tile, (3, 3))[: SHAPE[0], : SHAPE[1]]
    raw = simulate_capture(mask, noise=0.001)
    assert select_record(mask, raw) == {}
    assert select_record(np.fft.ifftshift(mask), raw) == {"psf_origin": "corner"}


@pytest.mark.parametrize("count", [2, 3, 4, 6])
@pytest.mark.parametrize("jitter_pixels", [0, 2])
def test_centred_lenslets_are_never_shifted_or_flipped(count, jitter_pixels):
    rng, psf = np.random.default_rng(count), np.zeros(SHAPE)
    for indices in np.ndindex(count, count):
        position = np.linspace(0.08, 0.92, count)[list(indices)] * SHAPE + jitter_pixels * rng.uniform(
            -1, 1, 2
        )
        psf[*position.astype(int)] = 1
    psf = scipy.ndimage.gaussian_filter(psf, 0.9)
    assert select_record(psf, simulate_capture(psf)) == {}


def test_untagged_srgb_gives_the_result_of_the_encoding_option():
    raw, psf = to_8_bits(CAPTURE, is_srgb=True), to_8_bits(PSF, is_srgb=True)
    assert select_record(psf, raw) == {"psf_encoding": "srgb", "encoding": "srgb"}
    assert_same_result(lensrecon.wiener(raw, psf), lensrecon.wiener(raw, psf, encoding="srgb"))


def test_a_false_srgb_tag_gives_the_result_of_the_untagged_files(tmp_path):
    raw, psf = to_8_bits(CAPTURE), to_8_bits(PSF)
    tagged_raw = write_srgb_tagged_png(tmp_path / "raw.png", raw)
    tagged_psf = write_srgb_tagged_png(tmp_path / "psf.png", psf)
    expected = lensrecon.wiener(raw, psf)
    for files in ((tagged_raw, tagged_psf), (tagged_raw, psf), (raw, tagged_psf)):
        assert_same_result(lensrecon.wiener(*files), expected, tolerance=0.01)


def test_a_true_srgb_tag_is_kept(tmp_path):
    raw = write_srgb_tagged_png(tmp_path / "raw.png", to_8_bits(CAPTURE, is_srgb=True))
    assert select_record(PSF, raw) == {}


@pytest.mark.parametrize("psf_black_level", [0, 32])
def test_a_black_level_is_not_taken_for_srgb(psf_black_level):
    psf = to_8_bits(PSF, black_level=psf_black_level) if psf_black_level else PSF
    assert select_record(psf, to_8_bits(CAPTURE) // 3 + 32) == {}


@pytest.mark.parametrize("mask", MASK_GENERATORS)
def test_clean_simulated_files_are_read_as_they_are(mask):
    rng = np.random.default_rng(2)
    camera = SimulatedCamera.from_mask(rng, mask, SHAPE, (96, 96), 1)
    for noise in (0.003, 0.03, 0.3):
        raw = camera.capture(sample_scene(rng, [], SHAPE), noise).numpy().mean(axis=0)
        assert select_record(to_8_bits(camera.calibration_psf.numpy()[0]), to_8_bits(raw)) == {}


def test_the_options_override_the_data():
    raw, psf = to_8_bits(CAPTURE, is_srgb=True), to_8_bits(np.fft.ifftshift(PSF)[::-1], is_srgb=True)
    assert select_record(psf, raw, psf_origin="centre", psf_flip="none", encoding="linear") == {}
    expected = {"psf_origin": "corner", "psf_flip": "both"}
    assert select_record(PSF, CAPTURE, **expected) == expected


def test_the_command_reports_and_records_the_reading(cli, tmp_path):
    iio.imwrite("raw.png", to_8_bits(CAPTURE, is_srgb=True))
    iio.imwrite("psf.png", to_8_bits(PSF[:, ::-1], is_srgb=True))
    messages = cli("wiener", "raw.png", "--psf", "psf.png", "-o", "result.png").stderr
    assert "--psf-flip horizontal" in messages and "sRGB" in messages and "Warning" not in messages
    expected = {"psf_flip": "horizontal", "psf_encoding": "srgb", "encoding": "srgb"}
    assert read_provenance(tmp_path / "result.png").interpretation == expected


def test_a_movie_that_opens_on_blank_frames_is_settled_later():
    frames = [np.zeros(SHAPE), np.ones(SHAPE), CAPTURE, CAPTURE]
    *_, result = lensrecon.Reconstructor(PSF[::-1], "wiener", device="cpu").stream(frames)
    assert_same_result(result, lensrecon.wiener(CAPTURE, PSF))


def test_a_data_set_takes_the_reading_of_its_first_conclusive_capture():
    raw, psf = to_8_bits(CAPTURE, is_srgb=True), to_8_bits(PSF[::-1], is_srgb=True)
    noise = np.random.default_rng(0).integers(100, 120, SHAPE, np.uint8)
    prepared_psf, _ = prepare_dataset_psf(noise, psf, "auto", {}, SILENT, [raw])
    assert (prepared_psf.interpretation.psf_flip, prepared_psf.readout["encoding"]) == ("vertical", "srgb")


def test_a_real_untagged_camera_is_srgb(shared):
    directory = shared / "cameras/full-frame-tape"
    assert select_record(directory / "psf.png", directory / "smiley.png")["encoding"] == "srgb"


@pytest.mark.slow
def test_the_real_movie_is_mirrored(shared):
    findings = lensrecon.check(shared / "dlmd/psf.npy", shared / "dlmd/movie.mkv")
    assert any("--psf-flip horizontal" in finding.problem for finding in findings)
    assert not [finding for finding in findings if finding.serious]
