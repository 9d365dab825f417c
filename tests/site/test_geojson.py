"""GeoJSON as GIS and CAD programs export it."""

import json
import math

import pytest

from radiofix.errors import RadiofixError
from radiofix.site.site import read_site

SQUARE = [[0, 0], [4, 0], [4, 4], [0, 4], [0, 0]]
POLYGON = {"type": "Polygon", "coordinates": [SQUARE]}
EARTH = "earth = { lat = 48, lon = 2 }"
PLAN = 'plan = "plan.png"\nwidth_m = 80'
DEGREES = [[2 + x / 40_000, 48 + y / 40_000] for x, y in SQUARE]
WEB_MERCATOR = [
    [6_378_137 * math.radians(lon), 6_378_137 * math.asinh(math.tan(math.radians(lat)))]
    for lon, lat in DEGREES
]
UTM = [[425_000 + x, 5_316_000 + y] for x, y in SQUARE]


@pytest.fixture
def zones(tmp_path):
    def reading(document, floor=""):
        (tmp_path / "z.geojson").write_text(document if isinstance(document, str) else json.dumps(document))
        (tmp_path / "site.toml").write_text(f'version = 1\n[floors.1]\nzones_file = "z.geojson"\n{floor}')
        return {zone.name: zone.polygon for zone in read_site(tmp_path / "site.toml").zones}

    return reading


def feature(geometry=POLYGON, name="a"):
    return {"type": "Feature", "properties": {"name": name}, "geometry": geometry}


def collection(*rings, crs=None):
    features = [feature({"type": "Polygon", "coordinates": [ring]}, f"z{n}") for n, ring in enumerate(rings)]
    named = crs and {"type": "name", "properties": {"name": crs}}
    return {"type": "FeatureCollection", "crs": named, "features": features}


@pytest.mark.parametrize(
    ("ring", "crs"),
    [
        (DEGREES, "urn:ogc:def:crs:OGC:1.3:CRS84"),
        (DEGREES, "EPSG:4258"),
        (WEB_MERCATOR, "urn:ogc:def:crs:EPSG::3857"),
        (WEB_MERCATOR, "ESRI:102100"),
    ],
)
def test_degrees_and_web_mercator_land_on_the_floor(zones, ring, crs):
    assert zones(collection(ring, crs=crs), EARTH)["z0"].bounds == pytest.approx(
        (0, 0, 7.4625, 11.119), abs=0.001
    )


@pytest.mark.parametrize(
    ("ring", "crs", "floor"),
    [
        (UTM, "EPSG:32631", EARTH),
        (UTM, None, EARTH),
        (UTM, None, PLAN),
        (WEB_MERCATOR, "EPSG:3857", PLAN),
        ([[28_000 + x, 38_000 + y] for x, y in SQUARE], "EPSG:3414", EARTH),
    ],
)
def test_another_grid_is_refused_on_a_floor_with_its_own_origin(zones, ring, crs, floor):
    with pytest.raises(RadiofixError, match=rf"km from the floor, in {crs or 'some map grid'}: export"):
        zones(collection(ring, crs=crs), floor)


def test_a_floor_may_be_surveyed_on_a_map_grid_and_a_label_may_be_wrong(zones):
    assert zones(collection(UTM, crs="EPSG:32631"))["z0"].bounds[:2] == (425_000, 5_316_000)
    on_grid = f"{PLAN}\norigin_px = [-4250000, 53160400]"
    assert zones(collection(UTM, crs="EPSG:32631"), on_grid)["z0"].bounds[:2] == (425_000, 5_316_000)
    for crs in ("EPSG:3857", "EPSG:4326"):  # a drawing in metres, in a layer with a GIS's default
        assert zones(collection(SQUARE, crs=crs), EARTH)["z0"].bounds == (0, 0, 4, 4)


def test_a_large_area_in_degrees_is_not_taken_for_metres(zones):
    campus = [[2 + x / 50, 48 + y / 50] for x, y in SQUARE]
    assert zones(collection(campus), EARTH)["z0"].bounds[2] == pytest.approx(5970, abs=1)


def test_areas_are_found_however_they_are_wrapped(zones):
    door, beside = {"type": "Point", "coordinates": [1, 1]}, [[[x + 4, y] for x, y in SQUARE]]
    inner = {"type": "GeometryCollection", "geometries": [{"type": "Polygon", "coordinates": beside}]}
    layers = [
        feature({"type": "GeometryCollection", "geometries": [door, POLYGON, inner]}, "collection"),
        {"type": "FeatureCollection", "features": [feature(name="layer"), feature(None, "nowhere")]},
        feature({"type": "MultiPolygon", "coordinates": [[SQUARE], beside]}, "adjoining"),
        feature({"type": "Polygon", "coordinates": [[*SQUARE[:3], [9, 4], *SQUARE[2:]]]}, "spike"),
        {"type": "Feature", "properties": [], "geometry": POLYGON},
    ]
    found = zones({"type": "FeatureCollection", "features": layers})
    assert {name: area.area for name, area in found.items()} == {
        "collection": 32,
        "layer": 16,
        "adjoining": 32,
        "spike": 16,
    }


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ({"fr": "Salle", "en-GB": "Ward"}, "Ward"),
        ({"en": None, "fr": "Salle"}, "Salle"),
        (101.0, "101"),
        (1.5, "1.5"),
    ],
)
def test_a_name_is_its_text(zones, name, text):
    assert list(zones(feature(name=name))) == [text]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (feature(name=["a", "b"]), "feature 1: its `name` must be text"),
        (feature(name={"en": {"short": "a"}}), "its `name` must be text"),
        (feature(name=True), "its `name` must be text"),
        (feature({"type": "Polygon", "coordinates": [[[0, 0], [1e300, 0], [0, 1e300]]]}), "too large"),
        (feature({"type": "MultiPolygon", "coordinates": [SQUARE]}), "three or more corners"),
        (feature({"type": "Polygon"}), "corners"),
        ("<kml></kml>", "not GeoJSON"),
        ("[" * 100_000, "nested too deeply"),
        ({"type": "Topology", "objects": {}}, "no feature is a Polygon"),
    ],
    ids=lambda each: str(each)[-25:],
)
def test_a_mistake_is_named(zones, document, message):
    with pytest.raises(RadiofixError, match=rf"z\.geojson: .*{message}"):
        zones(document)
