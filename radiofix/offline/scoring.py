"""Fixes against the truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import shapely

from radiofix.models.model import Model
from radiofix.offline.locating import locate_scans
from radiofix.signals.scans import NO_TIME
from radiofix.signals.survey import DEFAULT_FLOOR, Survey
from radiofix.site.site import Site, Zone


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Errors are horizontal metres per test scan, whichever floor was chosen."""

    name: str
    mean_error_m: float
    median_error_m: float
    p75_error_m: float
    p90_error_m: float
    floor_hits: float | None  # a share of the scans; None where the test names none of the survey's floors
    coverage: float | None  # the share of fixes whose circle holds the truth; None where there are no circles
    scans: int
    scans_without_fix: int  # scored at the device's last fix, or else the survey's centre
    # One row per scan: device, time, true_x, true_y, true_floor, x, y, floor, accuracy, error.
    # With zones, also true_zone, zone and room_hit.
    errors: pl.DataFrame
    room_hits: float | None = None  # a share of the scans taken in a zone; None where there are none
    survey_share: float = 0.0  # of the test's scans, that repeat the survey
    baseline: "Evaluation | None" = None  # set, with the verdict, where a report is written
    verdict: str = ""

    def summary(self) -> dict[str, Any]:
        """The name and the figures."""
        return {
            name: each for name, each in vars(self).items() if name not in ("errors", "baseline", "verdict")
        }

    def cells(self) -> dict[str, str]:
        """A row of a table for people, by heading."""
        return {
            "Model": self.name,
            "Mean, m": f"{self.mean_error_m:.2f}",
            "Median, m": f"{self.median_error_m:.2f}",
            "90%, m": f"{self.p90_error_m:.2f}",
            "Floor": "" if self.floor_hits is None else f"{self.floor_hits:.1%}",
            **({} if self.room_hits is None else {"Room": f"{self.room_hits:.1%}"}),
            "In circle": "" if self.coverage is None else f"{self.coverage:.1%}",
            "No fix": f"{self.scans_without_fix:,}",
        }

    def __repr__(self) -> str:
        floors = "" if self.floor_hits is None else f", floor hits {self.floor_hits:.1%}"
        rooms = "" if self.room_hits is None else f", room hits {self.room_hits:.1%}"
        missed = f", no fix for {self.scans_without_fix:,} of {self.scans:,}" * bool(self.scans_without_fix)
        return f"<{self.name}: mean error {self.mean_error_m:.2f} m{floors}{rooms}{missed}>"


def score_model(model: Model, test: Survey, *, site: Site | None = None, **how: Any) -> Evaluation:
    """Runs the test scans through the engine, as `locate` and the worker do. `how` is for `locate_scans`."""
    site = site or Site()
    fixes = locate_scans(model, test.scans, site=site, **how).fixes
    return score(model.kind, fixes, on_plans(test, site), on_plans(model.survey, site), site.zones)


def on_plans(scans: Survey, site: Site) -> Survey:
    """In the metres of the fixes: a table in degrees takes those of the site's placed floors."""
    if scans.frame is None:
        return scans
    xy = scans.xy.copy()
    for number, label in enumerate(scans.floors):
        if label in site.floors and (earth := site.floors[label].earth):
            xy[scans.floor == number] = earth.to_metres(*scans.frame.to_degrees(xy[scans.floor == number]))
    return replace(scans, xy=xy)


def score(
    name: str, fixes: pl.DataFrame, test: Survey, survey: Survey, zones: Sequence[Zone] = ()
) -> Evaluation:
    """`fixes` has x, y, floor and accuracy for each test scan, null where there is none."""
    scans, centre = test.scans, survey.xy.mean(axis=0)
    truth = pl.DataFrame(
        {
            "device": pl.Series(scans.device.tolist(), dtype=pl.String).replace("", None),
            "time": pl.Series(scans.time_ms).replace(NO_TIME, None),
            "true_x": test.xy[:, 0],
            "true_y": test.xy[:, 1],
            "true_floor": pl.Series(test.floors).gather(test.floor),
        }
    )
    tracked = pl.col("device").is_not_null() & pl.col("time").is_not_null()

    def off_by(axis: str, fallback: float) -> pl.Expr:
        last = pl.col(axis).forward_fill().over("device", order_by="time")
        return pl.coalesce(axis, pl.when(tracked).then(last), fallback) - pl.col(f"true_{axis}")

    errors = truth.hstack(fixes.select("x", "y", "floor", "accuracy")).with_columns(
        error=(off_by("x", centre[0]) ** 2 + off_by("y", centre[1]) ** 2).sqrt()
    )
    error_m = errors["error"].to_numpy()
    median, p75, p90 = np.quantile(error_m, [0.5, 0.75, 0.9]).tolist()
    one_floor = one_unnamed_floor(survey, test)
    right_floor = errors["floor"].is_not_null() if one_floor else errors["floor"] == errors["true_floor"]
    if zones:
        errors = _with_rooms(errors, fixes.get_column("zone", default=None), zones)
    return Evaluation(
        name=name,
        mean_error_m=float(error_m.mean()),
        median_error_m=median,
        p75_error_m=p75,
        p90_error_m=p90,
        floor_hits=int(right_floor.sum()) / len(test) if floors_compare(survey, test) else None,
        coverage=errors.select((pl.col("error") <= pl.col("accuracy")).mean()).item(),
        scans=len(test),
        scans_without_fix=errors["x"].null_count(),
        errors=errors,
        room_hits=errors.select(pl.mean("room_hit")).item() if zones else None,
    )


def _with_rooms(errors: pl.DataFrame, named: pl.Series | None, zones: Sequence[Zone]) -> pl.DataFrame:
    """A method that names no zone is taken to name the one under its position."""
    true_zone = _zones_at(errors.select("true_floor", "true_x", "true_y"), zones)
    zone = _zones_at(errors.select("floor", "x", "y"), zones) if named is None else named
    hit = (zone == true_zone) & (errors["floor"] == errors["true_floor"])
    return errors.with_columns(
        true_zone=true_zone, zone=zone, room_hit=hit.fill_null(False).set(true_zone.is_null(), None)
    )


def _zones_at(places: pl.DataFrame, zones: Sequence[Zone]) -> pl.Series:
    """The smallest zone at each floor, x and y."""
    zones = sorted(zones, key=lambda zone: zone.polygon.area)
    floor, x, y = (column.to_numpy() for column in places)
    point, zone = shapely.STRtree([each.polygon for each in zones]).query(shapely.points(x, y), "intersects")
    right_floor = np.array([each.floor for each in zones], object)[zone] == floor[point]
    smallest = np.full(len(places), len(zones))
    np.minimum.at(smallest, point[right_floor], zone[right_floor])
    return pl.Series([*(each.name for each in zones), None]).gather(smallest)


def floors_compare(survey: Survey, test: Survey) -> bool:
    """Not if the test leaves its floors out, or labels them in another way: `L1` for `1`."""
    return one_unnamed_floor(survey, test) or not set(survey.floors).isdisjoint(test.floors)


def one_unnamed_floor(survey: Survey, test: Survey) -> bool:
    """A survey or test of one floor often leaves it unnamed."""
    return len(survey.floors) == len(test.floors) == 1 and DEFAULT_FLOOR in survey.floors + test.floors
