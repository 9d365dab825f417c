from pathlib import Path
from typing import Any

import click

from radiofix.cli.options import EXISTING, TABLE, columns_option, say, site_option, track_option
from radiofix.cli.scores import hindsight_option, site_for_output
from radiofix.progress import progress_bar


@click.command()
@click.argument("model", type=EXISTING)
@click.argument("scans", type=TABLE)
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A .csv or .parquet to write.")
@track_option
@hindsight_option
@site_option
@columns_option
def locate(model: Path, scans: Path, out: Path, site_file: Path | None, **options: Any) -> None:
    """Locate recorded scans, exactly as the worker would."""
    from radiofix.offline import api
    from radiofix.tables.export import write_table

    site = site_for_output(site_file, out, scans, model)
    fixes = api.locate(model, scans, site=site, say=say, progress=progress_bar, **options)
    write_table(fixes, out)
    click.echo(f"Wrote {len(fixes):,} rows to {out}; {fixes['x'].count():,} have a fix")
