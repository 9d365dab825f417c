"""What adapting wins back on real data: `python -m benchmarks.adapt`.

The UJI Library's month-2 survey is adapted month by month from the unlabelled trn01 and tst01 scans, and
scored on tst02 to tst05. On other sites some APs get new ids in the test scans: the model adapts on one half
of the devices and is scored on the other.
"""

import time
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

import radiofix
from benchmarks.accuracy import SITES_FOLDER
from radiofix.models.estimator import Training
from radiofix.models.kinds import DEFAULT_KIND, KINDS
from radiofix.models.model import Model, fit_model
from radiofix.offline.adapt import Declined
from radiofix.offline.baselines import Baselines
from radiofix.offline.scoring import score_model
from radiofix.signals.scans import Scans
from radiofix.signals.survey import Survey
from radiofix.tables import read_survey
from radiofix.upkeep.adapt.traffic import device_numbers

LIBRARY = SITES_FOLDER.parent / "originals" / "uji-library.tar.xz"
SURVEYED, JUMP, MONTHS = 2, 18, range(3, 26)
RENAMED_SHARE = 0.3
LINES = {
    "Stale 9-NN": {"color": "#999999", "linestyle": ":"},
    "Fresh 9-NN": {"color": "#999999", "linestyle": "--"},
    "Stale": {"color": "#d55e00"},
    "Fresh": {"color": "#009e73"},
    "Adapted": {"color": "#0072b2", "linewidth": 2.5},
}


def adapted(model: Model, scans: Scans) -> Model:
    try:
        return radiofix.adapt(model, scans).model
    except Declined:
        return model


def error_m(model: Model, test: Survey) -> float:
    return score_model(model, test).mean_error_m


def library(kind: str, plot: Path | None) -> None:
    everything = read_survey(LIBRARY / "*" / "t??0[1-5]")

    def sets(month: int, *names: str) -> Survey:
        wanted = [f"m{month:02}-{name}" for name in names]
        return everything.take(np.flatnonzero(np.isin(everything.scans.device.astype(str), wanted)))

    stale = model = fit_model(sets(SURVEYED, "trn01"), kind, {}, Training())
    errors_m: dict[int, dict[str, float]] = {}
    print(f"| Month | {' | '.join(LINES)} |\n" + "|---" * (len(LINES) + 1) + "|")
    for month in range(1, MONTHS.stop):
        test = sets(month, "tst02", "tst03", "tst04", "tst05")
        fresh = fit_model(sets(month, "trn01"), kind, {}, Training())
        if month in MONTHS:
            model = adapted(model, sets(month, "trn01", "tst01").scans)
        if month == JUMP:
            jump_m = error_m(adapted(stale, sets(month, "trn01", "tst01").scans), test)
        plain_m = [Baselines.of(each.survey, test).plain(9).mean_error_m for each in (stale, fresh)]
        errors_m[month] = dict(
            zip(LINES, plain_m + [error_m(each, test) for each in (stale, fresh, model)], strict=True)
        )
        print(f"| {month} | {' | '.join(f'{each:.2f}' for each in errors_m[month].values())} |", flush=True)

    late_m = {line: np.mean([errors_m[month][line] for month in range(13, 26)]) for line in LINES}
    print(f"| 13-25 | {' | '.join(f'{each:.2f}' for each in late_m.values())} |\n")
    worst = max(errors_m[month]["Adapted"] / errors_m[month]["Stale"] for month in MONTHS)
    print(f"Months 13-25, adapted against fresh: {late_m['Adapted'] / late_m['Fresh'] - 1:+.1%}")
    print(f"Worst month against stale: {worst - 1:+.1%}")
    print(f"One jump from month {SURVEYED} to month {JUMP}: {jump_m:.2f} m\n")
    if plot:
        draw(errors_m, plot)


def draw(errors_m: dict[int, dict[str, float]], file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    axes = Figure(figsize=(8, 3.8), layout="constrained").subplots()
    for line, style in LINES.items():
        axes.plot(list(errors_m), [month[line] for month in errors_m.values()], label=line, **style)
    axes.set(xlabel="Month", ylabel="Mean error, m", xlim=(1, 25), xticks=range(1, 26, 2))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "radiofix"}):
        axes.figure.savefig(file, metadata={"Date": None})


def renamed(kind: str, site: str, draws: int) -> None:
    model = radiofix.train(SITES_FOLDER / site / "survey.parquet", model=kind)
    test = read_survey(SITES_FOLDER / site / "test.parquet")
    device = device_numbers(test.scans)
    half = np.random.default_rng(0).permutation(device.max() + 1)[device] % 2
    first, second = np.flatnonzero(half == 0), np.flatnonzero(half == 1)
    results = []
    for draw_number in range(draws):
        order = np.random.default_rng(draw_number).permutation(len(test.scans.aps))
        aps = tuple(
            f"new-{n}" if n < RENAMED_SHARE * len(order) else ap
            for n, ap in zip(order, test.scans.aps, strict=True)
        )
        live = replace(test, scans=replace(test.scans, aps=aps))
        began = time.process_time()
        new = adapted(model, live.take(first).scans)
        spent_s = time.process_time() - began
        results.append([error_m(model, live.take(second)), error_m(new, live.take(second)), spent_s])
    clean_m, (stale_m, adapted_m, spent_s) = error_m(model, test.take(second)), np.mean(results, axis=0)
    won = (stale_m - adapted_m) / (stale_m - clean_m)
    print(
        f"| `{site}` | {clean_m:.2f} | {stale_m:.2f} | {adapted_m:.2f} | {won:.0%} | {spent_s:.0f} |",
        flush=True,
    )


@click.command(help=__doc__)
@click.option("--model", "kind", type=click.Choice(list(KINDS)), default=DEFAULT_KIND)
@click.option("--site", "sites", multiple=True, default=("library", "office-ble", "campus", "tampere"))
@click.option("--draws", default=3, help="How many random choices of the renamed APs to average over.")
@click.option("--plot", type=click.Path(path_type=Path), help="Draw the library's months in this SVG file.")
def main(kind: str, sites: tuple[str, ...], draws: int, plot: Path | None) -> None:
    if not SITES_FOLDER.is_dir():
        raise click.ClickException(f"The real surveys are not in {SITES_FOLDER}")
    if "library" in sites:
        library(kind, plot)
    if others := [site for site in sites if site != "library"]:
        print(
            "| Site | Before, m | Renamed, m | Adapted, m | Won back | CPU s to adapt |\n" + "|---" * 6 + "|"
        )
        for site in others:
            renamed(kind, site, draws)


if __name__ == "__main__":
    main()
