"""`align`: its measurements, its advice and the PSF that it saves."""

import json
import subprocess
import sys

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import lensrecon
from lensrecon.cli.alignment_view import AlignmentView
from lensrecon.sensor.frames import read_frame
from tests.support.synthetic import make_speckle_psf

PSF = make_speckle_psf((96, 128))
PSF /= PSF.max()


def make_frame(psf=PSF, peak=0.8, noise=0.002, blur=0.0, seed=0, white=65535):
    """Returns the (height, width) counts of a point source, with a black level of 2% of `white`."""
    psf = scipy.ndimage.gaussian_filter(psf, blur)
    light = 0.02 + (peak - 0.02) * psf / psf.max() + np.random.default_rng(seed).normal(0, noise, psf.shape)
    return (light.clip(0, 1) * white).round().astype(np.uint16)


def measure_frames(*frames, **options):
    return lensrecon.align(list(frames), **options).measurements


@pytest.mark.parametrize(
    ("fault", "values"), [("blur", (0, 0.7, 1.5, 3)), ("noise", (0.002, 0.01, 0.03)), ("peak", (0.9, 2, 5))]
)
def test_resolution_falls_with_each_fault(fault, values):
    frames = [make_frame(**{fault: value}) for value in values]
    resolutions = [measurement.resolution for measurement in measure_frames(*frames)]
    assert (np.diff(resolutions) < 0).all()


@given(st.integers(-15, 15), st.integers(-20, 20), st.floats(0.3, 0.9))
def test_offset_and_peak_are_measured_and_do_not_change_resolution(shift_y, shift_x, peak):
    centred, shifted = measure_frames(
        make_frame(noise=0), make_frame(np.roll(PSF, (shift_y, shift_x), (0, 1)), peak, 0)
    )
    assert shifted.offset_y - centred.offset_y == pytest.approx(shift_y, abs=1)
    assert shifted.offset_x - centred.offset_x == pytest.approx(shift_x, abs=1)
    assert shifted.peak == pytest.approx(peak, abs=0.001)
    assert shifted.resolution == pytest.approx(centred.resolution, rel=0.01)


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (make_frame(seed=1), ""),
        (make_frame(peak=3), "shorten the exposure"),
        (np.full(PSF.shape, 65535, np.uint16), "shorten the exposure"),
        (make_frame(peak=0.2), "lengthen the exposure about 4"),
        (make_frame(np.roll(PSF, 20, axis=1)), "left"),
        (make_frame(blur=2), "sharper before"),
        (make_frame(peak=0.02), "No pattern"),
        (np.zeros(PSF.shape, np.uint16), "No pattern"),
    ],
    ids=["good", "clipped", "white", "dim", "off-centre", "blurred", "noise", "black"],
)
def test_advice_names_the_change(frame, expected):
    advice = " ".join(measure_frames(make_frame(), frame)[1].advice)
    assert expected in advice and bool(expected) == bool(advice)


@pytest.mark.parametrize("suffix", [".png", ".npy", ".tiff"])
def test_output_is_the_mean_of_the_best_steady_frames(tmp_path, suffix):
    steady = [make_frame(noise=0.01, seed=seed) for seed in range(6)]
    frames = [make_frame(blur=2), *steady, make_frame(blur=1.5), *[make_frame(peak=1.5)] * 4]
    np.save(tmp_path / "movie.npy", frames)
    alignment = lensrecon.align(tmp_path / "movie.npy", output=tmp_path / f"psf{suffix}")
    assert alignment.best_frame_count == 6 and alignment.best.input.endswith("frame 1")
    np.testing.assert_allclose(
        read_frame(alignment.output, "PSF", {}).image[0], np.mean(steady, axis=0) / 65535, atol=1e-4
    )


def test_existing_psf_and_inputs_are_kept(tmp_path):
    np.save(tmp_path / "frame.npy", make_frame())
    np.save(tmp_path / "psf.npy", PSF)
    for name, message in (("psf.npy", "already exists"), ("frame.npy", "overwrite an input")):
        with pytest.raises(lensrecon.LensreconError, match=message):
            lensrecon.align(tmp_path / "frame.npy", output=tmp_path / name)


def test_watch_measures_new_files_and_saves_on_interrupt(tmp_path):
    (directory := tmp_path / "frames").mkdir()
    np.save(directory / "0.npy", make_frame(blur=2))

    def add_file_then_interrupt(measurement, _):
        if measurement.input.endswith("1.npy"):
            raise KeyboardInterrupt
        np.save(directory / "1.npy", make_frame())

    alignment = lensrecon.align(
        directory, watch=True, output=tmp_path / "psf.png", callback=add_file_then_interrupt
    )
    assert alignment.best.input.endswith("1.npy") and alignment.output.is_file()


def test_json_has_one_object_per_frame_and_errors_set_the_status(cli, tmp_path):
    Image.fromarray(make_frame()).save("good.png")
    (tmp_path / "bad.png").write_bytes(b"not an image")
    result = cli("align", "bad.png", "good.png", "--json", status=1)
    assert json.loads(result.stdout).keys() >= {"input", "peak", "resolution", "offset"}
    assert "bad.png" in result.stderr


def test_view_escapes_file_names(capsys):
    with AlignmentView() as view:
        view.show_frame(measure_frames(make_frame())[0]._replace(input="[red]\x1b[2J"), PSF)
    output = capsys.readouterr().out
    assert "[red]\\x1b[2J" in output and "Peak 80%" in output


@pytest.mark.slow
def test_raw_pipe_gives_a_colour_psf_without_torch(tmp_path):
    gains = np.tile([[0.5, 1], [1, 0.25]], (48, 64))
    content = b"".join(
        make_frame(scipy.ndimage.gaussian_filter(PSF, 1.5) * gains, seed=seed, white=1023).tobytes()
        for seed in range(3)
    )
    script = (
        "import sys, lensrecon; "
        "lensrecon.align('-', pixel_format='SRGGB10', frame_size=(128, 96), "
        "black_level=20, output=sys.argv[1]); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "psf.png"], input=content, check=True)
    means = read_frame(tmp_path / "psf.png", "PSF", {}).image.mean(axis=(1, 2))
    np.testing.assert_allclose(means / means[1], [0.5, 1, 0.25], atol=0.03)
