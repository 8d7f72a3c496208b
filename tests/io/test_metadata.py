import pytest

from lensrecon.io.metadata import ImageMetadata, find_depths_in_names, parse_depths_mm, parse_length_um


@pytest.mark.parametrize(
    ("text", "expected_um"),
    [
        ("6.5um", 6.5),
        ("6.5 \u00b5m", 6.5),
        ("6.5\u03bcM", 6.5),
        ("10.5mm", 10500),
        ("1e3nm", 1),
        (" .5 cm", 5000),
    ],
)
def test_lengths_are_converted_to_micrometres(text, expected_um):
    assert parse_length_um(text) == pytest.approx(expected_um)


@pytest.mark.parametrize("text", ["6.5", "um", "6,5um", "1e999mm", "nanum", "3 pixels", ""])
def test_an_invalid_length_is_named(text):
    with pytest.raises(ValueError, match="is not a length"):
        parse_length_um(text)


@pytest.mark.parametrize(
    "text", ["10mm:13mm", "10:13mm", "1cm:13000um", "10mm,11.5mm,13mm", "10, 11.5, 13 mm"]
)
def test_depths_are_a_range_or_a_list(text):
    assert parse_depths_mm(text, 3) == pytest.approx((10, 11.5, 13))


def test_a_list_of_depths_needs_one_for_each_plane():
    with pytest.raises(ValueError, match="lists 2 depths, but the stack has 3"):
        parse_depths_mm("1mm,2mm", 3)


@pytest.mark.parametrize(
    ("stems", "expected_mm"),
    [
        ("9mm 10.5mm", (9, 10.5)),
        ("psf-9mm psf-10p5mm psf-12,5mm", (9, 10.5, 12.5)),
        ("z-5um z0um z5um", (-0.005, 0, 0.005)),
        ("z10mm_f4mm_520nm z20mm_f4mm_520nm", (10, 20)),
        ("psf00 psf01", ()),
        ("450nm 520nm", ()),
        ("10ms 20ms", ()),
        ("10mm notes", ()),
        ("10_0mm 10_5mm 11_0mm", ()),
    ],
)
def test_file_names_give_depths(stems, expected_mm):
    assert find_depths_in_names(stems.split()) == pytest.approx(expected_mm)


def test_binning_scales_only_the_pixel_size():
    metadata = ImageMetadata((2.0, 3.0), 0.1, ("a", "b"))
    assert metadata.bin_pixels(4) == ImageMetadata((8.0, 12.0), 0.1, ("a", "b"))
    assert ImageMetadata(frame_interval_seconds=2).fill_from(metadata) == ImageMetadata(
        (2.0, 3.0), 2, ("a", "b")
    )
