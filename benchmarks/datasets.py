"""Builds the UJI sites from their published files: `python -m benchmarks.datasets`. See docs/data.md.

It reads `originals/` and writes `sites/`, in the folder that RADIOFIX_BENCH_DATA names.
"""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

import click
import polars as pl

from radiofix.errors import RadiofixError
from radiofix.tables import long_table, read_survey
from radiofix.tables.export import write_table

DATA = Path(os.environ.get("RADIOFIX_BENCH_DATA") or Path(__file__).parents[2] / "shared" / "data")
_PASS_SCANS = 144  # 24 points of 6 scans; each floor is walked facing one way, then the other
_NOT_HEARD = 100

Tables = Iterator[tuple[str, pl.DataFrame]]  # each after its path under `sites/`


def library(archive: Path) -> Tables:
    def sets(pattern: str) -> pl.DataFrame:
        return long_table(read_survey(archive / pattern)).drop("heading")

    survey, heading = sets("02/trn01"), pl.col("scan") // _PASS_SCANS % 2 * 180.0
    yield "library/survey", survey
    yield "library/test", sets("02/tst*")
    yield "library/test-month-18", sets("18/tst*")
    yield "library-heading/survey", survey.with_columns(heading=heading)
    yield "library-heading/test", sets("02/tst0[1-3]").with_columns(heading=heading)


def campus(archive: Path) -> Tables:
    """Without the building, which radiofix's own reader would make a part of each floor's label."""
    for part, member, device in (
        ("survey", "trainingData.csv", pl.format("phone-{}-user-{}", "PHONEID", "USERID")),
        ("test", "validationData.csv", pl.format("point-{}", "scan")),
    ):
        with zipfile.ZipFile(archive) as files:
            (path,) = (each for each in files.namelist() if Path(each).name == member)
            wide = pl.read_csv(files.read(path), infer_schema_length=None)
        aps = pl.selectors.starts_with("WAP")
        scans = wide.filter(pl.any_horizontal(aps != _NOT_HEARD)).with_row_index("scan")
        about = scans.select(
            "scan",
            device=device,
            time=(pl.col("TIMESTAMP") * 1000).cast(pl.Datetime("ms", "UTC")),
            x="LONGITUDE",
            y="LATITUDE",
            floor=pl.col("FLOOR").cast(pl.String),
        )
        readings = scans.unpivot(aps, index="scan", variable_name="ap", value_name="rssi")
        heard = readings.filter(pl.col("rssi") != _NOT_HEARD)
        yield f"campus/{part}", about.join(heard, "scan").sort("scan", "ap")


@click.command(help=__doc__)
def main() -> None:
    for build, name in ((library, "uji-library.tar.xz"), (campus, "ujiindoorloc.zip")):
        if not (archive := DATA / "originals" / name).is_file():
            raise click.ClickException(f"There is no {archive}. docs/data.md says where to get it.")
        try:
            for table_name, table in build(archive):
                write_table(table, path := DATA / "sites" / f"{table_name}.parquet")
                print(f"{path}: {table['scan'].n_unique():,} scans")
        except RadiofixError as error:
            raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
