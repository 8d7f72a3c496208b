from pathlib import Path

import numpy as np
import pytest
import tifffile

import lensrecon
from lensrecon import LensreconError
from lensrecon.io.output.provenance import compute_fingerprint
from tests.support.synthetic import make_noisy_capture


def test_each_capture_takes_the_dark_frame_of_its_stem(cli):
    capture, psf, _ = make_noisy_capture((48, 64))
    np.save("psf.npy", psf)
    for directory in ("raw", "dark"):
        Path(directory).mkdir()
    for index, (stem, dark_stem) in enumerate([("1", "1"), ("caf\u00e9", "cafe\u0301")]):
        ambient = np.linspace(0.1, 0.2 + index, 64) * np.ones((48, 1))
        np.save(f"raw/{stem}.npy", capture + ambient)
        tifffile.imwrite(f"dark/{dark_stem}.tif", ambient)
    arguments = ("wiener", "raw", "--psf", "psf.npy", "--dark", "dark", "--format", "npy")
    cli(*arguments, "-o", "results")
    for stem in ("1", "caf\u00e9"):
        np.testing.assert_allclose(np.load(f"results/{stem}.npy"), lensrecon.wiener(capture, psf), atol=1e-3)

    np.save("raw/2.npy", capture)
    assert (
        "2.npy: has no dark frame with the stem 2 in dark" in cli(*arguments, "-o", "again", status=1).stderr
    )
    with pytest.raises(LensreconError, match="has no stem"):
        lensrecon.wiener(capture, psf, dark="dark")


def test_a_directory_fingerprint_follows_the_names_and_content_of_its_images(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((8, 8)))
    fingerprints = [compute_fingerprint(tmp_path)]
    (tmp_path / "notes.txt").write_text("Lamp off.")
    assert compute_fingerprint(tmp_path) == fingerprints[0]
    np.save(tmp_path / "a.npy", np.ones((8, 8)))
    fingerprints.append(compute_fingerprint(tmp_path))
    (tmp_path / "a.npy").rename(tmp_path / "b.npy")
    assert len({*fingerprints, compute_fingerprint(tmp_path)}) == 3
