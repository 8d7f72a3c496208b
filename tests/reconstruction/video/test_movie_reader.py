"""Each frame of a movie is as good as that frame alone."""

import gc
import re
import tracemalloc

import numpy as np
import pytest

import lensrecon
from lensrecon.physics.magnification import magnify_psf
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.interpretation import convert_encoding
from tests.support.synthetic import make_block_scene, make_speckle_psf, measure_psnr
from tests.support.video import PSF, make_panning_scenes, simulate_captures


@pytest.mark.parametrize(("average", "max_mean_loss", "max_loss"), [("auto", 1e-3, 1e-3), ("on", 0.5, 1.5)])
def test_focus_follows_an_approaching_subject(average, max_mean_loss, max_loss):
    psf, scene = make_speckle_psf((128, 160)), make_block_scene((128, 160))
    scales = np.linspace(1.04, 1.12, 9)
    captures = [simulate_captures([scene], magnify_psf(psf[None], scale)[0], 0.002)[0] for scale in scales]
    reconstructor = lensrecon.Reconstructor(psf, "wiener", average=average)
    movie_psnrs, still_psnrs = (
        np.array([measure_psnr(result, scene) for result in reconstruct(captures)])
        for reconstruct in (reconstructor.stream, reconstructor.batch)
    )
    losses = still_psnrs - movie_psnrs
    assert losses.mean() < max_mean_loss and losses.max() < max_loss


@pytest.mark.parametrize("model", ["admm", "fista", "mmcn"])
def test_movie_may_start_with_a_black_frame(model):
    scenes = np.stack(make_panning_scenes(3))
    captures = simulate_captures(scenes, noise=0.001)
    reconstructor = lensrecon.Reconstructor(PSF, model)
    black, *frames = reconstructor.stream([np.zeros_like(captures[0]), *captures])
    assert black.max() < 1e-6
    still_psnr = measure_psnr(np.stack(reconstructor.batch(captures)), scenes)
    assert measure_psnr(np.stack(frames), scenes) > still_psnr - 0.1


@pytest.mark.parametrize("black_level", [0, 4096])
@pytest.mark.parametrize(
    ("gains", "expected_warning"),
    [
        ([0, 1] * 10, None),
        ([1] + [0] * 19, None),
        ([0] * 5, "no pattern|underexposed"),
        ([0, 0, 30, 30, 0], "is clipped"),
    ],
)
def test_unlit_frames_get_a_warning_only_if_no_frame_is_lit(cli, black_level, gains, expected_warning):
    lit = simulate_captures(make_panning_scenes(1))[0]
    counts = np.multiply.outer(gains, lit * 4000 / lit.max()) + black_level
    counts += np.random.default_rng(0).normal(0, 8, counts.shape)
    np.save("movie.npy", counts.clip(0, 65535).round().astype(np.uint16))
    np.save("psf.npy", PSF)
    stderr = cli("wiener", "movie.npy", "--psf", "psf.npy", "-o", "result.npy").stderr
    warnings = re.findall("Warning: .*", stderr)
    assert len(warnings) == bool(expected_warning), stderr
    assert all(re.search(expected_warning, warning) for warning in warnings)
    has_serious_finding = any(finding.serious for finding in lensrecon.check("psf.npy", "movie.npy"))
    assert has_serious_finding == bool(expected_warning)


def test_a_selected_transfer_curve_is_applied_once_and_only_in_its_sensor_mode():
    counts = np.random.default_rng(0).integers(0, 200, (24, 32, 3), np.uint8)
    first = read_frame(counts, "capture", {})
    options = {"in_movie": True, "previous_frame": first, "encoding": "srgb"}
    frame = read_frame(counts, "capture", {}, **options)
    np.testing.assert_allclose(frame.image, convert_encoding(first, "srgb").image, atol=1e-6)
    assert frame.sensor_mode == first.sensor_mode and convert_encoding(frame, "srgb") is frame
    assert read_frame(counts[:20], "capture", {}, **options).is_linear


@pytest.mark.slow
def test_memory_does_not_grow_with_the_frame_count(tmp_path):
    traced_bytes = []

    class MemoryProbe(lensrecon.Progress):
        def result(self, outcome):
            if outcome.frame in (40, 300):
                gc.collect()
                traced_bytes.append(tracemalloc.get_traced_memory()[0])

    captures = simulate_captures(make_panning_scenes(12), noise=0.001)[:, 16:32, 24:40]
    np.save(tmp_path / "a.npy", np.tile(captures, (26, 1, 1)))
    tracemalloc.start()
    try:
        lensrecon.reconstruct_files(
            tmp_path / "a.npy", PSF[16:32, 24:40], "wiener", output=tmp_path / "b.npy", progress=MemoryProbe()
        )
    finally:
        tracemalloc.stop()
    assert (
        traced_bytes[1] - traced_bytes[0] < 150_000
    )  # A frame takes 1,000, and Python's caches grow a little.


def test_unlit_first_frames_of_a_stream_are_dark():
    lit = simulate_captures(make_panning_scenes(1))[0]
    counts = np.multiply.outer([0, 0, 1, 0], lit * 4000 / lit.max()) + 4096
    counts += np.random.default_rng(0).normal(0, 8, counts.shape)
    frames = lensrecon.Reconstructor(PSF, "wiener").stream(iter(counts.round().astype(np.uint16)))
    totals = np.array([frame.sum() for frame in frames])
    assert np.abs(totals[[0, 1, 3]]).max() < 0.05 * totals[2]
