"""Temporal averaging lowers the noise of a still scene, and smears nothing that moves."""

import numpy as np
import pytest

import lensrecon
from tests.support.synthetic import make_block_scene, make_speckle_psf, measure_psnr, to_mosaic
from tests.support.video import make_panning_scenes, simulate_captures

SHAPE = (96, 128)
PSF = make_speckle_psf(SHAPE)
GREY_SCENE = make_block_scene(SHAPE)
RGB_SCENE = np.dstack([make_block_scene(SHAPE, seed) for seed in range(3)])


def measure_gains(scenes, captures=None, **options):
    """Returns each frame's PSNR in an averaged movie minus its PSNR as a still, in dB."""
    captures = simulate_captures(scenes, PSF, 0.01) if captures is None else captures
    reconstructor = lensrecon.Reconstructor(PSF, "wiener", focus=1, average="on", **options)
    results = zip(reconstructor.stream(captures), reconstructor.batch(captures), scenes, strict=True)
    return np.array(
        [measure_psnr(frame, scene) - measure_psnr(still, scene) for frame, still, scene in results]
    )


@pytest.mark.parametrize("is_mosaic", [False, True])
def test_still_scene_gains_and_a_cut_resets_the_average(is_mosaic):
    scenes = [RGB_SCENE] * 12 + [RGB_SCENE[::-1]] * 2
    captures = simulate_captures(scenes, PSF, 0.01)
    if is_mosaic:
        captures = np.stack([to_mosaic(capture, "RGGB") for capture in captures])
    gains = measure_gains(scenes, captures, bayer="RGGB" if is_mosaic else None)
    assert gains[4:12].min() > 0.5 and abs(gains[12]) < 0.01 and gains.min() > -0.01


def test_pan_and_colour_change_are_not_smeared():
    assert measure_gains(make_panning_scenes(10, SHAPE)).min() > -0.05
    subpixel_step = (np.roll(GREY_SCENE, 1, 1) - GREY_SCENE) / 20
    assert measure_gains([GREY_SCENE + index * subpixel_step for index in range(20)]).min() > -0.2
    recoloured = RGB_SCENE.copy()
    recoloured[40:50, 50:60] = recoloured[40:50, 50:60, ::-1]
    assert abs(measure_gains([RGB_SCENE] * 5 + [recoloured])[-1]) < 0.01


def test_small_moving_light_stops_the_averaging():
    scenes = np.stack([GREY_SCENE] * 14)
    for index, scene in enumerate(scenes):
        scene[48:50, 50 + 3 * max(0, index - 8) :][:, :2] += 1
    assert np.abs(measure_gains(scenes)[9:]).max() < 1e-3


def test_stream_mixes_no_frames_by_default():
    captures = simulate_captures([GREY_SCENE] * 6, PSF, 0.01)
    reconstructor = lensrecon.Reconstructor(PSF, "wiener")
    np.testing.assert_allclose(list(reconstructor.stream(captures)), reconstructor.batch(captures), atol=1e-6)
