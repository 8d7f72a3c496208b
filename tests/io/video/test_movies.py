"""Finding and sampling the frames of a file or an array."""

import io
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import lensrecon
from lensrecon.io.video.movies import find_movie, sample_frames
from lensrecon.sensor.frames import make_decode_options
from tests.support.movies import (
    COLOUR_CAPTURES,
    FRAMES,
    GREY_CAPTURES,
    MOVIE_WRITERS,
    read_movie,
)
from tests.support.synthetic import to_mosaic
from tests.support.video import (
    PSF,
    SHAPE,
    encode_video,
    make_panning_scenes,
    needs_ffmpeg,
    probe_video,
    quantise_captures,
    simulate_captures,
)


@pytest.mark.parametrize("name", MOVIE_WRITERS)
@pytest.mark.parametrize("count", [2, 70])
def test_arrays_pages_and_animations_are_movies(tmp_path, name, count):
    is_grey_ambiguous = count == 2 and name in ("last.npy", "a.mat", "large.mat")  # Grey and alpha.
    for captures in [COLOUR_CAPTURES] if is_grey_ambiguous else [GREY_CAPTURES, COLOUR_CAPTURES]:
        MOVIE_WRITERS[name](tmp_path / name, frames := quantise_captures(captures)[np.arange(count) % 9])
        np.testing.assert_allclose(read_movie(tmp_path / name), frames / 65535, atol=1e-6)


def test_colour_alpha_and_bayer_planes_are_not_frames():
    planar, options = np.moveaxis(COLOUR_CAPTURES[0], -1, 0), make_decode_options("capture", {})
    for still in (
        GREY_CAPTURES[0],
        GREY_CAPTURES[:1],
        COLOUR_CAPTURES[0],
        COLOUR_CAPTURES[:1],
        planar,
        planar[None],
        np.r_[planar, np.ones((1, *SHAPE))],
    ):
        assert find_movie(still, options, SHAPE) is None
    assert find_movie(GREY_CAPTURES[:4], options, (96, 128)) is None
    assert [
        find_movie(array, options, SHAPE).frame_count
        for array in (GREY_CAPTURES[:4], COLOUR_CAPTURES[:3], GREY_CAPTURES[:3, ..., None])
    ] == [4, 3, 3]


@pytest.mark.parametrize(("padding", "lost_frames"), [(0, 0), (28, 0), (0, 0.5), (28, 0.31)])
def test_raw_buffers_are_split_even_if_truncated(run_wiener, padding, lost_frames):
    mosaics = np.stack(
        [to_mosaic(capture, "RGGB") for capture in quantise_captures(COLOUR_CAPTURES[:, :, 7:57], 1023)]
    )
    content = np.pad(mosaics.view(np.uint8), ((0, 0), (0, 0), (0, padding))).tobytes()
    Path("a.raw").write_bytes(content[: round(len(content) * (1 - lost_frames / 9))])
    np.save("psf.npy", PSF[:, 7:57])
    np.save("a.npy", mosaics / 1023)
    options = ("--pixel-format", "SRGGB10", "--frame-size", "50x48")
    result = run_wiener("a.raw", *options, "-o", "raw.npy", status=lost_frames > 0)
    run_wiener("a.npy", "--bayer", "RGGB", "-o", "plain.npy")
    np.testing.assert_allclose(np.load("raw.npy"), np.load("plain.npy")[: 8 if lost_frames else 9], atol=1e-4)
    assert ("a.raw, frame 8" in result.stderr) == (lost_frames > 0)
    assert "whole frames" in run_wiener("a.raw", *options[:3], "50x41", status=1).stderr


@needs_ffmpeg
@pytest.mark.parametrize("name", ["a.npy", "a.tif", "pages.tif", "a.mkv", "a.avi", "a.y4m", "a.mp4", "a.nut"])
def test_a_truncated_file_yields_its_complete_frames(run_wiener, name):
    frames = quantise_captures(simulate_captures(make_panning_scenes(20), noise=0.003), 255)
    if name in MOVIE_WRITERS:
        MOVIE_WRITERS[name](name, frames)
    else:
        codec_options = {"a.y4m": "", "a.mp4": "-movflags faststart -qp 0"}
        encode_video(name, frames, codec_options.get(name, "-c:v ffv1"))
    Path(name).write_bytes(Path(name).read_bytes()[: int(Path(name).stat().st_size * 0.58)])
    assert "cut short" in run_wiener(name, "-o", "out.mp4", status=1).stderr
    assert 8 <= len(probe_video("out.mp4")["times"]) <= 14


@pytest.mark.slow
def test_check_and_adapt_sample_the_whole_movie(tmp_path, monkeypatch):
    frames = quantise_captures(simulate_captures(make_panning_scenes(50), noise=0.002))
    frames[:5], frames[40:] = 0, frames[40:].clip(0, 12_000)
    np.save(tmp_path / "a.npy", frames)
    topics = [
        finding.topic
        for finding in lensrecon.check(PSF, tmp_path / "a.npy", output=tmp_path / "a.png")
        if finding.serious
    ]
    assert topics.count("clipped") == 1 and "unusable" not in topics
    movie = find_movie(tmp_path / "a.npy", make_decode_options("capture", {}))
    indices = [frame.index for frame in sample_frames(movie._replace(frame_count=None), 8)]
    gaps = np.diff([0, *indices, len(frames)])
    assert len(indices) <= 8 and gaps.min() >= 0 and gaps.max() < 2 * 8  # The final step is 8 frames.
    np.save(tmp_path / "a.npy", simulate_captures(make_panning_scenes(1) * 8, noise=0.002))
    adapted = lensrecon.adapt(tmp_path / "a.npy", PSF, output=tmp_path / "a.safetensors")
    assert "too few different scenes (1)" in adapted.reason


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.h5"])
def test_an_excessive_frame_count_is_refused_and_named(run_wiener, name):
    shape = (10**8, *SHAPE)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<u2", "fortran_order": False, "shape": shape})
    Path("a.npy").write_bytes(header.getvalue() + FRAMES.tobytes())
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.write("a.npy")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("frames", shape, np.uint16, chunks=(1, *SHAPE))
    assert "100000000" in run_wiener(name, "-o", "out.npy", status=1).stderr


def test_hdf5_files_in_a_directory_are_captures(run_wiener):
    Path("in").mkdir()
    MOVIE_WRITERS["a.h5"]("in/a.h5", FRAMES[:5])
    assert len(run_wiener("in", "-o", "out").stdout.split()) == 5
