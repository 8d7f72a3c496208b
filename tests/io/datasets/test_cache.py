"""Parquet data sets, from local files and from an imitation of the Hub."""

import shutil
import sys
from pathlib import Path

import httpx2
import huggingface_hub
import imageio.v3 as iio
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tifffile

import lensrecon
from lensrecon.io.datasets.cache import open_dataset
from lensrecon.io.pairs import find_pairs
from lensrecon.runtime.progress import SILENT
from tests.support.hub import REPOSITORY_ID, serve_dataset, write_parquet_file


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def images(pairs):
    """Six 8-bit captures, with headroom for ambient light, and their truths."""
    captures = [iio.imread(path) // 2 for path in sorted(pairs.glob("raw/*"))]
    return captures, [iio.imread(path) for path in sorted(pairs.glob("truth/*"))]


@pytest.fixture
def dataset(cli, pairs, images):
    """A data set whose train split is all six pairs, and whose test split is the last three in two files."""
    captures, truths = images
    root = Path("camera").absolute()
    write_parquet_file(root / "data/train-00000-of-00001.parquet", lensless=captures, lensed=truths)
    write_parquet_file(root / "data/test-00000-of-00002.parquet", lensless=captures[3:5], lensed=truths[3:5])
    write_parquet_file(root / "data/test-00001-of-00002.parquet", lensless=captures[5:], lensed=truths[5:])
    tifffile.imwrite(root / "psf.tiff", np.load(pairs / "psf.npy"))
    return root


@pytest.fixture
def hub_server(dataset, monkeypatch):
    """Directs the Hub's client to a local server. A request to any other address fails before it is sent."""
    with serve_dataset(dataset) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"

        def require_local_endpoint(request):
            assert str(request.url).startswith(endpoint + "/")

        constants = huggingface_hub.constants
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        with httpx2.Client(event_hooks={"request": [require_local_endpoint]}, trust_env=False) as client:
            monkeypatch.setattr("huggingface_hub.utils._http._GLOBAL_CLIENT", client)
            yield server


def compute_psnr_values(source, **options):
    (score,) = lensrecon.evaluate(source, models="wiener", fit_gain=True, **options)
    return [row.psnr for row in score.per_image]


def compute_reference_psnr_values(images, psf, **options):
    """Scores the same images from a plain directory."""
    for subdirectory, column in zip(("raw", "truth"), images, strict=True):
        Path("plain", subdirectory).mkdir(parents=True)
        for index, image in enumerate(column):
            iio.imwrite(f"plain/{subdirectory}/{index}.png", image)
    return compute_psnr_values("plain", psf=psf, **options)


def test_local_data_set_scores_like_a_directory(dataset, images):
    expected = compute_reference_psnr_values(images, dataset / "psf.tiff")
    assert compute_psnr_values(dataset) == expected[3:]
    assert compute_psnr_values(dataset / "data") == expected[3:]
    assert compute_psnr_values(dataset / "data/train-00000-of-00001.parquet") == expected


def test_snapshot_of_symbolic_links_is_read(dataset):
    """The Hub's cache stores each file under its hash, and links to it."""
    expected = compute_psnr_values(dataset)
    for index, path in enumerate(list(dataset.rglob("*.*"))):
        path.symlink_to(path.rename(Path(f"blob{index}").absolute()))
    assert compute_psnr_values(dataset) == expected


def test_hub_data_set_is_downloaded_once(dataset, hub_server):
    url = f"hf://datasets/{REPOSITORY_ID}"
    assert compute_psnr_values(url) == compute_psnr_values(dataset)
    byte_count = hub_server.downloaded_byte_count
    assert compute_psnr_values(url) == compute_psnr_values(dataset)
    assert hub_server.downloaded_byte_count == byte_count > 0


@pytest.mark.parametrize(
    ("url", "message"),
    [("hf://datasets/owner/absent", "Check the name"), ("hf://owner/camera", "OWNER/NAME")],
)
def test_invalid_hub_url_is_reported(cli, hub_server, url, message):
    assert message in cli("evaluate", url, status=1).stderr


@pytest.mark.slow
def test_train_uses_the_train_split_and_its_ambient_frames(cli, dataset, images, short_calibration):
    captures, truths = images
    ambient = [np.full_like(capture, 10 * index) for index, capture in enumerate(captures)]
    lit_captures = [capture + light for capture, light in zip(captures, ambient, strict=True)]
    for split_name in ("train-00000-of-00001", "test-00000-of-00002"):
        path = dataset / f"data/{split_name}.parquet"
        write_parquet_file(path, lensless=lit_captures, lensed=truths, ambient=ambient)
    (dataset / "data/test-00001-of-00002.parquet").unlink()
    cli("train", dataset, "--epochs", 1, "--model", "le-admm")
    with_ambient = lensrecon.evaluate(dataset, models="camera.safetensors")[0]
    write_parquet_file(path, lensless=captures, lensed=truths, ambient=[0 * frame for frame in ambient])
    without_ambient = lensrecon.evaluate(dataset, models="camera.safetensors")[0]
    assert with_ambient.psnr == pytest.approx(without_ambient.psnr, abs=0.1)


def test_ambient_frames_are_subtracted(dataset, images):
    captures, truths = images
    ambient = [np.roll(capture, 20, axis=1) for capture in captures[::-1]]
    lit_captures = [capture + light for capture, light in zip(captures, ambient, strict=True)]
    write_parquet_file(dataset / "lit.parquet", lensless=lit_captures, lensed=truths, ambient=ambient)
    expected = compute_reference_psnr_values(images, dataset / "psf.tiff", black_level=0)
    assert compute_psnr_values(dataset / "lit.parquet") == pytest.approx(expected, abs=0.05)


def test_saved_results_are_matched_by_row_index(dataset, images):
    Path("saved").mkdir()
    for index, truth in enumerate(images[1][3:]):
        iio.imwrite(f"saved/{index}.png", truth)
    assert lensrecon.evaluate(dataset, results={"perfect": "saved"})[0].psnr == pytest.approx(100)


def test_truths_of_different_aspect_ratios_are_stretched(dataset, images):
    captures, truths = images
    enlarged = [truth.repeat(2, axis=index % 2) for index, truth in enumerate(truths)]
    write_parquet_file(Path("a.parquet"), lensless=captures, lensed=enlarged)
    for pair, truth in zip(
        find_pairs(open_dataset("a.parquet", True, SILENT).directory), truths, strict=True
    ):
        assert np.abs(iio.imread(pair.truth).astype(int) - truth).mean() < 4


def test_changed_file_replaces_its_cached_images(cli, images, cache_directory):
    captures, truths = images
    for count in (4, 2):
        write_parquet_file(Path("a.parquet"), lensless=captures[:count], lensed=truths[:count])
        assert len(find_pairs(open_dataset("a.parquet", True, SILENT).directory)) == count
        assert len(list(cache_directory.rglob("*.png"))) == 2 * count


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_data_set_with_several_masks_is_rejected(cli, images, command):
    captures, truths = images
    write_parquet_file(Path("a.parquet"), lensless=captures, lensed=truths, mask_label=list(range(6)))
    assert "a different mask for different pictures" in cli(command, "a.parquet", status=1).stderr
    write_parquet_file(Path("a.parquet"), lensless=captures, lensed=truths, mask_label=[7] * 6)
    assert len(find_pairs(open_dataset("a.parquet", True, SILENT).directory)) == 6


def test_image_that_is_only_a_path_is_not_opened(cli, pairs):
    image = {"bytes": None, "path": str(pairs / "truth/0000.png")}
    pyarrow.parquet.write_table(pyarrow.table({"lensless": [image], "lensed": [image]}), "a.parquet")
    assert "row 0 has no embedded image" in cli("evaluate", "a.parquet", status=1).stderr


def test_invalid_local_data_set_is_reported(cli, dataset, images):
    assert "cannot be read" in cli("evaluate", "absent.parquet", status=1).stderr
    write_parquet_file(Path("a.parquet"), image=images[0])
    assert "has the columns image" in cli("evaluate", "a.parquet", status=1).stderr
    Path("a.parquet").write_bytes(Path("a.parquet").read_bytes()[:-100])
    assert "downloaded completely" in cli("evaluate", "a.parquet", status=1).stderr
    (dataset / "data/train-00000-of-00001.parquet").unlink()
    assert "has no train split" in cli("train", dataset, status=1).stderr
    shutil.copytree(dataset / "data", dataset / "other")
    assert "contains several data sets" in cli("evaluate", dataset, status=1).stderr


def test_missing_extra_is_named(cli, dataset, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "Install the hub extra" in cli("evaluate", dataset, status=1).stderr
