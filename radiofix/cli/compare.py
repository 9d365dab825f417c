import json
from pathlib import Path
from typing import Any

import click

from radiofix.cli.options import TABLE, columns_option, say, seed_option
from radiofix.cli.scores import errors_option, json_option, print_scores
from radiofix.models.kinds import KINDS
from radiofix.progress import progress_bar


@click.command()
@click.argument("survey", type=TABLE)
@click.argument("test", type=TABLE, required=False)
@click.option(
    "--model", "kinds", type=click.Choice(list(KINDS)), multiple=True, help="Only this. Repeatable."
)
@seed_option
@json_option
@errors_option
@columns_option
def compare(survey: Path, test: Path | None, as_json: bool, errors: Path | None, **options: Any) -> None:
    """Score every model and the kNN baselines on your own data.

    With no TEST, a fifth of the survey's points or walks are held out.
    """
    import polars as pl

    from radiofix.offline import api
    from radiofix.tables.export import check_table_path, write_table

    if errors:
        check_table_path(errors, filter(None, [survey, test]))
    models = options.pop("kinds") or KINDS
    results = api.compare(survey, test, models=models, say=say, progress=progress_bar, **options)
    if errors:
        named = (each.errors.select(pl.lit(each.name).alias("model"), pl.all()) for each in results)
        write_table(pl.concat(named), errors)
    if as_json:
        click.echo(json.dumps([each.summary() for each in results]))
    else:
        print_scores(sorted(results, key=lambda each: each.mean_error_m))
