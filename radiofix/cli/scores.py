"""What `locate`, `evaluate` and `compare` share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from radiofix.offline.scoring import Evaluation
    from radiofix.site.site import Site

hindsight_option = click.option("--hindsight", is_flag=True, help="Also use each device's later scans.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
errors_option = click.option(
    "--errors", type=click.Path(path_type=Path), help="A .csv or .parquet file for each scan's error."
)


def site_for_output(site_file: Path | None, out: Path | None, *inputs: Path | None) -> "Site":
    """Reads the site, and checks that the table `out` would overwrite no input, nor a file of the site's."""
    from radiofix.site.site import read_site
    from radiofix.tables.export import check_table_path

    used: list[Path] = []
    site = read_site(site_file, used.append)
    if out:
        check_table_path(out, [*inputs, *used])
    return site


def print_scores(results: Sequence["Evaluation"]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    first, *headings = results[0].cells()
    table = Table(
        Column(first, no_wrap=True), *(Column(name, justify="right") for name in headings), box=box.SIMPLE
    )
    for result in results:
        table.add_row(*map(Text, result.cells().values()))
    Console().print(table)
