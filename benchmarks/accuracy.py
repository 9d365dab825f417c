"""Every model beside its peers on the real sites, with default settings: `python -m benchmarks.accuracy`.

The best peer is picked on the test set itself, which flatters it: the lowest mean error among plain and
weighted kNN and scikit-learn's extra trees, each with and without exponential smoothing.
"""

import time
from pathlib import Path

import click
import numpy as np
import polars as pl
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

import radiofix
from radiofix.models.kinds import KINDS
from radiofix.offline.baselines import Baselines, levels
from radiofix.offline.scoring import Evaluation, score
from radiofix.tables import read_survey

SITES_FOLDER = Path(__file__).parents[2] / "shared" / "data" / "sites"
SITES = ("library", "campus", "tampere", "office-ble", "mall")
_TREES = 100
_SMOOTHING_SECONDS = (1, 2, 4, 8)


def peers(baselines: Baselines, knns: list[Evaluation]) -> list[Evaluation]:
    """`knns` and extra trees, each also smoothed with several time constants."""
    survey, rows = baselines.survey, baselines.rows
    known, asked = levels(baselines.fingerprints).toarray(), levels(baselines.queries).toarray()
    options = {
        "n_estimators": _TREES,
        "max_features": 0.3 if known.shape[1] < 1000 else "sqrt",
        "random_state": 0,
    }
    xy = ExtraTreesRegressor(**options).fit(known, survey.xy[rows]).predict(asked)
    floor = ExtraTreesClassifier(_TREES, random_state=0).fit(known, survey.floor[rows]).predict(asked)
    plain = [*knns, baselines.scored("extra trees", xy, floor)]

    def smoothed(peer: Evaluation, seconds: int) -> Evaluation:
        mean = pl.col("x", "y").ewm_mean_by("time", half_life=f"{round(1000 * np.log(2) * seconds)}i")
        return score(
            f"{peer.name}, smoothed", peer.errors.with_columns(mean.over("device")), baselines.test, survey
        )

    return plain + [smoothed(peer, seconds) for peer in plain for seconds in _SMOOTHING_SECONDS]


@click.command(help=__doc__)
@click.option("--site", "sites", multiple=True, default=(*SITES, "library-heading"))
@click.option("--model", "kinds", multiple=True, type=click.Choice(list(KINDS)), default=tuple(KINDS))
def main(sites: tuple[str, ...], kinds: tuple[str, ...]) -> None:
    if not SITES_FOLDER.is_dir():
        raise click.ClickException(f"The real surveys are not in {SITES_FOLDER}")
    print("Mean error in metres (floor hits, truths inside the 90% circle)\n")
    print(
        f"| Site | {' | '.join(f'`{kind}`' for kind in kinds)} | 9-NN | Best peer | Peers' best floor hits |"
    )
    print("|---" * (len(kinds) + 4) + "|")
    ratios, began = [], time.monotonic()
    for site in sites:
        survey, test = SITES_FOLDER / site / "survey.parquet", SITES_FOLDER / site / "test.parquet"
        results = radiofix.compare(survey, test, models=kinds)
        ours, knns = results[: len(kinds)], results[len(kinds) :]
        others = peers(Baselines.of(read_survey(survey), read_survey(test)), knns)
        best = min(others, key=lambda peer: peer.mean_error_m)
        cells = [f"{each.mean_error_m:.2f} ({each.floor_hits:.1%}, {each.coverage:.0%})" for each in ours]
        cells += [f"{peer.mean_error_m:.2f}" for peer in knns if peer.name == "9-NN"]
        cells += [f"{best.mean_error_m:.2f} ({best.name})", f"{max(peer.floor_hits for peer in others):.1%}"]
        print(f"| `{site}` | {' | '.join(cells)} |", flush=True)
        if site in SITES:
            ratios.append([each.mean_error_m / best.mean_error_m for each in ours])
    if ratios:
        means = " | ".join(f"{ratio:.3f}" for ratio in np.exp(np.log(ratios).mean(axis=0)))
        print(f"| Geometric mean of ours over the best peer, {len(ratios)} sites | {means} | | | |")
    print(f"\nTook {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
