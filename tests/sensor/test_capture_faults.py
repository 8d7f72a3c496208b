"""Files as users save them, from ../shared, against their clean references."""

import numpy as np
import pytest

import lensrecon

PLAIN = "raw.png --psf psf.png"
MONO = "raw-mono.raw --pixel-format R12_CSI2P --frame-size 200x148"
UNTAGGED = "raw-untagged.png --psf psf-untagged.png"
LENSLETS = "raw-lenslets.png --psf psf-lenslets.png"
WORDS = "raw-8-in-16.npy --psf psf-8-in-16.npy --frame-size 200x148"


@pytest.mark.parametrize(
    ("arguments", "reference_arguments"),
    [
        ("raw-padded.png --psf psf-padded.png", "raw-unpadded.png --psf psf-unpadded.png"),
        ("raw-gains.png --psf psf-gains.png", PLAIN),
        ("raw-gains.png --psf psf-gains.png --black-level 486.4,256,358.4", PLAIN),
        (f"{WORDS} --pixel-format SRGGB8", f"{WORDS} --pixel-format SRGGB16"),
        (UNTAGGED, f"{UNTAGGED} --encoding srgb"),
        ("raw.png --psf psf-mirrored.png", PLAIN),
        ("raw.png --psf psf-upside-down.png", PLAIN),
        ("raw-binary.png --psf psf-binary-corner.png", "raw-binary.png --psf psf-binary.png"),
        (LENSLETS, f"{LENSLETS} --psf-origin centre"),
        ("raw-channels.ome.tif --psf psf.png", PLAIN),
        (f"{MONO} --psf psf-recording.raw", f"{MONO} --psf psf-mean.raw"),
        (
            "raw-ambient.png --psf psf.png --dark dark-pages.tif",
            "raw-ambient.png --psf psf.png --dark dark.png",
        ),
    ],
)
def test_the_result_agrees_with_its_reference(cli, shared, arguments, reference_arguments):
    def reconstruct(words, output):
        directory = shared / "capture-faults"
        expanded = (directory / word if (directory / word).exists() else word for word in words.split())
        assert "Warning" not in cli("wiener", *expanded, "-o", output).stderr
        result = np.load(output)
        return result / result.mean()

    result, expected = reconstruct(arguments, "a.npy"), reconstruct(reference_arguments, "b.npy")
    assert np.sqrt(np.mean((result - expected) ** 2)) < 0.01 * expected.max()


def test_a_correct_mosaic_has_no_serious_finding(shared):
    directory = shared / "capture-faults/bayer"
    findings = lensrecon.check(directory / "psf.npy", directory / "raw.npy", bayer="RGGB")
    assert not [finding for finding in findings if finding.serious]


def test_a_dark_directory_agrees_with_one_capture_at_a_time(cli, shared):
    directory = shared / "capture-faults/dark-per-capture"
    psf, darks = directory / "psf.png", directory / "ambient"
    cli("wiener", directory / "raw", "--psf", psf, "--dark", darks, "--format", "npy", "-o", "results")
    for stem in "012":
        expected = lensrecon.wiener(directory / f"raw/{stem}.png", psf, dark=darks / f"{stem}.png")
        np.testing.assert_allclose(np.load(f"results/{stem}.npy"), expected, atol=1e-6)
