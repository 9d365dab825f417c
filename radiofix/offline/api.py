"""What `import radiofix` offers, and what the commands of the same names call.

A table is a path, or a polars or pandas frame. `columns` maps our column names to a table's own.
`say` is told what was understood, and `progress` wraps long loops.
"""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from radiofix.errors import RadiofixError
from radiofix.models.estimator import Training
from radiofix.models.folder import check_destination, load_model, save_model
from radiofix.models.kinds import DEFAULT_KIND, KINDS
from radiofix.models.model import Model, fit_model, parse_options
from radiofix.models.validation import folds
from radiofix.offline.locating import locate_scans
from radiofix.offline.scoring import Evaluation, floors_compare, score_model
from radiofix.progress import Progress, no_progress
from radiofix.signals.scans import Scans
from radiofix.signals.survey import Survey
from radiofix.site.site import read_site
from radiofix.tables import Columns, Source, read_scans, read_survey
from radiofix.tables.headers import listed
from radiofix.tables.sheet import Say, say_nothing

Folder = str | PathLike[str]

_TEST_FOLDS = 5  # `compare` holds out one of these


def train(
    survey: Source | list[Source] | None,
    out: Folder | None = None,
    *,
    model: str = DEFAULT_KIND,
    seed: int = 0,
    device: str = "cpu",
    site: str | Path | None = None,
    columns: Columns | None = None,
    say: Say = say_nothing,
    progress: Progress = no_progress,
    **options: Any,
) -> Model:
    """Fits a model to one or more survey tables, and saves it if `out` is given.

    With a `site` file that places APs, ground that no survey covers gets a rough map; `survey` may be None.
    Other keywords are the model's options, such as `kernel` or `window`.
    """
    checked, training = parse_options(model, options), Training(seed, device, progress)
    if out is not None:
        check_destination(Path(out).expanduser())
    placed = read_site(site)
    table = None if survey is None else read_survey(survey, columns=columns, say=say)
    if any(ap.xy for ap in placed.aps.values()):
        from radiofix.models.rough import fit_rough

        trained = fit_rough(placed, table, model, checked, training)
    elif table is None:
        raise RadiofixError("There is nothing to train on. Give a survey, or a site file with AP positions.")
    else:
        trained = fit_model(table, model, checked, training)
    if out is not None:
        save_model(trained, out)
    return trained


def save(model: Model, out: Folder) -> None:
    """Writes a model folder."""
    save_model(model, out)


def load(folder: Model | Folder) -> Model:
    """Opens a model folder. That runs no code from it."""
    return folder if isinstance(folder, Model) else load_model(folder)


def locate(
    model: Model | Folder,
    scans: Source,
    *,
    track: bool = True,
    site: str | Path | None = None,
    columns: Columns | None = None,
    say: Say = say_nothing,
    progress: Progress = no_progress,
) -> pl.DataFrame:
    """One row per scan, in input order: scan, device, time, x, y, floor and accuracy, null with no fix."""
    model, table = load(model), read_scans(scans, columns=columns, say=say)
    _say_if_foreign(table.scans, model.survey, say)
    located = locate_scans(model, table.scans, track=track, site=read_site(site), progress=progress)
    if located.counts:
        say("No new fix from: " + ", ".join(f"{n:,} {why}" for why, n in located.counts.most_common()))
    return located.fixes.insert_column(0, pl.Series("scan", table.scan))


def evaluate(
    model: Model | Folder,
    test: Source,
    *,
    track: bool = True,
    columns: Columns | None = None,
    say: Say = say_nothing,
    progress: Progress = no_progress,
) -> Evaluation:
    """Locates a table of scans with known positions, and measures the errors."""
    model = load(model)
    return score_model(model, read_test(test, model.survey, columns, say), track=track, progress=progress)


def compare(
    survey: Source | list[Source],
    test: Source | None = None,
    *,
    models: Any = KINDS,
    seed: int = 0,
    columns: Columns | None = None,
    say: Say = say_nothing,
    progress: Progress = no_progress,
) -> list[Evaluation]:
    """Trains each model, and scores it beside the kNN baselines.

    A model is a name, a model class or a scikit-learn regressor.
    With no `test`, a fifth of the survey's points or walks are held out as one.
    """
    from radiofix.offline.baselines import Baselines

    models = [models] if isinstance(models, str | type) or hasattr(models, "fit") else list(models)
    regressors = [each for each in models if hasattr(each, "get_params")]
    options = {kind: parse_options(kind, {}) for kind in models if kind not in regressors}
    known = read_survey(survey, columns=columns, say=say)
    if test is None:
        held_out = folds(known, _TEST_FOLDS, seed) == 0
        if held_out.all():
            raise RadiofixError("The survey is all one point or walk, so none can be held out. Give a test.")
        known, truth = known.take(np.flatnonzero(~held_out)), known.take(np.flatnonzero(held_out))
        say(f"Held out {len(truth):,} scans, as whole points or walks")
    else:
        truth = read_test(test, known, columns, say)
    training, baselines = Training(seed, progress=progress), Baselines.of(known, truth)
    fitted = (fit_model(known, kind, chosen, training) for kind, chosen in options.items())
    results = [score_model(each, truth, progress=progress) for each in fitted]
    results += map(baselines.regressor, regressors)
    return results + [baselines.plain(k) for k in (1, 9)] + [baselines.weighted(k) for k in (3, 7, 15, 40)]


def read_in_frame(
    table: Source, survey: Survey, columns: Columns | None, say: Say, test: bool = False
) -> Survey:
    """Scans with positions, in the survey's own metres."""
    read = read_survey(table, frame=survey.frame, columns=columns, say=say, test=test)
    if read.frame != survey.frame:
        raise RadiofixError("This table is in degrees and the survey was in metres. Use the same in both.")
    return read


def read_test(test: Source, survey: Survey, columns: Columns | None, say: Say) -> Survey:
    truth = read_in_frame(test, survey, columns, say, test=True)
    _say_if_foreign(truth.scans, survey, say)
    if not floors_compare(survey, truth):
        say(f"Floors are not scored, as the test names none of the survey's: {listed(survey.floors)}")
    return truth


def _say_if_foreign(scans: Scans, survey: Survey, say: Say) -> None:
    """Says so if the scans share no AP with the survey, as when one has names and the other MACs."""
    if scans.aps and set(scans.aps).isdisjoint(survey.scans.aps):
        say(
            f"None of these APs ({listed(scans.aps, 2)}) is in the survey ({listed(survey.scans.aps, 2)}), "
            "so no scan can be located"
        )
