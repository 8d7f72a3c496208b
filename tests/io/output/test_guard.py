"""No command replaces an input, or a file that it did not write."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import lensrecon
from lensrecon.cli import main
from lensrecon.io.output.guard import WriteGuard
from lensrecon.reconstruction.batch_solver import BatchSolver
from tests.support.movies import GREY_CAPTURES
from tests.support.video import PSF

FORMATS = ["png", "jpg", "tiff", "npy"]


@pytest.fixture
def run_wiener(cli, pairs):
    """Runs in a directory with `raw/`, `truth/` and `psf.npy`."""
    shutil.copytree(pairs, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("000[3-9]*"))
    return lambda *given, status=0: cli("wiener", "--psf", "psf.npy", *given, status=status)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_the_truth_is_replaced_only_with_overwrite(run_wiener):
    before = read_directory("truth")
    for extra in ([], ["--skip-existing"]):
        assert "--overwrite" in run_wiener("raw", "-o", "truth", *extra, status=1).stderr
    assert read_directory("truth") == before
    run_wiener("raw", "-o", "truth", "--overwrite")
    assert not read_directory("truth").items() & before.items()


@pytest.mark.parametrize("format", FORMATS)
def test_a_result_is_replaced_only_from_its_own_capture(run_wiener, format):
    output = ("-o", "out", "--format", format)
    run_wiener("raw", *output)
    first = read_directory("out")
    shutil.copytree("raw", "second")
    assert "another capture" in run_wiener("second", *output, status=1).stderr
    run_wiener(Path("raw").resolve(), *output)
    assert read_directory("out") == first
    run_wiener("raw", *output, "--flip", "both")
    assert not read_directory("out").items() & first.items()

    edited = bytearray((path := Path(f"out/0001.{format}")).read_bytes())
    edited[len(edited) // 2] ^= 1
    path.write_bytes(edited)
    assert str(path) in run_wiener("raw", *output, status=1).stderr


def test_a_foreign_file_is_refused_even_if_it_is_named(run_wiener):
    Path("0000.wiener.png").write_bytes(b"mine")
    run_wiener("raw/0000.png", status=1)
    run_wiener("raw/0000.png", "-o", "0000.wiener.png", "--skip-existing", status=1)
    assert Path("0000.wiener.png").read_bytes() == b"mine"
    run_wiener("raw/0000.png", "-o", "0000.wiener.png", "--overwrite")
    assert iio.imread("0000.wiener.png").shape == (64, 80, 3)


def test_a_moved_project_keeps_its_results(run_wiener):
    Path("a").mkdir()
    Path("raw").rename("a/raw")
    run_wiener("a/raw", "-o", "a/out")
    Path("a").rename("b")
    assert not run_wiener("b/raw", "-o", "b/out", "--skip-existing").stdout


def test_skip_existing_skips_only_equivalent_results(run_wiener, cli):
    def count_written(*extra):
        return len(run_wiener("raw", "-o", "out", "--skip-existing", *extra).stdout.split())

    assert [count_written(), count_written()] == [3, 0]
    Path("out/0002.png").unlink()
    shutil.copy("raw/0000.png", "raw/0001.png")
    os.utime("raw/0000.png")
    assert [count_written(), count_written()] == [2, 0]
    np.save("psf.npy", np.load("psf.npy") ** 1.1)
    assert [count_written(), count_written()] == [3, 0]
    for option in (["--regularisation", 2], ["--white-balance", "2,1,1"], ["--gamma", 1], []):
        assert [count_written(*option), count_written(*option)] == [3, 0]
    other = cli("reconstruct", "raw", "--psf", "psf.npy", "--model", "admm", "-o", "out", "--skip-existing")
    assert len(other.stdout.split()) == 3


def test_results_beside_their_captures_are_not_captures(run_wiener, monkeypatch):
    for expected in (3, 0):
        written = run_wiener("raw", "-o", "raw", "--format", "npy", "--skip-existing").stdout
        assert len(written.split()) == expected
    run_wiener("raw/0000.png", "-o", "raw/preview.jpg")
    assert len(run_wiener("raw", "-o", "a").stdout.split()) == 3
    assert len(run_wiener(*Path("raw").iterdir(), "-o", "b").stdout.split()) == 3


@pytest.mark.parametrize("directory", ["tv-0.5", "results.v2/", "made.before"])
def test_a_directory_may_have_a_dot_in_its_name(run_wiener, directory):
    Path("made.before").mkdir()
    run_wiener("raw", "-o", directory)
    assert len(read_directory(directory)) == 3


def test_a_file_is_synced_before_it_is_renamed(tmp_path, monkeypatch):
    path, observed = tmp_path / "a.npy", []
    monkeypatch.setattr(os, "fsync", lambda file: observed.append((os.fstat(file).st_size, path.exists())))
    WriteGuard().write_image(path, np.ones(3))
    assert observed == [(path.stat().st_size, False)]


def test_an_overflow_is_not_saved_and_does_not_affect_other_captures(run_wiener, monkeypatch):
    monkeypatch.setattr(BatchSolver, "get_batch_size", lambda *_: 3)
    np.save("raw/0001b.npy", iio.imread("raw/0001.png") * np.float32(1e4))
    result = run_wiener("raw", "-o", "out", "--format", "npy", "--gamma", 0.1, status=1)
    assert "0001b.npy: the result overflows" in result.stderr
    assert [np.isfinite(np.load(path)).all() for path in Path("out").iterdir()] == [True] * 3


def test_an_option_of_the_wrong_type_is_named(pairs):
    for option in ({"crop": (0.5, 0, 9, 9)}, {"crop": "all"}, {"gamma": "2"}, {"white_balance": 2}):
        with pytest.raises(lensrecon.LensreconError, match="must be"):
            lensrecon.wiener(pairs / "raw/0000.png", pairs / "psf.npy", **option)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", ["--help", "wiener raw --psf psf.npy -o out"])
@pytest.mark.slow
def test_a_full_stdout_gives_one_error_message(run_wiener, arguments):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "lensrecon", *arguments.split()]
        process = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 1 and "Traceback" not in process.stderr and "Exception" not in process.stderr
    assert process.stderr.splitlines()[-1].startswith("Error: ") and "No space left" in process.stderr


@pytest.mark.parametrize("command", ["wiener", "check"])
def test_a_glob_after_the_output_option_loses_no_capture(run_wiener, cli, command):
    before = read_directory("raw")
    arguments = (command, "--psf", "psf.npy", "-o", "raw/0000.png", "raw/0001.png")
    assert "--overwrite" in cli(*arguments, status=1).stderr
    assert read_directory("raw") == before


def test_a_sheet_replaces_only_an_earlier_sheet(run_wiener, cli):
    for _ in range(2):
        lensrecon.check("psf.npy", output="sheet.png")
    before = read_directory("raw")
    assert "--overwrite" in cli("demo", "-o", "raw/0000.png", status=1).stderr
    assert read_directory("raw") == before


def test_an_empty_file_may_be_replaced(run_wiener):
    Path("temporary.png").touch()
    run_wiener("raw/0000.png", "-o", "temporary.png")
    assert iio.imread("temporary.png").shape == (64, 80, 3)


def test_the_file_behind_standard_input_is_an_input(tmp_path, monkeypatch):
    (path := tmp_path / "a.mkv").write_bytes(b"capture")
    with path.open() as file, pytest.raises(lensrecon.LensreconError, match="overwrite an input"):
        monkeypatch.setattr(sys, "stdin", file)
        WriteGuard([Path("-")], overwrite=True).prepare([path])


INPUTS = ["in/a.npy", "in/b.tiff", "in/c.png", "in/clip.npy", "in", "link.npy"]
OUTPUTS = [
    *INPUTS,
    "psf.npy",
    "dark.npy",
    "mine.png",
    "new/../in/c.png",
    "alias/a.npy",
    "alias",
    ".",
    "x.npy",
]


def write_project():
    """Returns the content of each file, none of which is a result."""
    Path("in").mkdir()
    np.save("psf.npy", PSF)
    np.save("dark.npy", np.zeros_like(PSF))
    np.save("in/a.npy", GREY_CAPTURES[0])
    np.save("in/clip.npy", GREY_CAPTURES[:5])
    tifffile.imwrite("in/b.tiff", GREY_CAPTURES[1])
    for name in ("in/c.png", "mine.png", "a.focused.png"):
        iio.imwrite(name, (GREY_CAPTURES[2] * 255).astype(np.uint8))
    files = {path: path.read_bytes() for path in Path().rglob("*.*")}
    Path("link.npy").symlink_to("in/a.npy")
    Path("alias").symlink_to("in")
    return files


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="creates symbolic links")
@settings(max_examples=120)
@given(
    command=st.sampled_from(
        ["wiener", "wiener", "check", "depth --iterations 1", "reconstruct --model wiener"]
    ),
    inputs=st.lists(st.sampled_from(INPUTS), min_size=1, max_size=3),
    output=st.sampled_from(OUTPUTS),
    format=st.sampled_from([None, None, "npy", "tiff", "png"]),
    overwrite=st.booleans(),
)
def test_no_command_line_changes_an_input_or_a_foreign_file(command, inputs, output, format, overwrite):
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        files = write_project()
        arguments = [*command.split(), *inputs, "--psf", "psf.npy", "--dark", "dark.npy", "-o", output]
        arguments += ["--format", format] * bool(format and command != "check") + ["--overwrite"] * overwrite
        read_paths = {Path(name).resolve() for name in (*inputs, "psf.npy", "dark.npy")}
        assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code in (0, 1)
        for path, content in files.items():
            is_input = not read_paths.isdisjoint([path.resolve(), path.resolve().parent])
            if is_input or not overwrite:
                assert path.read_bytes() == content, path


DATASET_FILES = [
    *(f"pairs/{kind}/{index}.png" for kind in ("raw", "truth") for index in range(2)),
    *(f"saved/{index}.png" for index in range(2)),
    *("psf.png", "dark.png", "model.comparison.png", "mine.png"),
]
REFUSAL_PATTERN = (
    "overwrite an input|already exists|is not empty|is a file name|suffix|End the name|.npy or .tiff"
)
EVALUATE_ARGUMENTS = "evaluate pairs --psf psf.png --dark dark.png --results A=saved"
TRAIN_ARGUMENTS = "train pairs --psf model.comparison.png --dark dark.png"
COMMAND_LINES = [
    ("demo -o", ".png"),
    ("simulate pairs/truth --psf psf.png -o", ".png"),
    ("calibrate pairs --dark dark.png -o", ".npy"),
    (f"{EVALUATE_ARGUMENTS} --csv", ".csv"),
    (f"{EVALUATE_ARGUMENTS} --table", ".tex"),
    (f"{EVALUATE_ARGUMENTS} --figure", ".png"),
    (f"{EVALUATE_ARGUMENTS} --report", ".html"),
    ("slides pairs/truth saved/0.png --size 64x48 -o", ".mp4"),
    ("pair pairs/raw --slides pairs/truth --dark dark.png -o", ".png"),
    ("align pairs/raw psf.png --dark dark.png -o", ".png"),
    (f"{TRAIN_ARGUMENTS} -o", ".safetensors"),
    ("train pairs/raw --slides pairs/truth --psf model.comparison.png -o", ".safetensors"),
]
"""The arguments before the output's name, and a suffix that the output may have."""


def write_dataset():
    """Returns the content of each file, none of which is a result."""
    picture = iio.imwrite("<bytes>", (GREY_CAPTURES[0] * 255).astype(np.uint8), extension=".png")
    for path in map(Path, DATASET_FILES):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture)
    Path("alias").symlink_to("pairs/raw")
    return {Path(name): picture for name in DATASET_FILES}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="creates symbolic links")
@pytest.mark.parametrize(("command_line", "suffix"), COMMAND_LINES)
@settings(max_examples=15)
@given(data=st.data())
def test_other_commands_refuse_to_change_an_input_or_a_foreign_file(command_line, suffix, data):
    """Each drawn output must be refused, so no command starts its work."""
    arguments = command_line.split()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        files = write_dataset()
        read_paths = {Path(argument.removeprefix("A=")) for argument in arguments}
        inputs = [path for path in files if not read_paths.isdisjoint([path, *path.parents])]
        is_table = suffix in (".csv", ".tex", ".html")  # It replaces any file that is not an input.
        targets_input = is_table or (bool(inputs) and data.draw(st.booleans()))
        target = data.draw(st.sampled_from(inputs if targets_input else [Path("mine.png")]))
        # A link gives the target the suffix that the command requires.
        output = Path("link").with_suffix(suffix)
        output.symlink_to(target)
        names = [str(output), f"new/../{output}", str(target), str(target).replace("pairs/raw", "alias")]
        if arguments[0] in ("simulate", "pair"):
            names += [str(target.parent), f"new/../{target.parent}", "alias"]
        elif targets_input and arguments[0] == "train":
            names += ["model.safetensors"]  # Its comparison sheet has the PSF's name.
        arguments.append(data.draw(st.sampled_from(names)))
        if targets_input and arguments[0] not in ("simulate", "pair"):
            arguments.append("--overwrite")
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 1 and re.search(REFUSAL_PATTERN, result.stderr), (arguments, result.output)
        assert {path: path.read_bytes() for path in files} == files
