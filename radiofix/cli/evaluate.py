import json
from pathlib import Path

import click

from radiofix.cli.options import EXISTING, TABLE, columns_option, say, track_option
from radiofix.cli.scores import errors_option, json_option, print_scores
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
@columns_option
def evaluate(
    folder: Path,
    test: Path,
    report: Path | None,
    as_json: bool,
    errors: Path | None,
    track: bool,
    columns: dict[str, str],
) -> None:
    """Measure a model's errors on scans with known positions."""
    from radiofix.offline import api
    from radiofix.offline.scoring import score_model
    from radiofix.tables.export import check_table_path, write_table

    if report and report.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("must end in .html", param_hint="--report")
    if errors:
        check_table_path(errors, [test, *folder.glob("*")])
    model = api.load(folder)
    truth = api.read_test(test, model.survey, columns, say)
    result = score_model(model, truth, track=track, progress=progress_bar)
    if errors:
        write_table(result.errors, errors)
    if report or not as_json:
        from radiofix.offline.baselines import Baselines
        from radiofix.offline.report import write_report

        baseline = Baselines.of(model.survey, truth).plain(9)
        report = report or Path(f"report-{model.id}.html")
        write_report(report, model, test.name, result, baseline)
        say(f"Wrote the report to {report}")
    if as_json:
        click.echo(json.dumps({"model": model.id, **result.summary()}))
    else:
        print_scores([result, baseline])
