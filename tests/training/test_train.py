import shlex
import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
import torch

import lensrecon
from lensrecon.calibration import pair_reader
from lensrecon.models.storage.weights import load_weights
from lensrecon.sensor.pictures import read_picture
from lensrecon.training.adaptation import captures as adaptation_captures
from lensrecon.training.run.checkpoint import Checkpoint
from tests.support.training import TINY_NETWORK, TINY_SIZE, read_log, run_two_processes

pytestmark = pytest.mark.slow


def test_training_beats_the_general_weights_and_embeds_the_psf(cli):
    """The truth has other colours, and is mirrored and larger, as a second camera's would be."""
    cli("simulate", "--size", "48x64", "--count", 11, "--mismatch", 1, "--bits", 12, "-o", "my pairs")
    general_psnr = lensrecon.evaluate("my pairs", fit_gain=True)[0].psnr
    for path in list(Path("my pairs/truth").iterdir()):
        truth = read_picture(path, "")[:, :, ::-1].repeat(2, 1).repeat(2, 2)
        np.save(path.with_suffix(".npy"), truth * [[[1.0]], [[0.8]], [[0.9]]])
        path.unlink()
    shutil.copytree("my pairs", "unseen")
    for index in range(11):
        for path in Path("my pairs" if index < 3 else "unseen").glob(f"*/{index:04}.*"):
            path.unlink()

    result = cli("train", "my pairs", "--epochs", 2)
    assert "stops after epoch 2" in result.stderr and "mirrored" in result.stderr
    assert lensrecon.evaluate("unseen", models="my pairs.safetensors")[0].psnr > general_psnr + 0.5
    log = read_log("my pairs")
    assert (log[0]["epoch"], log[-1]["epoch"]) == (0, 2)
    best_psnr, final_psnr = max(row["psnr"] for row in log), log[-1]["psnr"]
    saved_psnr = final_psnr if final_psnr > best_psnr - 0.6 else best_psnr  # One pair is held out.
    assert f"{log[0]['psnr']:.2f} dB before, {saved_psnr:.2f} dB after" in result.stdout
    assert iio.imread("my pairs.comparison.png").std() > 20

    command = shlex.split(result.stdout.splitlines()[-1].removeprefix("Next: lensrecon"))
    cli(*["unseen/raw/0000.png" if word == "RAW" else word for word in command])
    assert iio.imread("0000.my pairs.png").shape == (96, 128, 3)
    counts = (read_picture("unseen/raw/0000.png", "") * 4096).round().astype(np.uint16)
    for samples, expects_warning in [(counts, True), (counts * 16.0, True), (counts // 16 * 16, False)]:
        np.save("other.npy", samples)
        notes = cli("reconstruct", "other.npy", "--model", "my pairs.safetensors").stderr
        assert ("times as bright" in notes) == expects_warning


def test_two_processes_end_with_equal_weights(cli, tiny_pairs):
    run_two_processes(
        f"""
import os, torch, lensrecon
from lensrecon.calibration import initialisation
from lensrecon.training.run.supervised import SupervisedRun

def train_and_save(run, train_network=SupervisedRun.train_network):
    train_network(run)
    torch.save(dict(run.model.named_parameters()), os.environ["RANK"] + ".pt")

SupervisedRun.train_network = train_and_save
initialisation.register_truths = lambda *_: torch.eye(3)
assert lensrecon.train({str(tiny_pairs)!r}, epochs=1, widths=(4, 4)).weights.exists()
"""
    )
    first, second = (torch.load(f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["network.unet.head.weight"].any()
    assert Checkpoint.load(Path("pairs.checkpoint")).history.pairs_read == 2


def test_validation_pairs_do_not_affect_the_weights_but_photos_do(cli, tiny_pairs, short_calibration):
    shutil.copytree(tiny_pairs, "other")
    held_out = Path(f"other/truth/{np.random.default_rng(0).permutation(3)[0]:04}.png")
    iio.imwrite(held_out, iio.imread(held_out) // 2)
    Path("photos/more").mkdir(parents=True)
    assert "holds no pictures" in cli("train", tiny_pairs, "--photos", "photos", status=1).stderr
    shutil.copy(held_out, "photos/more")
    for name, arguments in {"a": [tiny_pairs], "b": ["other"], "c": ["other", "--photos", "photos"]}.items():
        cli("train", *arguments, *TINY_NETWORK, "--epochs", 1, "-o", f"{name}.safetensors")
    original, changed, with_photos = (Checkpoint.load(Path(f"{name}.checkpoint")) for name in "abc")
    assert original.history.psnr_before != changed.history.psnr_before
    torch.testing.assert_close(original.model.state_dict(), changed.model.state_dict(), rtol=0, atol=0)
    assert not torch.equal(changed.model.mmcn.unet.head.weight, with_photos.model.mmcn.unet.head.weight)


def test_grey_binned_weights_store_their_preprocessing(cli, short_calibration):
    cli("simulate", "--grey", "--size", "65x90", "--count", 3, "-o", "grey")
    cli("train", "grey", *TINY_NETWORK, "--epochs", 1, "--downsample", 2)
    cli("train", "grey", "--epochs", 1, "--model", "grey.safetensors", "-o", "more.safetensors")
    assert lensrecon.reconstruct("grey/raw/0000.png", model="more.safetensors").shape == (32, 45)
    capture = read_picture("grey/raw/0000.png", "")[0, :64]
    np.save("binned.npy", capture.reshape(32, 2, 45, 2).mean(axis=(1, 3)))
    assert "Matching them" in cli("reconstruct", "binned.npy", "--model", "more.safetensors").stderr
    with pytest.raises(lensrecon.LensreconError, match="captures are grey"):
        lensrecon.reconstruct(np.ones((65, 90, 3)) * [1, 2, 3], model="more.safetensors")


def test_pairs_from_slides_default_to_the_scene_view(cli, tiny_pairs, identity_registration):
    shutil.copytree(tiny_pairs, "slides")
    Path("slides/slides.json").write_text('{"sensor_options": {}, "black_level": 0}')
    for directory, expected_view in [(tiny_pairs, "truth"), ("slides", "scene")]:
        trained = lensrecon.train(directory, widths=(4, 4), minutes=0.001)
        assert load_weights(trained.weights).calibration.default_view == expected_view


@pytest.mark.filterwarnings("error")
def test_train_prints_only_its_own_notes(cli, tiny_pairs, identity_registration):
    notes = cli("train", tiny_pairs, "--model", "le-admm", "--epochs", 1).stderr
    assert [line.split()[0] for line in notes.splitlines()] == ["Training", "Before", "Epoch", "These"]


@pytest.mark.parametrize(
    ("corrupt_pairs", "message"),
    [
        (lambda: Path("p/truth/0001.png").unlink(), "0001.png: has no"),
        (lambda: Path("p/raw/0001.png").write_bytes(b""), "0001.png: the file is empty"),
        (lambda: shutil.copy("p/psf.npy", "p/raw/0001.npy"), "same stem"),
        (lambda: np.save("p/psf.npy", np.random.default_rng(0).random(TINY_SIZE) ** 9), "do not show what"),
    ],
)
def test_invalid_pairs_are_named(cli, tiny_pairs, identity_registration, corrupt_pairs, message):
    shutil.copytree(tiny_pairs, "p")
    corrupt_pairs()
    assert message in cli("train", "p", "--epochs", 1, status=1).stderr
    assert not Path("p.safetensors").exists()


@pytest.mark.parametrize("command", ["train", "adapt"])
def test_each_capture_loses_its_own_dark_frame(cli, tiny_pairs, identity_registration, monkeypatch, command):
    shutil.copytree(tiny_pairs, "p")
    Path("dark").mkdir()
    expected = {}
    for index, path in enumerate(sorted(Path("p/raw").iterdir())):
        expected[path.stem] = read_picture(path, "")
        ambient = np.linspace(0.1, 0.2 + index / 10, TINY_SIZE[1]) * np.ones_like(expected[path.stem])
        np.save(path.with_suffix(".npy"), expected[path.stem] + ambient)
        np.save(f"dark/{path.stem}.npy", ambient)
        path.unlink()
    read_captures, convert_capture = [], pair_reader.convert_capture

    def record_capture(capture, operator):
        read_captures.append(capture)
        return convert_capture(capture, operator)

    for module in (pair_reader, adaptation_captures):
        monkeypatch.setattr(module, "convert_capture", record_capture)
    inputs = ("p", *TINY_NETWORK) if command == "train" else ("p/raw", "--psf", "p/psf.npy")
    arguments = (command, *inputs, "--minutes", 0.001)
    cli(*arguments, "--dark", "dark")
    assert "with a --dark directory" in cli(*arguments, "--resume", status=1).stderr
    cli(*arguments, "--resume", "--dark", "dark")
    assert read_captures
    for capture in read_captures:
        np.testing.assert_allclose(capture.image, expected[Path(capture.name).stem], atol=1e-5)


@pytest.mark.parametrize(
    ("command_line", "subdirectory"),
    [
        ("train p", "raw"),
        ("train p", "truth"),
        ("calibrate p", "raw"),
        ("adapt p/raw --psf p/psf.npy", "raw"),
    ],
)
def test_five_channels_are_refused(cli, tiny_pairs, command_line, subdirectory):
    shutil.copytree(tiny_pairs, "p")
    for path in list(Path("p", subdirectory).iterdir()):
        image = read_picture(path, "")[[0, 1, 2, 0, 1]]
        tifffile.imwrite(path.with_suffix(".tif"), image, imagej=True, metadata={"axes": "CYX"})
        path.unlink()
    assert "has 5 channels" in cli(*command_line.split(), status=1).stderr
