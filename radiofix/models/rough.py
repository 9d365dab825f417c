"""A model with no survey: scans worked out from the APs' positions stand in wherever no real ones were taken.

They are an ordinary survey, so a model of any kind trains on them.
"""

from dataclasses import dataclass, replace
from typing import Self

import msgspec
import numpy as np
import shapely
from scipy.spatial import KDTree

from radiofix.errors import RadiofixError
from radiofix.models.estimator import Options, Training
from radiofix.models.levels import SILENT_DBM
from radiofix.models.model import Kind, Model, fit_model
from radiofix.models.pathloss import PathLoss
from radiofix.models.reception import Reception
from radiofix.signals.arrays import Float64s, Int32s, Int64s, offsets, row_of_each
from radiofix.signals.scans import NO_TIME, Scans
from radiofix.signals.survey import DEFAULT_FLOOR, Survey
from radiofix.signals.windows import MOST_SCANS, WindowSpec, natural_window
from radiofix.site.site import Site

_LEAST_APS = 3
_STOREY_M, _DEVICE_HEIGHT_M, _AP_HEIGHT_M = 3.5, 1.2, 2.5
_POINTS_BETWEEN_APS = 4
_MOST_POINTS = 5000
_SCANS_A_POINT = 8
_NEAREST_APS = 40
_MISSED = 0.05
_DEVICE_GAIN_DB = 4.5
_SURVEYED_WITHIN_M = 4.0
_LEAST_UNSURVEYED = 0.1  # a smaller share of the site is left to the real survey
# Nothing says how readings will come, so the window holds a round of receivers that report every 5 s.
_WINDOW = WindowSpec(MOST_SCANS, 5_500)


@dataclass(frozen=True)
class _Layout:
    """The a APs that have a position, and the f floors that they are on."""

    aps: tuple[str, ...]
    xyz: Float64s  # (a, 3), z above the device
    floor: Int32s  # (a,)
    floors: tuple[str, ...]
    storeys_up: Float64s  # (f, f) from one floor to another; NaN where they do not lie above each other
    spacing_m: float

    @classmethod
    def of(cls, site: Site) -> Self:
        placed = [ap for ap in site.aps.values() if ap.xy]
        with_aps = dict.fromkeys(str(ap.floor) for ap in placed)
        floors = tuple(label for label in site.floors or with_aps if label in with_aps)
        floor = np.array([floors.index(str(ap.floor)) for ap in placed], np.int32)
        xyz = np.array(
            [[*(ap.xy or ()), (_AP_HEIGHT_M if ap.z is None else ap.z) - _DEVICE_HEIGHT_M] for ap in placed]
        )
        # One radio often serves several networks, each under an id of its own.
        spots = [np.unique(xyz[floor == number, :2].round(1), axis=0) for number in range(len(floors))]
        if max(map(len, spots)) < _LEAST_APS:
            raise RadiofixError(
                f"A rough model needs the positions of at least {_LEAST_APS} APs on one floor."
            )
        gaps_m = [KDTree(each).query(each, [2])[0] for each in spots if len(each) > 1]

        # Floors have frames of their own. Those of one building whose APs overlap are taken to share one.
        outlines = [shapely.multipoints(each).envelope for each in spots]
        order = list(site.floors or floors)
        storeys_up = np.full((len(floors),) * 2, np.nan)
        for here, there in np.ndindex(storeys_up.shape):
            one_building = floors[here].rpartition("/")[0] == floors[there].rpartition("/")[0]
            if one_building and outlines[here].intersects(outlines[there]):
                storeys_up[here, there] = order.index(floors[there]) - order.index(floors[here])
        spacing_m = float(np.median(np.concatenate(gaps_m)))
        return cls(tuple(ap.id for ap in placed), xyz, floor, floors, storeys_up, spacing_m)

    def paths(self, floor: Int32s, xy: Float64s, ap: Int32s | Int64s) -> tuple[Float64s, Float64s]:
        """The distance from each place to its AP, and the floors between. NaN where that is unknown."""
        up = self.storeys_up[floor, self.floor[ap]]
        flat_m = np.linalg.norm(self.xyz[ap, :2] - xy, axis=1)
        return np.hypot(flat_m, self.xyz[ap, 2] + up * _STOREY_M), np.abs(up)


def fit_rough(site: Site, survey: Survey | None, kind: Kind, options: Options, training: Training) -> Model:
    """A model of the whole site. If the survey leaves next to none of it out, that is an ordinary model."""
    layout = _Layout.of(site)
    floor, xy = _ground(site, layout)
    loss, window, parts = PathLoss(), _WINDOW, []
    if survey is not None:
        real = _as_on_the_site(survey, site, layout)
        measured = Reception.of(real)[0]
        unsurveyed = measured.nearest(floor, xy)[0] > max(_SURVEYED_WITHIN_M, layout.spacing_m / 2)
        if unsurveyed.mean() < _LEAST_UNSURVEYED:
            return fit_model(survey, kind, options, training)
        floor, xy = floor[unsurveyed], xy[unsurveyed]
        loss, window, parts = _fitted(layout, measured, real), natural_window(real), [real]
    made_up = _synthetic(layout, loss, floor, xy, training.seed)
    defaults = {"window": window.scans, "window_seconds": window.span_ms / 1000}
    options = msgspec.structs.replace(
        options, **{k: v for k, v in defaults.items() if getattr(options, k, 0) is None}
    )
    model = fit_model(Survey.concat([*parts, made_up]), kind, options, training)
    # Errors on made-up scans say nothing of real ones, so none is promised.
    return replace(model, expected=None, synthetic=len(made_up), extra_error_m=layout.spacing_m)


def _ground(site: Site, layout: _Layout) -> tuple[Int32s, Float64s]:
    """A grid over where devices may be: among and around each floor's APs, and in its zones."""
    areas = []
    for number, label in enumerate(layout.floors):
        aps = shapely.multipoints(layout.xyz[layout.floor == number, :2])
        zones = shapely.union_all([zone.polygon for zone in site.zones if zone.floor == label])
        area = aps.convex_hull.buffer(layout.spacing_m / 4).union(zones)
        areas.append(area.intersection(aps.buffer(2 * layout.spacing_m)))
    step_m = max(layout.spacing_m / _POINTS_BETWEEN_APS, np.sqrt(shapely.area(areas).sum() / _MOST_POINTS))
    floor, points = [], []
    for number, area in enumerate(areas):
        for part in shapely.get_parts(area):
            west, south, east, north = part.bounds
            x, y = np.meshgrid(
                np.arange(west + step_m / 2, east, step_m), np.arange(south + step_m / 2, north, step_m)
            )
            inside = shapely.contains_xy(part, x, y)
            points.append(np.column_stack([x[inside], y[inside]]))
            floor.append(np.full(inside.sum(), number, np.int32))
    return np.concatenate(floor), np.concatenate(points)


def _as_on_the_site(survey: Survey, site: Site, layout: _Layout) -> Survey:
    """With the layout's floors, metres and APs. Any other AP would draw every fix to surveyed ground."""
    if survey.floors == (DEFAULT_FLOOR,) and len(layout.floors) == 1:
        survey = replace(survey, floors=layout.floors)
    if not set(survey.floors) & set(layout.floors):
        raise RadiofixError(
            f"The survey's floors ({', '.join(survey.floors)}) are not among those with APs in the site file "
            f"({', '.join(layout.floors)}). Use the same labels in both."
        )
    xy = survey.xy.copy()
    if survey.frame:
        for number, label in enumerate(survey.floors):
            if label not in site.floors or (earth := site.floors[label].earth) is None:
                raise RadiofixError(
                    f"The survey is in degrees, so the site file must give floor {label} an `earth`."
                )
            xy[survey.floor == number] = earth.to_metres(*survey.frame.to_degrees(xy[survey.floor == number]))
    floors = tuple(dict.fromkeys(layout.floors + survey.floors))
    floor = np.array([floors.index(label) for label in survey.floors], np.int32)[survey.floor]
    scans = survey.scans.numbered_from(layout.aps)
    scans = replace(scans.keeping(scans.ap < len(layout.aps)), aps=layout.aps)
    if len(scans.ap) == 0:
        raise RadiofixError("The survey hears none of the APs that the site file places. Check their ids.")
    return Survey(scans, xy, floor, floors).take(np.flatnonzero(np.diff(scans.indptr)))


def _fitted(layout: _Layout, measured: Reception, real: Survey) -> PathLoss:
    place, ap = row_of_each(measured.rate.indptr), measured.rate.indices
    entries = np.flatnonzero(measured.floor[place] < len(layout.floors))
    distance_m, floors_apart = layout.paths(
        measured.floor[place[entries]], measured.xy[place[entries]], ap[entries]
    )
    known = ~np.isnan(distance_m)
    entries = entries[known]
    level_dbm = measured.strength.data[entries].astype(np.float64) / measured.rate.data[entries] + SILENT_DBM
    weakest_dbm = min(float(np.quantile(real.scans.rssi_dbm, 0.002)), -85.0)
    return PathLoss.fit(
        ap[entries], distance_m[known], floors_apart[known], level_dbm, len(layout.aps), weakest_dbm
    )


def _synthetic(layout: _Layout, loss: PathLoss, floor: Int32s, xy: Float64s, seed: int) -> Survey:
    """Scans at each point, by louder and quieter devices."""
    rng = np.random.default_rng(seed)
    points, aps = [], []
    for number in np.unique(floor):
        rows = np.flatnonzero(floor == number)
        audible = np.flatnonzero(np.abs(layout.storeys_up[number, layout.floor]) <= 1)
        ranks = range(1, min(_NEAREST_APS, len(audible)) + 1)
        near = KDTree(layout.xyz[audible, :2]).query(xy[rows], ranks)[1]
        points.append(np.repeat(rows, near.shape[1]))
        aps.append(audible[near].ravel())
    point, ap = np.concatenate(points), np.concatenate(aps)
    mean_dbm = loss.mean_dbm(ap, *layout.paths(floor[point], xy[point], ap))

    scan = (point * _SCANS_A_POINT + np.arange(_SCANS_A_POINT)[:, None]).ravel()
    count = len(xy) * _SCANS_A_POINT
    # Every point gets the same spread of levels, or some would be loud and others quiet by chance.
    gain_db = np.tile(np.linspace(-_DEVICE_GAIN_DB, _DEVICE_GAIN_DB, _SCANS_A_POINT), len(xy))
    rssi_dbm = (
        np.tile(mean_dbm, _SCANS_A_POINT) + gain_db[scan] + rng.normal(0, loss.scatter_db / 2, len(scan))
    )
    heard = np.flatnonzero((rssi_dbm >= loss.weakest_dbm) & (rng.random(len(scan)) >= _MISSED))
    heard = heard[np.argsort(scan[heard], kind="stable")]
    scans = Scans(
        device=np.full(count, "", object),
        time_ms=np.full(count, NO_TIME),
        heading_deg=np.full(count, np.nan, np.float32),
        indptr=offsets(np.bincount(scan[heard], minlength=count)),
        ap=np.tile(ap, _SCANS_A_POINT)[heard].astype(np.int32),
        rssi_dbm=np.minimum(rssi_dbm[heard].round(), -1).astype(np.float32),
        aps=layout.aps,
    )
    point = np.arange(count) // _SCANS_A_POINT
    made_up = Survey(scans, xy[point], floor[point], layout.floors)
    return made_up.take(np.flatnonzero(np.diff(scans.indptr)))
