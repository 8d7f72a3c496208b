"""The `depth` command and functions."""

import json
import shutil
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
import tifffile
from PIL import Image

import lensrecon
from lensrecon import LensreconError
from lensrecon.sensor.pictures import read_picture
from tests.support.synthetic import convolve_reference, measure_psnr

SHAPE, SCALES = (72, 96), (0.8, 1.2, 6)


@pytest.fixture(scope="module")
def layered_pairs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("layered_pairs") / "pairs"
    return lensrecon.simulate(directory, size=SHAPE, count=2, scales=SCALES, mask="microlens", noise=0.005)


@pytest.fixture(scope="module")
def stack(layered_pairs):
    return tifffile.imread(layered_pairs / "psf.tiff")


@pytest.fixture(scope="module")
def grey_capture(layered_pairs):
    return read_picture(layered_pairs / "raw/0000.png", "").mean(axis=0)


def test_a_simulated_colour_scene_is_recovered(cli, layered_pairs):
    line = json.loads(
        cli(
            "depth",
            layered_pairs / "raw/0000.png",
            "--psf",
            layered_pairs / "psf.tiff",
            "-o",
            "out",
            "--format",
            "npy",
            "--json",
        ).stdout
    )
    assert line["seconds"] > 0 and {*map(Path, [line["output"], *line["others"]])} == {*Path("out").iterdir()}
    with tifffile.TiffFile("out/0000.volume.tiff") as file:
        assert file.is_imagej and file.series[0].axes == "ZCYX"
        volume = np.moveaxis(file.asarray(), 1, -1)
    depth, expected = (
        tifffile.imread(path) for path in ("out/0000.depth.tiff", layered_pairs / "depth/0000.tiff")
    )
    focused, truth = (
        np.load("out/0000.focused.npy"),
        np.array(Image.open(layered_pairs / "truth/0000.png")) / 255,
    )
    assert volume.shape == (6, *SHAPE, 3) and volume.dtype == depth.dtype == np.float32 and volume.min() == 0
    np.testing.assert_allclose(volume.sum(axis=0), focused, atol=1e-6)
    assert measure_psnr(focused, truth) > 29
    assert len(np.unique(expected[np.isfinite(expected)])) == 3
    assert np.mean(abs(depth - expected)[truth.max(axis=-1) > 0.5] < 0.5) > 0.95
    assert np.isnan(depth[~scipy.ndimage.binary_dilation(np.isfinite(expected))]).mean() > 0.99
    picture = np.array(Image.open("out/0000.depth.png"))[: SHAPE[0], : SHAPE[1]]
    first, last = (
        picture[expected == plane].mean(axis=0) for plane in (np.nanmin(expected), np.nanmax(expected))
    )
    assert first[2] > first[0] and last[0] > last[2]


def test_one_psf_and_scales_replace_a_stack(layered_pairs, stack, grey_capture):
    result = lensrecon.depth(grey_capture, stack[2], scales=(0.8 / 0.96, 1.2 / 0.96, 6))
    expected = tifffile.imread(layered_pairs / "depth/0000.tiff")
    assert result.volume.shape == (6, *SHAPE) and result.focused.shape == SHAPE
    assert np.nanmedian(abs(result.depth - expected)) < 0.2


def test_a_batch_continues_after_an_error_and_replaces_only_its_own_results(cli, stack, grey_capture):
    np.save("psf.npy", stack)
    np.save("a.npy", grey_capture)
    Path("b.npy").write_text("not an array")
    arguments = ("depth", ".", "--psf", "psf.npy", "--iterations", 2, "--downsample", 2)
    assert "b.npy" in cli(*arguments, status=1).stderr
    with tifffile.TiffFile("a.volume.tiff") as file:
        assert file.is_imagej and (file.series[0].axes, file.series[0].shape) == ("ZYX", (6, 36, 48))
    Path("b.npy").unlink()
    assert "Skipping 1 of 1" in cli(*arguments, "--skip-existing").stderr
    assert len(cli(*arguments).stdout.splitlines()) == 5
    Path("a.depth.png").write_text("the user's")
    assert "--overwrite" in cli("depth", "a.npy", *arguments[2:], status=1).stderr
    assert Path("a.depth.png").read_text() == "the user's"
    assert "directory" in cli(*arguments, "-o", "one.tiff", status=1).stderr


@pytest.mark.parametrize("planes", [1, 2, 3, 4])
def test_short_stacks_are_not_read_as_colours(stack, grey_capture, planes):
    result = lensrecon.depth(grey_capture, stack[:planes], iterations=3)
    assert result.volume.shape == (planes, *SHAPE) and np.nanmax(result.depth) <= planes - 1


@pytest.mark.parametrize(("bad_plane", "message"), [(np.zeros(SHAPE), "no light"), (np.eye(40), "is 40x40")])
def test_a_bad_plane_is_named(tmp_path, stack, grey_capture, bad_plane, message):
    for index, plane in enumerate([bad_plane, *stack]):
        np.save(tmp_path / f"{index}.npy", plane)
    with tifffile.TiffWriter(pages := tmp_path.parent / f"{tmp_path.name}.tif") as file:
        for plane in [*stack[:2], bad_plane, *stack[2:]]:
            file.write(plane)
    for function in (lensrecon.depth, lensrecon.wiener):
        with pytest.raises(LensreconError, match=message) as error:
            function(grey_capture, tmp_path)
        assert Path(error.value.file).name == "0.npy"
        with pytest.raises(LensreconError, match=r"(plane|page) 2") as error:
            function(grey_capture, pages)
        assert Path(error.value.file) == pages


def test_a_volume_that_cannot_fit_is_refused_with_a_binning_that_does(monkeypatch, stack, grey_capture):
    monkeypatch.setattr("lensrecon.reconstruction.depth.pipeline.get_physical_memory_bytes", lambda: 1e6)
    with pytest.raises(LensreconError, match="--downsample 3"):
        lensrecon.depth(grey_capture, stack)
    assert lensrecon.depth(grey_capture, stack, downsample=3, iterations=1).volume.shape == (6, 24, 32)


@pytest.mark.parametrize("scales", ["1:2", "1:1:5", "0:1:5", "0.9:1.1:0", "nan:1:3", "0.9:1.1:2.5"])
def test_bad_scales_are_refused(cli, layered_pairs, scales):
    arguments = (
        "depth",
        layered_pairs / "raw",
        "--psf",
        layered_pairs / "psf.tiff",
        "--psf-plane",
        0,
        "--scales",
        scales,
    )
    assert "0.9:1.1:21" in cli(*arguments, status=2 if scales in ("1:2", "0.9:1.1:2.5") else 1).stderr


def test_a_denoiser_is_the_prior_of_the_sum(stack, grey_capture):
    shapes = []
    result = lensrecon.depth(
        grey_capture, stack, iterations=3, prior=lambda image, _: shapes.append(image.shape) or image * 0
    )
    assert shapes == [(1, 1, *SHAPE)] * 3 and not result.volume.any() and np.isnan(result.depth).all()


def test_simulate_takes_a_measured_stack_and_pictures(cli, layered_pairs):
    shutil.copy(layered_pairs / "psf.tiff", "stack.tiff")
    Image.new("RGB", (40, 30), "white").save("white.png")
    cli("simulate", "white.png", "--psf", "stack.tiff", "--layers", 2, "--grey", "--mismatch", 1, "-o", "p")
    depth = tifffile.imread("p/depth/0000.tiff")
    assert (
        tifffile.imread("p/psf.tiff").shape == (6, *SHAPE) and len(np.unique(depth[np.isfinite(depth)])) == 2
    )
    assert "--scales" in cli("simulate", "--layers", 2, "-o", "q", status=1).stderr
    assert lensrecon.evaluate("p", models="wiener")[0].images == 1


@pytest.mark.slow
def test_the_real_tilted_chart_spans_its_known_planes(shared):
    directory = shared / "cameras/depth-stack"
    result = lensrecon.depth(directory / "chart.png", directory / "psf", downsample=2)
    left, right = (np.nanmedian(result.depth[45:97, start : start + 6]) for start in (65, 92))
    assert (left, right) == pytest.approx((33, 11), abs=3)
    assert result.volume[[0, -1]].sum() < 0.03 * result.volume.sum()


@pytest.fixture(scope="module")
def grey_stack(stack):
    return stack.reshape(len(stack), -1, *SHAPE).mean(axis=1)


def test_depths_from_the_option_or_the_file_names_give_millimetres(tmp_path, grey_stack, grey_capture):
    indices = lensrecon.depth(grey_capture, grey_stack, iterations=3).depth
    uneven_depths = (9.5, 10, 11, 12.5, 15, 20)
    for depth_mm, plane in zip(uneven_depths, grey_stack, strict=True):
        np.save(tmp_path / f"{depth_mm}mm.npy", plane)
    for psfs, option, expected in [
        (tmp_path, None, uneven_depths),
        (tmp_path, "2cm:1cm", (20, 18, 16, 14, 12, 10)),
        (grey_stack, uneven_depths, uneven_depths),
    ]:
        result = lensrecon.depth(grey_capture, psfs, depths=option, iterations=3)
        assert result.depths_mm == pytest.approx(expected)
        np.testing.assert_allclose(result.depth, np.interp(indices, range(6), expected), rtol=1e-5)


def test_even_scales_are_even_in_inverse_depth(grey_stack, grey_capture):
    result = lensrecon.depth(
        grey_capture, grey_stack[2], scales=(0.9, 1.1, 3), depths="30mm:10mm", iterations=1
    )
    assert result.depths_mm == pytest.approx((30, 15, 10))


@pytest.mark.parametrize("depths", ["10:20", "1mm,2mm", "5mm:5mm", "1,2,3,3,4,5mm", "near:far", 7, ["a"]])
def test_bad_depths_are_refused(grey_stack, grey_capture, depths):
    with pytest.raises(LensreconError, match="--depths"):
        lensrecon.depth(grey_capture, grey_stack, depths=depths)


def test_flip_and_crop_apply_to_every_array(grey_stack, grey_capture):
    plain = lensrecon.depth(grey_capture, grey_stack, iterations=3)
    result = lensrecon.depth(grey_capture, grey_stack, iterations=3, flip="vertical", crop=(10, 20, 30, 40))
    for name in ("volume", "depth", "focused", "confidence"):
        np.testing.assert_array_equal(
            getattr(result, name), getattr(plain, name)[..., ::-1, :][..., 10:40, 20:60]
        )


def test_a_movie_keeps_its_axes_and_units_and_matches_its_channels_alone(cli, grey_stack):
    scenes = np.zeros((2, 5, *SHAPE))
    for frame, channel in np.ndindex(2, 5):
        scenes[frame, channel, 20 + 6 * channel : 28 + 6 * channel, 30 + 9 * frame : 50 + 9 * frame] = 1
    movie = np.float32([[*map(convolve_reference, frame, grey_stack[:5], strict=True)] for frame in scenes])
    names = ["DAPI", "GFP", "YFP", "mCherry", "Cy5"]
    metadata = {"axes": "TCYX", "unit": "um", "finterval": 0.5, "Labels": names * 2}
    tifffile.imwrite("cells.tif", movie, imagej=True, resolution=(0.25, 0.25), metadata=metadata)
    np.save("psf.npy", grey_stack)
    options = ("--psf", "psf.npy", "--downsample", 2, "--iterations", 3, "--black-level", 0)
    arguments = ("depth", "cells.tif", *options, "--depths", "10mm:12.5mm", "--scale-bar", "-o", "out")
    assert len(cli(*arguments).stdout.split()) == 5
    with tifffile.TiffFile("out/cells.volume.tiff") as file:
        volume, fields = file.asarray(), file.imagej_metadata
        assert (file.series[0].axes, file.pages.first.resolution) == ("TZCYX", (0.125, 0.125))
    assert (fields["finterval"], fields["spacing"], fields["Labels"][:5]) == (0.5, 500, names)
    alone = lensrecon.depth(movie[1, 3], grey_stack, downsample=2, iterations=3, black_level=0)
    np.testing.assert_allclose(volume[1, :, 3], alone.volume, atol=1e-4)
    depth = tifffile.imread("out/cells.depth.tiff")
    assert depth.shape == (2, 36, 48) and 10 <= np.nanmin(depth) < np.nanmax(depth) <= 12.5
    assert "Skipping 1" in cli(*arguments, "--skip-existing").stderr


def test_a_movie_shares_one_crop_and_has_no_depth_in_failed_or_black_frames(cli, grey_stack, grey_capture):
    movie = np.stack([grey_capture] * 5)
    movie[1, 0, 0], movie[3] = np.nan, 0
    np.save("movie.npy", movie)
    np.save("psf.npy", grey_stack)
    cli(
        "depth",
        "movie.npy",
        "--psf",
        "psf.npy",
        "--iterations",
        2,
        "--crop",
        "auto",
        "--format",
        "npy",
        status=1,
    )
    depth = tifffile.imread("movie.depth.tiff")
    assert np.isfinite(depth).any(axis=(1, 2)).tolist() == [True, False, True, False, True]
    assert np.load("movie.focused.npy").shape == depth.shape == tifffile.imread("movie.confidence.tiff").shape


def test_a_termination_signal_interrupts_the_command(cli, monkeypatch):
    handlers = []
    monkeypatch.setattr(
        lensrecon, "depth_files", lambda *_, **__: handlers.append(signal.getsignal(signal.SIGTERM)) or []
    )
    cli("depth", "movie.npy", "--psf", "psf.npy")
    assert handlers == [signal.default_int_handler]


@pytest.mark.slow
def test_the_memory_of_a_movie_does_not_grow_with_its_length(cli, grey_stack, grey_capture):
    peak_bytes = []
    for frame_count in (5, 20, 60):  # The first run imports the codecs.
        np.save("movie.npy", np.stack([grey_capture] * frame_count))
        tracemalloc.start()
        lensrecon.depth_files("movie.npy", grey_stack, iterations=1, black_level=0)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] - peak_bytes[1] < 10 * grey_stack.nbytes
