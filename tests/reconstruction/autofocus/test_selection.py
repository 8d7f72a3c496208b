import gc
import json
import weakref
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import tifffile

import lensrecon
from lensrecon.io.listing import list_images_naturally
from lensrecon.reconstruction.autofocus.selection import make_psf_selector
from lensrecon.reconstruction.pipeline import ReconstructionPipeline
from lensrecon.runtime.progress import SILENT
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.prepared_psf import PreparedPsf
from tests.support.optics import PSF, SCENE, magnify_reference, simulate_capture
from tests.support.synthetic import measure_psnr

STACK_SCALES = np.linspace(0.8, 1.24, 12)


def make_pipeline(psf, model="wiener", **options):
    return ReconstructionPipeline(psf, model, {"device": "cpu", **options}, SILENT)


def select_focus_and_plane(psf, raw, **options):
    prepared_psf = make_pipeline(psf, **options).read_capture(raw).prepared_psf
    return prepared_psf.focus, prepared_psf.plane


def track_focus(scales):
    """Returns the PSF that is selected for each frame of a movie, each with new noise."""
    select_psf = make_psf_selector([PreparedPsf.from_psf(read_frame(PSF, "PSF", {}), 1, {})], "auto")
    selected = [None]
    for seed, scale in enumerate(scales):
        selected.append(select_psf(simulate_capture(scale=scale, noise=0.02, seed=seed)[None], selected[-1]))
    return selected[1:]


@pytest.fixture(scope="module")
def stack():
    return np.stack([magnify_reference(PSF, scale) for scale in STACK_SCALES]).astype(np.float32)


@pytest.mark.parametrize("scale", [0.72, 1.04, 1.38])
def test_autofocus_gives_the_result_of_the_true_psf(scale):
    raw = simulate_capture(scale=scale)
    ideal, automatic, manual, unfocused = (
        measure_psnr(lensrecon.wiener(raw, psf, focus=focus), SCENE)
        for psf, focus in ((magnify_reference(PSF, scale), 1), (PSF, "auto"), (PSF, scale), (PSF, 1))
    )
    assert min(automatic, manual) > max(ideal - 1, unfocused + 1)


def test_tracking_follows_an_approaching_subject_without_lag():
    scales = np.linspace(1.06, 1.28, 12)
    assert [prepared.focus for prepared in track_focus(scales)] == pytest.approx(scales, rel=0.008)


@pytest.mark.parametrize("scale", [1, 1.123])
def test_tracking_keeps_one_psf_object_for_a_static_subject(scale):
    assert len(set(track_focus([scale] * 10))) == 1


def test_each_capture_of_a_directory_is_focused_as_if_alone(cli):
    np.save("psf.npy", PSF)
    Path("raw").mkdir()
    for index, scale in enumerate(scales := (1.1, 1, 0.9, 1.1)):
        np.save(f"raw/{index}.npy", simulate_capture(scale=scale))
    result = cli("wiener", "raw", "--psf", "psf.npy", "-o", "out", "--format", "npy", "--json")
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [record["focus"] for record in records] == pytest.approx(scales, rel=0.005)
    assert not any(record["warnings"] or "plane" in record for record in records)
    assert "nearer" in result.stderr and "farther" in result.stderr
    for record in records:
        expected = lensrecon.wiener(record["input"], "psf.npy")
        np.testing.assert_allclose(np.load(record["output"]), expected, atol=0.02 * expected.max())


def test_a_long_run_of_depths_keeps_few_psfs_in_memory(monkeypatch):
    monkeypatch.setattr("lensrecon.reconstruction.autofocus.selection._MAX_CACHED_PSF_COUNT", 2)
    pipeline, live_psfs = make_pipeline(PSF), weakref.WeakSet()
    for scale in np.linspace(1.05, 1.3, 8):
        (solution,) = pipeline.solve_batch([pipeline.read_capture(simulate_capture(scale=scale))])
        live_psfs.add(solution.capture.prepared_psf)
    gc.collect()
    assert len(live_psfs) == 2


@pytest.mark.parametrize("form", ["array", "list", "pages", "npz", "mat", "directory"])
def test_the_plane_is_found_in_every_form_of_stack(tmp_path, stack, form):
    tifffile.imwrite(tmp_path / "pages.tif", stack, photometric="minisblack")
    np.savez(tmp_path / "stack.npz", stack)
    scipy.io.savemat(tmp_path / "stack.mat", {"psfs": stack.transpose(1, 2, 0)})
    (directory := tmp_path / "directory").mkdir()
    for index, plane in enumerate(stack):
        np.save(directory / f"z{index * 1.25 - 3:g}mm.npy", plane)
    names = {"pages": "pages.tif", "npz": "stack.npz", "mat": "stack.mat", "directory": "directory"}
    psfs = ({key: tmp_path / name for key, name in names.items()} | {"array": stack, "list": list(stack)})[
        form
    ]
    raw = simulate_capture(scale=STACK_SCALES[9])
    assert select_focus_and_plane(psfs, raw) == (None, 9)
    assert select_focus_and_plane(psfs, raw, psf_plane=2) == (1, 2)


def test_a_hyphen_before_every_number_is_not_a_minus_sign(tmp_path):
    for name in (names := ["psf-1.png", "psf-2.png", "psf-10.png"]):
        (tmp_path / name).touch()
    assert [path.name for path in list_images_naturally(tmp_path)] == names


def test_a_repeated_psf_option_is_a_stack_whose_files_are_protected(cli, stack):
    np.save("raw.npy", simulate_capture(scale=STACK_SCALES[1]))
    options = []
    for index in range(3):
        np.save(f"{index}.npy", stack[index])
        options += ["--psf", f"{index}.npy"]
    record = json.loads(cli("wiener", "raw.npy", *options, "--json").stdout)
    assert record["plane"] == 1 and "focus" not in record
    assert "plane 1" in cli("check", "raw.npy", *options).stdout
    assert "input" in cli("wiener", "raw.npy", *options, "-o", "2.npy", status=1).stderr
    assert "--psf-plane" in cli("wiener", "raw.npy", *options, "--focus", 1.1, status=1).stderr
    cli("wiener", "raw.npy", *options, "--skip-existing")
    np.save("1.npy", stack[5])
    assert "Skipping" not in cli("wiener", "raw.npy", *options, "--skip-existing").stderr


@pytest.mark.parametrize("focus", [0, -1, 9, float("nan"), "near", [1.1]])
def test_an_invalid_focus_is_refused(focus):
    with pytest.raises(lensrecon.LensreconError, match="--focus must be"):
        lensrecon.wiener(SCENE, PSF, focus=focus)


def test_weights_that_contain_a_camera_are_not_refocused():
    pipeline = make_pipeline(None, "mmcn-diffusercam")
    assert pipeline.read_capture(np.random.default_rng(0).random((270, 480, 3))).prepared_psf.focus is None
    with pytest.raises(lensrecon.LensreconError, match="--view scene"):
        lensrecon.Reconstructor(None, "mmcn-diffusercam", focus=1.1)
