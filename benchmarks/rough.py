"""Models from AP positions alone, and with part of a survey: `python -m benchmarks.rough`."""

import json

import click
import numpy as np

from benchmarks.accuracy import SITES_FOLDER
from radiofix.models.estimator import Training
from radiofix.models.kinds import DEFAULT_KIND, KINDS
from radiofix.models.model import parse_options
from radiofix.models.rough import fit_rough
from radiofix.offline.scoring import score_model
from radiofix.signals.ids import ap_id
from radiofix.signals.survey import DEFAULT_FLOOR, Survey
from radiofix.simulator import BLE, START_MS, WIFI, Crowd, Radio, grid_survey, office
from radiofix.site.site import Ap, Site
from radiofix.tables import read_survey


def office_ble() -> tuple[Site, Survey, Survey]:
    """The site, its survey and its test."""
    listing = (SITES_FOLDER.parent / "plans" / "office-ble" / "tetam.dev").read_text().splitlines()[0]
    receivers = json.loads(listing.removeprefix("Dongles:"))
    aps = {
        ap_id(mac): Ap(ap_id(mac), name, DEFAULT_FLOOR, (x, y), z)
        for mac, ((x, y, z), _, name) in receivers.items()
    }
    survey, test = (
        read_survey(SITES_FOLDER / "office-ble" / f"{name}.parquet") for name in ("survey", "test")
    )
    return Site(aps=aps), survey, test


def simulated(radio: Radio) -> tuple[Site, Survey, Survey]:
    world = office(radio)
    placed = zip(world.aps, world.ap_floor, world.ap_xy.tolist(), strict=True)
    site = Site(aps={ap: Ap(ap, ap, world.floors[floor], (x, y)) for ap, floor, (x, y) in placed})
    return site, grid_survey(world), Crowd(world, 100, seed=1).between(START_MS, START_MS + 60_000)


@click.command(help=__doc__)
@click.option("--model", "kind", type=click.Choice(list(KINDS)), default=DEFAULT_KIND)
def main(kind: str) -> None:
    sites = {"Simulated office, phones": simulated(WIFI), "Simulated office, tags": simulated(BLE)}
    if SITES_FOLDER.is_dir():
        sites = {"`office-ble`": office_ble()} | sites
    print("Mean error in metres (truths inside the 90% circle)\n")
    print("| Site | No survey | Western third surveyed | All surveyed |\n|---|---|---|---|")
    for name, (site, survey, test) in sites.items():
        west = survey.take(np.flatnonzero(survey.xy[:, 0] < np.quantile(survey.xy[:, 0], 1 / 3)))
        models = (
            fit_rough(site, each, kind, parse_options(kind, {}), Training()) for each in (None, west, survey)
        )
        scores = (score_model(model, test) for model in models)
        print(
            f"| {name} | {' | '.join(f'{s.mean_error_m:.2f} ({s.coverage:.0%})' for s in scores)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
