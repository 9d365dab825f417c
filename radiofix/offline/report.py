"""An evaluation as one HTML file that needs nothing beside it."""

import base64
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from radiofix.models.model import Model
from radiofix.models.validation import COVERAGE
from radiofix.offline.scoring import Evaluation

_OURS, _THEIRS = "#2563eb", "#94a3b8"
_AREAS_ACROSS = 12
_WORST_AREAS = 10
_MOST_MAPS = 24
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1e293b }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem } p { color: #475569 } img { max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .9rem; text-align: right; border-bottom: 1px solid #e2e8f0 }
th:first-child, td:first-child { text-align: left }
"""


def write_report(path: Path, model: Model, test_name: str, result: Evaluation, baseline: Evaluation) -> None:
    errors = result.errors
    side_m, areas = _areas(errors)
    title = escape(f"radiofix: {model.kind} model {model.id} on {test_name}")
    page = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{_STYLE}</style>
<h1>{title}</h1>
<p>{result.scans:,} test scans. An error is the horizontal distance to the truth, whichever floor was chosen.
A scan with no fix is scored at the device's last fix, or else at the survey's centre.
{baseline.name} is the textbook method, on the same survey.</p>
{_table(list(result.cells()), [each.cells().values() for each in (result, baseline)])}
<h2>Error distribution</h2>
{_picture(_distribution(result, baseline), "The share of scans within each error")}
<h2>Errors on the map</h2>
<p>The mean error in each {side_m:g} m square of the test. Grey dots are the survey.</p>
{_picture(_maps(areas, model, result.p90_error_m), "Mean error by place")}
<h2>Worst areas</h2>
<p>Survey more points here, or add an AP.</p>
{_worst_areas(areas)}
<h2>Floors</h2>
<p>Scans by their true floor (rows) and the floor of their fix (columns).</p>
{_floor_confusion(errors)}
<h2>Circle coverage</h2>
<p>Fixes grouped by the accuracy that they claimed.
Each group's circles should hold {COVERAGE:.0%} of the truths.</p>
{_coverage(errors)}
</html>
"""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")


def _areas(errors: pl.DataFrame) -> tuple[float, pl.DataFrame]:
    """The side of a square in metres, and each square's scans and mean error."""
    extent_m = max(np.ptp(errors["true_x"].to_numpy()), np.ptp(errors["true_y"].to_numpy()))
    side_m = float(np.clip(round(extent_m / _AREAS_ACROSS / 2), 1, 20))
    centres = (((pl.col(f"true_{axis}") // side_m + 0.5) * side_m).alias(axis) for axis in "xy")
    squares = errors.group_by("true_floor", *centres).agg(scans=pl.len(), error=pl.col("error").mean())
    return side_m, squares.sort("true_floor", "x", "y")


def _distribution(result: Evaluation, baseline: Evaluation) -> Figure:
    figure = Figure((8, 3.8), layout="constrained")
    axes, shares = figure.subplots(), np.linspace(0, 1, 401)
    for each, colour in ((result, _OURS), (baseline, _THEIRS)):
        axes.plot(np.quantile(each.errors["error"], shares), 100 * shares, c=colour, lw=2, label=each.name)
    widest_m = 1.6 * max(result.p90_error_m, baseline.p90_error_m, 0.1)
    axes.set(xlim=(0, widest_m), ylim=(0, 100), xlabel="Error, m", ylabel="Scans within it, %")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, loc="lower right")
    return figure


def _maps(areas: pl.DataFrame, model: Model, reddest_m: float) -> Figure:
    by_error = areas.group_by("true_floor").agg(pl.col("error").mean()).top_k(_MOST_MAPS, by="error")
    floors = sorted(by_error["true_floor"])
    across = min(len(floors), 2)
    down = -(-len(floors) // across)
    figure, scale = Figure((9, 3.9 * down), layout="constrained"), Normalize(0, max(reddest_m, 0.1))
    for number, floor in enumerate(floors, 1):
        axes, here = figure.add_subplot(down, across, number), areas.filter(true_floor=floor)
        if floor in model.floors:
            surveyed = np.unique(model.survey.xy[model.survey.floor == model.floors.index(floor)], axis=0)
            axes.plot(*surveyed.T, ".", color=_THEIRS, ms=2, zorder=0)
        dots = axes.scatter(here["x"], here["y"], 36, here["error"], marker="s", cmap="RdYlBu_r", norm=scale)
        axes.set_title(f"Floor {floor}", parse_math=False)
        axes.set_aspect("equal", "datalim")
        axes.ticklabel_format(useOffset=False, style="plain")
        axes.locator_params(nbins=5)
    figure.colorbar(dots, ax=figure.axes, label="Mean error, m", shrink=1 / down, extend="max")
    return figure


def _worst_areas(areas: pl.DataFrame) -> str:
    # One stray scan does not make an area bad.
    tested = areas.filter(pl.col("scans") >= pl.min_horizontal(3, pl.col("scans").median()))
    worst = tested.sort("error", descending=True, maintain_order=True).head(_WORST_AREAS)
    rows = [(floor, f"{x:.1f}", f"{y:.1f}", n, f"{error:.1f}") for floor, x, y, n, error in worst.rows()]
    return _table(["Floor", "x", "y", "Scans", "Mean error, m"], rows)


def _floor_confusion(errors: pl.DataFrame) -> str:
    counts = Counter(errors.select("true_floor", "floor").rows())
    found_floors = errors["floor"].unique().sort(nulls_last=True).to_list()
    rows = [
        [true, *(counts.get((true, found), "") for found in found_floors)]
        for true in errors["true_floor"].unique().sort()
    ]
    return _table(["True floor", *(floor or "no fix" for floor in found_floors)], rows)


def _coverage(errors: pl.DataFrame) -> str:
    fixes = errors.drop_nulls("accuracy").sort("accuracy")
    groups = fixes.group_by(fifth=pl.int_range(pl.len()) * 5 // pl.len(), maintain_order=True).agg(
        least=pl.col("accuracy").min(),
        most=pl.col("accuracy").max(),
        fixes=pl.len(),
        error=pl.col("error").mean(),
        held=(pl.col("error") <= pl.col("accuracy")).mean(),
    )
    rows = [
        (f"{least:.1f} to {most:.1f}", count, f"{error:.2f}", f"{held:.1%}")
        for _, least, most, count, error, held in groups.rows()
    ]
    return _table(["Accuracy, m", "Fixes", "Mean error, m", "Truths inside"], rows)


def _table(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>\n"

    return f"<table>\n{line('th', headings)}{''.join(line('td', row) for row in rows)}</table>"


def _picture(figure: Figure, description: str) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110, metadata={"Software": None})
    png = base64.b64encode(image.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{png}">'
