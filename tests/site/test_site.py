import json
import math
from contextlib import suppress

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from radiofix.errors import RadiofixError
from radiofix.signals.geo import GeoFrame
from radiofix.site.placement import Placement
from radiofix.site.site import ReferenceTag, Site, read_site

SITE = """version = 1
name = "Hôpital"

[buildings.east]
name = "East wing"
earth = { lat = 48, lon = 2 }

[floors."east/3"]
plan = "plans/3.png"
width_m = 80
zones = { ward = [[0, 0], [20, 0], [20, 12], [0, 12]] }

[devices]
AA-BB-CC-DD-EE-01 = "pump 12"
123456789012 = 7

[aps]
"0200.5E10.0001" = { name = "Door", x = 10, y = 12.5, z = 2.6 }
lobby = "Lift lobby"
"""
SQUARE = [[0, 0], [4, 0], [4, 4], [0, 4], [0, 0]]


@pytest.fixture
def read(tmp_path):
    def reading(text, *features, encoding="utf-8"):
        (tmp_path / "zones.geojson").write_text(
            json.dumps({"type": "FeatureCollection", "features": features})
        )
        (tmp_path / "site.toml").write_text(text, encoding)
        return read_site(tmp_path / "site.toml")

    return reading


def feature(name, *rings, kind="Polygon"):
    return {"type": "Feature", "properties": {"Name": name}, "geometry": {"type": kind, "coordinates": rings}}


def test_reads_every_part(read, tmp_path):
    site = read(SITE)
    floor = site.floors["east/3"]
    assert (site.name, floor.name, floor.building) == ("Hôpital", "3", "East wing")
    assert (floor.plan.image, floor.earth.frame) == (tmp_path / "plans/3.png", GeoFrame(48, 2))
    assert [(zone.name, zone.floor, zone.polygon.area) for zone in site.zones] == [("ward", "east/3", 240)]
    assert site.names == {"aa:bb:cc:dd:ee:01": "pump 12", "123456789012": "7"}
    door = site.aps["02:00:5e:10:00:01"]
    assert (door.name, door.floor, door.xy, door.z) == ("Door", "east/3", (10, 12.5), 2.6)
    assert (site.aps["lobby"].name, site.aps["lobby"].xy) == ("Lift lobby", None)
    assert read("version = 1") == read_site(None) == Site()


def test_one_radio_may_be_listed_alike_in_two_spellings(read):
    twice = SITE.replace("[devices]", '[devices]\naabbccddee01 = "pump 12"')
    assert read(twice) == read(SITE)


def test_as_saved_on_windows(read):
    windows = SITE.replace("\n", "\r\n").replace('"plans/3.png"', r"'plans\3.png'").replace("= 80", '= "80"')
    assert read(windows, encoding="utf-8-sig") == read(SITE)
    with pytest.raises(RadiofixError, match="save it as UTF-8"):
        read(SITE, encoding="cp1252")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "", "version = 1"),
        ("version = 1", "version = 2", "of version 1, not 2"),
        ("width_m = 80", "width_m = 80,5", "line 10"),
        ('"pump 12"', "\u201cpump 12\u201d", r"line 14.*\\u201cpump 12"),
        ("width_m", "Width", "floor east/3: unknown key `Width`; did you mean `width_m`"),
        ("width_m = 80", "", "floor east/3: give the plan one scale"),
        ("width_m = 80", "width_m = nan", "floor east/3: .*width_m"),
        ("3.png", "3.pdf", "must be an image"),
        ('"plans/3.png"', r'"plans\b.png"', "floor east/3: .*with /"),
        ("lat = 48", "lat = 148", "earth: .*lat"),
        ("[buildings.east]", "[buildings.East]", "building East has no floor"),
        ("[20, 0], [20, 12]", "[20, 12], [20, 0]", "zone ward: .*Self-intersection"),
        (", [20, 12], [0, 12]", "", "zone ward: .*three or more corners"),
        ("[20, 0]", "[nan, 0]", "zone ward: the outline is not a polygon"),
        ("zones = {", 'zones_file = "none.json"\nzones = {', "none.json: No such file"),
        ("123456789012", "aabbccddee01", "`aa:bb:cc:dd:ee:01` is listed twice, on line 14 and line 15"),
        ("123456789012", "AA-BB-CC-DD-EE-01", "its key is on lines 14 and 15"),
        ("123456789012 = 7", 'devices_file = "a.csv"', "move `devices_file` to the top"),
        ("123456789012 = 7", 'bed = { name = "Bed", kind = "bed" }', "bed: unknown key"),
        ("width_m = 80", "width_m = " + "8" * 5000, "thousands of digits"),
        ("width_m = 80", "width_m = 80\nwalkable = [[0, 0], [1, 1]]", "walkable: .*three or more corners"),
        ("[aps]", "[reference_tags]\nr = { x = 1 }\n[aps]", "reference_tags.*r: .*`y`"),
        ("[aps]", "[reference_tags]\nr = { x = 1, y = 1, floor = 2 }\n[aps]", "must be one of east/3"),
        ("123456789012", "aabb.ccdd.ee02", "with both in quotes"),
        ("123456789012 = 7", 'bed = "AABBCCDDEE02"', "the id comes first"),
        ("AA-BB-CC-DD-EE-01", "aa:bb:cc:dd:ee:01", "line 14.*needs quotes"),
        ("x = 10, ", "", r"\[aps\]: 02:00:5e:10:00:01: give both"),
        ("x = 10", "floor = 3, x = 10", "must be one of east/3"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, old, new, message):
    with pytest.raises(RadiofixError, match=rf"site\.toml: .*{message}"):
        read(SITE.replace(old, new))


def test_geojson_zones_have_holes_and_parts(read):
    hole, apart = [[1, 1], [2, 1], [2, 2], [1, 2]], [[x + 10, y, 3] for x, y in SQUARE]
    features = feature("lifts", SQUARE, hole), feature("lifts", apart), feature(None, SQUARE)
    site = read(
        'version = 1\nfloors.1.zones_file = "zones.geojson"', *features, feature("door", 1, 2, kind="Point")
    )
    assert [(zone.name, zone.polygon.area) for zone in site.zones] == [("lifts", 31)]


def test_zones_in_degrees_need_a_placed_floor(read):
    corners = [[2 + x / 40_000, 48 + y / 40_000] for x, y in SQUARE]
    unplaced = 'version = 1\n[floors.1]\nzones_file = "zones.geojson"\n'
    placed = unplaced + "earth = { lat = 48, lon = 2 }"
    # At 48° north a degree is 74,625 m of longitude and 111,190 m of latitude.
    bounds = read(placed, feature("a", corners)).zones[0].polygon.bounds
    assert bounds == pytest.approx((0, 0, 7.4625, 11.119), abs=0.001)
    with pytest.raises(RadiofixError, match=r"feature 1 \(a\): the corners look like degrees"):
        read(unplaced, feature("a", corners))
    with pytest.raises(RadiofixError, match="longitude comes first"):
        read(placed, feature("a", [corner[::-1] for corner in corners]))


def test_reference_tags_are_pinned_and_registered(read):
    site = read(
        SITE + '[reference_tags]\nAABBCCDDEE01 = { x = 1, y = 2 }\nwall = { floor = "east/3", x = 3, y = 4 }'
    )
    assert site.reference_tags == {
        "aa:bb:cc:dd:ee:01": ReferenceTag("aa:bb:cc:dd:ee:01", "east/3", (1, 2)),
        "wall": ReferenceTag("wall", "east/3", (3, 4)),
    }
    assert (site.names["aa:bb:cc:dd:ee:01"], site.names["wall"]) == ("pump 12", "wall")


def test_walkable_ground_is_every_area_typed_or_in_its_file(read):
    hole, apart = [[1, 1], [2, 1], [2, 2], [1, 2]], [[x + 10, y] for x, y in SQUARE]
    text = 'version = 1\n[floors.2]\n[floors.1]\nwalkable_file = "zones.geojson"\n'
    site = read(
        text + "walkable = [[4, 0], [10, 0], [10, 1], [4, 1]]",
        feature(None, SQUARE, hole),
        feature([], apart),
    )
    assert (site.floors["1"].walkable.geom_type, site.floors["1"].walkable.area) == ("Polygon", 37)
    assert (site.floors["2"].walkable, site.zones) == (None, ())
    with pytest.raises(RadiofixError, match=r"zones\.geojson: no feature is a Polygon"):
        read(text, feature("door", 1, 2, kind="Point"))


def test_a_zone_knows_the_zones_around_it(read):
    boxes = {
        "wing": (0, 0, 50, 20),
        "ward": (0, 0, 20, 10),
        "room": (16, 0, 20.2, 4),  # drawn a little over the ward's edge
        "bed": (17, 1, 18, 3),
        "doorway": (19, 5, 21, 6),  # half in the ward
        "car park": (50, 0, 90, 20),
    }
    site = read(
        'version = 1\nfloors.1.zones_file = "zones.geojson"\nfloors.2.zones.all = [[0, 0], [99, 0], [0, 99]]',
        *(feature(name, shapely.box(*box).exterior.coords[:]) for name, box in boxes.items()),
    )
    assert {zone.name: zone.within for zone in site.zones if zone.within} == {
        "ward": ("wing",),
        "room": ("ward", "wing"),
        "bed": ("room", "ward", "wing"),
        "doorway": ("wing",),
    }


@pytest.mark.parametrize(
    ("bearing", "y_down", "east_north"),
    [(0, False, (3, 4)), (0, True, (3, -4)), (90, False, (4, -3)), (90, True, (-4, -3))],
)
def test_a_placed_floor_turns_with_its_plan(bearing, y_down, east_north):
    frame, xy = GeoFrame(48, 2), np.array([[3.0, 4.0]])
    placement = Placement(frame, bearing, y_down)
    assert frame.to_metres(*placement.to_degrees(xy))[0] == pytest.approx(east_north, abs=1e-6)
    assert placement.to_metres(*placement.to_degrees(xy)) == pytest.approx(xy, abs=1e-6)


VALUES = st.recursive(
    st.integers(-5, 50)
    | st.booleans()
    | st.sampled_from([math.inf, 1e308, 0.001, "", "1", "Polygon", "\0.png"]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(
            st.sampled_from(["type", "coordinates", "x", "y", "lat", "lon", "a"]), inner, max_size=3
        )
    ),
)
KEYS = ["floors", "aps.a", "devices.a", "floors.1", "devices_file", "reference_tags.a"]
KEYS += [f"floors.1.{key}" for key in ("zones.a", "earth", "zones_file", "plan", "walkable")]


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(value).replace("Infinity", "inf")


@pytest.mark.parametrize("key", KEYS)
@given(value=VALUES)
def test_any_value_gives_a_site_or_a_message(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "any-site.toml"
    path.write_text(f"version = 1\n{key} = {toml(value)}")
    with suppress(RadiofixError):
        assert all(zone.polygon.is_valid and zone.polygon.area for zone in read_site(path).zones)
