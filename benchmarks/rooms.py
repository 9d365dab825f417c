"""How often a fix names the right room, on the real sites cut into rooms: `python -m benchmarks.rooms`.

The peer is scikit-learn's extra trees, trained on room labels, with its probabilities smoothed over time. Its
time constant is picked on the test set itself, which flatters it.
"""

from itertools import pairwise, product
from pathlib import Path

import click
import numpy as np
import polars as pl
import shapely
from sklearn.ensemble import ExtraTreesClassifier

from benchmarks.motion import model_of, read_part
from radiofix.models.kinds import DEFAULT_KIND
from radiofix.offline.baselines import Baselines, levels
from radiofix.offline.locating import locate_scans
from radiofix.signals.survey import Survey
from radiofix.site.site import Site, Zone

SITES = ("office-ble", "library", "flat-ble", "ncepu")
_SIDES_M = {"3 m": (3, 3), "4 m": (4, 4), "5 m": (5, 5), "Mixed": (3, 5)}
_SMOOTHING_S = (0.01, 1, 2, 4, 8)


def rooms_over(survey: Survey, sides_m: tuple[float, float], seed: int) -> list[Zone]:
    """A grid over each floor, whose rows and columns have widths between `sides_m`."""
    rng, zones = np.random.default_rng(seed), []
    for number, floor in enumerate(survey.floors):
        xy, edges = survey.xy[survey.floor == number], []
        for least, most in zip(xy.min(axis=0) - 0.5, xy.max(axis=0) + 0.5, strict=True):
            lines = least - rng.uniform(0, sides_m[0]) + np.append(0, rng.uniform(*sides_m, 500).cumsum())
            edges.append(pairwise(lines[: np.searchsorted(lines, most) + 1]))
        for (west, east), (south, north) in product(*edges):
            zones.append(Zone(str(len(zones)), floor, shapely.box(west, south, east, north)))
    return zones


def rooms_at(zones: list[Zone], xy: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """-1 in none."""
    room = np.full(len(xy), -1)
    for number, zone in enumerate(zones):
        room[shapely.contains_xy(zone.polygon, *xy.T) & (floor == zone.floor)] = number
    return room


def true_rooms(zones: list[Zone], truth: Survey) -> np.ndarray:
    return rooms_at(zones, truth.xy, np.array(truth.floors)[truth.floor])


def peer_hits(baselines: Baselines, zones: list[Zone]) -> list[float]:
    """For each time constant."""
    known, asked = levels(baselines.fingerprints).toarray(), levels(baselines.queries).toarray()
    trees = ExtraTreesClassifier(100, max_features=0.3, random_state=0)
    trees.fit(known, true_rooms(zones, baselines.survey)[baselines.rows])
    scans, truth, hits = baselines.test.scans, true_rooms(zones, baselines.test), []
    chances = pl.DataFrame(trees.predict_proba(asked), orient="row")
    table = chances.with_columns(device=pl.Series(scans.device.tolist()), ms=scans.time_ms)
    for seconds in _SMOOTHING_S:
        mean = pl.col(chances.columns).ewm_mean_by("ms", half_life=f"{round(693 * seconds)}i").over("device")
        hits.append(np.mean(trees.classes_[table.select(mean).to_numpy().argmax(axis=1)] == truth))
    return hits


@click.command(help=__doc__)
@click.option("--model", "kind", default=DEFAULT_KIND)
@click.option("--models", type=click.Path(path_type=Path), help="Read each from this folder/SITE/KIND.")
@click.argument("sites", nargs=-1)
def main(kind: str, models: Path | None, sites: tuple[str, ...]) -> None:
    print("| Site | Rooms | `zone` | Under x, y | Extra trees | Mean `zone_probability` | Null in a room |")
    print("|---" * 7 + "|")
    for name in sites or SITES:
        model, survey, test = model_of(name, kind, models), read_part(name, "survey"), read_part(name, "test")
        baselines = Baselines.of(survey, test)
        for seed, (rooms, sides_m) in enumerate(_SIDES_M.items()):
            zones = rooms_over(survey, sides_m, seed)
            fixes = locate_scans(model, test.scans, site=Site(zones=tuple(zones))).fixes
            named, truth = fixes["zone"].cast(pl.Int64).fill_null(-1).to_numpy(), true_rooms(zones, test)
            under = rooms_at(zones, fixes.select("x", "y").to_numpy(), fixes["floor"].to_numpy())
            shares = np.mean(named == truth), np.mean(under == truth), max(peer_hits(baselines, zones))
            shares += fixes["zone_probability"].mean(), np.mean((named < 0) & (under >= 0))
            print(f"| `{name}` | {rooms} |", *(f"{share:.1%} |" for share in shares), flush=True)


if __name__ == "__main__":
    main()
