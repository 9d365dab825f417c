from pathlib import Path

import pytest
from PIL import ExifTags, Image

from radiofix.errors import RadiofixError
from radiofix.site.plans import image_size, place_plan
from radiofix.site.site import Floor, Plan


@pytest.mark.parametrize(
    ("origin_px", "turn_deg", "y_down", "bounds"),
    [
        (None, 0, False, (0, 0, 40, 20)),
        (None, 0, True, (0, 0, 40, 20)),
        ((10, 20), 0, False, (-2, -16, 38, 4)),
        (None, 90, False, (0, -40, 20, 0)),
        (None, 90, True, (-20, 0, 0, 40)),
    ],
)
def test_a_plan_lies_where_its_origin_and_turn_put_it(tmp_path, origin_px, turn_deg, y_down, bounds):
    Image.new("L", (200, 100)).save(tmp_path / "plan.png")
    plan = Plan(tmp_path / "plan.png", 40, None, origin_px, turn_deg)
    assert place_plan(Floor("1", "1", plan=plan, y_down=y_down)).outline.bounds == pytest.approx(
        bounds, abs=1e-9
    )


def test_a_photo_is_measured_the_way_up_that_it_shows(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("L", (200, 100)).save(tmp_path / "plan.jpg", exif=exif)
    assert image_size(tmp_path / "plan.jpg") == (100, 200)


@pytest.mark.parametrize(
    ("attributes", "size"),
    [
        ('width="200" height="100px" viewBox="0 0 20 10"', (200, 100)),
        ("width='297mm' height='210mm' viewBox='-5,-5, 29.7 21'", (29.7, 21)),
        ('stroke-width="2" viewBox="0 0 20 10"', (20, 10)),
        ('width="200" viewBox="0 0 20 10"', (200, 100)),
        ('width="2in" height="72pt"', (192, 96)),
    ],
)
def test_an_svgs_pixels(tmp_path, attributes, size):
    (tmp_path / "plan.svg").write_text(f'<?xml version="1.0"?>\n<svg\n {attributes}></svg>')
    assert image_size(tmp_path / "plan.svg") == pytest.approx(size)


@pytest.mark.parametrize("name", ["plan.png", "plan.svg", "missing.png"])
def test_what_is_no_image_is_named(tmp_path, name):
    for each in ("plan.png", "plan.svg"):
        Path(tmp_path, each).write_text("<svg >")
    with pytest.raises(RadiofixError, match=name):
        image_size(tmp_path / name)
