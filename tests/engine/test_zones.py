import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.zones import delays_s, false_events
from radiofix.engine import zones
from radiofix.engine.admission import Steps
from radiofix.models.estimator import Training
from radiofix.models.kinds import DEFAULT_KIND
from radiofix.models.model import fit_model
from radiofix.simulator import BLE, grid_survey, office
from radiofix.site.site import Zone

WARD = Zone("ward", "1", shapely.box(0, 0, 40, 10))
ROOM = Zone("room", "1", shapely.box(20, 0, 30, 10))
ABOVE = Zone("theatre", "2", shapely.box(0, 0, 40, 10))


def walk(site_zones, path, floors=None, accuracy_m=3.0, places=None, advances=True):
    """One fix a second along `path`: each one's zone, and the events as (second, type, zone)."""
    names, shapes = zones.lay_out(site_zones)
    count, rows = len(path), np.arange(len(path))
    named, crossings = zones.cross(
        np.zeros(2, zones.PLACE) if places is None else places,
        Steps(rows, 0 * rows, 1000 * (rows + 1), np.full(count, advances), np.zeros(count, bool), 0 * rows),
        np.array([zones.key_of(floor) for floor in floors or "1" * count]),
        np.array(path, float),
        np.full(count, accuracy_m, np.float32),
        shapes,
    )
    events = [(each.row, zones.EVENT_TYPES[each.type], names[each.zone]) for each in crossings]
    return [[*names, None][zone] for zone in named], events


@given(x=st.floats(-2, 24), y=st.floats(-2, 12))
def test_a_first_fix_is_in_the_zone_that_shapely_says(x, y):
    courtyard = shapely.Polygon(
        [(0, 0), (10, 0), (12, 6), (5, 10), (0, 7)], [[(3, 3), (6, 3), (6, 6), (3, 6)]]
    )
    area = shapely.union(courtyard, shapely.box(15, 2, 22, 8))
    [name], _ = walk([Zone("odd", "1", area)], [(x, y)])
    if area.boundary.distance(shapely.Point(x, y)) > 1e-6:
        assert (name == "odd") == shapely.contains_xy(area, x, y)


def test_a_room_inside_a_ward_is_entered_without_leaving_the_ward():
    names, events = walk([WARD, ROOM, ABOVE], [(10 + 1.2 * second, 5) for second in range(32)])
    assert [event[1:] for event in events] == [
        ("enter", "ward"),
        ("enter", "room"),
        ("exit", "room"),
        ("exit", "ward"),
    ]
    for (second, _, _), edge_x in zip(events[1:], (20, 30, 40), strict=True):
        assert 0 < second - (edge_x - 10) / 1.2 <= 4
    assert [names[second] for second in (0, 14, 23, 31)] == ["ward", "room", "ward", None]


def test_jitter_across_an_edge_is_no_crossing():
    jitter = np.random.default_rng(0).uniform(-0.75, 0.75, 600)  # a quarter of the accuracy each way
    _, events = walk([ROOM], [(19.9, 5), *((20 + off, 5) for off in jitter)])
    assert events == []


def test_a_zone_smaller_than_the_error_can_still_be_entered():
    cupboard = Zone("cupboard", "1", shapely.box(0, 0, 2, 2))
    names, _ = walk([cupboard], [(5, 1)] + [(1, 1)] * 20, accuracy_m=5)
    assert names[-1] == "cupboard"


def test_a_change_of_floor_changes_zone_at_once():
    names, events = walk([WARD, ABOVE], [(5, 5)] * 2, floors="12")
    assert names == ["ward", "theatre"]
    assert sorted(events[1:]) == [(1, "enter", "theatre"), (1, "exit", "ward")]


@pytest.mark.parametrize("site_zones", [[WARD, ROOM], [WARD]], ids=["same site", "the room was removed"])
def test_provisional_fixes_and_edits_of_the_site_make_no_events(site_zones):
    places = np.zeros(2, zones.PLACE)
    walk([WARD, ROOM], [(25, 5)], places=places)
    names, events = walk(site_zones, [(90, 5)] * 5, places=places, advances=False)
    assert (names[-1], events) == (site_zones[-1].name, [])
    assert walk(site_zones, [(25, 5)], places=places)[1] == []


def test_a_device_that_lingered_by_an_edge_must_go_deeper_than_one_that_walks_up():
    arriving, lingering = [(10 + 1.2 * second, 5) for second in range(9)], [(19.6, 5)] * 9
    assert walk([ROOM], arriving + [(21, 5)] * 3)[0][-1] == "room"
    assert walk([ROOM], lingering + [(21, 5)] * 60)[0][-1] is None
    assert walk([ROOM], lingering + [(22, 5)] * 3)[0][-1] == "room"


def test_tags_through_the_default_model_and_tracker_make_few_false_events_and_few_late_ones():
    world, rng = office(BLE, seed=7), np.random.default_rng(7)
    model = fit_model(grid_survey(world), DEFAULT_KIND, {}, Training())
    assert false_events(model, world, rng) < 1
    assert np.mean(delays_s(model, world, rng) <= 5) > 0.98
