"""`pair`, on recordings through the reference camera."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import lensrecon
from lensrecon.runtime.progress import SILENT
from lensrecon.sensor.frames import read_frame
from lensrecon.sensor.pictures import read_picture
from lensrecon.simulation.options import USUAL_RECORDING_FAULTS
from lensrecon.slideshow.manifest import read_sensor_options
from lensrecon.slideshow.recording import Recording
from lensrecon.slideshow.slide_set import SlideSet, read_upright_picture
from tests.support.slideshows import (
    SLIDE_SIZE,
    capture_pictures,
    draw_pictures,
    record_captures,
    save_recording,
    write_pictures,
)
from tests.support.synthetic import to_mosaic
from tests.support.video import encode_video, needs_ffmpeg, quantise_captures

PICTURES = draw_pictures(20)
CAPTURES = capture_pictures(PICTURES)


@pytest.fixture
def extract_pairs(tmp_path):
    def extract_from_frames(frames, pictures=PICTURES, white=65535, **options):
        recording = save_recording(tmp_path / "recording.npy", frames, white)
        slides = write_pictures(tmp_path / "slides", pictures)
        return lensrecon.extract_pairs(recording, slides, tmp_path / "pairs", **options)

    return extract_from_frames


def assert_pairs_match(result, expected_indices, tolerance=0.06, gamma=2.2):
    assert result.paired == [f"slide{index}" for index in expected_indices]
    for index in expected_indices:
        capture, truth = (
            read_picture(result.directory / part / f"slide{index}.png", "") for part in ("raw", "truth")
        )
        expected = capture_pictures(PICTURES[[index]], gamma)[0]
        assert np.linalg.norm(capture - expected) < tolerance * np.linalg.norm(expected)
        np.testing.assert_allclose(truth, (PICTURES[index].transpose(2, 0, 1) / 255) ** gamma, atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(("frames_per_slide", "gamma"), [(3.5, 2.2), (10, 1.0)])
def test_late_start_loop_and_missed_slides(extract_pairs, frames_per_slide, gamma):
    order = [*range(5, 9), *range(10, 20), 0, 1, 3, 4, 5, 6]
    frames = record_captures(
        capture_pictures(PICTURES, gamma), order, ("timing", "fades", "flicker"), frames_per_slide
    )
    result = extract_pairs(frames)
    assert_pairs_match(result, sorted(set(order)), gamma=gamma)
    assert result.missed == ["slide2", "slide9"]


def test_foreign_pictures_are_not_paired(extract_pairs):
    """One replaces a slide, and has the same mean colour."""
    captures = np.concatenate([CAPTURES, capture_pictures(draw_pictures(3, seed=1))])
    captures[7] = capture_pictures(PICTURES[7:8, ::-1, ::-1])[0]
    result = extract_pairs(record_captures(captures, [20, *range(12), 21, *range(12, 20), 22]))
    assert_pairs_match(result, [index for index in range(20) if index != 7])


@pytest.mark.slow
def test_slide_seen_only_during_a_fade_is_not_paired(extract_pairs):
    frames = record_captures(CAPTURES, frames_per_slide=3)
    frames[30] = 0.7 * frames[30] + 0.3 * frames[29]
    result = extract_pairs(np.delete(frames, [31, 32], axis=0))
    assert_pairs_match(result, [index for index in range(20) if index != 10])


@pytest.mark.slow
def test_room_light_is_extrapolated_without_a_black_slide(extract_pairs):
    room_light = np.linspace(0.02, 0.04, CAPTURES.shape[-1], dtype=np.float32)
    assert_pairs_match(extract_pairs(record_captures(CAPTURES) + room_light), range(20), tolerance=0.15)


@pytest.mark.slow
def test_untagged_srgb_recording_is_linearised(extract_pairs):
    linear = record_captures(CAPTURES).clip(0)
    result = extract_pairs(
        np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055), white=255
    )
    assert_pairs_match(result, range(20))
    assert read_sensor_options(result.directory) == {"encoding": "srgb"}


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (lambda: record_captures(CAPTURES, faults=("auto-exposure",)), "auto-exposure.*--shutter"),
        (
            lambda: record_captures(CAPTURES.mean(axis=1, keepdims=True), faults=("auto-exposure",)),
            "auto-exposure",
        ),
        (lambda: record_captures(CAPTURES, [*range(20), *range(4)], ("movement",)), "moved"),
        (lambda: record_captures(capture_pictures(draw_pictures(20, seed=5))), "too few"),
        (lambda: record_captures(CAPTURES[:1], frames_per_slide=50), "no slideshow"),
        (lambda: np.zeros((50, 3, 48, 64)), "steady scenes"),
    ],
    ids=["auto-exposure", "grey-auto-exposure", "movement", "other-slides", "one-scene", "black"],
)
def test_unusable_recording_writes_nothing(extract_pairs, tmp_path, frames, message):
    with pytest.raises(lensrecon.LensreconError, match=message):
        extract_pairs(frames())
    assert not any((tmp_path / "pairs").iterdir())


@needs_ffmpeg
def test_stream_with_no_frame_count_is_read_to_its_end(tmp_path):
    frames = quantise_captures(np.moveaxis(CAPTURES[:3], 1, -1).repeat(60, axis=0), white=255)
    encode_video(path := tmp_path / "recording.h264", frames, "-pix_fmt yuv420p -crf 5")
    runs = Recording([path], {}, SILENT).find_runs(slide_count=3)
    assert len(runs) == 3 and runs[-1][-1] > 170


def test_existing_pairs_are_kept(extract_pairs, tmp_path):
    write_pictures(tmp_path / "pairs", PICTURES[:1])
    with pytest.raises(lensrecon.LensreconError, match="is not empty"):
        extract_pairs(CAPTURES)


@pytest.mark.slow
def test_raw_recording_of_our_video_measures_dark_frame_and_tone_curve(cli, tmp_path):
    cli("slides", "--count", 12, "--seconds", 0.4, "--size", "x".join(map(str, SLIDE_SIZE)))
    slides = SlideSet(tmp_path / "slides.mp4")
    pictures = np.stack([picture.transpose(1, 2, 0) * 255 for _, picture in slides.read_pictures(range(23))])
    captures = capture_pictures(pictures, gamma=2.5)
    frames = record_captures(
        captures, faults=set(USUAL_RECORDING_FAULTS) - {"room-light"}, frames_per_slide=8
    )
    mosaics = np.stack([to_mosaic(frame.transpose(1, 2, 0), "BGGR") for frame in frames])
    (mosaics * 1023 + 64).round().astype("<u2").tofile("recording.raw")
    sensor = {"pixel_format": "SBGGR10", "frame_size": [64, 48]}
    options = ("--pixel-format", "SBGGR10", "--frame-size", "64x48")
    output = cli("pair", "recording.raw", "--slides", "slides.mp4", "-o", "pairs", *options)
    assert "12 pairs, from 12 pictures" in output.stdout and "measured on the grey slides" in output.stderr
    assert read_sensor_options(tmp_path / "pairs") == sensor | {"black_level": pytest.approx(64, abs=2)}
    for path in (tmp_path / "pairs/raw").iterdir():
        index = int(path.stem)
        capture = read_frame(path, "capture", sensor | {"black_level": 64}).image
        np.testing.assert_allclose(capture.mean(axis=(1, 2)), captures[index].mean(axis=(1, 2)), rtol=0.04)
        expected_truth = (pictures[index].transpose(2, 0, 1).clip(0, 255) / 255) ** 2.5
        np.testing.assert_allclose(
            read_picture(tmp_path / "pairs/truth" / path.name, ""), expected_truth, atol=0.02
        )


@pytest.mark.slow
def test_pictures_of_mixed_shapes_get_the_screens_margins(extract_pairs):
    pictures = [
        picture[:, 10:34] if index % 3 == 0 else picture[4:28] for index, picture in enumerate(PICTURES)
    ]
    shown = np.stack([ImageOps.pad(Image.fromarray(picture), SLIDE_SIZE) for picture in pictures])
    result = extract_pairs(record_captures(capture_pictures(shown)), pictures)
    assert len(result.paired) == 20
    assert read_picture(result.directory / "truth/slide0.png", "").shape == (3, 33, 44)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_oriented_as_a_viewer_shows_them(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PICTURES[0]).save(path := tmp_path / "picture.png", exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image)).transpose(2, 0, 1) / 255
    np.testing.assert_allclose(read_upright_picture(path), expected, atol=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        '{"sensor_options": {"bayer": 1}}',
        '{"sensor_options": {"black_level": NaN}}',
    ],
)
def test_damaged_manifest_is_named(tmp_path, content):
    (tmp_path / "slides.json").write_text(content)
    with pytest.raises(lensrecon.LensreconError, match=r"slides\.json: is damaged"):
        read_sensor_options(tmp_path)
