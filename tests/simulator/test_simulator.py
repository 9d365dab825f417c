import json
from dataclasses import replace

import numpy as np
import pytest
import shapely

from radiofix.signals.wire import encode_scans
from radiofix.simulator import (
    BLE,
    START_MS,
    Crowd,
    encode_reports,
    grid_survey,
    hospital,
    office,
    paper_room,
    survey_at,
    write_site,
)
from radiofix.site.site import read_site


def levels_at(world, xy, floor=0):
    xy = np.atleast_2d(xy)
    return world.mean_levels(xy, np.full(len(xy), floor, np.int32))


def test_the_papers_room_follows_its_first_equation():
    room = paper_room(wall_db=2.0)
    distance_m = np.sqrt(12**2 + 7**2 + 1.5**2)
    # From (12, 7) to the corner: the partitions at x = 10, x = 5 and y = 5.
    assert levels_at(room, [12, 7])[0, 0] == pytest.approx(-59 - 20 * np.log10(distance_m) - 3 * 2.0)
    capped = room.with_radio(most_walls=2)
    assert levels_at(capped, [12, 7])[0, 0] == pytest.approx(-59 - 20 * np.log10(distance_m) - 2 * 2.0)


def test_walls_are_counted_as_geometry_counts_them():
    world = office().with_radio(most_walls=99, weakest_dbm=-500)
    walls = shapely.union_all(shapely.boundary(shapely.box(*world.buildings[0].rooms.T)))
    places = np.random.default_rng(0).uniform(0, world.buildings[0].size_m, (40, 2))
    world = replace(world, ap_xy=world.ap_xy + 0.013)  # off the walls
    counted = levels_at(world.with_radio(wall_db=0), places) - levels_at(world.with_radio(wall_db=1), places)
    crossings = [[shapely.LineString([xy, ap]).intersection(walls) for ap in world.ap_xy] for xy in places]
    expected = shapely.get_num_coordinates(crossings)
    assert expected.max() > 5
    np.testing.assert_array_equal(counted.round(), expected)


def test_shadowing_is_smooth_and_as_strong_as_stated():
    world = office().with_radio(weakest_dbm=-500)
    places = np.random.default_rng(0).uniform(0, 20, (400, 2))

    def shadowing(xy):
        return (levels_at(world, xy) - levels_at(world.with_radio(shadowing_db=0), xy)).ravel()

    here = shadowing(places)
    assert here.std() == pytest.approx(world.radio.shadowing_db, rel=0.15)
    correlations = [np.corrcoef(here, shadowing(places + np.array([m, 0])))[0, 1] for m in (0.3, 3, 15)]
    assert correlations == pytest.approx([1, 0.5, 0], abs=0.1)


def test_a_seed_fixes_everything(small_world):
    def messages(seed):
        world = office(seed=seed)
        walks = Crowd(world, 5).between(START_MS, START_MS + 3000)
        return encode_scans(walks.scans) + encode_scans(grid_survey(world, 10, scans=1).scans)

    assert messages(1) == messages(1) != messages(2)


def test_an_ap_can_die_weaken_or_move(small_world):
    ap = small_world.aps[0]

    def heard(world, xy):
        scans = survey_at(world, xy, scans=200).scans
        return scans.rssi_dbm[scans.ap == 0]

    under_it, far_corner = small_world.ap_xy[0], (28.0, 13.0)
    assert len(heard(small_world.without([ap]), under_it)) == 0
    weakened = heard(small_world.with_gain([ap], -10), under_it)
    assert weakened.mean() == pytest.approx(heard(small_world, under_it).mean() - 10, abs=1)
    moved = small_world.with_moved(ap, far_corner)
    assert heard(moved, far_corner).mean() > heard(moved, under_it).mean() + 20


def test_walkers_keep_a_walking_pace_and_use_the_doors():
    world = office()
    building, crowd = world.buildings[0], Crowd(world, 20)
    times_ms = START_MS + np.arange(0, 600_000, 200)
    walls = shapely.union_all(shapely.boundary(shapely.box(*building.rooms.T)))
    solid = walls.difference(shapely.multipoints(building.doors()[0]).buffer(0.5))
    floors_visited = []
    for number in range(20):
        xy, floor = crowd.truth(np.full(len(times_ms), number), times_ms)
        step_m = np.linalg.norm(np.diff(xy, axis=0), axis=1)
        assert (step_m.sum() > 100) if number < 10 else (step_m.sum() == 0)
        assert step_m.max() < 1.41 * 0.2
        assert not shapely.LineString(xy).intersects(solid)
        floors_visited.append(len(set(floor)))
    assert max(floors_visited) == 2


def test_each_device_scans_once_a_period_however_time_is_cut(small_world):
    crowd = Crowd(small_world, 50, period_ms=700)
    whole = crowd.between(START_MS, START_MS + 7000)
    parts = [crowd.between(start, start + 250) for start in range(START_MS, START_MS + 7000, 250)]
    assert len(whole) == 500
    np.testing.assert_array_equal(whole.scans.time_ms, np.concatenate([p.scans.time_ms for p in parts]))
    np.testing.assert_array_equal(whole.xy, np.concatenate([p.xy for p in parts]))


def test_buildings_do_not_hear_each_other():
    world = hospital()
    walks = Crowd(world, 200).between(START_MS, START_MS + 1000)
    assert set(walks.floor) == set(range(8))
    scan_floor = np.repeat(walks.floor, np.diff(walks.scans.indptr))
    np.testing.assert_array_equal(scan_floor // 4, world.ap_floor[walks.scans.ap] // 4)


def test_reports_carry_every_reading_of_the_tags():
    scans = Crowd(office(BLE), 100, name="tag").between(START_MS, START_MS + 1000).scans
    receivers, messages = encode_reports(scans)
    reports = list(map(json.loads, messages))
    assert receivers == [report["receiver"] for report in reports]
    reported = {(tag, r["receiver"], dbm) for r in reports for tag, dbm in r["rssi"].items()}
    scanned = {
        (s["device"], *pair) for s in map(json.loads, encode_scans(scans)) for pair in s["rssi"].items()
    }
    assert reported == scanned


def test_the_site_file_describes_the_world(tmp_path):
    wifi, ble = hospital(), hospital(BLE)
    site = read_site(write_site(tmp_path, [wifi, ble], {"tag-1": 'pump "1"'}))
    assert tuple(site.floors) == wifi.floors
    assert all(floor.plan.image.is_file() for floor in site.floors.values())
    assert set(site.aps) == {*wifi.aps, *ble.aps}
    assert site.aps[ble.aps[-1]].xy == tuple(ble.ap_xy[-1])
    assert site.aps[ble.aps[-1]].floor == "west/4"
    assert sum(zone.polygon.area for zone in site.zones) == 8 * 72 * 36
    assert site.names == {"tag-1": 'pump "1"'}


def test_the_small_survey_is_good_enough_to_locate_by(knn_folder, small_walks):
    from radiofix.models.folder import load_model
    from radiofix.signals.windows import survey_windows

    model = load_model(knn_folder)
    estimates = model.estimate(survey_windows(small_walks, model.window))
    floor = estimates.floor_probability.argmax(axis=1)
    assert (floor == small_walks.floor).mean() > 0.9
    assert np.linalg.norm(estimates.xy[np.arange(len(floor)), floor] - small_walks.xy, axis=1).mean() < 4


def test_walkers_keep_to_the_walkable_ground_and_their_odometers_follow_them():
    world = office()
    crowd = Crowd(world, 20, motion=True)
    walks = crowd.between(START_MS, START_MS + 600_000)
    assert shapely.contains_xy(world.buildings[0].walkable(), *walks.xy.T).all()
    moved, read = (np.diff(each.reshape(600, 20, 2), axis=0) for each in (walks.xy, walks.scans.odometer_m))
    assert 0.05 < np.linalg.norm(read - moved, axis=2).sum() / np.linalg.norm(moved, axis=2).sum() < 0.2
    np.testing.assert_array_equal(walks.scans.moving[20:], moved.any(axis=2).ravel())
    later = crowd.between(START_MS + 599_000, START_MS + 600_000)
    np.testing.assert_array_equal(later.scans.odometer_m, walks.scans.odometer_m[-20:])
