import json

import numpy as np
import pytest
import scipy.ndimage

import lensrecon
from tests.support.optics import CLIPPED_PSF, PSF, SHAPE, simulate_capture, to_counts
from tests.support.synthetic import make_speckle_psf

CAPTURE = simulate_capture(noise=0.01)
GOOD_PSF, GOOD_CAPTURE = to_counts(PSF, 4000), to_counts(CAPTURE, 4000)
CASES = {
    "good": (GOOD_PSF, GOOD_CAPTURE, set()),
    "clipped PSF": (CLIPPED_PSF, GOOD_CAPTURE, {"clipped"}),
    "clipped capture": (GOOD_PSF, to_counts(CAPTURE, 5500), {"clipped"}),
    "dark PSF": (to_counts(PSF, 9), GOOD_CAPTURE, {"underexposed"}),
    "dark capture": (GOOD_PSF, to_counts(CAPTURE, 9) << 4, {"underexposed"}),
    "noisy capture": (PSF, simulate_capture(noise=1), {"underexposed"}),
    "black level": (to_counts(PSF, 3000, 256), to_counts(CAPTURE, 900, 256), set()),
    "white capture": (GOOD_PSF, np.full(SHAPE, 4095, np.uint16), {"clipped"}),
    "nearly white capture": (GOOD_PSF, to_counts(CAPTURE, 1e6, 4000), {"clipped"}),
    "swapped": (CAPTURE, PSF, {"swapped"}),
    "another camera": (make_speckle_psf(SHAPE, seed=1), CAPTURE, {"other-camera"}),
}


def list_serious_topics(*arguments):
    return [finding.topic for finding in lensrecon.check(*arguments) if finding.serious]


def get_finding(psf, topic):
    (finding,) = (finding for finding in lensrecon.check(psf) if finding.topic == topic)
    return finding


@pytest.mark.parametrize("case", CASES)
def test_check_and_wiener_report_the_same_serious_findings(cli, case):
    psf, capture, expected_topics = CASES[case]
    np.save("psf.npy", psf)
    np.save("raw [red].npy", capture)
    files = ("raw [red].npy", "--psf", "psf.npy")
    lines = cli("check", *files, "--json", status=bool(expected_topics)).stdout.splitlines()
    serious = [finding for finding in map(json.loads, lines) if finding["serious"]]
    assert {finding["topic"] for finding in serious} == expected_topics
    expected_warnings = [
        f"Warning: {finding['file']}: {finding['problem']} {finding['remedy']}" for finding in serious
    ]
    assert [
        line for line in cli("wiener", *files).stderr.splitlines() if "Warning" in line
    ] == expected_warnings


def test_a_white_psf_is_serious():
    assert list_serious_topics(np.full((64, 80), 255, np.uint8)) == ["clipped"]


@pytest.mark.parametrize(
    ("peak_counts", "shift_bits", "is_serious"),
    [
        pytest.param(1310, 0, True, id="2% of 16 bits"),
        pytest.param(82, 4, True, id="2% of 12 bits, scaled"),
        pytest.param(200, 4, True, id="5% of 12 bits, scaled"),
        pytest.param(82, 0, True, id="2% of 12 bits, unscaled"),
        pytest.param(3300, 4, False, id="80% of 12 bits, scaled"),
        pytest.param(3300, 0, False, id="80% of 12 bits, unscaled"),
        pytest.param(820, 0, False, id="80% of 10 bits, unscaled"),
    ],
)
def test_a_psf_far_below_full_scale_is_serious(peak_counts, shift_bits, is_serious):
    assert list_serious_topics(to_counts(PSF, peak_counts) << shift_bits) == ["underexposed"] * is_serious


def test_sharp_detail_is_not_taken_for_noise():
    psf = np.zeros((600, 800))
    psf[200:400, 300:500] = np.kron(np.random.default_rng(0).random((40, 40)) < 0.03, np.ones((5, 5)))
    capture = np.roll(scipy.ndimage.uniform_filter(psf, 5), 3) + psf.mean() / 100
    assert "underexposed" not in list_serious_topics(psf, capture)


def test_a_cut_off_psf_is_reported_with_its_side():
    assert "(right)" in get_finding(PSF[:, :100], "cut-off").problem


def test_the_detail_size_grows_with_the_blur():
    def measure_detail_pixels(blur_pixels):
        finding = get_finding(scipy.ndimage.gaussian_filter(PSF, blur_pixels), "resolution")
        return float(finding.problem.split("detail ")[1].split()[0])

    expected_ratio = np.hypot(3, 0.6) / np.hypot(1.3, 0.6)  # The PSF has a blur of 0.6 pixels already.
    assert measure_detail_pixels(3) / measure_detail_pixels(1.3) == pytest.approx(expected_ratio, rel=0.3)
