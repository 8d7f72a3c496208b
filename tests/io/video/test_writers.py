"""Writing movies, and keeping incomplete ones apart from complete ones."""

import errno
import io
import json
import os
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import lensrecon
from lensrecon import LensreconError
from lensrecon.io.output.guard import WriteGuard
from lensrecon.io.video.writers import open_movie_writer
from tests.support.movies import (
    COLOUR_CAPTURES,
    GREY_CAPTURES,
    read_movie,
)
from tests.support.synthetic import make_speckle_psf
from tests.support.video import (
    PSF,
    decode_video,
    encode_video,
    make_panning_scenes,
    needs_ffmpeg,
    probe_video,
    quantise_captures,
    simulate_captures,
)


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "gif"])
@pytest.mark.parametrize("is_colour", [False, True])
def test_videos_keep_their_rate_and_pictures_at_odd_sizes(run_wiener, suffix, is_colour):
    np.save("psf.npy", psf := make_speckle_psf((49, 65)))
    encode_video(
        "a.mov",
        quantise_captures(simulate_captures(make_panning_scenes(6, psf.shape, is_colour), psf)),
        "-c:v png",
        rate="30000/1001",
    )
    assert run_wiener("a.mov", "-o", f"out.{suffix}").stdout == f"out.{suffix}\n"
    assert len(run_wiener("a.mov", "-o", "frames").stdout.split()) == 6
    pictures = np.stack([Image.open(f"frames/a.{item:05d}.png").convert("RGB") for item in range(6)])
    stream, played = probe_video(f"out.{suffix}"), decode_video(f"out.{suffix}")
    assert played.shape[1:3] == ((50, 66) if suffix == "mp4" else (49, 65))
    assert np.abs(played[:, :49, :65] - pictures.astype(int)).mean() < (9 if is_colour else 2.5)
    np.testing.assert_allclose(stream["times"], np.arange(6) / 29.97, atol=0.006)
    if suffix != "gif":
        assert (stream["r_frame_rate"], stream["color_transfer"]) == ("30000/1001", "iec61966-2-1")


@needs_ffmpeg
def test_a_variable_rate_is_kept_unless_fps_is_given(run_wiener):
    encode_video(
        "a.mkv", quantise_captures(GREY_CAPTURES), "-vf setpts=N*(N+1)/2/25/TB -vsync passthrough -c:v ffv1"
    )
    run_wiener("a.mkv")
    np.testing.assert_allclose(probe_video("a.wiener.mp4")["times"], probe_video("a.mkv")["times"], atol=1e-3)
    run_wiener("a.mkv", "--fps", "10")
    np.testing.assert_allclose(probe_video("a.wiener.mp4")["times"], np.arange(9) / 10, atol=1e-3)


def test_stills_form_a_movie_in_natural_order(run_wiener):
    Path("stills").mkdir()
    for index, capture in enumerate(GREY_CAPTURES):
        np.save(f"stills/{5 * index}.npy", capture)
    lines = [*map(json.loads, run_wiener("stills", "-o", "out.tiff", "--json").stdout.splitlines())]
    assert [(item["frame"], item["input"]) for item in lines] == [
        (n, f"stills/{5 * n}.npy") for n in range(9)
    ]
    assert all(item["explained"] > 0.9 and item["output"] == "out.tiff" for item in lines)
    run_wiener("grey.npy", "--format", "npy")
    expected = lensrecon.Reconstructor(PSF, "wiener", focus=1).batch(GREY_CAPTURES)
    for movie in (tifffile.imread("out.tiff"), np.load("grey.wiener.npy")):
        np.testing.assert_allclose(movie, expected, atol=1e-5)
    assert "is a movie" in run_wiener("grey.npy", "-o", "out.png", status=1).stderr


@pytest.mark.parametrize("output", ["out.mp4", "out.mkv", "out.gif", "out.tiff", "out.npy", "out"])
def test_only_an_unmodified_result_is_skipped_or_replaced(run_wiener, output):
    run_wiener("grey.npy", "-o", output)
    assert "Skipping 1" in run_wiener("grey.npy", "-o", output, "--skip-existing").stderr
    assert run_wiener("grey.npy", "-o", output, "--skip-existing", "--flip", "both").stdout
    path = Path("out/grey.00004.png" if output == "out" else output)
    path.write_bytes(content := path.read_bytes()[:100] + b"edited" + path.read_bytes()[106:])
    assert "already exists" in run_wiener("grey.npy", "-o", output, "--skip-existing", status=1).stderr
    assert path.read_bytes() == content and not [*Path().rglob(".*")]


def test_an_interrupted_movie_is_saved_and_replaces_nothing(run_wiener):
    class InterruptingProgress(lensrecon.Progress):
        def result(self, outcome):
            if outcome.frame == 2:
                raise KeyboardInterrupt

    for name in ("out.npy", "out.unfinished.npy"):
        with pytest.raises(KeyboardInterrupt):
            lensrecon.reconstruct_files(
                "grey.npy", "psf.npy", "wiener", output="out.npy", focus=1, progress=InterruptingProgress()
            )
        assert 3 <= len(np.load(name)) < 9
        assert run_wiener("grey.npy", "-o", "out.npy", "--skip-existing").stdout or name != "out.npy"
        assert len(np.load("out.npy")) == 9


def test_a_damaged_frame_is_reported_and_a_black_one_stays_black(run_wiener):
    frames = GREY_CAPTURES.copy()
    frames[0], frames[3], frames[5, 0, 0] = 0, 0, np.nan
    np.save("a.npy", frames)
    errors = run_wiener("a.npy", "-o", "out.npy", status=1).stderr
    assert errors.count("Error") == 1 and "a.npy, frame 5" in errors
    assert np.load("out.npy").any(axis=(1, 2)).tolist() == [n not in (0, 3, 5) for n in range(9)]
    assert "no light" in run_wiener("grey.npy", "--black-level", "2", "-o", "out.mp4", status=1).stderr


def test_a_retake_replaces_the_whole_series_only_if_it_is_complete(run_wiener):
    def read_series():
        return {path.name: path.read_bytes() for path in Path("out").glob("grey.0*")}

    run_wiener("grey.npy", "-o", "out")
    first_take = read_series()
    np.save("grey.npy", GREY_CAPTURES[::-1])
    os.truncate("grey.npy", Path("grey.npy").stat().st_size // 2)
    assert "grey.unfinished" in run_wiener("grey.npy", "-o", "out", status=1).stderr
    assert read_series() == first_take and len([*Path("out").glob("grey.unfinished.*")]) == 4

    np.save("grey.npy", GREY_CAPTURES[:3:-1])
    run_wiener("grey.npy", "-o", "out")
    assert sorted(read_series()) == [f"grey.{index:05d}.png" for index in range(5)]
    assert not read_series().items() & first_take.items()


@pytest.mark.parametrize("suffix", ["mp4", "gif", "tiff", "npy"])
def test_a_truncated_source_does_not_replace_its_complete_result(run_wiener, suffix):
    run_wiener("grey.npy", "-o", f"out.{suffix}")
    complete = Path(f"out.{suffix}").read_bytes()
    os.truncate("grey.npy", Path("grey.npy").stat().st_size // 2)
    errors = run_wiener("grey.npy", "-o", f"out.{suffix}", "--overwrite", status=1).stderr
    assert f"out.unfinished.{suffix}" in errors and Path(f"out.{suffix}").read_bytes() == complete


def test_a_capture_that_takes_the_name_during_a_run_is_kept(tmp_path):
    path = tmp_path / "out.npy"
    writer = open_movie_writer(WriteGuard([tmp_path], overwrite=True), path, Fraction(30))
    np.save(path, GREY_CAPTURES)
    writer.write(GREY_CAPTURES[:1])
    with pytest.raises(LensreconError, match="overwrite an input"):
        writer.close(is_complete=True)
    assert (len(np.load(path)), len(np.load(writer.path))) == (9, 1)


@pytest.mark.parametrize("suffix", ["tiff", "npy"])
def test_a_float_movie_is_readable_after_every_frame(tmp_path, suffix):
    """So it survives a kill."""
    path = tmp_path / f"out.{suffix}"
    with open_movie_writer(WriteGuard(), path, Fraction(30)) as writer:
        for count, frame in enumerate(COLOUR_CAPTURES[:6], 1):
            writer.write(np.moveaxis(frame, -1, 0))
            found = np.load(path) if suffix == "npy" else np.moveaxis(tifffile.imread(path), -3, -1)
            np.testing.assert_array_equal(found.squeeze(), COLOUR_CAPTURES[:count].squeeze())
        np.testing.assert_allclose(read_movie(path), COLOUR_CAPTURES[:6], atol=1e-6)


@pytest.mark.parametrize("suffix", ["tiff", "npy"])
def test_a_frame_in_fortran_order_is_stored_unchanged(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    with open_movie_writer(WriteGuard(), path, Fraction(30)) as writer:
        for frame in COLOUR_CAPTURES[:5]:
            writer.write(np.asfortranarray(np.moveaxis(frame, -1, 0)))
    np.testing.assert_allclose(read_movie(path), COLOUR_CAPTURES[:5], atol=1e-6)


@pytest.mark.parametrize("suffix", ["tiff", "npy"])
@pytest.mark.parametrize("free_bytes", [0, 5000])
def test_a_full_disk_keeps_the_frames_that_fit(tmp_path, suffix, free_bytes):
    resource = pytest.importorskip("resource")
    path = tmp_path / f"out.{suffix}"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with (
            pytest.raises(LensreconError, match="cannot be written"),
            open_movie_writer(WriteGuard(), path, Fraction(30)) as writer,
        ):
            for index, frame in enumerate(GREY_CAPTURES):
                writer.write(frame[None])
                if index == 4:
                    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + free_bytes, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    np.testing.assert_array_equal((np.load if suffix == "npy" else tifffile.imread)(path), GREY_CAPTURES[:5])


def test_the_error_of_a_closed_pipe_on_windows_is_not_a_write_failure(run_wiener, monkeypatch):
    class ClosedPipe(io.BytesIO):
        def write(self, _):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr("lensrecon.io.video.writers._open_standard_output", ClosedPipe)
    assert "pipe was closed" in run_wiener("grey.npy", "-o", "-").stderr


def test_a_still_retake_removes_only_the_series_of_the_same_capture(run_wiener):
    run_wiener("grey.npy", "-o", "out")
    Path("out/grey.00001.png").write_bytes(b"user data")
    np.save("other.npy", GREY_CAPTURES[0])
    run_wiener("other.npy", "-o", "out/grey.00002.png")
    np.save("grey.npy", GREY_CAPTURES[0])
    run_wiener("grey.npy", "-o", "out")
    names = sorted(path.name for path in Path("out").iterdir())
    assert names == ["grey.00001.png", "grey.00002.png", "grey.png"]
