import json
import subprocess
import sys
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

import lensrecon
from tests.support.optics import CLIPPED_PSF, PSF, simulate_capture, to_counts


def test_check_continues_past_a_bad_file_and_saves_a_picture(cli):
    np.save("psf.npy", CLIPPED_PSF)
    np.save("a.npy", np.zeros((9, 9)))
    np.save("b.npy", simulate_capture())
    assert "a.npy: " in cli("check", ".", "--psf", "psf.npy", "-o", "check.png", status=1).stdout
    picture = iio.imread("check.png")
    is_red = picture[:326, :400].astype(int) @ [1, -1, -1] > 100
    assert picture.shape[:2] == (652, 800) and is_red.any()


def test_every_file_of_a_directory_of_psfs_is_judged(cli):
    Path("psfs").mkdir()
    psfs = [CLIPPED_PSF, CLIPPED_PSF, *(to_counts(PSF, peak) for peak in (4000, 4000, 82))]
    for index, psf in enumerate(psfs):
        np.save(f"psfs/{index}.npy", psf)
    findings = list(map(json.loads, cli("check", "--psf", "psfs", "--json", status=1).stdout.splitlines()))
    serious = [(Path(finding["file"]).stem, finding["topic"]) for finding in findings if finding["serious"]]
    assert serious == [("0", "clipped"), ("1", "clipped"), ("4", "underexposed")]
    assert sum(finding["topic"] == "resolution" for finding in findings) == 5


def test_the_reading_of_the_files_is_reported_once():
    findings = lensrecon.check(np.fft.ifftshift(PSF)[::-1], [simulate_capture(), simulate_capture(seed=1)])
    assert [finding.topic for finding in findings if finding.topic in ("origin", "flip")] == [
        "origin",
        "flip",
    ]
    assert not any(finding.serious for finding in findings)


def test_captures_without_a_psf_are_refused():
    with pytest.raises(lensrecon.LensreconError, match="--psf"):
        lensrecon.check(None, simulate_capture())


@pytest.mark.slow
def test_check_does_not_import_torch(tmp_path):
    np.savez(path := tmp_path / "arrays.npz", raw=simulate_capture(scale=1.1), psf=PSF[::-1])
    script = (
        "import sys, numpy, lensrecon; arrays = numpy.load(sys.argv[1]); "
        "print(lensrecon.check(arrays['psf'], arrays['raw'])); assert 'torch' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert "'out-of-focus'" in output and "'flip'" in output
