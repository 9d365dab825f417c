import json
from pathlib import Path
from typing import Any

import click

from radiofix.cli.options import EXISTING, TABLE, columns_option, say, site_option, track_option
from radiofix.cli.scores import errors_option, hindsight_option, json_option, print_scores, site_for_output
from radiofix.progress import progress_bar


@click.command()
@click.argument("folder", metavar="MODEL", type=EXISTING)
@click.argument("test", type=TABLE)
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The HTML report to write.  [default: report-MODEL_ID.html; none with --json]",
)
@json_option
@errors_option
@track_option
@hindsight_option
@site_option
@columns_option
def evaluate(
    folder: Path, test: Path, report: Path | None, as_json: bool, errors: Path | None, **options: Any
) -> None:
    """Measure a model's errors on scans with known positions.

    With a site file, it also counts room hits, and draws the report on the floor plans.
    """
    from radiofix.offline import api
    from radiofix.tables.export import write_table

    if report and report.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("must end in .html", param_hint="--report")
    site = site_for_output(options.pop("site_file"), errors, test, folder)
    model = api.load(folder)
    report = report or (None if as_json else Path(f"report-{model.id}.html"))
    result = api.evaluate(model, test, site=site, report=report, say=say, progress=progress_bar, **options)
    if errors:
        write_table(result.errors, errors)
    if report:
        say(f"Wrote the report to {report}")
    if as_json:
        click.echo(json.dumps({"model": model.id, **result.summary()}))
    else:
        print_scores([result, result.baseline or result])
        click.echo(result.verdict)
